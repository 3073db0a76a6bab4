"""The mathematics that the heads for classes and for findings share."""

import functools
import logging
from collections.abc import Sequence

import numpy as np

from demur.arrays import Array, Bools, Floats, Ints
from demur.core.maths import lazy_scipy as scipy
from demur.core.maths import scores
from demur.core.maths.blocks import blocks
from demur.core.maths.conformal import conformal_quantile, rows_needed
from demur.core.maths.dependence import Dependence
from demur.core.maths.intervals import Intervals
from demur.core.records import Calibration
from demur.errors import quoted
from demur.heads.estimate import TINY
from demur.heads.scoring import Facts, curve_ends

_TIE = 1e-8  # keeps a label whose score ties with the limit in its set
_FEW_CLASSES = 7
_MANY_VALUES = 1000
_FAR_BETTER = 0.1  # in the area under the ROC curve
_SURE = 3.5  # standard errors
_SUREST = 1e-3  # the least probability that counts, so that a few rows can't decide a score
_WEIGHTINGS = (0.0, 0.5, 1.0, 1.5)  # of the classes in training: 0 is none, and 1 is balanced

log = logging.getLogger(__name__)


def over_classes(operation: np.ufunc, values: Floats) -> Floats:
    """Reduces the last axis. numpy would take many short rows one by one, which is slow."""
    reduced: Floats
    has_short_rows = values.shape[-1] <= _FEW_CLASSES and values.flags.c_contiguous
    if has_short_rows and values.size >= _MANY_VALUES:
        reduced = np.asarray(functools.reduce(operation, np.moveaxis(values, -1, 0)))
    else:
        reduced = operation.reduce(values, axis=-1)
    return reduced


def entropy_of(probabilities: Floats) -> Floats:
    """Gives the entropy in nats over the last axis, with 0 log 0 = 0."""
    return 0.0 - over_classes(np.add, probabilities * np.log(np.maximum(probabilities, TINY)))


def floors_of(calibration: Calibration | None) -> Floats | None:
    """Gives the least probability that puts each label in the label set, by subgroup."""
    if calibration is None:
        return None
    floors: Floats = 1 - np.array([fit.scores for fit in calibration.fits]) - _TIE
    return floors


def limit_of_class(
    name: str, scores: Floats, of_class: Bools, dependence: Dependence, coverage: float
) -> float:
    """Finds a conformal limit from one class's rows alone, so that a rare class is covered too."""
    count = dependence.take(np.flatnonzero(of_class)).effective
    if count < rows_needed(coverage):
        log.warning(
            "The class %s has too few rows (%d of the %d needed), so every label set holds it.",
            quoted(name),
            count,
            rows_needed(coverage),
        )
    return min(conformal_quantile(scores[of_class], coverage, count), 1.0)


def lenient_nll(mean: Floats, truth: Array, temperatures: Sequence[float]) -> Floats:
    """Gives each row's NLL, after the best allowance for class weights and for overconfidence."""
    shares = (np.bincount(truth, minlength=mean.shape[1]) + 0.5) / len(truth)

    def nll(temperature: float, weighting: float, block: slice) -> Floats:
        logs = np.log(np.clip(np.nan_to_num(mean[block]), _SUREST, 1))
        allowed = scipy.special.log_softmax(logs / temperature + weighting * np.log(shares), axis=1)
        return np.asarray(-allowed[np.arange(len(logs)), truth[block]])

    tried = (
        np.concatenate([nll(temperature, weighting, block) for block in blocks(*mean.shape)])
        for temperature in temperatures
        for weighting in _WEIGHTINGS
    )
    return np.asarray(min(tried, key=np.sum))


def constant_nll(truth: Array, classes: int) -> Floats:
    """Gives each row's NLL under the classes' shares of these rows."""
    shares = np.bincount(truth) / len(truth)
    if shares.max() == 1:  # rows of one class can't say what is usual
        return np.full(len(truth), np.log(classes))
    return -np.log(shares[truth])


def better_order(chances: Floats, present: Bools, worth: float) -> Ints | None:
    """Finds the class or finding that each output tells best, if that order is surely better.

    It goes by ranks, which neither class weights nor a rare class can fool.
    """
    rows, counts = len(present), present.sum(axis=0)
    pairs = np.maximum(counts * (rows - counts), 1)[:, None]
    ranks = np.empty(chances.shape)
    for output, column in enumerate(chances.T):  # ranking takes several times their room
        ranks[:, output] = scipy.stats.rankdata(column) - (rows + 1) / 2
    areas = 0.5 + present.T @ ranks / pairs
    stated = np.arange(len(areas))
    favouring_stated = areas + _FAR_BETTER * np.eye(len(stated))
    _, outputs = scipy.optimize.linear_sum_assignment(favouring_stated, maximize=True)
    moved = (outputs != stated) & (counts > 0) & (counts < rows)
    gains = (areas[stated, outputs] - areas[stated, stated])[moved]
    by_chance = 2 * np.sqrt((rows + 1) / (12 * pairs[moved, 0] * worth))
    return np.argsort(outputs) if (gains > _SURE * by_chance).any() else None


def curve_of_labels(
    confidence: Floats, right: Bools, rows: int, estimates: int, intervals: Intervals | None
) -> Facts:
    """Says how often labels are right, by their confidence, over several estimates of the rows."""
    bins = scores.even_bins(confidence, rows)
    sizes, claimed, observed = scores.reliability(bins, confidence, right)
    curve = {
        "claimed": claimed.tolist(),
        "observed": observed.tolist(),
        "rows": (sizes / estimates).tolist(),
    }
    if intervals:
        curve |= curve_ends([intervals.among(right, bins == number) for number in np.unique(bins)])
    return curve


def log_odds(chances: Floats) -> Floats:
    """Gives the log-odds, which stay finite at 0 and 1."""
    return np.asarray(np.log(chances + TINY) - np.log(np.maximum(1 - chances, TINY)))
