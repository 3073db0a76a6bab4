"""Matches a target column's cells to a model's classes, however a file spells them."""

from collections.abc import Collection, Sequence

from demur.core.names import folded
from demur.errors import DataError, DemurError, listed, quoted

_TRUTHS = {"true": 1.0, "false": 0.0}


def class_positions(
    cells: Collection[str], classes: Sequence[str], by_order: bool = True
) -> dict[str, int]:
    """Finds each cell's class by name. Where no cell is a name, 0, 1... count the classes."""
    meanings = [_meaning(name) for name in classes]
    positions = {}
    for cell in cells:
        if cell in classes:
            positions[cell] = classes.index(cell)
        elif meanings.count(_meaning(cell)) == 1:
            positions[cell] = meanings.index(_meaning(cell))
    if by_order and not positions and all(isinstance(meaning, str) for meaning in meanings):
        numbers = {cell: _meaning(cell) for cell in cells}
        positions = {
            cell: int(number) for cell, number in numbers.items() if number in range(len(classes))
        }
    if unknown := sorted(set(cells) - positions.keys()):
        raise DataError(
            f"The target holds {listed(unknown, 5)}, and the model's classes are "
            f"{listed(classes)}. Check `target=`, or export with these names in `classes=`."
        )
    return positions


def class_named(
    keyword: str, name: str, classes: Sequence[str], fault: type[DemurError], by_order: bool = True
) -> int:
    """Finds the class that an option names, or raises `fault`."""
    try:
        return class_positions([name], classes, by_order)[name]
    except DataError:
        raise fault(
            f"`{keyword}=` names {quoted(name)}. The classes are {listed(classes)}."
        ) from None


def positive_class(name: str, classes: Sequence[str], fault: type[DemurError]) -> int:
    """Finds which of two classes `positive=` names, or raises `fault`."""
    if len(classes) != 2:
        raise fault("`positive=` is for a classifier with two classes.")
    # Never by position: people write 1 for "died", which may well be the first class.
    return class_named("positive", name, classes, fault, by_order=False)


def _meaning(text: str) -> str | float:
    word = folded(text)
    try:
        return float(word.replace(",", "."))
    except ValueError:
        return _TRUTHS.get(word, word)
