"""All that `demur evaluate` finds, as one plain dictionary."""

from collections.abc import Iterator, Sequence

import numpy as np

from demur.arrays import Floats
from demur.bundle import store
from demur.errors import DataError
from demur.files.labelled import Labelled
from demur.offline.evaluation import curves
from demur.offline.evaluation.adversarial import attack
from demur.offline.evaluation.diversity import by_size, diversity
from demur.offline.evaluation.overlap import seen_rows
from demur.offline.evaluation.quality import Facts, Parts, averaged, of_members, overall
from demur.offline.evaluation.shift import separation
from demur.offline.evaluation.suspects import strange_rows, swapped_classes
from demur.offline.evaluation.verdict import verdict
from demur.pipeline.describe import describe
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.predictor import Assessor

_MAX_GROUPS = 200


def summary(assessor: Assessor, data: Labelled, tolerance: Sequence[float] | None) -> Facts:
    """The scores, and the errors by decision, by true class and by group."""
    outputs = assessor.outputs(data.rows)
    everything = assessor.judge(data.rows, outputs)
    valid = everything.valid
    if not valid.any():
        raise DataError(f"The members give invalid outputs for every row of {data.name}.")
    estimate, truth = assessor.estimate(outputs[:, valid]), data.truth[valid]
    singles = [of_members(estimate, [member]) for member in range(len(outputs))]
    parts = Parts(everything, data.truth, tolerance)
    facts: Facts = {
        "rows": len(data),
        "refused_rows": data.refused,
        "unlabelled_rows": data.unlabelled,
        "invalid_rows": int((~valid).sum()),
        "ensemble": overall(estimate, truth, assessor),
        "single_member": averaged([overall(single, truth, assessor) for single in singles]),
        "decisions": parts.by_decision(),
    }
    if classes := assessor.manifest.classes:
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


def gather(
    ensemble: Ensemble,
    data: Labelled,
    tolerance: Sequence[float] | None = None,
    shifted: tuple[Floats, int] | None = None,
    epsilon: float | None = None,
) -> Facts:
    """`shifted` is rows, and the count of those beside them that the server would refuse."""
    assessor, promise = ensemble.assessor, ensemble.manifest.promise
    tolerance = tolerance or (promise.tolerance if promise else None)
    facts: Facts = {"model": describe(ensemble), "data": data.name, "tolerance": tolerance}
    facts |= summary(assessor, data, tolerance)
    valid = data.take(assessor.assess(data.rows).valid)
    usual = assessor.assess(valid.rows)
    singles = [of_members(usual.estimate, [member]) for member in range(assessor.engine.members)]
    facts["calibration_curve"] = {
        "ensemble": curves.calibration_curve([usual.estimate], valid.truth),
        "single_member": curves.calibration_curve(singles, valid.truth),
    }
    facts["risk_coverage"] = curves.risk_coverage(usual, valid.truth, assessor.gate, tolerance)
    swapped = swapped_classes(usual.estimate, valid, ensemble.manifest)
    suspicions = list(filter(None, [swapped, strange_rows(usual, valid, assessor)]))
    facts["diversity"], warnings = diversity(usual.estimate, valid.truth, not suspicions)
    facts["by_size"] = by_size(usual.estimate, valid.truth, assessor)
    if shifted is not None:
        facts["shifted"] = separation(usual, assessor.assess(shifted[0]), assessor)
        facts["shifted"]["refused_rows"] = shifted[1]
    if epsilon is not None:
        attacked = attack(assessor, valid, epsilon)
        outcome = summary(assessor, attacked, tolerance)
        facts["adversarial"] = separation(usual, assessor.assess(attacked.rows), assessor) | {
            "epsilon": epsilon,
            "ensemble": outcome["ensemble"],
            "traded": outcome["decisions"]["trade"],
        }
    seen = list(seen_rows(store.read(ensemble.directory), data))
    facts["verdict"] = verdict(facts, bool(seen))
    facts["warnings"] = [*_left_out(facts), *seen, *suspicions, *warnings]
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
