"""Reads what a person typed into the search, in every way in which it could name a case.

The stored terms are whole values and their words, each in one spelling. So the search tries the
other spellings itself, and puts a part such as "MRN-123" together from its words.
"""

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from demur.core.context import Context, key_of
from demur.core.names import folded
from demur.journal.storage import terms
from demur.spellings import is_date, read_number, read_time

_MOST_DIGITS = 12  # that leading zeros fill a number up to
_MOST_PARTS = 8
_CASE_NAME = re.compile(r"(?P<id>.+), row (?P<row>[0-9]{1,9})", re.IGNORECASE)
_BETWEEN_PAIRS = re.compile(r" · |,(?=[^,=:]+(?:=|: ))")
_PAIR = re.compile(r"(?P<name>[^=]+?)(?:=|: )(?P<value>.+)")
_RUN = re.compile(r"\d+|[^\W\d_]+")  # of digits, or of letters
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Sought(NamedTuple):
    """A value or a word, which a case may have in any of these spellings."""

    spellings: frozenset[str]
    name: str = ""  # of the key of context, if the person gave one

    def terms_of(self, model: str) -> list[int]:
        return [terms.term(model, self.name, spelling) for spelling in self.spellings]


@dataclass(frozen=True)
class Reading:
    """One way to understand a search. A case must have everything that is `sought`."""

    sought: tuple[Sought, ...] = ()
    row: int | None = None
    # Terms don't say where their words stand, so these are then looked for in the case itself.
    # Otherwise "P-7" would find the patient P-8 in bed 7.
    parts: tuple[str, ...] = ()

    def fits(self, id: str, context: Context) -> bool:
        """Tells whether each of the `parts` stands in one piece in the id, or in one value."""
        keys = [key_of(value) for value in (id, *context.values())]
        return all(any(_holds(key, part) for key in keys) for part in self.parts)


def readings(text: str) -> list[Reading]:
    """Returns the readings of a search. A case is found if it answers to any of them."""
    text = text.strip()
    if not text:
        return [Reading()]
    found = [Reading((_sought(text),)), *_as_pairs(text), *_in_parts(text)]
    if name := _CASE_NAME.fullmatch(text):
        found.append(Reading((_sought(name["id"]),), row=int(name["row"])))
    return found


def _as_pairs(text: str) -> list[Reading]:
    """Reads `site=north, bed=7`, and `site: north · bed: 7` as the page shows it."""
    sought = []
    for written in _BETWEEN_PAIRS.split(text):
        pair = _PAIR.fullmatch(written.strip())
        if pair is None:
            return []
        sought.append(_sought(pair["value"], pair["name"].strip()))
    return [Reading(tuple(sought))]


def _in_parts(text: str) -> list[Reading]:
    """Reads what stands between spaces as whole values, as words, and as digits and letters."""
    parts = tuple(part.rstrip(",;") for part in folded(text).split() if _RUN.search(part))
    if not 0 < len(parts) <= _MOST_PARTS:
        return []
    ways = [
        list(parts),
        [word for part in parts for word in terms.words_of(part)],
        [run for part in parts for run in _RUN.findall(part)[: terms.MOST_WORDS]],
        ["".join(_RUN.findall(part)) for part in parts],
    ]
    distinct = dict.fromkeys(map(tuple, ways))
    distinct.pop((folded(text),), None)  # which is the whole text again
    return [Reading(tuple(map(_sought, way)), parts=parts) for way in distinct]


def _sought(text: str, name: str = "") -> Sought:
    return Sought(_spellings(text), name)


def _spellings(text: str) -> frozenset[str]:
    """Returns the keys under which the same number or date may have been stored."""
    key = key_of(text)
    keys = {key}
    if key.isascii() and key.isdigit():
        digits = key.lstrip("0") or "0"
        keys |= {digits.zfill(width) for width in range(_MOST_DIGITS + 1)}
    elif is_date(text):
        keys |= set(map(_key_of_moment, read_time(text).values()))
    elif any(map(str.isdigit, key)):  # and not `true`, which reads as 1
        keys |= set(map(key_of, filter(math.isfinite, read_number(text).values())))
    return frozenset(keys)


def _key_of_moment(seconds: float) -> str:
    try:
        return key_of((_EPOCH + timedelta(seconds=seconds)).isoformat())
    except OverflowError:  # an offset can take the year 1 further back
        return ""


def _holds(key: str, part: str) -> bool:
    """Tells whether a value is this part, or has its digits and letters one after the other."""
    if key in _spellings(part):
        return True
    held, wanted = _runs(key), _runs(part)
    return any(held[start : start + len(wanted)] == wanted for start in range(len(held)))


def _runs(text: str) -> list[str]:
    return [run.lstrip("0") for run in _RUN.findall(text)]
