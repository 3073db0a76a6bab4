"""Says where a column may be read otherwise than its author meant."""

from collections import Counter
from collections.abc import Iterator, Sequence

from demur.errors import listed, quoted
from demur.files.column_names import names_ids
from demur.files.tables.cells import PLAIN_NUMBERS
from demur.pipeline.inputs.categories import category_key
from demur_export.training.columns import FEW, Column

AS_CODES = "If it holds codes, put a letter before each, so that they become categories."

_RARE_ROWS = 5
_PUNCTUATION = " .,;:!?'\"`*\0\u200b\ufeff"


def about_feature(column: Column) -> Iterator[str]:
    name = quoted(column.name)
    if names_ids(column.name) and len(column.cells) > FEW:
        yield (
            f"{name} may be an id, and is used as a feature, so rows with a new one may abstain. "
            "To leave it out, name the other columns with --features."
        )
    if not column.holds_numbers:
        yield from _about_categories(column, column.categories())
    elif any(it.isdigit() and it[0] == "0" != it for it in column.cells):
        yield f"{name} has leading zeros, and is read as a quantity. {AS_CODES}"


def about_classes(column: Column, classes: Sequence[str]) -> Iterator[str]:
    if not column.holds_numbers:
        yield from _about_categories(column, classes)
    counts: Counter[str | None] = Counter()
    for cell, count in column.cells.items():
        counts[category_key(cell)] += count
    if rare := [it for it in classes if counts[category_key(it)] < _RARE_ROWS]:
        yield (
            f"{quoted(column.name)} has fewer than {_RARE_ROWS} rows of {listed(rare, 5)}, and "
            "each is taken for a class. Correct any that is a slip."
        )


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
    seen: dict[str | None, str] = {}
    for category in categories:
        key = category_key(category.strip(_PUNCTUATION))
        if key and (other := seen.setdefault(key, category)) != category:
            yield (
                f"{name} holds both {quoted(other)} and {quoted(category)}, which are kept apart. "
                "If they mean the same, spell them alike."
            )
            return
