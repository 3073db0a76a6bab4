"""Builds the schema of members that take a table column by column, or that take text."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from itertools import islice

import numpy as np

from demur.arrays import Floats
from demur.bundle.schema import Input, Schema, WholeNumbers
from demur.core.maths.anonymity import crowd
from demur.errors import ExportError, listed, quoted
from demur.files.column_names import names_people
from demur.files.input_columns import other_columns
from demur.files.sources import Source
from demur.files.tables.cells import MISSING
from demur.inputs.categories import category_key
from demur_export.members.member import TEXT, InputHint, Member, TakesInputs

MAX_CATEGORIES = 1000

_WHOLE = 2**24  # past this, float32 skips whole numbers

Wiring = list[tuple[InputHint, list[str]]]  # each of a member's inputs, with its columns


def pick_table_columns(members: Sequence[Member]) -> bool:
    """Tells whether the members' inputs must each be picked from a table's columns."""
    by_member = [_required(member) for member in members]
    if any(hint.dtype == TEXT for hints in by_member for hint in hints):
        return True
    some_take_whole_rows = any(len(hints) == 1 for hints in by_member)
    return some_take_whole_rows and any(map(_is_by_column, members))


def are_named_after_columns(members: Sequence[Member], source: Source | None) -> bool:
    """Tells whether every input is called after one of the data's columns."""
    columns = source.columns if source else []
    return all(_is_by_column(member) and _by_name(member, columns) for member in members)


def _is_by_column(member: Member) -> bool:
    hints = _required(member)
    return len(hints) > 1 and all(_size(hint) == 1 for hint in hints)


def table_schema(
    members: Sequence[TakesInputs],
    source: Source | None,
    features: Sequence[str],
    targets: Sequence[str],
) -> Schema:
    """Describes one row of numbers, from which each member's inputs are then picked."""
    if source is None:
        raise ExportError("These members take text, or a table's columns by name. Give `data=`.")
    columns = list(features or other_columns(source, targets))
    wirings = [_by_name(member, columns) for member in members]
    if all(wirings) and not features:
        used = {column for wired in wirings for _, (column,) in wired}
        columns = [column for column in columns if column in used]
    readers = [member for member in members if any(hint.dtype == TEXT for hint in member.inputs())]
    texts = _columns_of(TEXT, [wiring(reader, columns, ()) for reader in readers])
    whole = _columns_of("int64", [wiring(member, columns, texts) for member in members])
    if not features:
        require_no_people([name for name in columns if name in texts])
    mentioned = [
        {category_key(text) for hint in reader.inputs() for text in hint.texts}
        for reader in readers
    ]
    categories = _categories(source, [name for name in columns if name in texts], mentioned)
    ranges = dict.fromkeys(whole, (-_WHOLE, _WHOLE))
    ranges |= {name: (0, len(known)) for name, known in categories.items()}
    spans = []
    for index, name in enumerate(columns):
        if name in ranges:
            low, high = ranges[name]
            is_id = name in categories
            spans.append(WholeNumbers(start=index, stop=index + 1, low=low, high=high, is_id=is_id))
    return Schema(
        inputs=(row_of(columns),),
        features=tuple(columns),
        categories=categories,
        whole_numbers=tuple(spans),
    )


def require_no_people(text_columns: Sequence[str]) -> None:
    """Refuses a column of names or ids that would become a feature without being asked for."""
    if people := list(filter(names_people, text_columns)):
        raise ExportError(
            f"{quoted(people[0])} seems to name people, and a bundle would list its values. "
            "Train the members without it, or if it names no one, give it in `features=`."
        )


def with_boolean_features(schema: Schema, rows: Floats) -> Schema:
    """Marks the features that are only ever 0 or 1, which may then be sent as false or true."""
    flags = tuple(
        name
        for name, values in zip(schema.features or (), rows.T, strict=False)
        if name not in schema.categories and np.isin(values[~np.isnan(values)], (0, 1)).all()
    )
    return schema.model_copy(update={"flags": flags})


def row_of(columns: Sequence[str]) -> Input:
    """Describes the one input that holds a table's row, under a name that no column has."""
    return Input(name="row" if "x" in columns else "x", dtype="float32", shape=(len(columns),))


def wiring(member: TakesInputs, columns: Sequence[str], texts: Collection[str]) -> Wiring:
    """Assigns columns to a member's inputs: by name, or else in order.

    `texts` are the columns of text. A member that takes no text gets only the others.
    """
    wired = _by_name(member, columns) or _in_order(member, columns, texts)
    if not texts:
        return wired
    for hint, names in wired:
        for name in names:
            if (name in texts) != (hint.dtype == TEXT):
                raise ExportError(
                    f"Some members take {quoted(name)} as text, and others as a number."
                )
    return wired


def _in_order(member: TakesInputs, columns: Sequence[str], texts: Collection[str]) -> Wiring:
    hints = _required(member)
    reads_text = any(hint.dtype == TEXT for hint in hints)
    offered = [column for column in columns if reads_text or column not in texts]
    sizes = [_size(hint) or len(offered) for hint in hints]
    if sum(sizes) != len(offered):
        raise ExportError(
            f"{member.label} takes {sum(sizes)} values a row, as "
            f"{listed([hint.name for hint in hints])}, and the data offers it {listed(offered)}. "
            "Name the columns, in training order, with `features=`."
        )
    remaining = iter(offered)
    return [(hint, list(islice(remaining, size))) for hint, size in zip(hints, sizes, strict=True)]


def _by_name(member: TakesInputs, columns: Sequence[str]) -> Wiring:
    """Assigns each input the column of its name. The result is empty unless all have one."""

    def key(name: str) -> str:
        # skl2onnx puts an underscore for each sign that isn't a letter or a digit.
        return re.sub(r"[\W_]+", "_", name.casefold(), flags=re.ASCII).strip("_")

    wired = []
    for hint in _required(member):
        alike = [column for column in columns if key(column) == key(hint.name)]
        matches = [hint.name] if hint.name in columns else alike
        if len(matches) != 1 or _size(hint) != 1:
            return []
        wired.append((hint, matches))
    return wired


def _categories(
    source: Source, columns: Sequence[str], mentioned: Sequence[Collection[str | None]]
) -> dict[str, tuple[str, ...]]:
    """Lists each column's texts that a crowd of rows has, and that every member mentions.

    Rows with others abstain. Each spelling stays apart, since the members may tell them apart.
    """
    cells = {name: Counter[str | None]() for name in columns}
    if columns:
        for chunk in source.chunks((), columns):
            for name, counts in cells.items():
                counts.update(chunk.texts[name])
    personal = held_by_few_people(source, columns)
    categories = {}
    for name, counts in cells.items():
        fewest = crowd(counts.total())
        for text in personal.get(name, ()):
            del counts[text]
        keys = {text: category_key(text) for text in counts if text and counts[text] >= fewest}
        known = (
            text
            for text, key in keys.items()
            if key and all(key in vocabulary for vocabulary in mentioned)
        )
        categories[name] = tuple(sorted(known))
        if not 0 < len(categories[name]) <= MAX_CATEGORIES:
            raise ExportError(
                f"{quoted(name)} has {len(categories[name]):,} different values that the members "
                f"know, in {fewest} rows or more. A column of text is served as categories, of "
                f"which it may have 1 to {MAX_CATEGORIES:,}."
            )
    return categories


def _columns_of(dtype: str, wirings: Sequence[Wiring]) -> set[str]:
    return {
        name for wired in wirings for hint, names in wired if hint.dtype == dtype for name in names
    }


def _required(member: TakesInputs) -> list[InputHint]:
    return [hint for hint in member.inputs() if hint.required]


def _size(hint: InputHint) -> int | None:
    return None if hint.shape is None else math.prod(hint.shape)


def held_by_few_people(
    source: Source, columns: Sequence[str], key: Callable[[str], str | None] = str
) -> dict[str, set[str | None]]:
    """Finds, by column, the `key` of each text that would point to one person.

    No bundle may list those. One patient's many visits are no crowd. It finds none unless another
    column names the people.
    """
    person = next((name for name in source.columns if names_people(name)), None)
    others = [name for name in columns if name != person]
    if person is None or not others:
        return {}
    people = {name: defaultdict[str | None, set[object]](set) for name in others}
    everyone = set[object]()
    for chunk in source.chunks((), [person, *others]):
        # Rows that name no one may all be one person's, so together they count as one.
        named = [None if (who or "").lower() in MISSING else who for who in chunk.texts[person]]
        everyone.update(named)
        for name in others:
            for text, who in zip(chunk.texts[name], named, strict=True):
                if text:
                    people[name][key(text)].add(who)
    fewest = min(crowd(len(everyone)), len(everyone))
    return {
        name: {text for text, holders in holders_by_text.items() if len(holders) < fewest}
        for name, holders_by_text in people.items()
    }
