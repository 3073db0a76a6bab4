"""All that `demur evaluate` finds, as one plain dictionary."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from demur.arrays import Array
from demur.bundle import repository, store
from demur.engine.choices import ON_CPU
from demur.errors import DataError
from demur.files.labelled import Columns, Labelled, open_labelled, read_labelled, read_unlabelled
from demur.files.sources import open_source
from demur.offline.evaluation.adversarial import attack
from demur.offline.evaluation.diversity import by_size, diversity, mean_scores
from demur.offline.evaluation.parts import Parts
from demur.offline.evaluation.periods import periods_of
from demur.offline.evaluation.shift import drift_of
from demur.offline.evaluation.signal_quality import risk_coverage, separation
from demur.offline.evaluation.verdict import verdict
from demur.offline.suspicions import seen_rows, strange_rows
from demur.offline.tasks import scoring_of
from demur.offline.tasks.scoring import Facts
from demur.offline.unnamed_groups import unnamed_groups
from demur.pipeline.describe import describe
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.predictor import Predictor
from demur.pipeline.tasks.task import Tolerance

_MAX_GROUPS = 200


def evaluate(
    path: Path,
    labelled: Any,
    columns: Columns,
    limits: list[float],
    shifted: Any,
    epsilon: float | None,
    period: str | None = None,
) -> Facts:
    if epsilon is not None and not (isinstance(epsilon, int | float) and 0 < epsilon < math.inf):
        raise DataError("--adversarial must be above 0. 0.01 moves each value by 1% of its range.")
    ensemble = Ensemble(repository.resolve(path), ON_CPU)
    scoring, promise = scoring_of(ensemble.task), ensemble.manifest.promise
    schema, tolerance = ensemble.input.schema, scoring.tolerance(limits)
    tolerance = tolerance or (promise.tolerance if promise else None)
    manifest, fitted = ensemble.manifest, ensemble.manifest.calibration
    source = open_labelled(labelled, manifest, columns)
    if fitted and fitted.time_column and source.find(fitted.time_column):
        columns = columns._replace(time=columns.time or fitted.time_column)
    if period and not columns.time:
        raise DataError("--period needs --time-column.")
    data = read_labelled(source, manifest, columns)
    periods = {} if data.times is None else periods_of(data.times, period)
    if shifted is not None:
        unfamiliar = open_source(shifted, schema.features or (), columns.decimal)
        ignored = [*columns.targets, *columns.groups, *filter(None, [columns.time])]
        others, contexts, refused = read_unlabelled(unfamiliar, manifest, ignored)

    facts: Facts = {"model": describe(ensemble), "data": data.name, "tolerance": tolerance}
    outputs = ensemble.outputs(data.rows)
    facts |= summary(ensemble, data, tolerance, outputs)
    everything = ensemble.judge(data.rows, outputs, data.contexts)
    if periods:
        facts["by_period"] = Parts(scoring, everything, data.truth, tolerance).by_rows(periods)
    valid = data.take(everything.estimate.valid)
    usual = ensemble.judge(valid.rows, outputs[:, everything.estimate.valid], valid.contexts)
    estimate, truth = usual.estimate, valid.truth
    singles = [scoring.of_members(estimate, [member]) for member in range(len(estimate.members))]
    facts["calibration_curve"] = {
        "ensemble": scoring.calibration_curve([estimate], truth),
        "single_member": scoring.calibration_curve(singles, truth),
    }
    facts["risk_coverage"] = risk_coverage(ensemble, usual, truth, tolerance)
    strange = strange_rows(ensemble, usual, data.name) or scoring.wrong_units(estimate, valid)
    suspicions = list(filter(None, [scoring.mislabelled(estimate, valid), strange]))
    facts["diversity"], warnings = diversity(scoring, estimate, truth, not suspicions)
    facts["by_size"] = by_size(scoring, estimate, truth)
    if shifted is not None:
        moved = ensemble.assess(others, contexts)
        facts["shifted"] = separation(scoring, usual, moved)
        facts["shifted"] |= {"refused_rows": refused, "drift": drift_of(ensemble, usual, moved)}
    if epsilon is not None:
        attacked = attack(ensemble, valid, epsilon)
        outcome = summary(ensemble, attacked, tolerance)
        facts["adversarial"] = separation(
            scoring, usual, ensemble.assess(attacked.rows, attacked.contexts)
        ) | {
            "epsilon": epsilon,
            "ensemble": outcome["ensemble"],
            "traded": outcome["decisions"]["trade"],
        }
    seen = list(seen_rows(store.read(ensemble.directory), data))
    facts["verdict"] = verdict(ensemble, everything, data, periods, tolerance, bool(seen))
    if promise and fitted:
        named = columns._replace(groups=fitted.group_columns, context=manifest.context_columns)
        warnings += unnamed_groups(source, manifest, named)
    facts["warnings"] = [*_left_out(facts), *seen, *suspicions, *warnings]
    return facts


def summary(
    predictor: Predictor, data: Labelled, tolerance: Tolerance, outputs: Array | None = None
) -> Facts:
    """The scores, and the errors by decision, by true class and by group."""
    scoring = scoring_of(predictor.task)
    outputs = predictor.outputs(data.rows) if outputs is None else outputs
    everything = predictor.judge(data.rows, outputs, data.contexts)
    valid = everything.estimate.valid
    if not valid.any():
        raise DataError(f"The members give invalid outputs for every row of {data.name}.")
    known = data.take(valid)
    estimate = predictor.judge(known.rows, outputs[:, valid], known.contexts).estimate
    truth = known.truth
    parts = Parts(scoring, everything, data.truth, tolerance)
    facts: Facts = {
        "rows": len(data),
        "refused_rows": data.refused,
        "unlabelled_rows": data.unlabelled,
        "invalid_rows": int((~valid).sum()),
        "ensemble": scoring.scores(estimate, truth),
        "single_member": mean_scores(scoring, estimate, truth, zip(range(len(outputs)))),
        "decisions": parts.by_decision(),
    }
    if classes := predictor.task.classes:
        facts["by_class"] = parts.by_group(data.truth, classes)
    for column, cells in data.groups.items():
        names, groups = np.unique(cells, return_inverse=True)
        if len(names) > _MAX_GROUPS:
            raise DataError(
                f"--by {column} gives {len(names):,} groups. Choose a column with {_MAX_GROUPS} "
                "at most."
            )
        facts["by_group"] = parts.by_group(groups, names.tolist())
        facts.setdefault("by", {})[column] = facts["by_group"]
    return facts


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
