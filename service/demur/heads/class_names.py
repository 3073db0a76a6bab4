"""Matches a target column's cells to a model's classes, however a file spells them."""

from collections.abc import Collection, Sequence

from demur.core.names import folded
from demur.errors import DataError, listed

_TRUTHS = {"true": 1.0, "false": 0.0}


def class_positions(
    cells: Collection[str], classes: Sequence[str], by_order: bool = True
) -> dict[str, int]:
    """By name. Where no cell is a class's name, 0, 1... count the classes in order."""
    meanings = [_meaning(name) for name in classes]
    found = {}
    for cell in cells:
        if cell in classes:
            found[cell] = classes.index(cell)
        elif meanings.count(_meaning(cell)) == 1:
            found[cell] = meanings.index(_meaning(cell))
    if by_order and not found and all(isinstance(meaning, str) for meaning in meanings):
        numbers = {cell: _meaning(cell) for cell in cells}
        found = {cell: int(it) for cell, it in numbers.items() if it in range(len(classes))}
    if unknown := sorted(set(cells) - found.keys()):
        raise DataError(
            f"The target holds {listed(unknown, 5)}, and the model's classes are "
            f"{listed(classes)}. Check --target, or export with these names in --classes."
        )
    return found


def _meaning(text: str) -> str | float:
    word = folded(text)
    try:
        return float(word.replace(",", "."))
    except ValueError:
        return _TRUTHS.get(word, word)
