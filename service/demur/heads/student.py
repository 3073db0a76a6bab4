"""The head for heavy tails: each member gives a Student's t, by its mean, scale and df."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from demur.arrays import Array, Floats
from demur.core.maths import lazy_scipy as scipy
from demur.core.maths import scores
from demur.heads.estimate import average
from demur.heads.output_checks import MemberOutputs
from demur.heads.regression import Mixture, RegressionHead, scaled


@dataclass(slots=True)
class StudentMixture(Mixture):
    """One t for all members. If their `dfs` are equal, its variance is the total variance."""

    fields_by_member = (*Mixture.fields_by_member, "dfs")
    needs_members = True

    dfs: Floats  # shaped like `members`

    @property
    def df(self) -> Floats:
        """The members' harmonic mean, so that the heaviest tails count most."""
        return 1 / average(1 / self.dfs)

    @property
    def squared_scales(self) -> Floats:
        """The square of each member's scale."""
        return self.variances * (1 - 2 / self.dfs)

    @property
    def scale(self) -> Floats:
        return np.sqrt(average(self.squared_scales) + self.epistemic * (1 - 2 / self.df))

    def of_members(self, chosen: list[int]) -> Mixture:
        some = self.of(self.members[chosen], self.variances[chosen], dfs=self.dfs[chosen])
        return replace(some, subgroups=self.subgroups, amounts=self.amounts)

    def reach(self, radius: Any) -> Floats:
        tail = scipy.special.ndtr(-radius)
        return np.asarray(-self.scale * scipy.special.stdtrit(self.df, tail))

    def radius(self, reach: Floats) -> Floats:
        return np.asarray(-scipy.special.ndtri(self.chance_below(-reach)))

    def chance_below(self, error: Floats) -> Floats:
        return np.asarray(scipy.special.stdtr(self.df, error / self.scale))

    def nll(self, truth: Array) -> Floats:
        return scores.student_nll(truth - self.mean, self.scale, self.df)

    def crps(self, truth: Array) -> Floats:
        return scores.student_crps(truth - self.mean, self.scale, self.df)


class StudentHead(RegressionHead):
    name = "mean,scale,df"
    parts = ("mean", "scale", "df")
    positive_parts = ("scale", "df")
    uncalibrated_method = "student-t"
    uncalibrated_radius = 1.6448536269514722  # unrounded, since heavy tails magnify the difference
    part_aliases: ClassVar = {"std": "scale"}
    from_distribution: ClassVar = {"StudentT": lambda t: [t.loc, t.scale, t.df]}

    @classmethod
    def in_target_units(cls, mean: Floats, scale: Floats) -> list[tuple[Any, Any]]:
        return [(scale, mean), (abs(scale), 0), (1, 0)]

    @classmethod
    def check_member(cls, member: MemberOutputs) -> None:
        _, scales, dfs = np.split(member.values, 3, axis=1)
        fix = "Return the scale itself, and not its logarithm."
        member.require_rare("a scale of 0 or less", scales <= 0, fix)
        fix = "There is then no variance. Return df as 2 + softplus(x), after mean and scale."
        member.require_rare("a df of 2 or less", dfs <= 2, fix)

    @classmethod
    def combine(cls, parts: Sequence[Floats], scale: Any = None) -> Mixture:
        means, scales, dfs = parts
        # Up to 2 degrees of freedom there is no variance.
        variances = np.where((scales > 0) & (dfs > 2), scales**2 / (1 - 2 / dfs), np.nan)
        return StudentMixture.of(means, scaled(variances, scale), dfs=dfs)

    def by_member(self, estimate: Mixture) -> dict[str, Floats]:
        """Stores scales, since rounding moves a variance a long way where df is near 2."""
        assert isinstance(estimate, StudentMixture)
        scales = np.sqrt(estimate.squared_scales)
        return {"means": estimate.members, "scales": scales, "dfs": estimate.dfs}
