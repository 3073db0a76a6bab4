"""How good predictions are. Unless it says otherwise, a function gives a score for each row."""

import numpy as np

from demur.arrays import Bools, Floats, Ints
from demur.core.maths import lazy_scipy as scipy

BINS = 10
_FEWEST_IN_A_BIN = 30
_TINY = np.finfo(np.float64).tiny


def class_nll(probabilities: Floats, labels: Ints) -> Floats:
    """Returns the negative log-likelihood of the true class, in nats."""
    nats: Floats = -np.log(np.maximum(probabilities[np.arange(len(labels)), labels], _TINY))
    return nats


def brier(probabilities: Floats, labels: Ints) -> Floats:
    """Returns the Brier score, summed over the classes, and halved for two as is usual."""
    classes = probabilities.shape[1]
    squares: Floats = ((probabilities - (labels[:, None] == np.arange(classes))) ** 2).sum(axis=1)
    return squares / 2 if classes == 2 else squares


def even_bins(values: Floats, rows: int) -> Ints:
    """Returns each value's bin. Bins are equally full, and few enough for so many rows to fill."""
    count = min(max(rows // _FEWEST_IN_A_BIN, 1), BINS)
    return np.quantile(values, np.arange(1, count) / count).searchsorted(values)


def reliability(
    bins: Ints, confidence: Floats, right: Bools, weights: Floats | None = None
) -> tuple[Floats, Floats, Floats]:
    """Returns the rows, the mean confidence and the accuracy of each bin that has rows."""
    weights = np.ones(len(bins)) if weights is None else weights
    rows = np.bincount(bins, weights)
    total_confidence = np.bincount(bins, weights * confidence)
    hits = np.bincount(bins, weights * right)
    used = rows > 0
    return rows[used].astype(float), total_confidence[used] / rows[used], hits[used] / rows[used]


def ece(confidence: Floats, right: Bools, weights: Floats | None = None) -> float:
    """Returns the expected calibration error of all the rows, over bins of equal width."""
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    rows, mean_confidence, accuracy = reliability(bins, confidence, right, weights)
    return float(np.average(abs(accuracy - mean_confidence), weights=rows))


@np.errstate(over="ignore")
def gaussian_nll(errors: Floats, variances: Floats) -> Floats:
    """Returns the negative log-likelihood under a Gaussian, in nats."""
    variances = np.maximum(variances, _TINY)
    nats: Floats = (np.log(2 * np.pi * variances) + errors**2 / variances) / 2
    return nats


@np.errstate(over="ignore")
def gaussian_crps(errors: Floats, variances: Floats) -> Floats:
    """Returns the continuous ranked probability score of a Gaussian, in the target's unit."""
    spread = np.sqrt(np.maximum(variances, _TINY))
    z = errors / spread
    density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    score: Floats = errors * (2 * scipy.special.ndtr(z) - 1) + spread * (2 * density - np.pi**-0.5)
    return score


def student_nll(errors: Floats, scales: Floats, dfs: Floats) -> Floats:
    """Returns the negative log-likelihood under Student's t with `dfs` degrees of freedom."""
    tail = (dfs + 1) / 2 * np.log1p((errors / scales) ** 2 / dfs)
    nats: Floats = np.log(scales * np.sqrt(dfs)) + scipy.special.betaln(0.5, dfs / 2) + tail
    return nats


def student_crps(errors: Floats, scales: Floats, dfs: Floats) -> Floats:
    """Returns the CRPS of Student's t, by the closed form of Jordan, Krüger and Lerch."""
    z = errors / scales
    density = np.exp(-student_nll(z, np.ones(1), dfs))
    apart = np.sqrt(dfs) * np.exp(
        scipy.special.betaln(0.5, dfs - 0.5) - 2 * scipy.special.betaln(0.5, dfs / 2)
    )
    score: Floats = z * (2 * scipy.special.stdtr(dfs, z) - 1) + 2 * (
        density * (dfs + z**2) - apart
    ) / (dfs - 1)
    return scales * score


def auroc(usual: Floats, unusual: Floats) -> float:
    """Returns the chance that an unusual row has a higher value than a usual. Ties count half."""
    ordered = np.sort(usual)
    below = ordered.searchsorted(unusual, "left") + ordered.searchsorted(unusual, "right")
    return float(below.mean() / (2 * len(usual)))


def risk_coverage(signal: Floats, losses: Floats, points: int = 100) -> tuple[Floats, Floats]:
    """Returns the shares of rows kept, lowest signal first, and the mean loss of each share.

    Tied rows stay together.
    """
    order = np.argsort(signal)
    cuts = np.quantile(signal, np.arange(1, points + 1) / points, method="lower")
    kept = np.unique(signal[order].searchsorted(cuts, "right"))
    return kept / len(signal), np.cumsum(losses[order])[kept - 1] / kept
