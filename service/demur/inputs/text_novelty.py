"""The novelty of texts: their spelling and their words, beside what the members see in them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from demur.arrays import Array, Floats
from demur.core.batch import Batch
from demur.inputs.own_novelty import FittedInputNovelty, InputNovelty
from demur.inputs.spelling import Spelling, fit_spelling
from demur.inputs.vocabulary import Vocabulary, fit_vocabulary

# Against spelling. A share can't pass 1, so a foreign text's lies less far out.
_WEIGHT_OF_WORDS = 1.6
# Its letters and the members' features each say a little of a foreign text, so they are added up.
_BESIDE_MEMBERS = 0.4
_ALONE = 0.8


class TextNovelty(InputNovelty):
    """The oddness of a text's spelling, or the rarity of its words."""

    # Most piles of texts have some that are foreign or junk, which must not set the threshold.
    within_line = 0.97
    headroom = 1.2

    def __init__(self, texts_of: Callable[[Batch], list[str]], arrays: Mapping[str, Array]) -> None:
        self._texts_of = texts_of
        self._spelling = Spelling(*(arrays[part.name] for part in fields(Spelling)))
        self._vocabulary = Vocabulary(*(arrays[part.name] for part in fields(Vocabulary)))

    def measure(self, batch: Batch) -> Floats:
        texts = self._texts_of(batch)
        return _higher(self._spelling.scores(texts), self._vocabulary.scores(texts))

    def with_members(self, own: Floats, of_members: Floats) -> tuple[Floats, Floats]:
        return _ALONE * own, of_members + _BESIDE_MEMBERS * own

    def blame(self, batch: Batch, novelties: Any) -> list[str | None]:
        texts = self._texts_of(batch)
        # A finding is named if it is rare in itself, or if it gave the novelty.
        enough = np.minimum(novelties, 1)
        is_odd, is_named = self._spelling.scores(texts) >= enough, self.measure(batch) >= enough
        findings: list[str | None] = []
        for text, odd, named in zip(texts, is_odd, is_named, strict=True):
            if odd:
                findings.append(self._spelling.finding(text))
            else:
                findings.append("rare words" if named else None)
        return findings


def fit_text_novelty(texts: Sequence[str]) -> FittedInputNovelty:
    spelling, of_spelling = fit_spelling(texts)
    vocabulary, of_words = fit_vocabulary(texts)
    return FittedInputNovelty(
        arrays=spelling.arrays() | vocabulary.arrays(),
        novelties=_higher(of_spelling, of_words),
        blind_spot="Novelty will check only the texts' spelling and words.",
    )


def _higher(of_spelling: Floats, of_words: Floats) -> Floats:
    return np.maximum(of_spelling, _WEIGHT_OF_WORDS * of_words)
