"""Opens DATA in any of its forms, and reads it as a model's rows."""

import contextlib
import functools
import logging
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from demur.arrays import Array, Floats
from demur.bundle.manifest import Manifest
from demur.bundle.schema import Schema
from demur.core import misspellings
from demur.core.batch import Batch
from demur.core.context import UNKNOWN, Context, Contexts
from demur.core.instances import (
    as_instances,
    as_list,
    frame_columns,
    is_arrow,
    is_gap,
    with_pictures_in_base64,
)
from demur.core.ragged import as_column
from demur.errors import DataError, RowError, cause, listed, quoted
from demur.files.array_files import TensorFile, Tensors
from demur.files.encoded_rows import FILE, Folder, decode_cells, encoded_column
from demur.files.input_columns import input_columns
from demur.files.label_sources import marking_columns
from demur.files.long_table import LongTable
from demur.files.sequences import AS_EXPORTED, LongForm, is_ragged, open_for, sequence_parts
from demur.files.tables import Chunk, Table, open_table
from demur.inputs import input_of
from demur.inputs.encoded import EncodedInput
from demur.inputs.kind import InputKind
from demur.inputs.sequence import SequenceInput

Source: TypeAlias = Table | Tensors

_CHUNK_ROWS = 4096
_CHUNK_VALUES = 2**21  # of flat rows, which take 8 bytes each
_DECODED_VALUES = 2**24  # in their own type, which for a picture takes one byte

log = logging.getLogger(__name__)


def open_source(data: Any, expect: Sequence[str] = (), decimal: str | None = None) -> Source:
    """Opens a path, an array, a data frame, or a mapping from names to arrays."""
    if isinstance(data, str | os.PathLike):
        path = Path(data)
        if path.suffix.lower() == ".npz":
            return TensorFile(path)
        if path.suffix.lower() == ".npy":
            raise DataError(f"{path.name} is one bare array. Save it with numpy.savez, as .npz.")
        return open_table(path, expect, decimal=decimal)
    if columns := frame_columns(data):
        data = columns
    arrays = data if isinstance(data, Mapping) else {"x": data}
    source = Tensors("data", {str(name): _array(values) for name, values in arrays.items()})
    if not source.columns:
        raise DataError("The data has no rows. Give a path, a data frame, or a dense array.")
    return source


def open_rows(
    data: Any,
    schema: Schema,
    targets: Sequence[str] = (),
    decimal: str | None = None,
    long_form: LongForm = AS_EXPORTED,
) -> Source:
    """Opens data for a model whose inputs are known. If its rows are files, it may be a folder."""
    *tables, kind = input_of(schema).parts
    if isinstance(kind, EncodedInput) and isinstance(data, str | os.PathLike):
        path = Path(data)
        if Folder.opens(path, kind):
            if tables:
                raise DataError(
                    f"The model takes {listed(schema.features or ())} beside each {kind.noun}. "
                    "Give a table with those columns, and one of paths."
                )
            return Folder(path, kind, *targets[:1])
    source = open_source(data, [*schema.value_names, *targets], decimal)
    if isinstance(source, Table) and schema.text_column:
        source.free_text = source.find(schema.text_column)
    return open_for(schema, source, long_form)


def thin_out(source: Source, kind: InputKind, most_values: int) -> None:
    """Has only some of very many encoded rows read, so that decoded they fit in memory."""
    if not isinstance(kind, EncodedInput):
        return
    column = encoded_column(source, kind)
    count = sum(len(chunk.places) for chunk in source.chunks([], [column]))
    source.stride = math.ceil(count * kind.width / most_values)
    if source.stride > 1:
        log.info("Of the %d %ss, one in %d is read.", count, kind.noun, source.stride)


def read_batches(
    source: Source, manifest: Manifest, kind: InputKind, kept: Sequence[str], forgiving: bool
) -> Iterator[tuple[Batch, Mapping[str, Sequence[str | None]]]]:
    """Yields checked batches with their context, each beside the cells of the `kept` columns."""
    in_context = context_columns(source, manifest)
    source.forgiving = forgiving
    source.takes_all_gaps = len(kind.schema.imputation) == kind.width
    first = 0
    wanted = _Wanted(texts=[*kept, *in_context], amounts=kind.amounts)
    for batch, chunk in _read(source, kind, wanted, flat=False):
        cells = {name: chunk.texts[name] for name in in_context}
        if kind.time_column in cells:
            cells[kind.time_column] = [cell or UNKNOWN for cell in cells[kind.time_column]]
        batch.contexts = as_contexts(cells)
        with located(chunk, first):
            if forgiving:
                kind.note_bad_values(batch)
            else:
                kind.check(batch)
            kind.check_times(batch)
        first += batch.row_count
        yield batch, chunk.texts


def read_parts(
    source: Source,
    kind: InputKind,
    numbers: Sequence[str] = (),
    texts: Sequence[str] = (),
    times: Sequence[str] = (),
    *,
    ignore: Sequence[str] = (),
    amounts: Sequence[str] = (),
) -> Iterator[tuple[Batch, Chunk]]:
    """Yields unchecked batches that are small enough to be made flat, each with other columns."""
    wanted = _Wanted(numbers=numbers, texts=texts, times=times, ignore=ignore, amounts=amounts)
    return _read(source, kind, wanted, flat=True)


class _Wanted(NamedTuple):
    """The columns to read beside a model's inputs.

    Those of the `texts` that are `amounts` are read as numbers, and spelled as Python does: a gap
    is nan, so that no default takes its place.
    """

    numbers: Sequence[str] = ()
    texts: Sequence[str] = ()
    times: Sequence[str] = ()
    ignore: Sequence[str] = ()
    amounts: Sequence[str] = ()


def _read(
    source: Source, kind: InputKind, wanted: _Wanted, flat: bool
) -> Iterator[tuple[Batch, Chunk]]:
    """Yields the model's inputs as a batch, and the other columns of the same rows as a chunk."""
    schema = kind.schema
    rows = max(1, min(_CHUNK_ROWS, _CHUNK_VALUES // schema.width))
    if len(kind.parts) > 1:
        table, main = kind.parts
        for of_main, chunk in _read(source, main, _with_features(source, table, wanted), flat):
            of_table, others = _features_of(source, table, chunk)
            yield kind.merge([of_table, of_main]), others
        return
    if isinstance(kind, SequenceInput):
        yield from _read_sequences(source, kind, wanted, rows)
        return
    if isinstance(kind, EncodedInput):
        if not flat:
            rows = max(1, min(_CHUNK_ROWS, _DECODED_VALUES // schema.width))
        column = encoded_column(source, kind)
        for chunk in _chunks(source, wanted._replace(texts=[*wanted.texts, column]), rows):
            chunk = chunk.take(slice(None, None, source.stride))
            yield decode_cells(chunk, source, column, kind), chunk
        return
    for chunk in _chunks(source, _with_features(source, kind, wanted), rows):
        yield _features_of(source, kind, chunk)


def _with_features(source: Source, kind: InputKind, wanted: _Wanted) -> _Wanted:
    """Puts the columns of a table's features, or the arrays of its inputs, before the others."""
    schema = kind.schema
    others = [*wanted.numbers, *wanted.texts, *wanted.times, *wanted.ignore]
    inputs = input_columns(source, schema, others)
    if marking := marking_columns(inputs):
        raise DataError(
            f"{quoted(marking[0])} says where each label came from, so no model may learn from it. "
            "Leave it out of `features=`."
        )
    quantities = [name for name in inputs if name not in schema.categories]
    return wanted._replace(
        numbers=[*quantities, *wanted.numbers], texts=[*schema.categories, *wanted.texts]
    )


def _features_of(source: Source, kind: InputKind, chunk: Chunk) -> tuple[Batch, Chunk]:
    """Takes those out of a chunk again, as a batch."""
    inputs, other_numbers = np.hsplit(_with_category_codes(chunk, kind), [kind.width])
    return kind.from_flat(inputs, forgiving=source.forgiving), replace(chunk, numbers=other_numbers)


def _read_sequences(
    source: Source, kind: SequenceInput, wanted: _Wanted, rows: int
) -> Iterator[tuple[Batch, Chunk]]:
    others = (
        _chunks(source, wanted, rows) if wanted.numbers or wanted.texts or wanted.times else None
    )
    first = 0
    for part in sequence_parts(source, kind, others, rows):
        with located(part.others, first):
            batch = kind.read(part.rows, forgiving=source.forgiving)
        if batch.faults is not None:
            batch.faults |= part.faults
        first += batch.row_count
        yield batch, part.others


def _chunks(source: Source, wanted: _Wanted, rows: int) -> Iterator[Chunk]:
    # One column may be wanted under several spellings, as a feature and as context.
    first_spelling = {source.find(name) or name: name for name in reversed(wanted.texts)}
    read_as = {name: first_spelling[source.find(name) or name] for name in wanted.texts}
    texts = list(dict.fromkeys(read_as.values()))
    amounts = [name for name in wanted.amounts if name in wanted.texts]
    if source.holds_live_context:  # which the rule reads as it did live, with its default for a gap
        amounts = []
    as_a_number = {source.find(name): name for name in wanted.numbers} if amounts else {}
    numbers = [*wanted.numbers, *(as_a_number.get(source.find(name), name) for name in amounts)]
    for chunk in source.chunks(numbers, texts, wanted.times, rows=rows * source.stride):
        chunk.texts |= {name: chunk.texts[spelling] for name, spelling in read_as.items()}
        for name in reversed(amounts):
            chunk.texts[name] = list(map(repr, chunk.numbers[:, -1].tolist()))
            chunk.numbers = chunk.numbers[:, :-1]
        yield chunk


def read_frame(
    frame: Any, kind: InputKind, context_keys: Sequence[str], context: Any, forgiving: bool
) -> tuple[Batch, Any]:
    """Reads a frame that is more than a table's features. Its context stands in for none given."""
    columns = frame_columns(frame) or {}
    in_frame = [name for name in context_keys if name in columns] if context is None else []
    if isinstance(kind, SequenceInput) or len(kind.parts) > 1:
        source = open_rows(frame, kind.schema)
        source.forgiving = forgiving
        wanted = _Wanted(texts=in_frame, amounts=kind.amounts)
        batches = []
        contexts: list[Context] = []
        for batch, chunk in _read(source, kind, wanted, flat=False):
            batches.append(batch)
            contexts += as_contexts({name: chunk.texts[name] for name in in_frame})
        return kind.join(batches), contexts or context
    if isinstance(kind, EncodedInput):
        frame = columns[encoded_column(open_source(frame), kind)]
        if in_frame:
            context = as_instances({name: columns[name] for name in in_frame})
    return kind.read(kind.rows_from_python(frame), forgiving=forgiving), context


def naming_columns(source: Source) -> list[str]:
    """Lists the columns without which nobody could tell which answer is for which row."""
    if isinstance(source, LongTable):
        return [source.sequence_column]
    return [FILE] if isinstance(source, Folder) else []


def context_columns(source: Source, manifest: Manifest) -> list[str]:
    """Lists the model's columns of context that the rows have, and refuses a misspelt one."""
    absent = [name for name in manifest.context_columns if not source.find(name)]
    if slip := misspellings.find(manifest.spare_columns(source.columns), absent):
        raise DataError(slip.advice("column"))
    if manifest.by and not source.find(manifest.by):
        log.warning(
            "%s has no column %s, so no row is in a subgroup, and none trades.",
            source.name,
            quoted(manifest.by),
        )
    return list(filter(source.find, manifest.context_columns))


def as_contexts(cells: Mapping[str, Iterable[str | None]]) -> Contexts:
    """Makes contexts from columns of text. Rows that have the same cells share one."""

    @functools.cache
    def context(row: tuple[str | None, ...]) -> Context:
        return {name: cell for name, cell in zip(cells, row, strict=True) if cell}

    return list(map(context, zip(*cells.values(), strict=True)))


def _with_category_codes(chunk: Chunk, kind: InputKind) -> Floats:
    """Returns a chunk's numbers, with each category's code in its place among them."""
    if not kind.categories:
        return chunk.numbers
    places = [column - earlier for earlier, column in enumerate(kind.categories)]
    codes = [
        list(map(categories.code, chunk.texts[kind.feature_name(column)]))
        for column, categories in kind.categories.items()
    ]
    return np.insert(chunk.numbers, places, np.transpose(codes), axis=1)


@contextlib.contextmanager
def located(chunk: Chunk, first: int | None) -> Iterator[None]:
    """Gives the fault of one of the chunk's rows its place in the file."""
    try:
        yield
    except RowError as error:
        place = error.row or 0
        _, _, problem = str(error).partition(": ")
        row = None if first is None else first + place
        message = f"{chunk.where(place)}: {problem}"
        raise DataError(message, row=row, feature=error.feature) from None


def _array(values: Any) -> Array:
    values = with_pictures_in_base64(values)
    # In an array of numpy's own strings, each would take as much room as the longest.
    are_texts = isinstance(values, list | tuple) and values and isinstance(values[0], str)
    if are_texts or is_ragged(values):
        return as_column(list(values))
    try:
        if np.ma.is_masked(values):  # asarray would uncover what lies beneath the mask
            values = values.astype(np.float64).filled(np.nan)
        array = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    except (ValueError, TypeError) as error:
        raise DataError(f"The data is no array of numbers: {cause(error)}") from error
    # numpy has no whole number with a gap, and no time with a zone. Python's own values do.
    kind = str(values.type if is_arrow(values) else getattr(values, "dtype", "")).lower()
    rounded = kind.startswith(("int", "uint")) and array.dtype.kind == "f"
    zoned = array.dtype.kind == "M" and ("tz=" in kind or "time_zone='" in kind)
    if rounded or zoned or (kind.startswith("bool") and array.dtype.kind == "O"):
        return np.array([None if is_gap(cell) else cell for cell in as_list(values)], object)
    return array
