"""How oddly a text is spelled, by the runs of up to three letters in the training texts.

This sees garbled text, and other languages and scripts. The members' features see other subjects.
A run is kept only if a crowd of texts has it, so no rare word or name can be put together again.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from demur.arrays import Array, Bools, Floats, Ints
from demur.core.maths.anonymity import crowd, rounded, without_extremes
from demur.core.maths.folds import held_out, usual_and_unit

WORD = re.compile(r"[^\W\d_]+")
_LONGEST_ABBREVIATION = 5  # capitals. Tickers and the like follow no spelling.
_BITS = 21  # hold any character, so three make one number
_PRIOR = 20.0  # a run's count at which it weighs as much as the shorter run's guess
_LEAST_UNIT = 1.0
_NO_TEXT = 4.0  # the score of what has no word, or is far shorter than the training texts
_FEW_WITHOUT_WORDS = 0.005  # of the training texts
_SHORT_SHARE = 0.01  # of them. A usual text has at least half of their length.


@dataclass(frozen=True)
class LetterRuns:
    """A model of each letter from the two before it."""

    runs: Ints  # sorted. Those of one, two and three letters can't be equal.
    counts: Floats
    usual_surprise: Floats  # of one letter, in nats

    def surprises(self, runs: Ints) -> Floats:
        """Takes (3, letters) from `_runs_in`, and returns each letter's surprise."""
        singles, pairs, triples = self._count(runs)
        before_pairs, before_triples = self._count(runs[1:] >> _BITS)
        letters = self.counts[: self.runs.searchsorted(1 << _BITS)].sum()
        chances = (singles + 0.5) / (letters + _PRIOR)
        for count, before in ((pairs, before_pairs), (triples, before_triples)):
            chances = (count + _PRIOR * chances) / (np.maximum(before, count) + _PRIOR)
        surprises: Floats = -np.log(chances)
        return surprises

    def oddness(self, runs: Ints) -> float:
        """Sums a text's surplus of surprise, on a scale on which length makes no difference."""
        surplus = self.surprises(runs) - self.usual_surprise
        return float(surplus.sum() / np.sqrt(len(surplus)))

    def _count(self, runs: Ints) -> Floats:
        places = self.runs.searchsorted(runs).clip(max=len(self.runs) - 1)
        return np.where(self.runs[places] == runs, self.counts[places], 0)


@dataclass(frozen=True)
class Spelling(LetterRuns):
    """How the training texts are spelled."""

    usual: Floats  # the oddness that scores 0
    unit: Floats
    without_words: Floats  # the score of a text that has none
    shortest: Floats  # in characters. A feed's placeholder, such as "None", has fewer.

    def arrays(self) -> dict[str, Array]:
        return {part.name: np.asarray(getattr(self, part.name)) for part in fields(self)}

    def scores(self, texts: Sequence[str]) -> Floats:
        """Scores each text from 0 up, where 1 is one training text in a hundred."""
        return self.scaled(np.array([self.oddness(_runs_in(text)) for text in texts]), texts)

    def scaled(self, oddness: Floats, texts: Sequence[str]) -> Floats:
        """Turns the texts' oddness into their scores."""
        scores = np.maximum((oddness - self.usual) / self.unit, 0)
        scores = np.where(list(map(has_words, texts)), scores, self.without_words)
        return np.where(list(map(self._is_too_short, texts)), _NO_TEXT, scores)

    def finding(self, text: str) -> str:
        """Says what is odd about a text whose score is high."""
        if not has_words(text):
            return "no words"
        return "too short" if self._is_too_short(text) else "odd spelling"

    def _is_too_short(self, text: str) -> bool:
        return bool(len(text.strip()) < self.shortest)


def has_words(text: str) -> bool:
    """Says whether a text has any letters."""
    return bool(WORD.search(text))


def _runs_in(text: str) -> Ints:
    """Returns the runs of one, two and three letters that end at each letter, as (3, letters)."""
    words = [
        word
        for word in WORD.findall(text)
        if not (word.isupper() and len(word) <= _LONGEST_ABBREVIATION)
    ]
    spaced = f"  {' '.join(words).lower()} "
    codes = np.frombuffer(spaced.encode("utf-32-le"), np.uint32).astype(np.int64)
    pairs = codes[:-1] << _BITS | codes[1:]
    return np.array([codes[2:], pairs[1:], pairs[:-1] << _BITS | codes[2:]])


# Fitting


def fit_spelling(texts: Sequence[str]) -> tuple[Spelling, Floats]:
    """Returns the usual spelling, and each text's score from a fit that left it out."""
    runs = list(map(_runs_in, texts))

    def oddness(kept: Bools, left_out: Bools) -> Floats:
        model = _fit_runs([runs[row] for row in np.flatnonzero(kept)])
        return np.array([model.oddness(runs[row]) for row in np.flatnonzero(left_out)])

    scores = held_out(len(texts), oddness)
    usual, unit = usual_and_unit(scores, _LEAST_UNIT)
    expects_words = 1 - np.mean(list(map(has_words, texts))) <= _FEW_WITHOUT_WORDS
    lengths = without_extremes(np.array([len(text.strip()) for text in texts], float))
    spelling = Spelling(
        **vars(_fit_runs(runs)),
        usual=rounded(usual, unit),
        unit=rounded(unit, unit),
        without_words=np.array(_NO_TEXT if expects_words else 0.0),
        shortest=np.floor(np.quantile(lengths, _SHORT_SHARE) / 2),
    )
    return spelling, spelling.scaled(scores, texts)


def _fit_runs(by_text: Sequence[Ints]) -> LetterRuns:
    # Copies of one text are no crowd.
    distinct = list({runs.tobytes(): runs for runs in by_text}.values())
    every = np.hstack(distinct)
    runs, counts = np.unique(every, return_counts=True)
    _, holders = np.unique(np.concatenate(list(map(np.unique, distinct))), return_counts=True)
    is_common = (holders >= crowd(len(by_text))) | (runs == ord(" "))
    unscaled = LetterRuns(runs[is_common], counts[is_common].astype(float), np.array(0.0))
    return LetterRuns(unscaled.runs, unscaled.counts, unscaled.surprises(every).mean())
