"""Fits a rule, intervals, thresholds and a promise to all the rows, or to each subgroup."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from demur.arrays import Array, Floats
from demur.calibration import gating
from demur.calibration.draft import VersionDraft
from demur.calibration.promise import require_kept_lately
from demur.calibration.sample import Sample
from demur.core.calibration_request import CalibrationRequest
from demur.core.records import Fit, GroupWeight, Promise, Subgroup, Thresholds, Window
from demur.core.replies import TRADE
from demur.errors import CalibrationError, UnprovenError, listed, quoted
from demur.files.labelled import Labelled
from demur.holdout import in_blocks
from demur.holdout.groups import dependence_of
from demur.pipeline.drift.signals import signal_names, usual_tails
from demur.pipeline.predictor import Assessment
from demur.rules.rule import HeldOutRows

log = logging.getLogger(__name__)


class FittedGate(NamedTuple):
    thresholds: Thresholds
    promise: Promise | None = None
    why_no_skill: str | None = None  # its rows then abstain, and the model runs on paper
    window: Window | None = None  # within which a student leaves rows to the members


class FittedSubgroups(NamedTuple):
    subgroups: list[Subgroup]
    promise: Promise | None
    windows: list[Window | None]


# Takes a fitter and a gate for the members alone, and gives those of what will be served.
AsServed: TypeAlias = Callable[["Fitter", Sample, FittedGate], tuple["Fitter", FittedGate]]


@dataclass(frozen=True)
class Fitter:
    """Fits all that follows the head's scaling, to one sample of the rows at a time."""

    draft: VersionDraft  # with the members' outputs already scaled
    outputs: Array  # for all the rows
    scores: Floats  # the conformal scores of all the rows
    request: CalibrationRequest  # with the gap that was measured
    stated_gap: int
    as_served: AsServed | None = None  # for a compressed version

    def assess(self, sample: Sample) -> Assessment:
        return in_blocks.assess(
            self.draft.predictor, sample.everything, self.outputs, sample.places
        )

    def with_rule_fitted(self, sample: Sample) -> "Fitter":
        rule = self.draft.predictor.rule
        settings = rule.fit(self._rows_for_rule(sample), self.request)
        if settings == rule.settings:
            return self
        if self.request.by and not settings.subgroup_fields():
            raise CalibrationError(
                f"The rule {rule.name} can't be fitted to each subgroup. Leave out `by=`."
            )
        return replace(self, draft=self.draft.changed(rule_settings=settings))

    def _rows_for_rule(self, sample: Sample) -> HeldOutRows:
        data, every_row = sample.data, np.arange(len(sample.places))
        fitting, testing = sample.split if self.request.max_error else (every_row, every_row)
        return HeldOutRows(
            make_estimate=lambda: self.assess(sample).estimate,
            truth=data.truth,
            times=data.times,
            dependence=sample.dependence,
            fitting=fitting,
            testing=testing,
        )

    def fit(self, sample: Sample, limits: Sequence[float] | None = None) -> Fit:
        """Fits the conformal limits, unless `limits` stand in, and notes what is usual."""
        predictor, data = self.draft.predictor, sample.data
        if limits is None:
            limits = predictor.head.conformal_limits(
                self.scores[sample.places], data.truth, sample.dependence, self.request
            )
        names = signal_names(predictor.gate.columns, predictor.head.targets)
        return Fit(
            independent_rows=sample.dependence.independent,
            scores=tuple(limits),
            groupings=_live_groups(data, self.request.gap),
            usual=usual_tails(names, self.assess(sample).matrix),
        )

    def rule_and_gate(self, sample: Sample) -> tuple["Fitter", FittedGate]:
        """Fits both, and returns with the gate a fitter of the answers that will be served."""
        fitter = self.with_rule_fitted(sample)
        gate = fitter.gate(sample)
        return self.as_served(fitter, sample, gate) if self.as_served else (fitter, gate)

    def gate(self, sample: Sample) -> FittedGate:
        """Fits the thresholds and certifies any promise, or raises UnprovenError."""
        why_no_skill = self._why_no_skill(sample)
        self._note_lack_of_skill(sample, why_no_skill)
        thresholds, promise = self._thresholds(sample)
        return self._counted(sample, FittedGate(thresholds, promise, why_no_skill))

    def checked_again(self, sample: Sample, gate: FittedGate) -> FittedGate:
        """Tests the skill and counts the trades anew, where some answers are a student's."""
        if not gate.why_no_skill and (why := self._why_no_skill(sample)):
            raise UnprovenError("The student's answers show no skill", why)
        return self._counted(sample, gate)

    def _why_no_skill(self, sample: Sample) -> str | None:
        rule, rows = self.draft.predictor.rule, self._rows_for_rule(sample)
        return rule.lost_skill(rows, self.stated_gap) or rule.lack_of_skill(rows, self.request)

    def _counted(self, sample: Sample, gate: FittedGate) -> FittedGate:
        """Notes in any promise what its certifying rows did. The latest rows must keep it too."""
        if gate.promise is None:
            return gate
        gated = replace(self, draft=self.draft.changed(gate=gate.thresholds, promise=gate.promise))
        predictor, assessment, data = gated.draft.predictor, gated.assess(sample), sample.data
        require_kept_lately(predictor, assessment, data, self.stated_gap)
        wrong = predictor.rule.errors(assessment.estimate, data.truth)
        assert wrong is not None
        certifying = sample.split[1] if self.request.max_error else slice(None)
        traded = assessment.gate_result.decisions[certifying] == TRADE
        errors = np.count_nonzero(traded & wrong[certifying])
        counts = {"rows": len(traded), "traded": int(traded.sum()), "errors": int(errors)}
        return gate._replace(promise=gate.promise.model_copy(update=counts))

    def _note_lack_of_skill(self, sample: Sample, why: str | None) -> None:
        """Refuses a promise to a model without skill. With no promise, it can run on paper."""
        if why and self.request.max_error:
            raise UnprovenError("The model shows no skill, and gets no certificate", why)
        if why:
            log.warning("The model shows no skill in %s, so its rows abstain. %s", sample.name, why)

    def _thresholds(self, sample: Sample) -> tuple[Thresholds, Promise | None]:
        request, predictor, assessment = self.request, self.draft.predictor, self.assess(sample)
        if request.max_error is not None:
            return gating.promised_gate(predictor, assessment, sample, request), self._promise()
        if request.gate is None:
            gate = gating.usual_gate(assessment.signals, predictor, request)
        else:
            gate = dict(request.gate)
        # The rule may have proved claims of its own when it was fitted.
        promise = self._promise()
        return gate, promise if predictor.rule.bounds(promise, predictor.head.classes) else None

    def _promise(self) -> Promise:
        """States what was asked for. Its rows are counted later."""
        request, predictor = self.request, self.draft.predictor
        classes = predictor.head.classes
        max_miss = gating.missed_classes(request, classes)
        of_rule: dict[str, Any] = {"tolerance": None, **predictor.rule.promise_fields(request)}
        return Promise(
            max_error=request.max_error,
            confidence=request.confidence,
            max_miss={classes[position]: limit for position, limit in max_miss.items()},
            rows=0,
            traded=0,
            errors=0,
            **of_rule,
        )

    def subgroups(
        self, everything: Sample, samples: Sequence[Sample], pooled_limits: Sequence[float]
    ) -> FittedSubgroups:
        """Fits each subgroup apart.

        The promise holds in all at once, so they share its doubt. Size alone says which do.
        """
        request = self.request
        tested = sum(not sample.too_small(request) for sample in samples)
        confidence = 1 - (1 - request.confidence) / max(tested, 1)
        strict = replace(self, request=replace(request, confidence=confidence))
        rule = self.draft.predictor.rule
        lost_skill = rule.lost_skill(self._rows_for_rule(everything), self.stated_gap)
        self._note_lack_of_skill(everything, lost_skill)
        subgroups, promises = [], []
        windows: list[Window | None] = [None] * len(samples)
        for place, sample in enumerate(samples):
            if why_small := sample.too_small(request):
                subgroups.append(self._subgroup(sample, pooled_limits, why_held=why_small))
                continue
            try:
                fitter, gate = strict.rule_and_gate(sample)
            except UnprovenError as refusal:
                subgroups.append(self._subgroup(sample, why_held=refusal.why))
                continue
            if gate.promise:
                promises.append(gate.promise)
            windows[place] = gate.window
            subgroup = fitter._subgroup(sample)
            trading = {"gate": gate.thresholds, "why_no_skill": lost_skill or gate.why_no_skill}
            subgroups.append(Subgroup.model_validate(dict(subgroup) | trading))
        _require_one(subgroups, request)
        return FittedSubgroups(subgroups, _joined(promises, request) if promises else None, windows)

    def _subgroup(
        self, sample: Sample, limits: Sequence[float] | None = None, why_held: str | None = None
    ) -> Subgroup:
        """Makes a subgroup that has no gate yet."""
        return Subgroup(
            **dict(self.fit(sample, limits)),
            **self.draft.manifest.rule_settings.subgroup_fields(),
            name=sample.name,
            rows=len(sample.places),
            why_held=why_held,
        )


def _live_groups(data: Labelled, gap: int) -> tuple[GroupWeight, ...]:
    """Says how the breaker is to count live rows together. It can't know of copies."""
    dependence = dependence_of(replace(data, copies=None), gap)
    if dependence.groupings:
        return tuple(
            GroupWeight(
                column=grouping.column,
                largest=np.bincount(grouping.labels).max(),
                weight=dependence.weight(grouping),
            )
            for grouping in dependence.groupings
        )
    # A column that has no repeats here may well have some live.
    named = [column for column in (*data.groups, data.time_column) if column]
    return (GroupWeight(column=named[0], largest=1, weight=1),) if named else ()


def _require_one(subgroups: Sequence[Subgroup], request: CalibrationRequest) -> None:
    """Refuses subgroups of which none can trade, and warns of those that can't."""
    held = [subgroup for subgroup in subgroups if subgroup.why_held]
    if len(held) == len(subgroups):
        largest = max(held, key=lambda subgroup: subgroup.rows)
        raise UnprovenError(
            f"No subgroup by {quoted(request.by)} can trade",
            f"Take the largest, {quoted(largest.name)}: {largest.why_held}",
        )
    if held:
        log.warning(
            "%d of %d subgroups are too small or get no promise, so a person must review all of "
            "their rows: %s. `demur inspect` says why.",
            len(held),
            len(subgroups),
            listed([subgroup.name for subgroup in held]),
        )


def _joined(promises: Sequence[Promise], request: CalibrationRequest) -> Promise:
    """Makes one promise of the subgroups' promises, at the confidence that all hold at once."""
    return promises[0].model_copy(
        update={
            "confidence": request.confidence,
            "by": request.by,
            "rows": sum(promise.rows for promise in promises),
            "traded": sum(promise.traded for promise in promises),
            "errors": sum(promise.errors for promise in promises),
        }
    )
