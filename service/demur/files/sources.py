"""Opens DATA in any of its forms, and reads it as a model's flat rows."""

import contextlib
import functools
import logging
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from demur.arrays import Array, Floats
from demur.bundle.manifest import Manifest
from demur.bundle.schema import Input, Schema
from demur.core.context import Context, Contexts
from demur.core.instances import as_list, frame_columns, is_arrow, is_gap
from demur.core.names import loose
from demur.errors import DataError, RowError, cause, listed, quoted
from demur.files.array_files import TensorFile, Tensors
from demur.files.pictures import Folder, add_pictures, picture_column
from demur.files.tables import Chunk, Table, open_table
from demur.inputs import input_of
from demur.inputs.kind import InputKind
from demur.inputs.picture import PictureInput

Source: TypeAlias = Table | Tensors

_CHUNK_ROWS = 4096
_CHUNK_VALUES = 2**21

log = logging.getLogger(__name__)


def open_source(data: Any, expect: Sequence[str] = (), decimal: str | None = None) -> Source:
    """`data` is a path, an array, a data frame, or a mapping from names to arrays."""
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
    data: Any, schema: Schema, targets: Sequence[str] = (), decimal: str | None = None
) -> Source:
    """For a model whose inputs are known. If it takes pictures, `data` may be a folder too."""
    if schema.image and isinstance(data, str | os.PathLike) and Folder.opens(Path(data)):
        return Folder(Path(data), *targets[:1])
    return open_source(data, [*(schema.features or ()), *targets], decimal)


def other_columns(source: Source, taken: Sequence[str]) -> list[str]:
    found = {source.find(name) for name in taken}
    if isinstance(source, Table) and (nameless := source.nameless()):
        log.warning(
            "Column %s of %s has no name in the header, and is left out.",
            *(listed(nameless), source.name),
        )
    return [column for column in source.columns if column not in found]


def read_chunks(
    source: Source,
    schema: Schema,
    numbers: Sequence[str] = (),
    texts: Sequence[str] = (),
    times: Sequence[str] = (),
    *,
    ignore: Sequence[str] = (),
    amounts: Sequence[str] = (),
) -> Iterator[Chunk]:
    """Each chunk's numbers are the model's flat row, then the columns in `numbers`.

    Those of the `texts` that are `amounts` are read as numbers, and spelled as Python does: a gap
    is nan, so that no default takes its place.
    """
    kind = input_of(schema)
    pictures = [picture_column(source, schema.names[0])] if schema.image else []
    inputs = [] if pictures else _input_columns(source, schema, [*numbers, *texts, *times, *ignore])
    texts = [*texts, *pictures]
    rows = max(1, min(_CHUNK_ROWS, _CHUNK_VALUES // schema.width))
    quantities = [name for name in inputs if name not in schema.categories]
    # One column may be wanted under several spellings, as a feature and as context.
    first = {source.find(name) or name: name for name in reversed([*schema.categories, *texts])}
    read_as = {name: first[source.find(name) or name] for name in texts}
    named = list(dict.fromkeys([*schema.categories, *read_as.values()]))
    figures, amounts = [*quantities, *numbers], [it for it in amounts if it in texts]
    spelling = {source.find(name): name for name in figures} if amounts else {}
    figures += [spelling.get(source.find(name), name) for name in amounts]
    for chunk in _with_codes(source.chunks(figures, named, times, rows=rows * source.stride), kind):
        chunk.texts |= {name: chunk.texts[same] for name, same in read_as.items()}
        if isinstance(kind, PictureInput):
            chunk = chunk.take(slice(None, None, source.stride))
            add_pictures(chunk, source, pictures[0], kind)
        for name in reversed(amounts):
            chunk.numbers, values = chunk.numbers[:, :-1], chunk.numbers[:, -1].tolist()
            chunk.texts[name] = list(map(repr, values))
        yield chunk


def context_columns(source: Source, manifest: Manifest) -> list[str]:
    """Those of the bundle's that the rows have. Without its subgroup, no row can trade."""
    if manifest.by and not source.find(manifest.by):
        log.warning(
            "%s has no column %s, so no row is in a subgroup, and none trades.",
            *(source.name, quoted(manifest.by)),
        )
    for column in source.columns:  # arrays match by exact name, and a default would step in
        for name in manifest.amounts:
            if loose(column) == loose(name) and not source.find(name):
                raise DataError(f"Rename the column {quoted(column)} to {quoted(name)}.")
    return list(filter(source.find, manifest.context_columns))


def as_contexts(cells: Mapping[str, Iterable[str | None]]) -> Contexts:
    """From the text of some columns. Rows that have the same cells share one context."""

    @functools.cache
    def context(row: tuple[str | None, ...]) -> Context:
        return {name: cell for name, cell in zip(cells, row, strict=True) if cell}

    return list(map(context, zip(*cells.values(), strict=True)))


def _with_codes(chunks: Iterator[Chunk], kind: InputKind) -> Iterator[Chunk]:
    schema, categories = kind.schema, kind.categories
    places = [column - before for before, column in enumerate(categories)]
    for chunk in chunks:
        codes = [
            list(map(own.code, chunk.texts[schema.column_name(column)]))
            for column, own in categories.items()
        ]
        if codes:
            chunk.numbers = np.insert(chunk.numbers, places, np.transpose(codes), axis=1)
        yield chunk


def checked_rows(chunk: Chunk, reader: InputKind, first: int | None = None) -> Floats:
    """The chunk's flat rows, or an error with the place in the file. `first` numbers its `row`."""
    rows = chunk.numbers[:, : reader.schema.width]
    with located(chunk, first):
        reader.check(rows)
    return rows


@contextlib.contextmanager
def located(chunk: Chunk, first: int | None) -> Iterator[None]:
    """Gives the fault of one of the chunk's rows its place in the file."""
    try:
        yield
    except RowError as error:
        at, problem = error.row or 0, str(error).partition(": ")[2]
        row = None if first is None else first + at
        raise DataError(f"{chunk.where(at)}: {problem}", row=row, feature=error.feature) from None


def _input_columns(source: Source, schema: Schema, taken: Sequence[str]) -> list[str]:
    if isinstance(source, Tensors):
        if schema.features and _holds_features(source, schema):
            return [_array_of_shape(source, name, ()) for name in schema.features]
        others = other_columns(source, taken)
        alone = len(schema.inputs) == 1
        return [_array_for(source, item, others if alone else []) for item in schema.inputs]
    if schema.features:
        return list(schema.features)
    others = other_columns(source, taken)
    if len(others) >= schema.width and source.find(schema.column_name(0)):
        return [schema.column_name(column) for column in range(schema.width)]
    positions = list(map(str, range(schema.width)))
    if sorted(others) == sorted(positions):
        return positions
    raise DataError(
        f"The model has no names for its {schema.width} values a row, so it can't tell which of "
        f"the columns of {source.name} is which: {listed(others)}. Export the model with "
        f"--features, or call the columns 0 to {schema.width - 1} in the model's order, or give "
        "an .npz file."
    )


def _holds_features(source: Tensors, schema: Schema) -> bool:
    """Rather than whole inputs. A feature may have an input's name, so the sizes must tell."""
    whole = not schema.categories and all(
        source.find(item.name) and math.prod(source.row_shape(item.name)) == item.size
        for item in schema.inputs
    )
    return not whole and any(map(source.find, schema.features or ()))


def _array_for(source: Tensors, item: Input, candidates: Sequence[str]) -> str:
    fitting = [name for name in candidates if source.row_shape(name) == item.shape]
    if source.find(item.name) or len(candidates) == 1 or len(fitting) == 1:
        name = source.find(item.name) or (fitting or candidates)[0]
        return _array_of_shape(source, name, item.shape)
    raise DataError(
        f"{source.name} has no array named {quoted(item.name)}, the model's input of row shape "
        f"{list(item.shape)}. It has {listed(source.columns)}."
    )


def _array_of_shape(source: Tensors, name: str, shape: tuple[int, ...]) -> str:
    if not source.find(name):
        return name  # reading reports all that are missing at once
    found = source.row_shape(name)
    # Flat rows and axes of size 1 are unambiguous. Swapped axes would scramble the values.
    same_axes = [size for size in found if size != 1] == [size for size in shape if size != 1]
    if not same_axes and found != (math.prod(shape),):
        raise DataError(
            f"{quoted(name)} in {source.name} has rows of shape {list(found)}, and the model "
            f"takes {list(shape)}."
        )
    return name


def _array(values: Any) -> Array:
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
