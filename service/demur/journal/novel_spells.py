"""Finds the spells in which the gate held far more rows as novel than it does in any sound feed.

New members take whatever they are trained on for usual, so they would answer a faulty feed's rows.
The few novel rows of every day are part of the world, and belong to no spell.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from demur.core.replies import Reason
from demur.errors import quoted
from demur.journal.contexts import Place
from demur.journal.stored_rows import StoredRow
from demur.journal.times import timestamp
from demur.signals.novelty import FAR, Novelty

_LOG_ODDS = 10  # by which a spell must be likelier than chance
# Of all rows. A gate takes the furthest 1% of the training rows for novel, so fewer teach nothing.
_LEAST_SHARE = 0.005
_MOST_NAMED = 5


class _Rise(NamedTuple):
    """From the most that a sound feed has of some rows, to a share that is looked for."""

    usual: float
    raised: float


_OF_HELD_ROWS = _Rise(usual=0.04, raised=0.4)
_OF_FAR_ROWS = _Rise(usual=0.01, raised=0.03)  # as when one site in many changes a unit


class NovelRow(NamedTuple):
    number: int  # among all the rows
    place: Place
    time: float
    is_far: bool
    feature: str | None


class Spell(NamedTuple):
    """The novel rows of one spell, oldest first."""

    rows: list[NovelRow]

    def in_words(self) -> str:
        first, last = timestamp(self.rows[0].time), timestamp(self.rows[-1].time)
        blamed = Counter(row.feature for row in self.rows if row.feature).most_common(1)
        mostly = f", most often in {quoted(blamed[0][0])}" if blamed else ""
        return f"{len(self.rows):,} from {first} to {last}{mostly}"


class SpellFinder:
    """Takes rows oldest first, and keeps only the novel ones."""

    def __init__(self) -> None:
        self._novel: list[NovelRow] = []
        self._count = 0

    def add(self, row: StoredRow) -> None:
        self._count += 1
        for reason in row.prediction.reasons:
            if reason.code == Novelty.name:
                novel_row = NovelRow(
                    number=self._count,
                    place=(row.answer.key, row.position),
                    time=row.answer.time,
                    is_far=_is_far(reason),
                    feature=reason.feature or None,
                )
                self._novel.append(novel_row)

    def spells(self) -> list[Spell]:
        """Returns the spells so far, or none if together they are too small to matter."""
        spells = _spells_among(self._novel)
        if sum(len(spell.rows) for spell in spells) < _LEAST_SHARE * self._count:
            return []
        return spells


def _spells_among(novel: Sequence[NovelRow]) -> list[Spell]:
    """Groups the novel rows that come too thickly. Spells that overlap become one."""
    spans = [
        *_spans([row.number for row in novel], _OF_HELD_ROWS),
        *_spans([row.number for row in novel if row.is_far], _OF_FAR_ROWS),
    ]
    index_of = {row.number: index for index, row in enumerate(novel)}
    spells: list[Spell] = []
    taken = 0
    for first, last in sorted(spans):
        start, end = index_of[first], index_of[last] + 1
        if start >= taken:
            spells.append(Spell([]))
        spells[-1].rows.extend(novel[max(start, taken) : end])
        taken = max(taken, end)
    return spells


def in_words(spells: Sequence[Spell]) -> str:
    """Describes the largest spells."""
    largest = sorted(spells, key=lambda spell: -len(spell.rows))[:_MOST_NAMED]
    named = [spell.in_words() for spell in largest]
    if more := len(spells) - len(largest):
        named.append(f"{more:,} smaller spell(s)")
    return "; ".join(named)


def _is_far(reason: Reason) -> bool:
    """A category that training never held has no finite distance."""
    return reason.value is None or reason.value > FAR * (reason.threshold or 0.0)


def _spans(numbers: Sequence[int], rise: _Rise) -> Iterator[tuple[int, int]]:
    """Yields the first and last of each run of these row numbers that Page's CUSUM test finds."""
    for_each = math.log(rise.raised / rise.usual)
    for_each_other = math.log((1 - rise.raised) / (1 - rise.usual))
    score = peak = 0.0
    first = last = previous = 0
    for number in numbers:
        score += for_each_other * (number - previous - 1)
        # After a long spell, the score would take as long to fall back to 0.
        if score <= max(peak - _LOG_ODDS, 0):
            if peak >= _LOG_ODDS:
                yield first, last
            score = peak = 0.0
            first = number
        score += for_each
        if score > peak:
            peak, last = score, number
        previous = number
    if peak >= _LOG_ODDS:
        yield first, last
