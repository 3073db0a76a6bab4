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


def column_names(
    given: str | Iterable[object] | None, option: str, fault: type[DemurError] = DataError
) -> list[str]:
    """Reads the names that `option` gives, and refuses an array of values in their place."""
    listed = names(given)
    dtype = getattr(given, "dtype", None)
    if dtype is not None and ("float" in str(dtype) or len(set(listed)) < len(listed)):
        raise fault(
            f"{option} takes names, not values. Put the values into the data, as in "
            "data={'x': rows, 'y': values}, target='y'."
        )
    return listed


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
