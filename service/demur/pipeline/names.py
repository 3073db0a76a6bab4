"""Compares names as people write them."""

import re
import unicodedata
from functools import lru_cache


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


@lru_cache(1024)
def loose(name: str) -> str:
    return re.sub(r"[ _-]+", " ", folded(name))
