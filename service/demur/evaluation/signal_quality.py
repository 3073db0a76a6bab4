"""How well each signal finds errors, and tells shifted or attacked rows from the usual ones."""

import numpy as np

from demur.arrays import Array, Floats
from demur.calibration.dependence import Dependence
from demur.core.maths import scores
from demur.core.replies import DECISIONS
from demur.evaluation.diversity import sizes
from demur.heads.task import Estimate, Tolerance, shown
from demur.offline.intervals import Intervals, exact_share
from demur.offline.tasks import scoring_of
from demur.offline.tasks.scoring import Facts, Scoring
from demur.pipeline.predictor import Assessment, Predictor

_BINS = 30


def separation(scoring: Scoring, usual: Assessment, shifted: Assessment) -> Facts:
    """Its intervals take all the rows as independent."""
    strange = np.repeat([False, True], [len(usual.rows), len(shifted.rows)])
    intervals, areas, ends = Intervals(Dependence(len(strange))), {}, {}
    for signal in usual.signals:
        # An invalid output abstains, so it ranks above every number.
        both = np.nan_to_num(np.vstack([it.signals[signal] for it in (usual, shifted)]), nan=np.inf)
        by_target = [intervals.auroc(it, strange)[:3] for it in both.T]
        areas[signal], *ends[signal] = map(shown, zip(*by_target, strict=True))
    for name, share in shifted.shares.items():
        ends[name] = list(exact_share(share, len(shifted.rows))[1:3])
    return {
        "rows": len(shifted.rows),
        "auroc": areas,
        "decisions": shifted.shares,
        "intervals": ends,
        "entropy": _histograms(scoring, usual.estimate, shifted.estimate),
    }


@np.errstate(all="ignore")
def _histograms(scoring: Scoring, usual: Estimate, shifted: Estimate) -> Facts:
    def entropy(estimate: Estimate, size: int) -> Floats:
        nats = scoring.entropy(scoring.of_members(estimate, [*range(size)]))
        return nats[np.isfinite(nats)]

    entropies = {n: [entropy(usual, n), entropy(shifted, n)] for n in sizes(len(usual.members))}
    pooled = np.concatenate([values for pair in entropies.values() for values in pair])
    edges = np.histogram_bin_edges(
        [], _BINS, tuple(np.quantile(pooled, [0, 0.995])) if len(pooled) else None
    )

    def shares(values: Floats) -> list[float]:
        counts, _ = np.histogram(np.minimum(values, edges[-1]), edges)
        return list((counts / max(len(values), 1)).tolist())

    by_size = [
        {"members": size, "usual": shares(pair[0]), "shifted": shares(pair[1])}
        for size, pair in entropies.items()
    ]
    return {"edges": edges.tolist(), "by_size": by_size}


def risk_coverage(
    predictor: Predictor, found: Assessment, truth: Array, tolerance: Tolerance
) -> list[Facts]:
    """For each signal: the error among the rows below a threshold, as that threshold rises."""
    task, gate, curves = predictor.task, predictor.gate, []
    wrong = task.errors(found.estimate, truth, tolerance)
    squares = scoring_of(task).squared_errors(found.estimate, truth) if wrong is None else None
    for (signal, target), values, limits in zip(
        gate.columns, found.matrix.T, gate.thresholds, strict=True
    ):
        measured = target or task.targets[0]
        named_target = measured if task.head.regresses else target
        at = task.targets.index(measured)
        losses = np.asarray(wrong, float) if squares is None else squares[:, at]
        kept, loss = scores.risk_coverage(values, losses)
        # A missing threshold repeats the next one's, and the most cautious name is the true one.
        named = {it: name for it, name in zip(limits, DECISIONS, strict=True) if it is not None}
        if predictor.subgroups.column:  # each has its own
            named = {}
        curves.append(
            {
                "signal": signal,
                "target": named_target if len(task.targets) > 1 else None,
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
