"""Tells which of the data's columns or arrays hold a model's inputs."""

import logging
import math
from collections.abc import Sequence

from demur.bundle.schema import Input, Schema
from demur.errors import DataError, listed, quoted
from demur.files.array_files import Tensors
from demur.files.label_sources import marking_columns
from demur.files.tables import Table

log = logging.getLogger(__name__)


def other_columns(source: Table | Tensors, taken: Sequence[str]) -> list[str]:
    """Lists the columns that none of the `taken` names means, and that a model may learn from."""
    meant = {*map(source.find, taken), *marking_columns(source.columns)}
    if isinstance(source, Table) and (nameless := source.nameless()):
        log.warning(
            "Column %s of %s has no name in the header, and is left out.",
            listed(nameless),
            source.name,
        )
    return [column for column in source.columns if column not in meant]


def input_columns(source: Table | Tensors, schema: Schema, taken: Sequence[str]) -> list[str]:
    """Names the columns or the arrays that hold a model's inputs, in the model's order."""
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
        f"`features=`, or call the columns 0 to {schema.width - 1} in the model's order, or give "
        "an .npz file."
    )


def _holds_features(source: Tensors, schema: Schema) -> bool:
    """Says whether the arrays are features or whole inputs. Names may be alike, so sizes tell."""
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
    given = source.row_shape(name)
    # Flat rows and axes of size 1 are unambiguous. Swapped axes would scramble the values.
    same_axes = [size for size in given if size != 1] == [size for size in shape if size != 1]
    if not same_axes and given != (math.prod(shape),):
        raise DataError(
            f"{quoted(name)} in {source.name} has rows of shape {list(given)}, and the model "
            f"takes {list(shape)}."
        )
    return name
