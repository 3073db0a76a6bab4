"""Members that take a table column by column, or that take text, as converted pipelines do."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from demur.arrays import Floats
from demur.bundle.schema import Input, Schema, WholeNumbers
from demur.core.maths.anonymity import crowd
from demur.errors import ExportError, listed, quoted
from demur.files.column_names import names_people
from demur.files.sources import Source, other_columns
from demur.inputs.categories import category_key
from demur_export.members.member import TEXT, InputHint, Member
from demur_export.schema.rare_texts import held_by_few_people

MAX_CATEGORIES = 1000

_WHOLE = 2**24  # past this, float32 skips whole numbers

Wiring = list[tuple[InputHint, list[str]]]  # each of a member's inputs, with its columns


def take_columns(members: Sequence[Member]) -> bool:
    """Whether each of their inputs must be picked from a table's columns."""
    hints = list(map(_required, members))
    text = any(hint.dtype == TEXT for own in hints for hint in own)
    return text or (any(map(_is_by_column, members)) and any(len(own) == 1 for own in hints))


def name_columns(members: Sequence[Member], source: Source | None) -> bool:
    """Whether every input is called after one of the data's columns, as from a data frame."""
    columns = source.columns if source else []
    return all(_is_by_column(member) and _by_name(member, columns) for member in members)


def _is_by_column(member: Member) -> bool:
    hints = _required(member)
    return len(hints) > 1 and all(_size(hint) == 1 for hint in hints)


def table_schema(
    members: Sequence[Member],
    source: Source | None,
    features: Sequence[str],
    targets: Sequence[str],
) -> Schema:
    """One row of numbers, from which each member's inputs are then picked."""
    if source is None:
        raise ExportError("These members take text, or a table's columns by name. Give --data.")
    columns = list(features or other_columns(source, targets))
    named = [_by_name(it, columns) for it in members]
    if all(named) and not features:
        used = {column for own in named for _, (column,) in own}
        columns = [it for it in columns if it in used]
    readers = [it for it in members if any(hint.dtype == TEXT for hint in it.inputs())]
    texts = _columns_of(TEXT, [wiring(it, columns, ()) for it in readers])
    whole = _columns_of("int64", [wiring(it, columns, texts) for it in members])
    people = [name for name in columns if name in texts and names_people(name)]
    if people and not features:
        raise ExportError(
            f"{quoted(people[0])} seems to name people, and a bundle would list its values. "
            "Train the members without it, or if it names no one, give it in --features."
        )
    mentioned = [
        {category_key(text) for hint in reader.inputs() for text in hint.texts}
        for reader in readers
    ]
    categories = _categories(source, [name for name in columns if name in texts], mentioned)
    ranges = dict.fromkeys(whole, (-_WHOLE, _WHOLE))
    ranges |= {name: (0, len(own)) for name, own in categories.items()}
    spans = [
        WholeNumbers(start=at, stop=at + 1, low=own[0], high=own[1], is_id=name in categories)
        for at, name in enumerate(columns)
        if (own := ranges.get(name))
    ]
    return Schema(
        inputs=(row_of(columns),),
        features=tuple(columns),
        categories=categories,
        whole_numbers=tuple(spans),
    )


def with_flags(schema: Schema, rows: Floats) -> Schema:
    """A feature that is only ever 0 or 1 may be sent as false or true."""
    flags = tuple(
        name
        for name, values in zip(schema.features or (), rows.T, strict=False)
        if name not in schema.categories and np.isin(values[~np.isnan(values)], (0, 1)).all()
    )
    return schema.model_copy(update={"flags": flags})


def row_of(columns: Sequence[str]) -> Input:
    return Input(name="row" if "x" in columns else "x", dtype="float32", shape=(len(columns),))


def wiring(member: Member, columns: Sequence[str], texts: Collection[str]) -> Wiring:
    """By name, or else in order. A member that takes no text gets only the numbers."""
    hints = _required(member)
    reads = any(it.dtype == TEXT for it in hints)
    found, left = _by_name(member, columns), [it for it in columns if reads or it not in texts]
    if not found:
        sizes = [_size(it) or len(left) for it in hints]
        if sum(sizes) != len(left):
            raise ExportError(
                f"{member.label} takes {sum(sizes)} values a row, as "
                f"{listed([it.name for it in hints])}, and the data offers it {listed(left)}. "
                "Name the columns, in training order, with --features."
            )
        found = [(it, [left.pop(0) for _ in range(n)]) for it, n in zip(hints, sizes, strict=True)]
    for hint, own in found if texts else ():
        if odd := [it for it in own if (it in texts) != (hint.dtype == TEXT)]:
            raise ExportError(
                f"Some members take {quoted(odd[0])} as text, and others as a number."
            )
    return found


def _by_name(member: Member, columns: Sequence[str]) -> Wiring:
    """skl2onnx puts an underscore for each sign that isn't a letter or a digit."""

    def key(name: str) -> str:
        return re.sub(r"[\W_]+", "_", name.casefold(), flags=re.ASCII).strip("_")

    found = []
    for hint in _required(member):
        alike = [it for it in columns if key(it) == key(hint.name)]
        own = [hint.name] if hint.name in columns else alike
        if len(own) != 1 or _size(hint) != 1:
            return []
        found.append((hint, own))
    return found


def _categories(
    source: Source, columns: Sequence[str], mentioned: Sequence[Collection[str | None]]
) -> dict[str, tuple[str, ...]]:
    """Those that a crowd of rows has, and that every member mentions. Rows with others abstain.

    Each spelling stays apart, since the members may have learnt to tell them apart.
    """
    cells = {name: Counter[str | None]() for name in columns}
    for chunk in source.chunks((), columns) if columns else ():
        for name, counts in cells.items():
            counts.update(chunk.texts[name])
    found, personal = {}, held_by_few_people(source, columns)
    for name, counts in cells.items():
        fewest = crowd(counts.total())
        for text in personal.get(name, ()):
            del counts[text]
        keys = {text: category_key(text) for text in counts if text and counts[text] >= fewest}
        known = (text for text, key in keys.items() if key and all(key in own for own in mentioned))
        found[name] = tuple(sorted(known))
        if not 0 < len(found[name]) <= MAX_CATEGORIES:
            raise ExportError(
                f"{quoted(name)} has {len(found[name]):,} different values that the members know, "
                f"in {fewest} rows or more. A column of text is served as categories, of which it "
                f"may have 1 to {MAX_CATEGORIES:,}."
            )
    return found


def _columns_of(dtype: str, wirings: Sequence[Wiring]) -> set[str]:
    return {name for own in wirings for it, names in own if it.dtype == dtype for name in names}


def _required(member: Member) -> list[InputHint]:
    return [it for it in member.inputs() if it.required]


def _size(hint: InputHint) -> int | None:
    return None if hint.shape is None else math.prod(hint.shape)
