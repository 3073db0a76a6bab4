"""Matches text to a feature's categories, however it is spelled."""

import math
import re
import unicodedata
from collections.abc import Sequence

from demur.core.names import other_spelling

# Unlike in a column of numbers, "none" is an answer here.
_GAPS = {"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null"}
_NUMBER = re.compile(r"(-?\d+)(?:[.,]0{1,2}|([.,]\d+))")


def category_key(text: str) -> str | None:
    """Equal for spellings of one category, and None for a gap. Bundles depend on it."""
    # An accent may be a character of its own, or part of its letter.
    key = " ".join(unicodedata.normalize("NFC", text.casefold()).split())
    if number := _NUMBER.fullmatch(key):
        return number[1] + (number[2] or "").replace(",", ".")
    return None if key in _GAPS else key


class Categories:
    def __init__(self, names: Sequence[str]) -> None:
        self.unknown = float(len(names))
        self._codes = {category_key(name): float(code) for code, name in enumerate(names)}
        for key, code in list(self._codes.items()):
            self._codes.setdefault(other_spelling(key or "") or key, code)
        self._codes[None] = math.nan
        # A stored bundle may hold two forms of one accent as categories of their own.
        self._exact = {name: float(code) for code, name in enumerate(names)}

    def code(self, text: str | None) -> float:
        if text in self._exact:
            return self._exact[text]
        return self._codes.get(category_key(text or ""), self.unknown)
