"""The Gaussian head, in four forms: a mean alone, or with a variance, a log-variance or a std."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import exp, hypot, inf, nan, sqrt
from typing import Any, ClassVar

import numpy as np
from pydantic import NonNegativeFloat

from demur.arrays import Array, Floats
from demur.core.calibration_request import CalibrationRequest
from demur.core.maths import noise_curves, scaling
from demur.core.maths.blocks import by_block
from demur.core.maths.noise_curves import Curve
from demur.core.records import Calibration
from demur.core.replies import Prediction
from demur.errors import ExportError, listed
from demur.heads.estimate import Answerer, RowEstimate, RowFacts, average
from demur.heads.head import ExportChoices, FittingRows, HeadSettings, OutputNames
from demur.heads.output_checks import MemberOutputs
from demur.heads.regression import Mixture, RegressionHead, RegressionSettings, scaled


class GaussianHead(RegressionHead):
    """What the four forms share, which is the quick path for a single target."""

    def __init__(
        self, settings: RegressionSettings, targets: Sequence[str], calibration: Calibration | None
    ) -> None:
        super().__init__(settings, targets, calibration)
        self.has_quick_path = len(targets) == 1
        self._lone_scale = settings.variance_scale[0] if settings.variance_scale else 1.0
        self._lone_radius: float = self._radii.item(0)

    @abstractmethod
    def means_and_noise(self, outputs: list[float]) -> tuple[list[float], float]:
        """Gives one row's means, and the average of its members' variances."""

    def estimate_one(self, outputs: list[float], members: int, answers: Answerer) -> RowEstimate:
        means, noise = self.means_and_noise(outputs)
        aleatoric = noise * self._lone_scale
        mean = sum(means) / members
        strays = [(value - mean) ** 2 for value in means]
        epistemic = sum(strays) / members
        total = aleatoric + epistemic
        risk = sqrt(total)
        reach = self._lone_radius * risk
        prediction = Prediction(
            mean=mean,
            aleatoric_variance=aleatoric,
            epistemic_variance=epistemic,
            total_variance=total,
            decision="trade",
            size=1.0,
            reasons=[],
            interval=[mean - reach, mean + reach],
        )
        signals = {"disagreement": sqrt(epistemic), "risk": risk}
        return RowEstimate(prediction, signals, strays)


class VarianceHead(GaussianHead):
    name = "mean,variance"
    parts = ("mean", "variance")
    positive_parts = ("variance",)
    from_distribution: ClassVar = {"Normal": lambda normal: [normal.loc, normal.scale.square()]}

    @classmethod
    def in_target_units(cls, mean: Floats, scale: Floats) -> list[tuple[Any, Any]]:
        return [(scale, mean), (scale**2, 0)]

    @classmethod
    def check_member(cls, member: MemberOutputs) -> None:
        _require_positive_spread(member, "variance")

    @classmethod
    def combine(cls, parts: Sequence[Floats], scale: Any = None) -> Mixture:
        means, variances = parts
        return Mixture.of(means, scaled(np.where(variances < 0, np.nan, variances), scale))

    def means_and_noise(self, outputs: list[float]) -> tuple[list[float], float]:
        variances = outputs[1::2]
        return outputs[::2], sum(variances) / len(variances) if min(variances) >= 0 else nan


class LogVarianceHead(GaussianHead):
    name = "mean,logvar"
    parts = ("mean", "logvar")
    from_distribution: ClassVar = {"Normal": lambda normal: [normal.loc, 2 * normal.scale.log()]}

    @classmethod
    def in_target_units(cls, mean: Floats, scale: Floats) -> list[tuple[Any, Any]]:
        return [(scale, mean), (1, 2 * np.log(abs(scale)))]

    @classmethod
    def combine(cls, parts: Sequence[Floats], scale: Any = None) -> Mixture:
        means, logs = parts
        return Mixture.of(means, scaled(np.exp(logs), scale))

    def means_and_noise(self, outputs: list[float]) -> tuple[list[float], float]:
        logs = outputs[1::2]
        return outputs[::2], sum(map(exp, logs)) / len(logs)


class StdHead(GaussianHead):
    name = "mean,std"
    parts = ("mean", "std")
    positive_parts = ("std",)
    from_distribution: ClassVar = {"Normal": lambda normal: [normal.loc, normal.scale]}

    @classmethod
    def in_target_units(cls, mean: Floats, scale: Floats) -> list[tuple[Any, Any]]:
        return [(scale, mean), (abs(scale), 0)]

    @classmethod
    def check_member(cls, member: MemberOutputs) -> None:
        _require_positive_spread(member, "std")

    @classmethod
    def combine(cls, parts: Sequence[Floats], scale: Any = None) -> Mixture:
        means, stds = parts
        return Mixture.of(means, scaled(np.where(stds < 0, np.nan, stds * stds), scale))

    def means_and_noise(self, outputs: list[float]) -> tuple[list[float], float]:
        stds = outputs[1::2]
        return outputs[::2], hypot(*stds) ** 2 / len(stds) if min(stds) >= 0 else nan


def _require_positive_spread(member: MemberOutputs, part: str) -> None:
    _, spreads = np.split(member.values, 2, axis=1)
    fix = 'If that output is a log-variance, pass `head="mean,logvar"`.'
    member.require_rare(f"a negative {part}", spreads < 0, fix)


class MeanSettings(RegressionSettings):
    noise_variance: tuple[NonNegativeFloat, ...] | None = None  # by target
    noise_curves: tuple[tuple[Curve, ...], ...] | None = None  # by target


class MeanHead(GaussianHead):
    """Its members say nothing of the noise, so the bundle holds that, and perhaps how it varies."""

    name = "mean"
    parts = ("mean",)
    settings_type = MeanSettings

    settings: MeanSettings

    def __init__(
        self, settings: MeanSettings, targets: Sequence[str], calibration: Calibration | None
    ) -> None:
        super().__init__(settings, targets, calibration)
        self._noise = settings.noise_variance or ()
        self._curves = settings.noise_curves
        if len(self._noise) != len(targets):
            raise ValueError("the head mean needs a noise_variance for each target")
        if self._curves:
            self.has_quick_path = False

    # Export

    @classmethod
    def check_export(cls, choices: ExportChoices) -> None:
        super().check_export(choices._replace(noise_variance=()))
        if cls.needs_truth(choices) and not choices.has_truth:
            raise ExportError(
                "The head mean says nothing of the noise in the data. Give `noise_variance=` (0 is "
                "allowed), or `data=` with `target=` to estimate it."
            )

    @classmethod
    def needs_truth(cls, choices: ExportChoices) -> bool:
        return not choices.noise_variance

    @classmethod
    def in_target_units(cls, mean: Floats, scale: Floats) -> list[tuple[Any, Any]]:
        return [(scale, mean)]

    @classmethod
    def exported_settings(cls, names: OutputNames, choices: ExportChoices) -> HeadSettings:
        given, targets = choices.noise_variance, len(names.targets)
        if not given:
            return MeanSettings(name=cls.name)
        if len(given) not in (1, targets) or not all(0 <= variance < inf for variance in given):
            raise ExportError(
                f"`noise_variance=` is {listed(given)}. Give a finite number, 0 or above: one for "
                f"all targets, or one for each of the {targets}."
            )
        return MeanSettings(name=cls.name, noise_variance=tuple(given) * (targets // len(given)))

    @classmethod
    def fit_at_export(
        cls, settings: HeadSettings, outputs: Callable[[], Array], truth: Floats
    ) -> HeadSettings:
        """Estimates any noise that wasn't given: the squared error, less the disagreement."""
        assert isinstance(settings, MeanSettings)
        if settings.noise_variance is not None:
            return settings
        means = outputs().astype(float)
        excess = (truth - means.mean(axis=0)) ** 2 - means.var(axis=0)
        known = np.isfinite(excess)  # which leaves out rows with no target or no answer
        if not known.any(axis=0).all():
            raise ExportError("The target has no values. Give labelled rows, or `noise_variance=`.")
        noise = np.maximum(excess.mean(axis=0, where=known), 0)
        return MeanSettings(name=cls.name, noise_variance=tuple(noise.tolist()))

    def is_too_sure(self, estimate: Mixture, truth: Array) -> bool:
        """Says no, since the members claim nothing."""
        return False

    # Serving

    @classmethod
    def combine(cls, parts: Sequence[Floats], scale: Any = None) -> Mixture:
        """Leaves out the noise, which `estimate` adds."""
        (means,) = parts
        return Mixture.of(means, np.zeros_like(means))

    def estimate(self, outputs: Array, rows: RowFacts) -> Mixture:
        (means,) = self.split(outputs)
        variances = np.full_like(means, self._noise)
        if self._curves:
            table = np.hstack([rows.features(), average(means)])
            factors = [noise_curves.factors(curves, table) for curves in self._curves]
            variances *= np.transpose(factors)
        return Mixture.of(means, scaled(variances, self._scale))

    def means_and_noise(self, outputs: list[float]) -> tuple[list[float], float]:
        return outputs, self._noise[0]

    # Calibration

    def check_request(self, request: CalibrationRequest) -> None:
        """Allows `fit_noise`, which the other forms refuse."""
        super().check_request(replace(request, fit_noise=False))

    def unfitted(self) -> HeadSettings:
        return self.settings.model_copy(update={"noise_curves": None})

    def options(self, calibration: Calibration | None) -> dict[str, Any]:
        return {"fit_noise": True} if self._curves else {}

    def overfits(self, request: CalibrationRequest) -> bool:
        return request.fit_noise

    def fit(self, rows: FittingRows, request: CalibrationRequest) -> HeadSettings:
        def combined(block: slice) -> Mixture:
            return self.combine(self.split(rows.outputs[:, block]))

        mean = by_block(rows.outputs, lambda block: combined(block).mean)
        epistemic = by_block(rows.outputs, lambda block: combined(block).epistemic).T
        errors = (rows.truth - mean).T
        if not request.fit_noise:
            noise = tuple(map(scaling.noise_variance, errors, epistemic))
            return self.settings.model_copy(update={"noise_variance": noise})
        table = np.hstack([rows.features(), mean])
        by_target = tuple(
            noise_curves.fitted(table, of_target, rows.id_columns) for of_target in errors
        )
        factors = (noise_curves.factors(curves, table) for curves in by_target)
        noise = tuple(map(scaling.noise_variance, errors, epistemic, factors))
        return self.settings.model_copy(update={"noise_variance": noise, "noise_curves": by_target})

    # Words

    def described(self) -> dict[str, Any]:
        return {
            "noise_variance": self._noise,
            "noise_varies": bool(self._curves),
            "variance_scale": self._scale,
        }

    def noise_facts(self) -> Iterator[tuple[str, str]]:
        text = ", ".join(f"{variance:.4g}" for variance in self._noise)
        if self._curves:
            text += " on average, varying with the inputs"
        yield "noise", text
