"""How good predictions are. Unless it says otherwise, a function gives a score for each row."""

import numpy as np
from scipy.special import ndtr

from demur.arrays import Bools, Floats, Ints

BINS = 10
_TINY = np.finfo(np.float64).tiny


def class_nll(probabilities: Floats, labels: Ints) -> Floats:
    nats: Floats = -np.log(np.maximum(probabilities[np.arange(len(labels)), labels], _TINY))
    return nats


def brier(probabilities: Floats, labels: Ints) -> Floats:
    """Summed over the classes, and halved for two, as is usual."""
    classes = probabilities.shape[1]
    squares: Floats = ((probabilities - (labels[:, None] == np.arange(classes))) ** 2).sum(axis=1)
    return squares / 2 if classes == 2 else squares


def reliability(confidence: Floats, right: Bools) -> tuple[Ints, Floats, Floats]:
    """The rows, mean confidence and accuracy of each bin that has rows."""
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    rows = np.bincount(bins)
    used = rows > 0
    sure, hits = (np.bincount(bins, values)[used] for values in (confidence, right))
    return rows[used], sure / rows[used], hits / rows[used]


def ece(confidence: Floats, right: Bools) -> float:
    rows, sure, accuracy = reliability(confidence, right)
    return float(np.average(abs(accuracy - sure), weights=rows))


@np.errstate(over="ignore")
def gaussian_nll(errors: Floats, variances: Floats) -> Floats:
    variances = np.maximum(variances, _TINY)
    nats: Floats = (np.log(2 * np.pi * variances) + errors**2 / variances) / 2
    return nats


@np.errstate(over="ignore")
def gaussian_crps(errors: Floats, variances: Floats) -> Floats:
    spread = np.sqrt(np.maximum(variances, _TINY))
    z = errors / spread
    density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    score: Floats = errors * (2 * ndtr(z) - 1) + spread * (2 * density - np.pi**-0.5)
    return score


def auroc(usual: Floats, unusual: Floats) -> float:
    """The chance that an unusual row has the higher value. Ties count half."""
    ordered = np.sort(usual)
    below = ordered.searchsorted(unusual, "left") + ordered.searchsorted(unusual, "right")
    return float(below.mean() / (2 * len(usual)))


def risk_coverage(signal: Floats, losses: Floats, points: int = 100) -> tuple[Floats, Floats]:
    """Shares of rows kept, lowest signal first, and their mean loss. Tied rows stay together."""
    order = np.argsort(signal)
    cuts = np.quantile(signal, np.arange(1, points + 1) / points, method="lower")
    kept = np.unique(signal[order].searchsorted(cuts, "right"))
    return kept / len(signal), np.cumsum(losses[order])[kept - 1] / kept
