"""Works out the inputs from what the user states, the members reveal and the data holds."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypeAlias

import numpy as np

from demur.arrays import Ints
from demur.bundle.schema import Input, Schema
from demur.errors import ExportError, listed, quoted
from demur.files.array_files import Tensors
from demur.files.input_columns import other_columns
from demur.files.sources import Source
from demur_export.members.member import InputHint, Member, TakesInputs

_MAX_WIDTH = 2**24


Shapes: TypeAlias = str | int | Sequence[int] | Sequence[str] | Mapping[str, str | Sequence[int]]

_SHAPE = re.compile(
    r"(?:(?P<name>.+)=)?[(\[]?(?P<sizes>scalar|(?:[1-9]\d*+[,x]?)*)[)\]]?(?::(?P<type>\w+))?"
)
_TYPES = {"float32": "float32", "float": "float32", "int64": "int64", "int": "int64"}


_WIDE = 256


@dataclass(frozen=True)
class StatedInput:
    """What the user states of one input."""

    name: str | None
    shape: tuple[int, ...]
    dtype: str | None


def plan_schemas(
    members: Sequence[Member],
    stated: Sequence[StatedInput],
    source: Source | None,
    features: Sequence[str],
    targets: Sequence[str],
) -> list[Schema]:
    """Returns the schemas to try in turn: whole numbers in the data may be quantities, or ids."""
    names = _input_names(members[0], stated, source)
    hints = [
        _merged(group)
        for group in zip(*(own_inputs(member, names) for member in members), strict=True)
    ]
    stated_by_name = {item.name or names[index]: item for index, item in enumerate(stated)}
    others = other_columns(source, targets) if source else []
    arrays = _arrays(source, names, others)
    if source and not arrays:
        features = features or others
    as_quantities: list[Input] = []
    as_ids: list[Input] = []
    for name, hint in zip(names, hints, strict=True):
        shape = stated_by_name[name].shape if name in stated_by_name else hint.shape
        array = arrays.get(name)
        if shape is None and isinstance(source, Tensors) and array:
            shape = source.row_shape(array)
        if shape is None and features and len(names) == 1:
            shape = (len(features),)
        if shape is None:
            example = '`input_shape="30,8"`'
            if len(names) > 1:
                example = f'`input_shape="{name}=30,8"` (or {name}=scalar)'
            other_way = "give `data=`"
            if source and not arrays:
                other_way = "for a table with a line for each step, give `sequence_column=`"
            raise ExportError(
                f"The shape of the input {quoted(name)} is unknown. Give one row's shape, as in "
                f"{example}, or {other_way}."
            )
        dtype = (stated_by_name[name].dtype if name in stated_by_name else None) or hint.dtype
        whole = isinstance(source, Tensors) and array and source.holds_integers(array)
        if 0 in shape:
            raise ExportError(f"The data has no values for the input {quoted(name)}.")
        described = {"name": array or name, "shape": shape}
        as_quantities.append(Input.model_validate(described | {"dtype": dtype or "float32"}))
        as_ids.append(
            Input.model_validate(described | {"dtype": dtype or ("int64" if whole else "float32")})
        )
    if sum(item.size for item in as_ids) > _MAX_WIDTH:
        raise ExportError(f"A row may hold at most {_MAX_WIDTH:,} values. Check `input_shape=`.")
    by_channel = bool(arrays) or source is None
    columns = _feature_names(as_quantities, features, targets, by_channel)
    if columns is None and len(as_ids) > 1 and all(item.size == 1 for item in as_ids):
        columns = tuple(item.name for item in as_ids)
    variants = [as_quantities] if as_quantities == as_ids else [as_quantities, as_ids]
    return [Schema(inputs=tuple(inputs), features=columns) for inputs in variants]


def own_inputs(member: TakesInputs, names: Sequence[str]) -> list[InputHint]:
    """Returns the member's input for each of the bundle's: by name, or else by position."""
    hints = member.inputs()
    by_name = {hint.name: hint for hint in hints}
    named = by_name.keys() >= set(names)
    chosen = [by_name[name] for name in names] if named else hints[: len(names)]
    crossed = not named and any(
        hint.name != name and hint.name in names for hint, name in zip(chosen, names, strict=False)
    )
    lacks_required = any(hint.required and hint not in chosen for hint in hints)
    if crossed or len(chosen) < len(names) or lacks_required:
        required = [hint.name for hint in hints if hint.required]
        raise ExportError(
            f"{member.label} takes {listed(required)}, and the ensemble's inputs are "
            f"{listed(names)}. All members need the same inputs; check `input_shape=`."
        )
    return chosen


def _input_names(first: Member, stated: Sequence[StatedInput], source: Source | None) -> list[str]:
    """Names the ensemble's inputs, after those that the user states or the `first` member takes."""
    hints = first.inputs()
    stated_names = [item.name for item in stated if item.name]
    if len(set(stated_names)) not in (0, len(stated)):
        raise ExportError("With several `input_shape=`, give each its own name, or name none.")
    known = [hint.name for hint in hints]
    if not set(stated_names) <= set(known):
        if len(stated_names) > 1 and set(stated_names) & set(known) and "x2" not in known:
            raise ExportError(
                f"`input_shape=` names {listed(stated_names)}, but {first.label} takes "
                f"{listed(known)}."
            )
        return stated_names
    if stated and not stated_names:
        if len(stated) > len(known):
            raise ExportError(
                f"`input_shape=` is given {len(stated)} times, but {first.label} takes "
                f"{listed(known)}."
            )
        stated_names = known[: len(stated)]
    array_names = source.columns if isinstance(source, Tensors) else []
    used = [
        hint.name for hint in hints if hint.required or hint.name in (*stated_names, *array_names)
    ]
    return used or known[:1]


def _merged(hints: Sequence[InputHint]) -> InputHint:
    """Joins what the members each reveal of one input."""
    shapes = {hint.shape for hint in hints if hint.shape is not None}
    if len(shapes) > 1:
        raise ExportError(
            f"The members take rows of different shapes for {quoted(hints[0].name)}: "
            f"{listed(sorted(map(list, shapes)))}. All members need the same inputs."
        )
    # One that needs whole numbers decides, since the others can take those too.
    dtype = max((hint.dtype for hint in hints if hint.dtype), default=None)
    return InputHint(hints[0].name, next(iter(shapes), None), dtype)


def _arrays(source: Source | None, names: Sequence[str], others: Sequence[str]) -> dict[str, str]:
    """Names the array that holds each input. It is empty where the data is columns."""
    if not isinstance(source, Tensors):
        return {}
    wide = [name for name in others if source.row_shape(name)]
    if all(name in others for name in names) and (wide or len(others) == len(names) > 1):
        return {name: name for name in names}
    if len(names) == len(wide) == 1:
        return {names[0]: wide[0]}
    if wide:
        raise ExportError(
            f"{source.name} holds {listed(source.columns)}, and the members take {listed(names)}. "
            "Name each array after its input."
        )
    return {}


def _feature_names(
    inputs: Sequence[Input], features: Sequence[str], targets: Sequence[str], by_channel: bool
) -> tuple[str, ...] | None:
    """Names each value of a flat row. With `by_channel`, features may name channels."""
    if not features:
        return None
    if not all(features):
        raise ExportError(f"`features=` has an empty name: {listed(features)}.")
    if repeated := [name for name in features if name in targets or features.count(name) > 1]:
        raise ExportError(f"{quoted(repeated[0])} comes twice among `features=` and `target=`.")
    width = sum(item.size for item in inputs)
    if len(features) == width:
        _require_in_place(inputs, features)
        return tuple(features)
    if by_channel and any(len(item.shape) == 2 for item in inputs):
        return _names_by_channel(inputs, features)
    has_sequences = not by_channel and any(math.prod(item.shape[1:]) > 1 for item in inputs)
    advice = " Give sequences and images as .npz." if has_sequences else ""
    raise ExportError(
        f"The members take {width} values a row, but there are {len(features)} features: "
        f"{listed(features)}. Name the right ones, in training order, with `features=`, and the "
        f"target with `target=`.{advice}"
    )


def _names_by_channel(inputs: Sequence[Input], features: Sequence[str]) -> tuple[str, ...]:
    """Names each step's values, from features that name the last axis of one input or all."""
    channels = {item.name: math.prod(item.shape[-1:]) for item in inputs}
    named = [
        item for item in inputs if len(item.shape) == 2 and channels[item.name] == len(features)
    ]
    if sum(channels.values()) == len(features) and all(len(item.shape) <= 2 for item in inputs):
        named = list(inputs)
        _require_in_place(
            [item.model_copy(update={"shape": item.shape[-1:]}) for item in named], features
        )
    elif len(named) != 1:
        sizes = ", ".join(f"{size} in {quoted(name)}" for name, size in channels.items())
        raise ExportError(
            f"`features=` names {listed(features)}, and the inputs' last axes hold {sizes}. "
            "Name the last axis of the one sequence that fits, or of every input in turn."
        )
    remaining = iter(features)
    columns: list[str] = []
    for item in inputs:
        if item not in named:
            columns += map(Schema(inputs=(item,)).column_name, range(item.size))
            continue
        channel_names = list(islice(remaining, channels[item.name]))
        steps = [f"[{step}]" for step in range(item.shape[0])] if len(item.shape) == 2 else [""]
        columns += [name + step for step in steps for name in channel_names]
    if len(set(columns)) < len(columns):
        raise ExportError(f"`features=` repeats an input's name: {listed(features)}. Rename it.")
    return tuple(columns)


def _require_in_place(inputs: Sequence[Input], features: Sequence[str]) -> None:
    """Refuses an order of features that would send a column past the input of its name."""
    start = 0
    for item in inputs:
        if item.size == 1 and item.name in features and features[start] != item.name:
            raise ExportError(
                f"The column {quoted(features[start])} would go to the input {quoted(item.name)}. "
                "List the columns in `features=` in the order of the inputs: "
                f"{listed([other.name for other in inputs])}."
            )
        start += item.size


def parse_shapes(given: Shapes | None) -> list[StatedInput]:
    """Reads `input_shape=`, which is [NAME=]SIZE,SIZE...[:TYPE] for one row of each input."""
    if given is None:
        return []
    if isinstance(given, Mapping):
        return [_parse_shape(f"{name}={as_text(shape)}") for name, shape in given.items()]
    if not isinstance(given, list | tuple) or not all(isinstance(item, str) for item in given):
        return [_parse_shape(as_text(given))]
    return [_parse_shape(str(item)) for item in given]


def as_text(shape: object) -> str:
    if isinstance(shape, Iterable) and not isinstance(shape, str):
        return ",".join(map(str, shape))
    return str(shape)


def _parse_shape(text: str) -> StatedInput:
    match = _SHAPE.fullmatch(text.replace(" ", ""))
    if match is None or match["type"] not in (None, *_TYPES):
        raise ExportError(
            f"`input_shape=` is {quoted(text)}. Give one row's shape, without the batch axis, as "
            "in 30,8. For several inputs repeat it: prices=30,8 and sector=scalar:int64."
        )
    sizes = tuple(map(int, re.findall(r"\d+", match["sizes"])))
    return StatedInput(name=match["name"], shape=sizes, dtype=_TYPES.get(match["type"]))


def channels(schema: Schema) -> Ints:
    """Numbers the columns so that those that measure the same thing share a number."""
    numbers = []
    first = 0
    for item, span in zip(schema.inputs, schema.spans, strict=True):
        positions = np.arange(item.size)
        if len(item.shape) > 2:  # channels, height, width
            channel = positions // (item.size // item.shape[0])
        elif (
            item.size > _WIDE
            and unnamed(schema, span.start)
            and (len(item.shape) < 2 or item.shape[0] == item.shape[1])
        ):
            channel = np.zeros_like(positions)  # a flattened or grey image
        else:  # steps, features
            channel = positions % (item.shape[-1] if item.shape else 1)
        numbers.append(first + channel)
        first += int(channel.max()) + 1
    return np.concatenate(numbers)


def unnamed(schema: Schema, column: int) -> bool:
    """Tells whether a column goes by its place in an input, and has no feature's name."""
    return schema.column_name(column) == Schema(inputs=schema.inputs).column_name(column)
