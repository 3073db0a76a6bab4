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
    """Returns one key for all spellings of a category, or None for a gap. Bundles depend on it."""
    # An accent may be a character of its own, or part of its letter.
    key = " ".join(unicodedata.normalize("NFC", text.casefold()).split())
    if number := _NUMBER.fullmatch(key):
        whole, fraction = number.groups(default="")
        return whole + fraction.replace(",", ".")
    return None if key in _GAPS else key


class Categories:
    """One feature's categories, each with the number that the members know it by."""

    def __init__(self, names: Sequence[str]) -> None:
        self.unknown = float(len(names))
        self._codes = {category_key(name): float(code) for code, name in enumerate(names)}
        for key, code in list(self._codes.items()):
            if other := other_spelling(key or ""):
                self._codes.setdefault(other, code)
        self._codes[None] = math.nan
        # A stored bundle may hold two forms of one accent as categories of their own.
        self._exact = {name: float(code) for code, name in enumerate(names)}

    def code(self, text: str | None) -> float:
        """Returns a category's number, NaN for a gap, or `unknown` for any other text."""
        if text in self._exact:
            return self._exact[text]
        return self._codes.get(category_key(text or ""), self.unknown)
