"""How much of a text is in words that the training texts hardly use.

This sees another subject even where the members' features know nothing of language. Only words in
small letters count, since any text may bring a new name or ticker. A word is kept only if a crowd
of texts has it, and then only as a checksum.
"""

import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from itertools import compress

import numpy as np

from demur.arrays import Array, Bools, Floats, Ints
from demur.core.maths.anonymity import crowd, rounded
from demur.core.maths.folds import held_out, usual_and_unit
from demur.inputs.spelling import WORD

_FURTHER_LETTERS = 10  # so that one new word says little of a very short text
_LEAST_UNIT = 0.25


@dataclass(frozen=True)
class Vocabulary:
    """The words that are common in the training texts."""

    common_words: Ints  # their checksums
    usual_share: Floats  # of a text's letters, in other words than those
    share_unit: Floats

    def arrays(self) -> dict[str, Array]:
        return {part.name: np.asarray(getattr(self, part.name)) for part in fields(self)}

    def scores(self, texts: Sequence[str]) -> Floats:
        """Scores each text from 0 up, where 1 is one training text in a hundred."""
        return self.scaled(_rare_shares(texts, self.common_words))

    def scaled(self, shares: Floats) -> Floats:
        return np.asarray(np.maximum((shares - self.usual_share) / self.share_unit, 0))


def fit_vocabulary(texts: Sequence[str]) -> tuple[Vocabulary, Floats]:
    """Returns the usual words, and each text's score from a fit that left it out."""

    def rare_shares(kept: Bools, left_out: Bools) -> Floats:
        common = _common_words(list(compress(texts, kept)))
        return _rare_shares(list(compress(texts, left_out)), common)

    shares = held_out(len(texts), rare_shares)
    usual, unit = usual_and_unit(shares, _LEAST_UNIT)
    vocabulary = Vocabulary(_common_words(texts), rounded(usual, unit), rounded(unit, unit))
    return vocabulary, vocabulary.scaled(shares)


def _common_words(texts: Sequence[str]) -> Ints:
    """Leaves out those that are always capitalised, as a name is."""
    by_text = [WORD.findall(text) for text in set(texts)]  # copies of one text are no crowd
    holders = Counter(word for words in by_text for word in set(map(str.lower, words)))
    small = {word for words in by_text for word in words if word.islower()}
    return np.unique(_checksums(word for word in small if holders[word] >= crowd(len(texts))))


def _rare_shares(texts: Sequence[str], common: Ints) -> Floats:
    by_text = [WORD.findall(text) for text in texts]
    words = [word for words in by_text for word in words]
    owners = np.repeat(np.arange(len(texts)), list(map(len, by_text)))
    letters = np.array(list(map(len, words)))
    is_rare = np.array(list(map(str.islower, words)), bool) & ~np.isin(_checksums(words), common)
    rare_letters = np.bincount(owners, letters * is_rare, len(texts))
    return np.asarray(rare_letters / (np.bincount(owners, letters, len(texts)) + _FURTHER_LETTERS))


def _checksums(words: Iterable[str]) -> Ints:
    return np.array([zlib.crc32(word.encode()) for word in words], np.int64)
