"""The distribution that a regression ensemble predicts: a Gaussian, or Student's t."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from demur.arrays import Floats
from demur.heads import task
from demur.heads.task import TINY, Estimate


@dataclass(slots=True)
class Mixture(Estimate):
    """A Gaussian with the members' mean and total variance."""

    fields_by_member = (*Estimate.fields_by_member, "variances")

    variances: Floats  # shaped like `members`
    costs: Any = field(default=0.0, kw_only=True)  # of a trade, by row, for a model with an edge

    def of(self, chosen: list[int]) -> "Mixture":
        """What only these members would say."""
        some = decompose(self.members[chosen], *(it[chosen] for it in self._spreads))
        return replace(some, subgroups=self.subgroups, costs=self.costs)

    def reach(self, radius: Any) -> Floats:
        """Half the width of the interval that holds as much as `radius` standard deviations do."""
        return np.asarray(radius * self.risk)

    def radius(self, reach: Floats) -> Floats:
        return reach / self.risk

    def chance_below(self, error: Floats) -> Floats:
        """That the truth is less than the mean plus `error`."""
        return np.asarray(_special().ndtr(error / self.risk))

    @property
    def by_member(self) -> dict[str, Floats]:
        return {"means": self.members, "variances": self.variances}

    @property
    def _spreads(self) -> tuple[Floats, ...]:
        return (self.variances,)


@dataclass(slots=True)
class StudentMixture(Mixture):
    """One t. If the members' `dfs` are equal, its variance is the total variance."""

    fields_by_member = (*Mixture.fields_by_member, "dfs")
    needs_members = True

    dfs: Floats

    @property
    def df(self) -> Floats:
        """The harmonic mean, so that the heaviest tails count most."""
        return 1 / task.average(1 / self.dfs)

    @property
    def scale(self) -> Floats:
        squares = task.average(self.variances * (1 - 2 / self.dfs))
        return np.sqrt(squares + self.epistemic * (1 - 2 / self.df))

    def reach(self, radius: Any) -> Floats:
        return np.asarray(-self.scale * _special().stdtrit(self.df, _special().ndtr(-radius)))

    def radius(self, reach: Floats) -> Floats:
        return np.asarray(-_special().ndtri(self.chance_below(-reach)))

    def chance_below(self, error: Floats) -> Floats:
        return np.asarray(_special().stdtr(self.df, error / self.scale))

    @property
    def by_member(self) -> dict[str, Floats]:
        """Not the variances, which rounding moves a long way where df is near 2."""
        scales = np.sqrt(self.variances * (1 - 2 / self.dfs))
        return {"means": self.members, "scales": scales, "dfs": self.dfs}

    @property
    def _spreads(self) -> tuple[Floats, ...]:
        return self.variances, self.dfs


def decompose(means: Floats, variances: Floats, dfs: Floats | None = None) -> Mixture:
    mean = task.average(means)
    # Subtracting first keeps a small spread beside a large mean.
    squares = np.square(means - mean)
    aleatoric, epistemic = task.average(variances), task.average(squares)
    total = aleatoric + epistemic
    # Targets differ in scale.
    strays = squares[..., 0] if mean.shape[1] == 1 else (squares / (total + TINY)).sum(axis=2)
    signals = np.sqrt(epistemic), np.sqrt(total)
    if dfs is None:
        return Mixture(means, mean, aleatoric, epistemic, total, *signals, strays, variances)
    return StudentMixture(
        means, mean, aleatoric, epistemic, total, *signals, strays, variances, dfs
    )


def _special() -> Any:
    """scipy is slow to import, and most models are served without it."""
    from scipy import special

    return special
