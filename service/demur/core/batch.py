"""The form in which rows travel, from a transport to the members and the journal."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, get_args

import msgspec

from demur.arrays import Array
from demur.core.context import Contexts
from demur.errors import RequestError, quoted

# For each bad row, by its place in the batch, the feature that is at fault.
Faults: TypeAlias = dict[int, str | None]
OnBadRow: TypeAlias = Literal["refuse", "abstain"]
_ON_BAD_ROW = get_args(OnBadRow)


class Batch(msgspec.Struct, gc=False):
    """Rows as named, typed columns. The model's input kind makes them, and knows their meaning.

    Attributes:
        columns: An array for each of the model's inputs, with the rows on its first axis. Values
            keep the type in which they came, so a picture takes a byte for each.
        row_count: The number of rows.
        contexts: What the caller said about each row, or nothing at all.
        sent: The rows as they were sent, if the input kind needs more than their values.
        faults: The bad rows, which will abstain. Their values mean nothing. It is None where a
            bad row refuses the whole batch.
    """

    columns: dict[str, Array]
    row_count: int
    contexts: Contexts = ()
    sent: Sequence[Any] = ()
    faults: Faults | None = None

    def take(self, rows: slice | Sequence[int]) -> "Batch":
        """Returns some of the rows, without their faults. A slice copies no values."""
        places = range(self.row_count)[rows] if isinstance(rows, slice) else rows
        return Batch(
            columns={name: column[rows] for name, column in self.columns.items()},
            row_count=len(places),
            contexts=[self.contexts[row] for row in places] if self.contexts else (),
            sent=[self.sent[row] for row in places] if self.sent else (),
        )

    def good_rows(self) -> "Batch":
        """Returns the rows that the members can be given."""
        if not self.faults:
            return self
        return self.take([row for row in range(self.row_count) if row not in self.faults])


def forgives_bad_rows(on_bad_row: object) -> bool:
    """Reads the option `on_bad_row`, and says whether a bad row abstains while the rest go on."""
    if on_bad_row not in _ON_BAD_ROW:
        raise RequestError(f"on_bad_row is {quoted(on_bad_row)}. Give refuse or abstain.")
    return on_bad_row == "abstain"
