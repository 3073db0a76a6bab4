"""Fits intervals, thresholds and a promise to all the rows together, or to each subgroup."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from demur.arrays import Array
from demur.bundle.manifest import Promise, Subgroup, Thresholds
from demur.errors import UnprovenError, listed, quoted
from demur.offline.calibration import gating
from demur.offline.calibration.request import Request
from demur.offline.calibration.sample import Sample
from demur.offline.tasks import scoring_of
from demur.offline.tasks.scoring import log
from demur.pipeline import drift
from demur.pipeline.predictor import Assessment, Predictor


@dataclass(frozen=True)
class Fitter:
    predictor: Predictor  # with the members' outputs already scaled
    outputs: Array  # for all the rows
    request: Request

    def assess(self, sample: Sample) -> Assessment:
        return self.predictor.judge(sample.data.rows, self.outputs[:, sample.places])

    def fit(self, sample: Sample, scores: Sequence[float] | None = None) -> dict[str, Any]:
        """The fields of a `Fit`. `scores` stand in where the rows are too few for their own."""
        task, truth, found = self.predictor.task, sample.data.truth, self.assess(sample)
        if scores is None:
            own = task.conformal_scores(found.estimate, truth)
            scores = scoring_of(task).limits(own, truth, sample.dependence, self.request)
        names = drift.signal_names(self.predictor.gate.columns, task.targets)
        return {
            "independent_rows": sample.dependence.independent,
            "scores": tuple(scores),
            "groupings": sample.dependence.stored(sample.data),
            "usual": drift.usual_tails(names, found.matrix),
        }

    def gate(self, sample: Sample) -> tuple[Thresholds, Promise | None]:
        request, found = self.request, self.assess(sample)
        if request.max_error is not None:
            return gating.promised_gate(self.predictor, found, sample, request)
        if request.gate is not None:
            return dict(request.gate), None
        return gating.usual_gate(found.signals, self.predictor.task.targets), None

    def subgroups(
        self, samples: Sequence[Sample], pooled_scores: Sequence[float]
    ) -> tuple[list[Subgroup], Promise | None]:
        """The promise holds in all at once, so they share its doubt. Size alone says which do."""
        request = self.request
        tested = sum(not it.too_small(request) for it in samples)
        confidence = 1 - (1 - request.confidence) / max(tested, 1)
        strict = replace(self, request=replace(request, confidence=confidence))
        subgroups, promises = [], []
        for sample in samples:
            gate: Thresholds = {}
            why = sample.too_small(request)
            fit = self.fit(sample, pooled_scores if why else None)
            if not why:
                try:
                    gate, promise = strict.gate(sample)
                    promises += [promise] if promise else []
                except UnprovenError as refusal:
                    why = refusal.why
            rows = len(sample.data)
            subgroups.append(Subgroup(name=sample.name, rows=rows, gate=gate, why_held=why, **fit))
        _require_one(subgroups, request)
        return subgroups, _joined(promises, request) if promises else None


def _require_one(subgroups: Sequence[Subgroup], request: Request) -> None:
    held = [it for it in subgroups if it.why_held]
    if len(held) == len(subgroups):
        largest = max(held, key=lambda it: it.rows)
        raise UnprovenError(
            f"No subgroup by {quoted(request.by)} can trade",
            f"Take the largest, {quoted(largest.name)}: {largest.why_held}",
        )
    if held:
        log.warning(
            "%d of %d subgroups are too small or get no promise, so a person must review all of "
            "their rows: %s. `demur inspect` says why.",
            *(len(held), len(subgroups), listed([it.name for it in held])),
        )


def _joined(promises: Sequence[Promise], request: Request) -> Promise:
    sums = {it: sum(getattr(own, it) for own in promises) for it in ("rows", "traded", "errors")}
    return promises[0].model_copy(
        update=sums | {"confidence": request.confidence, "by": request.by}
    )
