"""`on_bad_row`: lets a faulty row abstain, while the others are answered."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, TypeVar, get_args

from msgspec import UNSET

from demur.arrays import Floats
from demur.core.replies import Prediction, Reason
from demur.errors import RequestError, RowError, quoted
from demur.heads.task import Task
from demur.inputs.kind import Faults, InputKind

T = TypeVar("T")
OnBadRow: TypeAlias = Literal["refuse", "abstain"]

INVALID_ROW = "invalid-row"


def faults_for(on_bad_row: object) -> Faults | None:
    """Where to gather a request's faults, unless the first of them is to be raised."""
    if on_bad_row not in get_args(OnBadRow):
        raise RequestError(f"on_bad_row is {quoted(on_bad_row)}. Give refuse or abstain.")
    return {} if on_bad_row == "abstain" else None


def good_rows(kind: InputKind, rows: Floats, faults: Faults, first: int = 0) -> list[int]:
    """Their places. It adds to `faults` the rows whose values are wrong, found by halving."""
    try:
        kind.check(rows)
        return [row for row in range(first, first + len(rows)) if row not in faults]
    except RowError as error:
        if not (half := len(rows) // 2):
            faults.setdefault(first, error.feature)
            return []
    earlier = good_rows(kind, rows[:half], faults, first)
    return earlier + good_rows(kind, rows[half:], faults, first + half)


def only(items: Sequence[T], good: list[int]) -> Sequence[T]:
    """Of contexts, or of rows as they were sent. There may be none at all."""
    return [items[row] for row in good] if items else ()


def with_abstentions(
    task: Task[Any], predictions: list[Prediction], faults: Faults
) -> list[Prediction]:
    """Puts each faulty row back in its place."""
    good, rows = iter(predictions), range(len(predictions) + len(faults))
    return [abstention(task, faults[row]) if row in faults else next(good) for row in rows]


def abstention(task: Task[Any], feature: str | None) -> Prediction:
    why = Reason(INVALID_ROW, "abstain", feature=UNSET if feature is None else feature)
    return task.blanked(Prediction(None, None, None, None, "abstain", 0.0, [why]))
