"""The data of the calibration and risk-coverage curves."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from demur.arrays import Array
from demur.offline.evaluation.quality import Estimate, Facts, is_wrong
from demur.pipeline.gate import DECISIONS, Gate
from demur.pipeline.maths import scores
from demur.pipeline.maths.decompose import Classification
from demur.pipeline.predictor import Assessment

_LEVELS = np.arange(1, 20) / 20


def calibration_curve(estimates: Sequence[Estimate], truth: Array) -> Facts:
    """What was claimed against what happened, pooled over the estimates and the targets."""
    if isinstance(estimates[0], Classification):
        confidence = np.concatenate([it.mean.max(axis=1) for it in estimates])
        right = np.concatenate([~is_wrong(it, truth, None) for it in estimates])
        rows, claimed, observed = scores.reliability(confidence, right)
        counts = (rows / len(estimates)).tolist()
        return {"claimed": claimed.tolist(), "observed": observed.tolist(), "rows": counts}
    within = [
        np.mean([np.mean(abs(truth - it.mean) <= radius * it.risk) for it in estimates])
        for radius in ndtri(0.5 + _LEVELS / 2)
    ]
    return {"claimed": _LEVELS.tolist(), "observed": list(map(float, within))}


def risk_coverage(
    assessment: Assessment, truth: Array, gate: Gate, tolerance: Sequence[float] | None
) -> list[Facts]:
    """For each signal: the error among the rows below a threshold, as that threshold rises."""
    estimate, curves = assessment.estimate, []
    counts_errors = isinstance(estimate, Classification) or bool(tolerance)
    targets = [target for signal, target in gate.columns if signal == "risk"]
    for column, (signal, target) in enumerate(gate.columns):
        values = assessment.signals[:, column]
        measured = target or targets[0]
        if counts_errors:
            kept, loss = scores.risk_coverage(
                values, is_wrong(estimate, truth, tolerance).astype(float)
            )
        else:
            errors = (truth - estimate.mean)[:, targets.index(measured)]
            kept, loss = scores.risk_coverage(values, errors**2)
        limits = [gate.threshold(level, column) for level in (1, 2, 3)]
        # A missing threshold repeats the next one's, and the most cautious name is the true one.
        named = {it: name for it, name in zip(limits, DECISIONS[1:], strict=True) if it is not None}
        curves.append(
            {
                "signal": signal,
                "target": measured if len(targets) > 1 else None,
                "measure": "error" if counts_errors else "rmse",
                "kept": kept.tolist(),
                "loss": (loss if counts_errors else np.sqrt(loss)).tolist(),
                "thresholds": {
                    name: {"value": limit, "kept": float(np.mean(values <= limit))}
                    for limit, name in named.items()
                },
            }
        )
    return curves
