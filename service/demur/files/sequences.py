"""Finds the sequences in users' data: in a long table, or whole, with one in each cell of a column.

Such a column may be a list of arrays, a padded array with its lengths, or text in JSON.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from demur.arrays import Array
from demur.bundle.schema import Schema
from demur.core.batch import Faults
from demur.core.instances import frame_columns
from demur.core.ragged import as_column
from demur.errors import DataError, listed, quoted
from demur.files.array_files import Tensors
from demur.files.label_sources import marking_columns
from demur.files.long_table import EXPORTED_SEQUENCE, EXPORTED_STEP, LongTable
from demur.files.tables import Chunk, Table
from demur.inputs.sequence import LENGTHS, SequenceInput, unpadded
from demur.inputs.steps import StepReader, StepsError, from_text

_NAME_THE_COLUMNS = (
    "For a table with a line for each step, name the column that tells the sequences apart in "
    "`sequence_column=`, and the one that orders their steps in `step_column=`."
)
_PADDED_SHARE = 0.25  # of the rows. If so many more end in a blank step than start with one.


class LongForm(NamedTuple):
    """The columns that make a table a long one, as far as the user named them."""

    sequence_column: str | None = None
    step_column: str | None = None


AS_EXPORTED = LongForm()  # which leaves both to the bundle


class FoundSteps(NamedTuple):
    """The sequences of data for which there is no schema yet."""

    column: str | None  # that holds them whole, unless the table is a long one
    channels: tuple[str, ...]
    rows: Array  # of objects, each an array of (steps, channels)


def is_ragged(data: Any) -> bool:
    """Says whether this is a list of arrays of unlike lengths, or a mapping that holds one."""
    if isinstance(data, Mapping):
        return any(map(_is_ragged_list, data.values()))
    return _is_ragged_list(data)


def _is_ragged_list(rows: Any) -> bool:
    holds_objects = isinstance(rows, list | tuple) or getattr(rows, "dtype", None) == np.object_
    if not (holds_objects and all(map(_is_sequence, rows))):
        return False
    shapes = {tuple(getattr(row, "shape", [len(row)])) for row in rows}
    return len(shapes) > 1 or any(map(frame_columns, rows))


def _is_sequence(row: Any) -> bool:
    return isinstance(row, list | tuple) or len(getattr(row, "shape", ())) > 0


def is_long_export(source: Table | Tensors) -> bool:
    """Recognises the journal's labelled export of a model of sequences."""
    return bool(source.find(EXPORTED_SEQUENCE) and source.find(EXPORTED_STEP))


def open_sequences(
    source: Table | Tensors, sequence_column: str | None, step_column: str | None
) -> Table | Tensors:
    """Returns the data with a line for each sequence, which without those columns it has."""
    if is_long_export(source):
        return LongTable(source, EXPORTED_SEQUENCE, EXPORTED_STEP)
    if sequence_column and step_column:
        return LongTable(source, sequence_column, step_column)
    if sequence_column or step_column:
        raise DataError(f"A long table needs both of its columns. {_NAME_THE_COLUMNS}")
    return source


def open_for(schema: Schema, source: Table | Tensors, named: LongForm) -> Table | Tensors:
    """Opens a model's long table, by the columns of its export unless others are `named`."""
    if schema.steps is None:
        if any(named):
            raise DataError(
                "`sequence_column=` and `step_column=` are for a model of sequences that vary in "
                "length, and this one was exported for rows of one size. Leave them out."
            )
        return source
    if not any(named) and _whole_columns(source, schema.sequence_input):
        return source
    return open_sequences(
        source,
        named.sequence_column or schema.steps.sequence_column,
        named.step_column or schema.steps.step_column,
    )


class SequencePart(NamedTuple):
    """Consecutive sequences of a file, which an input kind has yet to read."""

    rows: Sequence[Any]
    faults: Faults  # that the file itself shows, by the place in this part
    others: Chunk  # the other columns of the same sequences


def sequence_parts(
    source: Table | Tensors, kind: SequenceInput, others: Iterable[Chunk] | None, size: int
) -> Iterator[SequencePart]:
    """Pairs the sequences with chunks of `size` of the other columns, or None if there are none."""
    if isinstance(source, LongTable):
        source.time_column = kind.time_column
        rows = source.sequences(kind.channels)
        others = others or source.chunks([], rows=size)
    else:
        rows = _whole_rows(source, _whole_column(source, kind.input.name))
    first = 0
    for chunk in others or _places_alone(source, len(rows), size):
        span = range(first, first + len(chunk.places))
        first = span.stop
        if first <= len(rows):
            faults = source.faults if isinstance(source, LongTable) else {}
            own_faults = {row - span.start: faults[row] for row in span if row in faults}
            yield SequencePart(list(rows[span.start : span.stop]), own_faults, chunk)
    if first != len(rows):
        raise DataError(f"{source.name} has {len(rows):,} sequences, and {first:,} rows beside.")


def _places_alone(source: Table | Tensors, count: int, size: int) -> Iterator[Chunk]:
    for start in range(0, count, size):
        places = range(count)[start : start + size]
        yield Chunk(np.empty((len(places), 0)), {}, {}, prefix=f"{source.name} row", places=places)


def find_steps(
    source: Table | Tensors, features: Sequence[str], taken: Sequence[str]
) -> FoundSteps:
    """Reads the sequences that `open_sequences` opened, whose channels are the `features`.

    Without those, a long table's channels are all its columns but those `taken`, and an array's
    are numbered.
    """
    if isinstance(source, LongTable):
        meant = {*map(source.find, taken), source.sequence_column, source.step_column}
        meant.update(marking_columns(source.columns))
        channels = tuple(features or (name for name in source.columns if name not in meant))
        if not channels:
            raise DataError(f"{source.name} has no column left to be a channel.")
        return FoundSteps(None, channels, source.sequences(channels))
    column = _whole_column(source, None, taken)
    rows = _whole_rows(source, column)
    shapes = {np.shape(row) for row in rows if hasattr(row, "shape")}
    if len(shapes) > 1 and len(set(map(len, rows))) == 1:
        raise DataError(
            f"The arrays in {source.name} differ in their last axis. Transpose each to (steps, "
            "channels), whichever way round the members take them."
        )
    channels = tuple(features) or _channels_of(rows[0])
    reader = StepReader(channels)
    sequences = []
    for place, row in enumerate(rows):
        try:
            sequences.append(reader.read(row))
        except StepsError as error:
            raise DataError(f"{source.name} row {place}: {error}.") from None
    return FoundSteps(column, channels, as_column(sequences))


def _channels_of(row: Any) -> tuple[str, ...]:
    if by_name := frame_columns(row):
        return tuple(map(str, by_name))
    first_step = row[0] if _is_sequence(row) and len(row) else ()
    if isinstance(first_step, Mapping):
        raise DataError("The steps are objects. Name their channels in order, with `features=`.")
    return numbered_channels(math.prod(np.shape(first_step)) or 1)


def numbered_channels(count: int) -> tuple[str, ...]:
    """Names the channels of arrays, which have no names of their own."""
    return tuple(f"channel_{number}" for number in range(count))


# Sequences that stand whole in one column


def _whole_columns(source: Table | Tensors, name: str | None) -> list[str]:
    if isinstance(source, Table):
        return [name] if name and source.find(name) and _holds_json(source, name) else []
    return [column for column in source.columns if _holds_arrays(source, column)]


def _holds_json(source: Table, column: str) -> bool:
    cells = next(source.chunks([], [column])).texts[column]
    return any(cell.startswith(("[", "{")) for cell in cells if cell)


def _holds_arrays(source: Tensors, column: str) -> bool:
    if shape := source.row_shape(column):
        return len(shape) == 2
    return source.holds_objects(column) and any(map(_is_sequence, source.whole(column)[:1]))


def _whole_column(source: Table | Tensors, name: str | None, taken: Sequence[str] = ()) -> str:
    candidates = [column for column in _whole_columns(source, name) if column not in taken]
    if name in candidates:
        return str(name)
    if len(candidates) > 1:
        keep = f"Call the one for the model {quoted(name)}." if name else "Keep only one."
        raise DataError(f"{source.name} has several arrays of steps: {listed(candidates)}. {keep}")
    if not candidates:
        raise DataError(
            f"{source.name} holds no sequences, as arrays of (steps, channels). {_NAME_THE_COLUMNS}"
        )
    return candidates[0]


def _whole_rows(source: Table | Tensors, column: str) -> Array:
    if isinstance(source, Table):
        chunks = source.chunks([], [column])
        return as_column([_parsed(cell) for chunk in chunks for cell in chunk.texts[column]])
    rows = source.whole(column)
    if not len(rows):
        raise DataError(f"{source.name} has no rows.")
    if rows.ndim == 1:
        return rows
    if source.find(LENGTHS):
        try:
            return as_column(unpadded(rows, source.whole(LENGTHS)))
        except StepsError as error:
            raise DataError(f"In {source.name}, {error}.") from None
    if rows.size and _blank_share(rows[:, -1]) - _blank_share(rows[:, 0]) > _PADDED_SHARE:
        raise DataError(
            f"Many rows of {quoted(column)} in {source.name} end in blank steps, which look like "
            f"padding. Add an array {quoted(LENGTHS)}, with the number of each row's real steps."
        )
    return as_column(list(rows))


def _parsed(cell: str | None) -> Any:
    """Leaves a cell that isn't JSON as it is, to be refused with its row."""
    try:
        return from_text(cell or "")
    except StepsError:
        return cell


def _blank_share(steps: Array) -> float:
    return float(((steps == 0) | (steps != steps)).all(axis=1).mean())
