"""Reads many rows of numbers from JSON straight into an array, with no Python float for each."""

import threading
from typing import Any

import numpy as np

from demur.arrays import Floats

try:
    import simdjson
except ImportError:  # it has no wheels for the newest Pythons
    AVAILABLE = False
else:
    AVAILABLE = True

_KEPT = threading.local()
_KEPT_BYTES = 2**20  # a parser keeps the memory of the largest document that it has read


def read_matrix(body: bytes, width: int) -> tuple[dict[str, Any], Floats] | None:
    """The request's other keys and its rows, or None unless each row is `width` plain numbers."""
    parser = getattr(_KEPT, "parser", None) or simdjson.Parser()
    _KEPT.parser = parser if len(body) <= _KEPT_BYTES else None
    try:
        document: Any = parser.parse(body)
        keys, rows = list(document.keys()), document["instances"]
        options = {key: document[key] for key in keys if key != "instances"}
        # as_buffer flattens any nesting, so each bracket must be accounted for.
        brackets = np.count_nonzero(np.frombuffer(body, np.uint8) == ord("["))
        if (
            len(keys) != len(options) + 1
            or not all(isinstance(value, str | int | float | None) for value in options.values())
            or brackets != len(rows) + 1
            or set(map(len, rows)) != {width}
        ):
            return None
        return options, np.frombuffer(rows.as_buffer(of_type="d")).reshape(-1, width)
    except (ValueError, TypeError, KeyError, AttributeError, RuntimeError):
        return None
