"""Compares names as people write them."""

import re
import unicodedata
from functools import lru_cache

_TRUTH_SPELLINGS = {"true": "1", "1": "true", "false": "0", "0": "false"}


def folded(name: str) -> str:
    """Returns a name in one case, one Unicode form, and with single spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


@lru_cache(1024)
def loose(name: str) -> str:
    """Returns a name as `folded` does, with underscores and hyphens as spaces too."""
    return re.sub(r"[ _-]+", " ", folded(name))


def other_spelling(key: str) -> str | None:
    """Returns "1" for "true", "false" for "0" and so on, or None for any other text.

    A truth value comes as true and false from some callers, and as 1 and 0 from others.
    """
    return _TRUTH_SPELLINGS.get(key)
