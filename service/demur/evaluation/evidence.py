"""All that `demur evaluate` finds, as one plain dictionary."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from demur.arrays import Array
from demur.bundle import repository, store
from demur.bundle.manifest import Manifest
from demur.bundle.words import Words
from demur.calibration.dependence import Dependence
from demur.calibration.request import positive_class, require_cost
from demur.engine.choices import ON_CPU
from demur.errors import DataError
from demur.evaluation.adversarial import attack, lets_through
from demur.evaluation.card import card
from demur.evaluation.diagnosis import diagnoses
from demur.evaluation.diversity import by_size, diversity, mean_scores
from demur.evaluation.findings import findings
from demur.evaluation.miscalibration import forecasts_of, worst_calibration
from demur.evaluation.parts import Parts, groups_of
from demur.evaluation.periods import periods_of
from demur.evaluation.shift import drift_of
from demur.evaluation.signal_quality import risk_coverage, separation
from demur.evaluation.trading import trading
from demur.evaluation.verdict import groups_over_limit, verdict
from demur.files.labelled import Columns, Labelled, open_labelled, read_labelled, read_unlabelled
from demur.files.sources import open_rows
from demur.heads.task import Tolerance
from demur.offline import blocks
from demur.offline.hollow import as_a_constant, empty_sets
from demur.offline.independence.measure import Counted, Errors, count_together
from demur.offline.intervals import Intervals
from demur.offline.misfits import HELD_OUT, find_misfit
from demur.offline.suspicions import require_costs, seen_rows, strange_rows
from demur.offline.tasks import scoring_of
from demur.offline.tasks.scoring import Facts
from demur.pipeline.describe import describe
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.predictor import Assessment, Predictor


@dataclass(frozen=True)
class Options:
    tolerance: Sequence[float] = ()
    shifted: Any = None
    adversarial: float | None = None
    period: str | None = None
    positive: str | None = None
    edge: float | None = None

    def check(self, manifest: Manifest, time_column: str | None) -> None:
        size = self.adversarial
        if size is not None and not (isinstance(size, int | float) and 0 < size < math.inf):
            raise DataError(
                "--adversarial must be above 0. 0.01 moves each value by 1% of its range."
            )
        if self.period and not time_column:
            raise DataError("--period needs --time-column.")
        if self.tolerance and manifest.edge is not None:
            raise DataError(
                "This version has an edge, so an error is a loss. Leave out --tolerance."
            )
        require_cost(self.edge, DataError)
        single_number = manifest.head.regresses and len(manifest.targets) == 1
        if self.edge is not None and not (single_number and time_column):
            raise DataError("--edge is for a model of a single return, and needs --time-column.")


def evaluate(path: Path, labelled: Any, columns: Columns, options: Options) -> Facts:
    ensemble = Ensemble(repository.current(path), ON_CPU)
    scoring, manifest = scoring_of(ensemble.task), ensemble.manifest
    promise, fitted, shifted = manifest.promise, manifest.calibration, options.shifted
    tolerance = scoring.tolerance(options.tolerance) or (promise.tolerance if promise else None)
    source = open_labelled(labelled, manifest, columns)
    if fitted and fitted.time_column and source.find(fitted.time_column):
        columns = columns._replace(time=columns.time or fitted.time_column)
    options.check(manifest, columns.time)
    data = read_labelled(source, manifest, columns)
    positive = _positive(manifest, options.positive, data.truth)
    periods = {} if data.local_times is None else periods_of(data.local_times, options.period)
    if shifted is not None:
        unfamiliar = open_rows(shifted, manifest.input_schema, (), columns.decimal)
        ignored = [*columns.targets, *columns.groups, *filter(None, [columns.time])]
        others, contexts, refused = read_unlabelled(unfamiliar, manifest, ignored)

    facts: Facts = {"model": describe(ensemble), "data": data.name, "tolerance": tolerance}
    outputs = blocks.outputs_of(ensemble, data.rows)
    everything = blocks.assess(ensemble, data, outputs, by_member=True)
    require_costs(everything, data.name)
    taken = [*columns.targets, *filter(None, [manifest.by]), *manifest.amounts]
    stated = _stated(manifest, data)
    errors = Errors.of(ensemble, everything.estimate, data.truth, tolerance)
    counted = count_together(ensemble, errors, stated, source, taken)
    if counted.data.time_column and not periods:  # a column of dates that the user didn't name
        assert counted.data.local_times is not None
        periods = periods_of(counted.data.local_times, None)
    intervals = Intervals(counted.dependence, _worth(manifest, counted.data))
    valid, usual = _valid_rows(ensemble, data, outputs, everything)
    facts |= _summary(ensemble, data, tolerance, everything, usual, intervals)
    if periods:
        parts = Parts(scoring, everything, data.truth, tolerance, intervals)
        facts["by_period"] = parts.by_rows(periods)
    # All the rest is about the rows with a valid output.
    places = np.flatnonzero(everything.estimate.valid)
    of_all_rows, intervals = intervals, intervals.take(places)
    estimate, truth = usual.estimate, valid.truth
    facts |= _quality(ensemble, usual, truth, tolerance, intervals)
    seen = list(seen_rows(store.read(ensemble.directory), data))
    worth = intervals.effective / len(valid)
    misfit = find_misfit(ensemble, estimate, valid, HELD_OUT, worth)
    strange = strange_rows(ensemble, usual, data.name) or scoring.far_off(estimate, valid)
    suspicions = list(filter(None, [misfit, strange]))
    unfair = "the model was fitted to these rows" if seen else None
    if misfit and not unfair:
        unfair = "these rows don't fit the model"
    said = verdict(ensemble, everything, data, of_all_rows, periods, tolerance, unfair)
    if periods and counted.gap > stated.gap:
        # A bad period looks like dependence, which must not excuse it.
        plain = Intervals(
            replace(counted, gap=stated.gap).dependence, _worth(manifest, counted.data)
        )
        sharper = verdict(ensemble, everything, data, plain, periods, tolerance, unfair)
        said = sharper if sharper["state"] == "broken" else said
    facts["diversity"], warnings = diversity(scoring, estimate, truth, not suspicions)
    constant = list(as_a_constant(ensemble, usual, truth, intervals))
    said["says_little"] = bool(promise and constant)
    warnings += [*constant, *empty_sets(ensemble, usual)]
    if positive is not None:
        facts["diagnosis"] = diagnoses(ensemble, usual, valid, positive, intervals)
    if valid.times is not None and (options.edge, manifest.edge) != (None, None):
        facts["trading"] = trading(ensemble, usual, truth, valid.times, options.edge)
    elif manifest.edge is not None:
        warnings.append("Without --time-column, there is no profit, Sharpe ratio or drawdown.")
    if shifted is not None:
        moved = ensemble.assess(others, contexts)
        facts["shifted"] = separation(scoring, usual, moved)
        facts["shifted"] |= {"refused_rows": refused, "drift": drift_of(ensemble, usual, moved)}
    if options.adversarial is not None:
        facts["adversarial"] = _attacked(ensemble, usual, valid, options.adversarial, tolerance)
        trades = facts["adversarial"]["traded"], facts["decisions"]["trade"]
        warnings[:0] = filter(None, [lets_through(*trades, Words(manifest.words))])
    advantages = list(map(intervals.mean, scoring.advantage(estimate, truth).T))
    facts |= {"card": card(manifest, data, labelled, shifted), "verdict": said}
    calibration = None
    if not manifest.head.regresses:
        forecasts = forecasts_of(manifest, estimate.mean, truth, positive)
        calibration = worst_calibration(forecasts, intervals)
    facts["findings"] = findings(facts, advantages, calibration)
    if over_limit := groups_over_limit(ensemble, everything, data, of_all_rows):
        facts["findings"] = {"groups": over_limit, **facts["findings"]}
    facts["warnings"] = [*_left_out(facts), *seen, *suspicions, *warnings]
    facts["counting"] = list(counted.notes)
    return facts


def summary(predictor: Predictor, data: Labelled, tolerance: Tolerance) -> Facts:
    """The ensemble's scores, and the errors by decision, by true class and by group."""
    outputs = blocks.outputs_of(predictor, data.rows)
    everything = blocks.assess(predictor, data, outputs)
    usual = _valid_rows(predictor, data, outputs, everything)[1]
    del outputs  # to make room for each row's scores
    intervals = Intervals(Dependence(len(data)))
    return _summary(predictor, data, tolerance, everything, usual, intervals)


def _valid_rows(
    predictor: Predictor, data: Labelled, outputs: Array, everything: Assessment
) -> tuple[Labelled, Assessment]:
    valid = everything.estimate.valid
    if not valid.any():
        raise DataError(f"The members give invalid outputs for every row of {data.name}.")
    if valid.all():
        return data, everything
    known, by_member = data.take(valid), bool(len(everything.estimate.members))
    return known, blocks.assess(predictor, known, outputs[:, valid], by_member=by_member)


def _summary(
    predictor: Predictor,
    data: Labelled,
    tolerance: Tolerance,
    everything: Assessment,
    usual: Assessment,
    intervals: Intervals,
) -> Facts:
    """`usual` is of the valid rows. If it has the members, a single member is scored too."""
    scoring, valid = scoring_of(predictor.task), everything.estimate.valid
    estimate, truth = usual.estimate, data.truth[valid]
    facts: Facts = {
        "rows": len(data),
        "refused_rows": data.refused,
        "unlabelled_rows": data.unlabelled,
        "invalid_rows": int((~valid).sum()),
        "ensemble": scoring.scores(estimate, truth),
    }
    if members := len(estimate.members):
        facts["single_member"] = mean_scores(scoring, estimate, truth, zip(range(members)))
    parts = Parts(scoring, everything, data.truth, tolerance, intervals)
    facts["all_rows"] = parts.of_rows(np.arange(len(data)))
    facts["decisions"] = facts["all_rows"]["decisions"]
    if classes := predictor.task.classes:
        facts["by_class"] = parts.by_class(classes)
    for column, cells in data.groups.items():
        facts["by_group"] = parts.by_rows(groups_of(column, cells))
        facts.setdefault("by", {})[column] = facts["by_group"]
    return facts


def _positive(manifest: Manifest, given: str | None, truth: Array) -> int | None:
    """By default the bundle's own, or the one class whose misses it bounds, or the rarer."""
    classes = manifest.classes or ()
    if given is None and len(classes) != 2:
        return None
    if given is None:
        bounded = [it.of_class for it in manifest.bounds if it.of_class]
        rarer = classes[int(truth.mean() <= 0.5)]
        given = manifest.positive or (bounded[0] if len(bounded) == 1 else rarer)
    return positive_class(given, classes, DataError)


def _stated(manifest: Manifest, data: Labelled) -> Counted:
    """The groups of calibration, where the file has them. Those of --by only split the figures."""
    fitted = manifest.calibration
    named = fitted.group_columns if fitted else ()
    groups = {column: data.context[column] for column in named if column in data.context}
    gap = fitted.gap if fitted and data.times is not None else 0
    return Counted(replace(data, groups=groups), gap, manifest.by)


def _worth(manifest: Manifest, data: Labelled) -> float:
    """Of a row. Groups that the file doesn't name are taken to be like those of calibration."""
    if not (fitted := manifest.calibration):
        return 1.0
    lacks_times = data.times is None and bool(fitted.time_column or fitted.gap)
    lacks_groups = not data.groups.keys() >= set(fitted.group_columns)
    return fitted.independent_rows / fitted.data.rows if lacks_times or lacks_groups else 1.0


def _quality(
    predictor: Predictor,
    found: Assessment,
    truth: Array,
    tolerance: Tolerance,
    intervals: Intervals,
) -> Facts:
    scoring, estimate = scoring_of(predictor.task), found.estimate
    singles = [scoring.of_members(estimate, [member]) for member in range(len(estimate.members))]
    figures = scoring.figures(estimate, truth, intervals)
    return {
        "figures": {name: [it._asdict() for it in own] for name, own in figures.items()},
        "calibration_curve": {
            "ensemble": scoring.calibration_curve([estimate], truth, intervals),
            "single_member": scoring.calibration_curve(singles, truth),
        },
        "risk_coverage": risk_coverage(predictor, found, truth, tolerance),
        "by_size": by_size(scoring, estimate, truth),
    }


def _attacked(
    predictor: Predictor, usual: Assessment, data: Labelled, epsilon: float, tolerance: Tolerance
) -> Facts:
    attacked = attack(predictor, data, epsilon)
    outcome = summary(predictor, attacked, tolerance)
    found = predictor.assess(attacked.rows, attacked.contexts)
    return separation(scoring_of(predictor.task), usual, found) | {
        "epsilon": epsilon,
        "ensemble": outcome["ensemble"],
        "traded": outcome["decisions"]["trade"],
    }


def _left_out(facts: Facts) -> Iterator[str]:
    for what, it in ((f"rows of {facts['data']}", facts), ("shifted rows", facts.get("shifted"))):
        if it and (refused := it["refused_rows"]):
            rows = it["rows"] + refused + it.get("unlabelled_rows", 0)
            yield (
                f"The server would refuse {refused:,} of the {rows:,} {what} "
                f"({refused / rows:.0%}), for gaps that it can't fill. No figure counts them."
            )
    if unlabelled := facts["unlabelled_rows"]:
        yield f"No figure counts the {unlabelled:,} row(s) with no known answer."
