"""How well the signals tell shifted or attacked rows from the usual ones."""

from typing import Any

import numpy as np

from demur.arrays import Floats
from demur.offline.evaluation.diversity import sizes
from demur.offline.tasks.scoring import Facts, Scoring
from demur.pipeline.maths import scores
from demur.pipeline.predictor import Assessment
from demur.pipeline.tasks.task import Estimate, shown

_BINS = 30


def separation(scoring: Scoring, usual: Assessment, shifted: Assessment) -> Facts:
    def auroc(signal: str) -> Any:
        # An invalid output abstains, so it ranks above every number.
        both = (np.nan_to_num(it.signals[signal].T, nan=np.inf) for it in (usual, shifted))
        return shown(list(map(scores.auroc, *both)))

    return {
        "rows": len(shifted.rows),
        "auroc": {signal: auroc(signal) for signal in usual.signals},
        "decisions": shifted.shares,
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
