"""How well the signals tell shifted or attacked rows from the usual ones."""

import numpy as np

from demur.arrays import Floats
from demur.offline.evaluation.diversity import sizes
from demur.offline.evaluation.quality import Estimate, Facts, of_members
from demur.pipeline.gate import DECISIONS
from demur.pipeline.maths import scores
from demur.pipeline.maths.decompose import Regression
from demur.pipeline.predictor import Assessment, Assessor

_BINS = 30


def separation(usual: Assessment, shifted: Assessment, assessor: Assessor) -> Facts:
    aurocs: dict[str, list[float]] = {}
    for column, (signal, _) in enumerate(assessor.gate.columns):
        # An invalid output abstains, so it ranks above every number.
        both = (np.nan_to_num(it.signals[:, column], nan=np.inf) for it in (usual, shifted))
        aurocs.setdefault(signal, []).append(scores.auroc(*both))
    counts = np.bincount(shifted.verdict.decisions, minlength=len(DECISIONS))
    return {
        "rows": len(shifted.rows),
        "auroc": {signal: it[0] if len(it) == 1 else it for signal, it in aurocs.items()},
        "decisions": dict(zip(DECISIONS, (counts / counts.sum()).tolist(), strict=True)),
        "entropy": _histograms(usual.estimate, shifted.estimate, assessor.engine.members),
    }


@np.errstate(all="ignore")
def _histograms(usual: Estimate, shifted: Estimate, members: int) -> Facts:
    entropies = {
        size: [_entropy(of_members(it, range(size))) for it in (usual, shifted)]
        for size in sizes(members)
    }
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


def _entropy(estimate: Estimate) -> Floats:
    """In nats. For regression, that of a Gaussian with the total variance."""
    if isinstance(estimate, Regression):
        nats = np.log(2 * np.pi * np.e * estimate.total).sum(axis=1) / 2
    else:
        nats = estimate.entropy
    finite: Floats = nats[np.isfinite(nats)]
    return finite
