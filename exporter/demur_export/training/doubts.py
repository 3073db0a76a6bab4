"""Says where a column may be read otherwise than its author meant."""

from collections.abc import Iterator, Sequence

from demur.errors import DataError, listed, quoted
from demur.files.tables.cells import PLAIN_NUMBERS
from demur.inputs.categories import category_key
from demur_export.training.columns import Column

AS_CODES = "If it holds codes, put a letter before each, so that they become categories."

_PUNCTUATION = " .,;:!?'\"`*\0\u200b\ufeff"


def about_feature(column: Column) -> Iterator[str]:
    name = quoted(column.name)
    if not column.holds_numbers:
        yield from _about_categories(column, column.categories())
        yield from _about_punctuation(column, column.categories())
        if column.rare_categories:
            yield f"{name} has {len(column.rare_categories):,} rare value(s), whose rows abstain."
    elif any(it.isdigit() and it[0] == "0" != it for it in column.cells):
        yield f"{name} has leading zeros, and is read as a quantity. {AS_CODES}"


def about_classes(column: Column, classes: Sequence[str]) -> Iterator[str]:
    """A slip among the labels would be served as a class of its own, so it is refused."""
    if column.holds_numbers:
        return
    for doubt in _about_punctuation(column, classes):
        raise DataError(doubt)
    if rare := [name for name in classes if name in column.rare_categories]:
        raise DataError(
            f"{quoted(column.name)} has too few rows of {listed(rare, 5)} to learn a class from. "
            "Correct any that is a slip, and join rare classes or leave their rows out."
        )
    yield from _about_categories(column, classes)


def _about_categories(column: Column, categories: Sequence[str]) -> Iterator[str]:
    name = quoted(column.name)
    # pandas spells its own gaps so, and no category is called that.
    marks = [it for it in column.cells if category_key(it) is None and it not in ("<NA>", "NaT")]
    if marks:
        yield (
            f"{name} holds {listed(marks, 3)}, which is read as a missing value. If it is a "
            "category, give it another name, here and in requests."
        )
    if column.with_unit:
        yield (
            f"{name} holds numbers with a unit or symbol, such as {quoted(column.with_unit)}, "
            f"and is read as {len(categories)} categories. Is it a quantity? {PLAIN_NUMBERS}"
        )
    elif column.mostly_numbers:
        yield (
            f"{name} holds {listed(column.words, 3)} among numbers, and is read as "
            f"{len(categories)} categories. Is it a quantity? {PLAIN_NUMBERS}"
        )


def _about_punctuation(column: Column, categories: Sequence[str]) -> Iterator[str]:
    name = quoted(column.name)
    seen: dict[str | None, str] = {}
    for category in categories:
        key = category_key(category.strip(_PUNCTUATION))
        if key and (other := seen.setdefault(key, category)) != category:
            yield (
                f"{name} holds both {quoted(other)} and {quoted(category)}, which are kept apart. "
                "If they mean the same, spell them alike."
            )
            return
