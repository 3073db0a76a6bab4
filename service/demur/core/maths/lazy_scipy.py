"""Imports each of scipy's packages when it is first used, as in `lazy_scipy.special.ndtr`.

scipy is slow to import. A head's file holds its fitting beside its serving, and most models are
served without scipy, so whatever such a file imports reaches scipy through this module.
"""

import importlib
from typing import Any

_PACKAGES = ("linalg", "optimize", "special", "stats")


def __getattr__(name: str) -> Any:
    if name not in _PACKAGES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    package = globals()[name] = importlib.import_module(f"scipy.{name}")
    return package
