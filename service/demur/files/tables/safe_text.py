"""Keeps users' text from becoming a formula when a spreadsheet opens our CSV."""

import re
from collections.abc import Iterable

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def spreadsheet_safe(text: str) -> str:
    """Puts an apostrophe before text that would run as a formula. Numbers keep their signs.

    Text that has such an apostrophe already gets another, so that `unescaped` gives it back.
    """
    bare = text.lstrip("'")
    risky = bare.lstrip().startswith(("=", "+", "-", "@")) or bare.startswith(("\t", "\r"))
    return f"'{text}" if risky and not _NUMBER.fullmatch(bare) else text


def unescaped(cell: str) -> str:
    """Takes off an apostrophe that `spreadsheet_safe` would have put there."""
    is_escaped = cell.startswith("'") and spreadsheet_safe(cell[1:]) == cell
    return cell[1:] if is_escaped else cell


def safe_cells(cells: Iterable[object]) -> list[object]:
    """Makes each text in a row safe, and leaves its other cells as they are."""
    return [spreadsheet_safe(cell) if isinstance(cell, str) else cell for cell in cells]
