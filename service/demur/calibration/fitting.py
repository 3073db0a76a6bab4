"""Fits intervals, thresholds and a promise to all the rows together, or to each subgroup."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from demur.arrays import Array, Floats
from demur.bundle.manifest import Promise, Subgroup, Thresholds
from demur.calibration import gating
from demur.calibration.cuts import fitted_cuts
from demur.calibration.dependence import Dependence
from demur.calibration.draft import Draft
from demur.calibration.latest import losing_lately, require_kept_lately
from demur.calibration.promise import Certificate
from demur.calibration.request import Request, positive_class
from demur.calibration.sample import Sample
from demur.core.replies import TRADE
from demur.errors import CalibrationError, UnprovenError, listed, quoted
from demur.offline import blocks
from demur.offline.skill import lack_of_skill
from demur.offline.tasks.scoring import log
from demur.pipeline import drift
from demur.pipeline.predictor import Assessment


class Gated(NamedTuple):
    gate: Thresholds
    promise: Promise | None
    why_no_skill: str | None = None  # for a model with an edge, whose rows then abstain


@dataclass(frozen=True)
class Fitter:
    draft: Draft  # with the members' outputs already scaled
    outputs: Array  # for all the rows, as are their conformal scores
    scores: Floats
    request: Request  # with the gap that was measured
    stated_gap: int

    def assess(self, sample: Sample) -> Assessment:
        return blocks.assess(self.draft.predictor, sample.everything, self.outputs, sample.places)

    def with_cuts(self, sample: Sample) -> "Fitter":
        request, classes = self.request, self.draft.predictor.task.classes
        if request.positive is None:
            return self
        positive = positive_class(request.positive, classes, CalibrationError)
        rows = sample.split[0] if request.max_error else np.arange(len(sample.places))
        chance, truth = self.assess(sample).estimate.mean[rows, positive], sample.data.truth[rows]
        cuts = fitted_cuts(chance, truth == positive, sample.dependence.take(rows), request)
        return replace(self, draft=self.draft.changed(positive=classes[positive], cuts=cuts))

    def fit(self, sample: Sample, scores: Sequence[float] | None = None) -> dict[str, Any]:
        """The fields of a `Fit`. `scores` stand in where the rows are too few for their own."""
        predictor, data = self.draft.predictor, sample.data
        if scores is None:
            own = self.scores[sample.places]
            scores = self.draft.scoring.limits(own, data.truth, sample.dependence, self.request)
        live = Dependence.of(replace(data, copies=None), self.request.gap)
        names = drift.signal_names(predictor.gate.columns, predictor.task.targets)
        return {
            "independent_rows": sample.dependence.independent,
            "scores": tuple(scores),
            "groupings": live.stored(data),
            "usual": drift.usual_tails(names, self.assess(sample).matrix),
        }

    def gate(self, sample: Sample) -> Gated:
        why_no_skill = self._lack_of_skill(sample)
        gate, promise = self._thresholds(sample)
        if promise:
            gated = replace(self, draft=self.draft.changed(gate=gate, promise=promise))
            found = gated.assess(sample)
            require_kept_lately(gated.draft.predictor, found, sample.data, self.stated_gap)
        return Gated(gate, promise, why_no_skill)

    def gate_of_strangers(self, everything: Sample) -> Thresholds:
        signals, targets = self.assess(everything).signals, self.draft.predictor.task.targets
        return gating.gate_of_strangers(signals, targets, self.request)

    def _lack_of_skill(self, sample: Sample, lately_only: bool = False) -> str | None:
        """Under a promise it is a refusal. Otherwise the model can still be run on paper."""
        request, data = self.request, sample.data
        if request.edge is None:
            return None
        found = self.assess(sample)
        why = losing_lately(found, data, self.stated_gap)
        if not (why or lately_only):
            estimate: Any = found.estimate
            rows = sample.split[1] if request.max_error else np.arange(len(data))
            why = lack_of_skill(estimate, data.truth, rows, sample.dependence, request.doubt)
        if why and request.max_error:
            raise UnprovenError("The model shows no skill, and gets no certificate", why)
        if why:
            log.warning("The model shows no skill in %s, so its rows abstain. %s", sample.name, why)
        return why

    def _thresholds(self, sample: Sample) -> tuple[Thresholds, Promise | None]:
        request, predictor, found = self.request, self.draft.predictor, self.assess(sample)
        if request.max_error is not None:
            gate, region = gating.promised_gate(predictor, found, sample, request)
            return gate, self._promise(len(sample.split[1]), region)
        gate = dict(request.gate or {})
        if request.gate is None:
            gate = gating.usual_gate(found.signals, predictor.task.targets, request)
        if not request.proves_cuts:
            return gate, None
        gated = replace(self, draft=self.draft.changed(gate=gate)).assess(sample)
        traded = gated.verdict.decisions == TRADE
        wrong = predictor.task.errors(gated.estimate, sample.data.truth, None)
        counts = Certificate(np.inf, int(traded.sum()), int(np.count_nonzero(traded & wrong)))
        return gate, self._promise(len(traded), counts)

    def _promise(self, rows: int, region: Certificate) -> Promise:
        request, manifest = self.request, self.draft.predictor.manifest
        classes = manifest.classes or ()
        return Promise(
            max_error=request.max_error,
            confidence=request.confidence,
            tolerance=self.draft.scoring.tolerance(request.tolerance),
            max_miss={classes[at]: it for at, it in request.missed_classes(classes).items()},
            rows=rows,
            traded=region.traded,
            errors=region.errors,
            positive=manifest.positive,
            sensitivity=request.sensitivity,
            specificity=request.specificity,
            edge=request.edge,
        )

    def subgroups(
        self, everything: Sample, samples: Sequence[Sample], pooled_scores: Sequence[float]
    ) -> tuple[list[Subgroup], Promise | None]:
        """The promise holds in all at once, so they share its doubt. Size alone says which do."""
        request = self.request
        tested = sum(not it.too_small(request) for it in samples)
        confidence = 1 - (1 - request.confidence) / max(tested, 1)
        strict = replace(self, request=replace(request, confidence=confidence))
        dead_edge = self._lack_of_skill(everything, lately_only=True)
        subgroups, promises = [], []
        for sample in samples:
            own, gated, why = self, Gated({}, None), sample.too_small(request)
            scores = pooled_scores if why else None
            if not why:
                try:
                    cut = strict.with_cuts(sample)
                    own, gated = cut, cut.gate(sample)
                except UnprovenError as refusal:
                    why = refusal.why
            if gated.promise:
                promises.append(gated.promise)
            subgroups.append(
                Subgroup(
                    **own.fit(sample, scores),
                    name=sample.name,
                    rows=len(sample.places),
                    gate=gated.gate,
                    cuts=own.draft.fields["cuts"],
                    why_held=why,
                    why_no_skill=None if why else dead_edge or gated.why_no_skill,
                )
            )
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
