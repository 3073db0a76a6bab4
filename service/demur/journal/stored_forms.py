"""The two forms of a stored reply and of stored inputs: JSON, or columns for many rows.

No other module knows which form it has. A row is read from columns by way of the JSON that it
would have had, so both forms give the same values: one that isn't finite is None, for example.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import msgspec
import numpy as np

from demur.core.answers import Answers, Layout
from demur.core.batch import Batch
from demur.core.pieces import encoded, pieces
from demur.core.reasons import Reasons
from demur.core.replies import Prediction, Reason, Reply
from demur.inputs.kind import Cells, InputKind
from demur.journal import columns
from demur.journal.answers import MOST_BYTES, REMOVED, decode_prediction, too_large_to_store
from demur.journal.columns import InputColumns, ReplyColumns

# Columns have a fixed cost, so fewer rows than this are stored sooner as JSON.
MANY_ROWS = 32

_VALUES_IN_A_BLOCK = 2**9  # that are rendered together when one row of them is read
_NO_CELLS = msgspec.Raw(b"[]")  # of a row that was bad, or is removed

decode_reply = msgspec.json.Decoder(Reply).decode
_decode_cells = msgspec.json.Decoder(Cells).decode
_split_list = msgspec.json.Decoder(list[msgspec.Raw]).decode


class _SplitReply(msgspec.Struct):
    predictions: list[msgspec.Raw]


def goes_by_column(row_count: int) -> bool:
    """Says whether a request is large enough to be stored as columns."""
    return row_count >= MANY_ROWS


def _is_json(stored: bytes) -> bool:
    """A map in MessagePack starts with neither of these."""
    return stored.startswith((b"{", b"["))


# Replies


def encode_reply(answers: Answers) -> bytes:
    """Encodes answers. Detail is made row by row, so a reply that has it stays JSON."""
    if not goes_by_column(answers.row_count) or answers.results.details:
        return answers.as_json()
    envelope = answers.layout.reply(answers.id, predictions=[])
    return columns.pack_reply(ReplyColumns(envelope, answers.results, removed=[]))


def answers_of(stored: bytes, layout: Layout) -> Answers:
    """Reads a reply that has all its rows, with the layout of the version that gave it."""
    if _is_json(stored):
        return Answers.of_reply(layout, decode_reply(stored))
    envelope, results, _ = columns.unpack_reply(stored)
    # A later release may give the version a field more.
    results.fields = {**layout.fields, **results.fields}
    return Answers.of_reply(layout, envelope, results)


def reply_without(stored: bytes, rows: Collection[int]) -> bytes:
    """Removes rows, while the others keep their places.

    The reply shrinks with every row that goes, which is how its readers notice.
    """
    if _is_json(stored):
        reply = msgspec.json.decode(stored, type=dict[str, msgspec.Raw])
        predictions = _replaced(_split_list(reply["predictions"]), rows, REMOVED)
        return msgspec.json.encode({**reply, "predictions": predictions})
    envelope, results, removed = columns.unpack_reply(stored)
    kept, removed = _left_after(rows, len(results), removed)
    return columns.pack_reply(ReplyColumns(envelope, results.take(kept), removed))


class StoredReply:
    """The rows of a stored reply. Each is decoded only if it is asked for, since few may be."""

    def __init__(self, stored: bytes) -> None:
        self._rows: list[msgspec.Raw] | _RenderedRows
        if _is_json(stored):
            self._rows = msgspec.json.decode(stored, type=_SplitReply).predictions
            self.removed = {row for row, json in enumerate(self._rows) if json == REMOVED}
        else:
            unpacked = columns.unpack_reply(stored)
            self._rows = _RenderedRows(unpacked)
            self.removed = set(unpacked.removed)

    @property
    def row_count(self) -> int:
        """Counts the rows, with those that were erased or pruned."""
        return len(self._rows)

    def remaining(self) -> set[int]:
        """Returns the rows that haven't been removed."""
        return set(range(self.row_count)) - self.removed

    def json(self, row: int) -> msgspec.Raw:
        """Returns the prediction of a remaining row as JSON."""
        return self._rows[row]

    def prediction(self, row: int) -> Prediction:
        """Decodes the prediction of a remaining row."""
        return decode_prediction(self._rows[row])

    def predictions(self) -> Iterator[tuple[int, Prediction]]:
        """Yields each remaining row with its prediction, in order, and keeps none of them."""
        for row, json in enumerate(self._rows):
            if row not in self.removed:
                yield row, decode_prediction(json)


class _RenderedRows:
    """Gives each row of a reply's columns as JSON, which it renders a block at a time."""

    def __init__(self, reply: ReplyColumns) -> None:
        results = reply.results
        self._removed = reply.removed
        self._all_reasons = results.reasons
        # Without its reasons, or each block would search through them all.
        self._results = replace(results, reasons=Reasons())
        values = sum(column[:1].size for column in results.values.values() if column is not None)
        self._block_rows = 1 + _VALUES_IN_A_BLOCK // max(values, 1)
        self._blocks: dict[int, list[msgspec.Raw]] = {}

    def __len__(self) -> int:
        return len(self._results) + len(self._removed)

    def __getitem__(self, row: int) -> msgspec.Raw:
        place = _place_of(row, self._removed)
        if place is None:
            return REMOVED
        offset = place % self._block_rows
        start = place - offset
        if start not in self._blocks:
            self._blocks[start] = self._block_from(start)
        return self._blocks[start][offset]

    def __iter__(self) -> Iterator[msgspec.Raw]:
        starts = range(0, len(self._results), self._block_rows)
        remaining = (json for start in starts for json in self._block_from(start))
        removed = set(self._removed)
        return (REMOVED if row in removed else next(remaining) for row in range(len(self)))

    @cached_property
    def _reasons(self) -> dict[int, list[Reason]]:
        return self._all_reasons.by_row()

    def _block_from(self, start: int) -> list[msgspec.Raw]:
        places = range(len(self._results))[start : start + self._block_rows]
        predictions = self._results.take(places).predictions()
        for place, prediction in zip(places, predictions, strict=True):
            prediction.reasons = self._reasons.get(place, [])
        return _split_list(msgspec.json.encode(predictions))


# Inputs


def encode_inputs(kind: InputKind, batch: Batch, most_bytes: int = MOST_BYTES) -> bytes:
    """Encodes a batch's rows. Nothing is kept of a bad one."""
    if batch.row_count == 1 and not batch.faults:
        return msgspec.json.encode(kind.cells(batch))
    # Short numbers take less room as JSON, which may then keep a huge request within the limit.
    is_huge = 8 * batch.row_count * kind.width > most_bytes // 2
    if is_huge or not (goes_by_column(batch.row_count) and kind.cells_are_flat()):
        return _inputs_as_json(kind, batch, most_bytes)
    cells, bad_rows = kind.flat(batch), sorted(batch.faults or ())
    if bad_rows:
        cells = np.delete(cells, bad_rows, axis=0)
    return columns.pack_inputs(InputColumns(cells, empty=bad_rows))


def _inputs_as_json(kind: InputKind, batch: Batch, most_bytes: int) -> bytes:
    bad_rows = batch.faults or ()
    parts, size = [], 0
    for rows in pieces(range(batch.row_count), kind.width):
        if bad_rows:
            good_rows = [row for row in rows if row not in bad_rows]
            good_cells = iter(kind.cells(batch.take(good_rows)) if good_rows else ())
            table = [[] if row in bad_rows else next(good_cells) for row in rows]
        else:
            table = kind.cells(batch.take(slice(rows.start, rows.stop)))
        parts += encoded([table])
        size += len(parts[-1])
        if size > most_bytes:
            raise too_large_to_store(most_bytes)
    return msgspec.json.encode(parts)


def inputs_without(stored: bytes, rows: Collection[int]) -> bytes:
    """Empties rows, while the others keep their places."""
    if _is_json(stored):
        return msgspec.json.encode(_replaced(_split_list(stored), rows, _NO_CELLS))
    cells, empty = columns.unpack_inputs(stored)
    kept, empty = _left_after(rows, len(cells), empty)
    return columns.pack_inputs(InputColumns(cells[kept], empty))


def are_same_inputs(first: bytes, second: bytes) -> bool:
    """Compares rows whatever their forms, since another release may have stored one of them."""
    if first == second:
        return True
    ours, theirs = StoredInputs(first), StoredInputs(second)
    if ours.row_count != theirs.row_count:
        return False
    return all(ours.json(row) == theirs.json(row) for row in range(ours.row_count))


class StoredInputs:
    """The rows of a request. Each is decoded only if it is asked for, as that takes much room."""

    def __init__(self, stored: bytes) -> None:
        self._rows: list[msgspec.Raw] | InputColumns
        if _is_json(stored):
            self._rows = _split_list(stored)
            self.row_count = len(self._rows)
        else:
            self._rows = columns.unpack_inputs(stored)
            self.row_count = len(self._rows.cells) + len(self._rows.empty)

    def __iter__(self) -> Iterator[Cells]:
        return map(self.cells, range(self.row_count))

    def cells(self, row: int) -> Cells:
        """Decodes a row, in which a gap is None. One that was bad or is removed has no cells."""
        return _decode_cells(self.json(row))

    def json(self, row: int) -> msgspec.Raw:
        """Returns a row's cells as JSON."""
        if isinstance(self._rows, list):
            return self._rows[row]
        place = _place_of(row, self._rows.empty)
        if place is None:
            return _NO_CELLS
        return msgspec.Raw(msgspec.json.encode(self._rows.cells[place].tolist()))


# Rows that are absent. JSON has a blank in the place of each, and columns leave them out.


def _replaced(
    stored: Iterable[msgspec.Raw], rows: Collection[int], blank: msgspec.Raw
) -> list[msgspec.Raw]:
    return [blank if row in rows else json for row, json in enumerate(stored)]


def _place_of(row: int, absent: Sequence[int]) -> int | None:
    """Finds a row in columns, or returns None if it is among the `absent`, which are in order."""
    absent_before = bisect_left(absent, row)
    if absent_before < len(absent) and absent[absent_before] == row:
        return None
    return row - absent_before


def _left_after(
    going: Collection[int], places: int, absent: Sequence[int]
) -> tuple[list[int], list[int]]:
    """Returns those of the columns' places that stay, and all the rows that are then absent."""
    present = sorted(set(range(places + len(absent))).difference(absent))
    kept = [place for place, row in enumerate(present) if row not in going]
    return kept, sorted([*absent, *(row for row in present if row in going)])
