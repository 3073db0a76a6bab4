"""Works out the inputs from what the user states, the members reveal and the data holds."""

import math
from collections.abc import Sequence
from itertools import islice

from demur.bundle.schema import Input, Schema
from demur.errors import ExportError, listed, quoted
from demur.files.array_files import Tensors
from demur.files.sources import Source, other_columns
from demur_export.members.member import InputHint, Member
from demur_export.schema.shapes import StatedInput

_MAX_WIDTH = 2**24


def plan_schemas(
    members: Sequence[Member],
    stated: Sequence[StatedInput],
    source: Source | None,
    features: Sequence[str],
    targets: Sequence[str],
) -> list[Schema]:
    """The schemas to try in turn: whole numbers in the data may be quantities, or ids."""
    names = _input_names(members[0], stated, source)
    hints = [_merged(group) for group in zip(*(own_inputs(m, names) for m in members), strict=True)]
    told = {item.name or names[at]: item for at, item in enumerate(stated)}
    others = other_columns(source, targets) if source else []
    arrays = _arrays(source, names, others)
    if source and not arrays:
        features = features or others
    quantities, ids = [], []
    for name, hint in zip(names, hints, strict=True):
        shape = told[name].shape if name in told else hint.shape
        array = arrays.get(name)
        if shape is None and isinstance(source, Tensors) and array:
            shape = source.row_shape(array)
        if shape is None and features and len(names) == 1:
            shape = (len(features),)
        if shape is None:
            example = "30,8" if len(names) == 1 else f"{name}=30,8 (or {name}=scalar)"
            raise ExportError(
                f"The shape of the input {quoted(name)} is unknown. Give one row's shape, as in "
                f"--input-shape {example}, or give --data."
            )
        dtype = (told[name].dtype if name in told else None) or hint.dtype
        whole = isinstance(source, Tensors) and array and source.holds_integers(array)
        if 0 in shape:
            raise ExportError(f"The data has no values for the input {quoted(name)}.")
        described = {"name": array or name, "shape": shape}
        quantities.append(Input.model_validate(described | {"dtype": dtype or "float32"}))
        ids.append(
            Input.model_validate(described | {"dtype": dtype or ("int64" if whole else "float32")})
        )
    if sum(item.size for item in ids) > _MAX_WIDTH:
        raise ExportError(f"A row may hold at most {_MAX_WIDTH:,} values. Check --input-shape.")
    columns = _feature_names(quantities, features, targets, bool(arrays) or source is None)
    if columns is None and len(ids) > 1 and all(item.size == 1 for item in ids):
        columns = tuple(item.name for item in ids)
    variants = [quantities] if quantities == ids else [quantities, ids]
    return [Schema(inputs=tuple(inputs), features=columns) for inputs in variants]


def own_inputs(member: Member, names: Sequence[str]) -> list[InputHint]:
    """The member's input for each of the bundle's: by name, or else by position."""
    hints = member.inputs()
    by_name = {hint.name: hint for hint in hints}
    named = by_name.keys() >= set(names)
    chosen = [by_name[name] for name in names] if named else hints[: len(names)]
    crossed = not named and any(
        hint.name != name and hint.name in names for hint, name in zip(chosen, names, strict=False)
    )
    if crossed or len(chosen) < len(names) or any(h.required and h not in chosen for h in hints):
        required = [hint.name for hint in hints if hint.required]
        raise ExportError(
            f"{member.label} takes {listed(required)}, and the ensemble's inputs are "
            f"{listed(names)}. All members need the same inputs; check --input-shape."
        )
    return chosen


def _input_names(first: Member, stated: Sequence[StatedInput], source: Source | None) -> list[str]:
    hints = first.inputs()
    told = [item.name for item in stated if item.name]
    if len(set(told)) not in (0, len(stated)):
        raise ExportError("With several --input-shape, give each its own name, or name none.")
    known = [hint.name for hint in hints]
    if not set(told) <= set(known):
        if len(told) > 1 and set(told) & set(known) and "x2" not in known:
            raise ExportError(
                f"--input-shape names {listed(told)}, but {first.label} takes {listed(known)}."
            )
        return told
    if stated and not told:
        if len(stated) > len(known):
            raise ExportError(
                f"--input-shape is given {len(stated)} times, but {first.label} takes "
                f"{listed(known)}."
            )
        told = known[: len(stated)]
    held = source.columns if isinstance(source, Tensors) else []
    used = [hint.name for hint in hints if hint.required or hint.name in (*told, *held)]
    return used or known[:1]


def _merged(hints: Sequence[InputHint]) -> InputHint:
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
    """The array that holds each input. Empty where the data is columns, as a table is."""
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
    if not features:
        return None
    if not all(features):
        raise ExportError(f"--features has an empty name: {listed(features)}.")
    if repeated := [name for name in features if name in targets or features.count(name) > 1]:
        raise ExportError(f"{quoted(repeated[0])} comes twice among --features and --target.")
    width = sum(item.size for item in inputs)
    if len(features) == width:
        _require_in_place(inputs, features)
        return tuple(features)
    if by_channel and any(len(item.shape) == 2 for item in inputs):
        return _names_by_channel(inputs, features)
    sequences = not by_channel and any(math.prod(item.shape[1:]) > 1 for item in inputs)
    raise ExportError(
        f"The members take {width} values a row, but there are {len(features)} features: "
        f"{listed(features)}. Name the right ones, in training order, with --features, and the "
        f"target with --target.{' Give sequences and images as .npz.' if sequences else ''}"
    )


def _names_by_channel(inputs: Sequence[Input], features: Sequence[str]) -> tuple[str, ...]:
    """The features name the last axis of one sequence, or of every input in turn."""
    channels = {item.name: math.prod(item.shape[-1:]) for item in inputs}
    named = [it for it in inputs if len(it.shape) == 2 and channels[it.name] == len(features)]
    if sum(channels.values()) == len(features) and all(len(it.shape) <= 2 for it in inputs):
        named = list(inputs)
        _require_in_place(
            [it.model_copy(update={"shape": it.shape[-1:]}) for it in named], features
        )
    elif len(named) != 1:
        sizes = ", ".join(f"{size} in {quoted(name)}" for name, size in channels.items())
        raise ExportError(
            f"--features names {listed(features)}, and the inputs' last axes hold {sizes}. "
            "Name the last axis of the one sequence that fits, or of every input in turn."
        )
    remaining = iter(features)
    columns: list[str] = []
    for item in inputs:
        if item not in named:
            columns += map(Schema(inputs=(item,)).column_name, range(item.size))
            continue
        own = list(islice(remaining, channels[item.name]))
        steps = [f"[{step}]" for step in range(item.shape[0])] if len(item.shape) == 2 else [""]
        columns += [name + step for step in steps for name in own]
    if len(set(columns)) < len(columns):
        raise ExportError(f"--features repeats an input's name: {listed(features)}. Rename it.")
    return tuple(columns)


def _require_in_place(inputs: Sequence[Input], features: Sequence[str]) -> None:
    """Columns fill the inputs in order, which must not send one past the input of its name."""
    start = 0
    for item in inputs:
        if item.size == 1 and item.name in features and features[start] != item.name:
            raise ExportError(
                f"The column {quoted(features[start])} would go to the input {quoted(item.name)}. "
                "List the columns in --features in the order of the inputs: "
                f"{listed([each.name for each in inputs])}."
            )
        start += item.size
