"""Fits a rule, intervals, thresholds and a promise to all the rows, or to each subgroup."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from demur.arrays import Array, Floats
from demur.calibration import gating
from demur.calibration.draft import VersionDraft
from demur.calibration.promise import require_kept_lately
from demur.calibration.sample import Sample
from demur.core.calibration_request import CalibrationRequest
from demur.core.records import Fit, GroupWeight, Promise, Subgroup, Thresholds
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


@dataclass(frozen=True)
class Fitter:
    """Fits all that follows the head's scaling, to one sample of the rows at a time."""

    draft: VersionDraft  # with the members' outputs already scaled
    outputs: Array  # for all the rows
    scores: Floats  # the conformal scores of all the rows
    request: CalibrationRequest  # with the gap that was measured
    stated_gap: int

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

    def gate(self, sample: Sample) -> FittedGate:
        """Fits the thresholds and certifies any promise, or raises UnprovenError."""
        rule, rows = self.draft.predictor.rule, self._rows_for_rule(sample)
        why_no_skill = rule.lost_skill(rows, self.stated_gap)
        if why_no_skill is None:
            why_no_skill = rule.lack_of_skill(rows, self.request)
        del rows  # with any estimate that it holds
        self._note_lack_of_skill(sample, why_no_skill)
        thresholds, promise = self._thresholds(sample)
        if promise:
            gated = replace(self, draft=self.draft.changed(gate=thresholds, promise=promise))
            assessment = gated.assess(sample)
            require_kept_lately(gated.draft.predictor, assessment, sample.data, self.stated_gap)
        return FittedGate(thresholds, promise, why_no_skill)

    def _note_lack_of_skill(self, sample: Sample, why: str | None) -> None:
        """Refuses a promise to a model without skill. With no promise, it can run on paper."""
        if why and self.request.max_error:
            raise UnprovenError("The model shows no skill, and gets no certificate", why)
        if why:
            log.warning("The model shows no skill in %s, so its rows abstain. %s", sample.name, why)

    def _thresholds(self, sample: Sample) -> tuple[Thresholds, Promise | None]:
        request, predictor, assessment = self.request, self.draft.predictor, self.assess(sample)
        if request.max_error is not None:
            gate, region = gating.promised_gate(predictor, assessment, sample, request)
            return gate, self._promise(len(sample.split[1]), region.traded, region.errors)
        if request.gate is None:
            gate = gating.usual_gate(assessment.signals, predictor, request)
        else:
            gate = dict(request.gate)
        # The rule may have proved claims of its own when it was fitted.
        if not predictor.rule.bounds(self._promise(0, 0, 0), predictor.head.classes):
            return gate, None
        gated = replace(self, draft=self.draft.changed(gate=gate)).assess(sample)
        traded = gated.gate_result.decisions == TRADE
        errors = np.count_nonzero(traded & predictor.rule.errors(gated.estimate, sample.data.truth))
        return gate, self._promise(len(traded), int(traded.sum()), int(errors))

    def _promise(self, rows: int, traded: int, errors: int) -> Promise:
        request, predictor = self.request, self.draft.predictor
        classes = predictor.head.classes
        max_miss = gating.missed_classes(request, classes)
        of_rule: dict[str, Any] = {"tolerance": None, **predictor.rule.promise_fields(request)}
        return Promise(
            max_error=request.max_error,
            confidence=request.confidence,
            max_miss={classes[position]: limit for position, limit in max_miss.items()},
            rows=rows,
            traded=traded,
            errors=errors,
            **of_rule,
        )

    def subgroups(
        self, everything: Sample, samples: Sequence[Sample], pooled_limits: Sequence[float]
    ) -> tuple[list[Subgroup], Promise | None]:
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
        for sample in samples:
            if why_small := sample.too_small(request):
                subgroups.append(self._subgroup(sample, pooled_limits, why_held=why_small))
                continue
            try:
                fitter = strict.with_rule_fitted(sample)
                gate = fitter.gate(sample)
            except UnprovenError as refusal:
                subgroups.append(self._subgroup(sample, why_held=refusal.why))
                continue
            if gate.promise:
                promises.append(gate.promise)
            subgroup = fitter._subgroup(sample)
            trading = {"gate": gate.thresholds, "why_no_skill": lost_skill or gate.why_no_skill}
            subgroups.append(Subgroup.model_validate(dict(subgroup) | trading))
        _require_one(subgroups, request)
        return subgroups, _joined(promises, request) if promises else None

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
