"""Fits the windows within which a student leaves rows to the members. It reads no labels."""

import numpy as np

from demur.arrays import Floats
from demur.core.batch import Batch
from demur.core.maths import lazy_scipy as scipy
from demur.core.records import Window
from demur.core.replies import REDUCE, REVIEW, TRADE
from demur.pipeline.agreement import Comparison
from demur.pipeline.predictor import Predictor
from demur.signals.novelty import Novelty

MOST_ROWS = 20_000  # that a window needs

_CONFIDENCE = 0.9  # that fresh rows reach the agreement
_SPOILT_ROWS = 1000
_SPOILT_VALUES = 2**24
_SPOILT_MISSES = 0.002  # of the spoilt rows, which the student may pass while the members hold them
_SPARE_ROWS = 0.02  # of those that the student could keep
_NEAREST = 0.2  # the share of rows, about a line, on which the student's error there is measured
_FEWEST_NEAR = 30
_LEAST_ERROR = 1e-3
# In units of that error: where no row shows any need, and where the rows are too few to show it.
_NARROWEST, _NARROWEST_UNTESTED = 0.5, 2.0
_JUST_OVER = 1.001


def spoilt_rows(predictor: Predictor, usual: Batch) -> Batch:
    """Makes faulty rows from usual ones, the same every time."""
    random, kind = np.random.default_rng(0), predictor.input
    count = min(_SPOILT_ROWS, max(_SPOILT_VALUES // kind.width, 2))
    chosen = np.resize(random.permutation(usual.row_count), count).tolist()
    return kind.answerable(kind.spoilt(Batch(usual.columns, usual.row_count).take(chosen), random))


def fit_window(usual: Comparison, spoilt: Comparison, agreement: float) -> Window:
    """Finds a narrow window that keeps the decisions the same, and the spoilt rows held.

    Its width at each line is one multiple of the student's error there. Both comparisons must be
    under a gate that has no subgroups.
    """
    errors = _errors_at_lines(usual)
    clearances, differ = usual.clearances(errors), usual.differ()
    of_spoilt, vouched = spoilt.clearances(errors), spoilt.vouches_alone()
    allowed = _allowed_differences(len(differ), agreement)
    multiple = _JUST_OVER * max(
        _NARROWEST_UNTESTED if allowed is None else _NARROWEST,
        _highest_but(clearances[differ], allowed or 0),
        _highest_but(of_spoilt[vouched], int(_SPOILT_MISSES * len(vouched))),
    )
    window = _times(errors, _with_spare_width(multiple, clearances))
    for rows in (usual, spoilt):
        window = _past_every_novel_row(window, rows)
    return measured(window, usual)


def _past_every_novel_row(window: Window, rows: Comparison) -> Window:
    """Widens novelty's window until the student keeps no row that the members find novel."""
    gate, student = rows.predictor.gate, rows.student
    if Novelty.name not in gate.spans:
        return window
    column = gate.spans[Novelty.name].start
    missed = (rows.members.gate_result.levels[:, column] >= REVIEW) & (rows.clearances(window) > 1)
    if not missed.any():
        return window
    guessed = rows.router(window).guessed(student.matrix, student.estimate)[column, missed]
    width = _JUST_OVER * float(gate.limits_of(REVIEW)[column, 0] - guessed.min())
    return window.model_copy(update={"signals": window.signals | {Novelty.name: width}})


def with_the_same_trades(window: Window, usual: Comparison) -> Window:
    """Widens a window until just those rows trade that the members alone would trade."""
    own, others = (one.gate_result.decisions == TRADE for one in (usual.members, usual.student))
    multiple = _JUST_OVER * usual.clearances(window)[own != others].max(initial=1)
    return measured(_times(window, multiple), usual)


def _times(window: Window, multiple: float) -> Window:
    multiple = min(multiple, 1 / _LEAST_ERROR**2)  # which a stored number can hold
    widths = {name: multiple * width for name, width in window.signals.items()}
    return window.model_copy(update={"signals": widths, "rule": multiple * window.rule})


def measured(window: Window, usual: Comparison) -> Window:
    """Notes in a window what it does to these rows."""
    kept = usual.clearances(window) > 1
    figures = {
        "rows": len(kept),
        "answered": float(kept.mean()),
        "same": 1 - float(np.mean(kept & usual.differ())),
        "distance": usual.distance(kept),
    }
    return window.model_copy(update=figures)


def _with_spare_width(multiple: float, clearances: Floats) -> float:
    """Widens a window as far as costs little, against faults that no spoilt row has shown."""
    kept = clearances[clearances > multiple]
    return (
        float(np.quantile(kept, _SPARE_ROWS, method="lower")) * _JUST_OVER
        if len(kept)
        else multiple
    )


def _allowed_differences(rows: int, agreement: float) -> int | None:
    """Counts the rows that may differ, for it still to be likely that fresh rows agree enough.

    It gives None if the rows are too few for that, even if none differs.
    """
    chances = scipy.special.bdtr(np.arange(rows), rows, 1 - agreement)
    passing = int(np.count_nonzero(chances <= 1 - _CONFIDENCE))
    return passing - 1 if passing else None


def _highest_but(values: Floats, count: int) -> float:
    """Gives the highest value once so many have been left out, or 0 if none is left."""
    return float(np.sort(values)[-1 - count]) if len(values) > count else 0.0


def _errors_at_lines(usual: Comparison) -> Window:
    """Makes a window that is as wide as the student's typical error near each line."""
    signals = {name: _signal_error(usual, name) for name in usual.predictor.signals}
    return Window(signals=signals, rule=_rule_error(usual), rows=0, answered=0, same=0, distance=0)


@np.errstate(all="ignore")
def _signal_error(rows: Comparison, name: str) -> float:
    gate, router = rows.predictor.gate, rows.router(None)
    span = gate.spans[name]
    own, others = (
        router.guessed(one.matrix, one.estimate)[span] for one in (rows.members, rows.student)
    )
    limits = np.array(
        [router.scaled(gate.limits_of(decision))[span] for decision in (REDUCE, REVIEW)]
    )
    return _typical_error(own - others, distances=abs(others - limits).min(axis=0))


@np.errstate(all="ignore")
def _rule_error(rows: Comparison) -> float:
    own, others = (
        rows.predictor.rule.margins(one.estimate) for one in (rows.members, rows.student)
    )
    if own is None or others is None:
        return _LEAST_ERROR
    return _typical_error(own - others, distances=abs(others))


def _typical_error(errors: Floats, distances: Floats) -> float:
    """Gives the root mean square of the errors that lie nearest to a line."""
    is_known = np.isfinite(errors)
    if not is_known.any():
        return _LEAST_ERROR
    by_distance = errors[is_known][distances[is_known].argsort(kind="stable")]
    nearest = by_distance[: max(int(_NEAREST * len(by_distance)), _FEWEST_NEAR)]
    return max(float(np.sqrt(np.mean(nearest**2))), _LEAST_ERROR)
