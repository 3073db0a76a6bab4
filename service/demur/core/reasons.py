"""Why a batch's rows are held back, as columns."""

import math
from collections.abc import Iterable, Iterator
from itertools import compress
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET
from msgspec.structs import astuple

from demur.arrays import Array, Bools, Floats
from demur.core.replies import Decision, Reason


class Hold(NamedTuple):
    """The rows that are held back for one reason, whatever the signals say."""

    code: str
    level: int  # an index into DECISIONS
    rows: Bools
    values: Floats
    thresholds: Floats


class Reasons(msgspec.Struct, gc=False):
    """A list for each field of a Reason, and before them the row that each reason belongs to.

    A row may have several, in the order in which they stand here.
    """

    rows: list[int] = []
    codes: list[str] = []
    decisions: list[Decision] = []
    values: list[float | None] = []
    thresholds: list[float | None] = []
    features: list[Any] = []
    targets: list[Any] = []

    @classmethod
    def alike(
        cls,
        mask: Array,
        code: str,
        decision: Decision,
        values: Floats | None = None,
        thresholds: Floats | None = None,
    ) -> "Reasons":
        """Gives one reason to each row of the mask. `values` and `thresholds` are for all rows."""
        (rows,) = mask.nonzero()
        count = len(rows)
        return cls(
            rows=rows.tolist(),
            codes=[code] * count,
            decisions=[decision] * count,
            values=[None] * count if values is None else finite_or_none(values[rows]),
            thresholds=[None] * count if thresholds is None else finite_or_none(thresholds[rows]),
            features=[UNSET] * count,
            targets=[UNSET] * count,
        )

    @classmethod
    def of_rows(cls, by_row: Iterable[Iterable[Reason]]) -> "Reasons":
        """Gathers the reasons of one row after another."""
        lines = [(row, *astuple(reason)) for row, given in enumerate(by_row) for reason in given]
        return cls(*map(list, zip(*lines, strict=True)))

    def add(self, more: "Reasons") -> None:
        """Appends further reasons, which come after those that their rows already have."""
        for column, further in zip(astuple(self), astuple(more), strict=True):
            column += further

    def each(self) -> Iterator[tuple[int, Reason]]:
        """Yields each reason with its row."""
        rows, *columns = astuple(self)
        return zip(rows, map(Reason, *columns), strict=True)

    def by_row(self) -> dict[int, list[Reason]]:
        """Returns the reasons of each row that has any."""
        grouped: dict[int, list[Reason]] = {row: [] for row in self.rows}
        for row, reason in self.each():
            grouped[row].append(reason)
        return grouped

    def moved(self, new_rows: Iterable[int | None]) -> "Reasons":
        """Gives each reason a new row, and drops those that get None."""
        rows: list[Any] = list(new_rows)
        kept = [row is not None for row in rows]
        return Reasons(*(list(compress(column, kept)) for column in (rows, *astuple(self)[1:])))


def finite_or_none(values: Floats) -> list[Any]:
    """Lists the values, with None for each that is infinite or NaN."""
    plain: list[Any] = values.tolist()
    if sum(plain) < math.inf:
        return plain
    return [value if value < math.inf else None for value in plain]
