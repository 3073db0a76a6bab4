"""Finds a key that was meant for one which a model reads, such as `costs` for `cost`.

Context is free-form, and a key that is absent has a default, so a slip would pass unseen. Short
words lie close together, as `host` and `cost` do, so for those only the slips of a hand count.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from string import ascii_lowercase
from typing import NamedTuple

from demur.core.names import folded, loose
from demur.errors import quoted

_KEYBOARD = "qwertyuiop asdfghjkl zxcvbnm"
_SHORTEST = 4  # letters of a name that can lose one and still be known
_LONG = 6  # letters, from which on any one wrong letter is a slip


class Misspelling(NamedTuple):
    given: str
    meant: str

    def advice(self, noun: str) -> str:
        """`noun` says what the caller gave, such as a column."""
        return (
            f"Rename the {noun} {quoted(self.given)} to {quoted(self.meant)}, which the model "
            "reads. If it means something else, give it a name that is less alike."
        )


@lru_cache(1024)
def among_keys(keys: tuple[str, ...], expected: tuple[str, ...]) -> Misspelling | None:
    """Checks the keys of a context, in which letter case and separators don't matter."""
    given, known = set(map(loose, keys)), set(map(loose, expected))
    spare = [key for key in keys if loose(key) not in known]
    return find(spare, absent=[name for name in expected if loose(name) not in given])


def find(spare: Iterable[str], absent: Iterable[str]) -> Misspelling | None:
    """Finds, among names that have no other use, a near miss of one that is absent."""
    by_letters = {_letters(name): name for name in spare}
    for meant in absent:
        if slips := _slips_of(_letters(meant)) & by_letters.keys():
            return Misspelling(given=by_letters[min(slips)], meant=meant)
    return None


def _letters(name: str) -> str:
    return re.sub(r"[\W_]+", "", folded(name))


@lru_cache(64)
def _slips_of(name: str) -> frozenset[str]:
    """Lists the name itself, its plural or singular, and each slip of one letter."""
    slips = {name, f"{name}s", name.removesuffix("s")}
    for place, letter in enumerate(name):
        # Another digit makes another name, as in `site1` and `site2`.
        if len(name) < _SHORTEST or letter.isdigit():
            continue
        before, after = name[:place], name[place + 1 :]
        slips.add(before + after)
        slips.add(before + after[:1] + letter + after[1:])
        slips.add(before + letter + letter + after)
        if len(name) < _LONG:
            slips.update(before + other + after for other in _keys_around(letter))
            continue
        for other in ascii_lowercase:
            for typed in (other, other + letter, letter + other):
                slips.add(before + typed + after)
    return frozenset(slips - {""})


def _keys_around(letter: str) -> str:
    """Returns a letter with those on each side of it."""
    place = _KEYBOARD.find(letter)
    return _KEYBOARD[max(place - 1, 0) : place + 2].strip() if place >= 0 else letter
