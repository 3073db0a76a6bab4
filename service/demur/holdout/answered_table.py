"""Live rows with their outcomes, as a table in memory that is read as a file is."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from demur.arrays import Array, Ints
from demur.core.names import loose
from demur.errors import quoted
from demur.files.tables.table import Block, Cells, Table, WantedColumn
from demur.holdout.groups import labels_by_meaning
from demur.holdout.missing_outcomes import AnsweredRows, find_bias

NAME = "the journal"  # and never its URL, which may hold a password


@dataclass(frozen=True)
class Reporting:
    """Live rows with their context, whether or not their outcomes came."""

    rows: AnsweredRows
    context: Mapping[str, Array]  # text, by the loose spelling of each key

    def take(self, chosen: Array | slice) -> "Reporting":
        context = {key: cells[chosen] for key, cells in self.context.items()}
        return Reporting(self.rows.take(chosen), context)

    def bias(self, by: str | None) -> str | None:
        """Says how outcomes depend on the model's answers, in the subgroups of `by` or in all."""
        cells = self.context.get(loose(by or ""))
        if cells is None:
            return find_bias(self.rows)
        labels = labels_by_meaning(cells)
        by_label = np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1])
        return find_bias(self.rows, {cells[places[0]]: places for places in by_label})


class AnsweredTable(Table):
    """The columns are features, targets and keys of context, each of numbers or of text."""

    holds_live_context = True

    def __init__(
        self,
        columns: Mapping[str, Array],
        *,
        requests: Ints,
        ids: Sequence[str],
        positions: Ints,
        reporting: Reporting,
        notes: Sequence[str],
    ) -> None:
        super().__init__(Path(NAME), list(columns), decimal=".")
        self._arrays = list(columns.values())
        self.requests = requests  # each row's, numbered from the oldest
        self._ids = ids  # of each request
        self._rows_in_request = positions
        self.reporting = reporting  # on all the rows that are due
        self.notes = notes  # on the rows that were left out

    def _blocks(self, wanted: Sequence[WantedColumn], rows: int) -> Iterator[Block]:
        for start in range(0, len(self.requests), rows):
            span = slice(start, start + rows)
            places = zip(self.requests[span], self._rows_in_request[span], strict=True)
            yield Block(
                places=[f"{row} of {quoted(self._ids[request])}" for request, row in places],
                columns=[_cells(self._arrays[column.position][span], column) for column in wanted],
            )


def _cells(values: Array, wanted: WantedColumn) -> Cells:
    if values.dtype == object:
        texts: list[str] = values.tolist()
        return texts
    if wanted.read_as != "text":
        return values
    # A feature may name a subgroup too.
    return [repr(value).removesuffix(".0").replace("nan", "") for value in values.tolist()]
