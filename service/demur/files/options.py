"""Reads lists in options, which come as text from a shell or as values from Python."""

from collections.abc import Iterable

import numpy as np

from demur.errors import DataError, DemurError, quoted


def names(given: str | Iterable[object] | None) -> list[str]:
    """Reads "a, b" or ["a", "b"] as a list of names, and None as an empty one."""
    if given is None:
        return []
    parts = given.split(",") if isinstance(given, str) else given
    return [str(name).strip() for name in parts]


def numbers(given: object, option: str, fault: type[DemurError] = DataError) -> list[float]:
    """Reads "1, 2", [1, 2] or a lone number as a list. An error names the `option`."""
    if given is None:
        return []
    if isinstance(given, str):
        values: object = names(given) if given else []
    else:
        values = given
    try:
        return list(np.asarray(values, float).ravel().tolist())
    except (TypeError, ValueError):
        raise fault(
            f"{option} is {quoted(given)}. Give a number, or one for each target."
        ) from None
