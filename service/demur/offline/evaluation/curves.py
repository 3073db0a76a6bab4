"""The data of the risk-coverage curves."""

import numpy as np

from demur.arrays import Array
from demur.offline.tasks import scoring_of
from demur.offline.tasks.scoring import Facts
from demur.pipeline.maths import scores
from demur.pipeline.predictor import Assessment, Predictor
from demur.pipeline.replies import DECISIONS
from demur.pipeline.tasks.task import Tolerance


def risk_coverage(
    predictor: Predictor, found: Assessment, truth: Array, tolerance: Tolerance
) -> list[Facts]:
    """For each signal: the error among the rows below a threshold, as that threshold rises."""
    task, gate, curves = predictor.task, predictor.gate, []
    wrong = task.wrong(task.answers(found.estimate.mean), truth, tolerance)
    squares = scoring_of(task).squared_errors(found.estimate, truth) if wrong is None else None
    for (signal, target), values, limits in zip(
        gate.columns, found.matrix.T, gate.thresholds, strict=True
    ):
        measured = target or task.targets[0]
        at = task.targets.index(measured)
        losses = np.asarray(wrong, float) if squares is None else squares[:, at]
        kept, loss = scores.risk_coverage(values, losses)
        # A missing threshold repeats the next one's, and the most cautious name is the true one.
        named = {it: name for it, name in zip(limits, DECISIONS, strict=True) if it is not None}
        curves.append(
            {
                "signal": signal,
                "target": measured if len(task.targets) > 1 else None,
                "measure": "error" if squares is None else "rmse",
                "kept": kept.tolist(),
                "loss": (loss if squares is None else np.sqrt(loss)).tolist(),
                "thresholds": {
                    name: {"value": limit, "kept": float(np.mean(values <= limit))}
                    for limit, name in named.items()
                },
            }
        )
    return curves
