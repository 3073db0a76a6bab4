"""The forms in which Python callers hold rows."""

from collections.abc import Iterable, Mapping
from typing import Any

from demur.errors import RequestError


def as_instances(rows: Any) -> list[Any]:
    """A list with one item a row, from a list, array, data frame, or mapping of columns.

    Arrays and frames mark a gap with NaN, which becomes None.
    """
    if hasattr(rows, "columns") and hasattr(rows, "__getitem__"):
        rows = {name: rows[name] for name in rows.columns}
    if not isinstance(rows, Mapping):
        return _with_gaps(_as_list(rows)) if hasattr(rows, "dtype") else _as_list(rows)
    columns = [_with_gaps(_as_list(column)) for column in rows.values()]
    if len({len(column) for column in columns}) > 1:
        raise RequestError("The columns differ in length. For a single row, pass [row].")
    return [dict(zip(rows, values, strict=True)) for values in zip(*columns, strict=True)]


def _as_list(values: Any) -> list[Any]:
    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise RequestError(
            "Rows must come as a list, an array or a data frame. For a single row, pass [row]. "
            "For a file, use `demur predict`."
        )
    return list(values)


def _with_gaps(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_with_gaps, value))
    return None if is_gap(value) else value


def is_gap(value: Any) -> bool:
    if isinstance(value, float):
        return value != value
    return value is None or type(value).__name__ in ("NAType", "NaTType")
