"""Search terms: the 64-bit hashes by which rows are found from their context.

They are part of the journal's format, so they must never change.
"""

import hashlib
import re
from functools import lru_cache

from demur.core.context import Context, Value, is_iso_date, key_of
from demur.core.names import loose

_WORD = re.compile(r"[^\W_]+")
MOST_WORDS = 6
MOST_OF_A_VALUE = 2 + MOST_WORDS  # of the terms by which a case is found


def term(model: str, name: str, key: str) -> int:
    """Hashes a value's normalised `key`, under a model and a name of context."""
    digest = hashlib.blake2b(f"{model}\n{loose(name)}\n{key}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def of_pair(model: str, name: str, value: Value) -> int:
    """Returns the term of a value under its name, however either is spelled."""
    return term(model, name, key_of(value))


def of_text(model: str, text: Value) -> int:
    """Returns the term of a value under no name, by which a free search finds it."""
    return of_pair(model, "", text)


def words_of(key: str) -> list[str]:
    """Returns the words of a value's normalised `key` that have a term of their own."""
    return _WORD.findall(key)[:MOST_WORDS]


def of_case(model: str, id: str, context: Context) -> set[int]:
    """Returns all the terms by which a case can be found.

    Its id and each value count whole and word by word, and each value also under its name.
    """
    id_terms = set(_of_value(model, "", id))
    return id_terms.union(*(_of_value(model, name, value) for name, value in context.items()))


@lru_cache(4096, typed=True)
def _of_value(model: str, name: str, value: Value) -> tuple[int, ...]:
    is_text = isinstance(value, str) and not is_iso_date(value)
    words = words_of(key_of(value)) if is_text else []
    return of_pair(model, name, value), *(of_text(model, text) for text in {value, *words})
