"""Lists in options, which come as text from a shell or as values from Python."""

from collections.abc import Iterable

import numpy as np

from demur.errors import DataError, DemurError, quoted


def names(given: str | Iterable[object] | None) -> list[str]:
    parts = given.split(",") if isinstance(given, str) else given
    return [] if parts is None else [str(name).strip() for name in parts]


def numbers(given: object, flag: str, fault: type[DemurError] = DataError) -> list[float]:
    try:
        values = names(given or None) if isinstance(given, str | None) else given
        return list(np.asarray(values, float).ravel().tolist())
    except (TypeError, ValueError):
        raise fault(f"{flag} is {quoted(given)}. Give a number, or one for each target.") from None
