"""Compares names as people write them."""

import re
import unicodedata
from functools import lru_cache

_TRUTH_SPELLINGS = {"true": "1", "1": "true", "false": "0", "0": "false"}


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


@lru_cache(1024)
def loose(name: str) -> str:
    return re.sub(r"[ _-]+", " ", folded(name))


def other_spelling(key: str) -> str | None:
    """A truth value comes as true and false from some callers, and as 1 and 0 from others."""
    return _TRUTH_SPELLINGS.get(key)
