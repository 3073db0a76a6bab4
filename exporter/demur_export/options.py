"""Reads the exporter's options, which come as text from a shell or as values from Python."""

import os
from collections.abc import Iterable
from numbers import Integral
from pathlib import Path
from typing import Any

from demur.bundle import repository
from demur.bundle.manifest_file import MANIFEST_FILE
from demur.errors import BundleError, DataError, ExportError, quoted
from demur.files.options import column_names as read_column_names
from demur.files.options import numbers
from demur.heads import HEADS
from demur.heads.head import HeadType

MOST_MEMBERS = 200


def parse_head(head: str) -> HeadType:
    """Finds a head by its name, in any case and with any spaces."""
    name = str(head).replace(" ", "").lower()
    if name not in HEADS:
        raise ExportError(f"`head=` is {quoted(head)}. Give one of: {' | '.join(HEADS)}.")
    return HEADS[name]


def quantile_levels(given: object) -> list[float]:
    """Reads `levels=`. Those kept as float32 lose their tail of digits, as in 0.0500000007."""
    try:
        return [float(f"{level:.6g}") for level in numbers(given, "`levels=`")]
    except DataError:
        raise ExportError(f"`levels=` is {quoted(given)}. Give shares, as in 0.05,0.95.") from None


def model_directory(out: str | os.PathLike[str]) -> Path:
    """Returns `out` as a path, and refuses one that can't be a model's directory."""
    path = Path(out)
    try:
        repository.check_name(path.name)
    except BundleError as error:
        raise ExportError(str(error)) from None
    if path.is_file() or (path / MANIFEST_FILE).exists():
        raise ExportError(f'`out="{path}"` is a file or one version. Give models/NAME.')
    if any(path.glob(f"*/*/{MANIFEST_FILE}")):
        model = path / "NAME"
        raise ExportError(f'`out="{path}"` is a repository of models. Give {model}.')
    return path


def column_names(given: str | Iterable[object] | None, option: str) -> list[str]:
    """Reads the names that `option` gives, and refuses an array of values in their place."""
    return read_column_names(given, option, ExportError)


def one_or_each(given: Any, single: type, option: str, form: str) -> list[Any]:
    """Reads an option that is given once for all members, or once for each."""
    if given is None:
        return []
    items = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(item, single) for item in items):
        raise ExportError(f"{option} is {quoted(given)}. Give {form}, for all members or for each.")
    return items


def member_list(members: object) -> list[object]:
    """Returns the members as a list, whether one was given or several."""
    # One nn.Sequential can be iterated too, and its layers would pass for members.
    is_network = callable(members) and all(
        base.__name__ != "ModuleList" for base in type(members).__mro__
    )
    several = not is_network and not isinstance(members, str)
    return list(members) if several and isinstance(members, Iterable) else [members]


def member_count(count: int | None, default: int, seed: int, option: str) -> int:
    """Checks the number of members, which `option` gives, and the seed that comes with it."""
    if not isinstance(seed, Integral) or not 0 <= seed < 2**32:
        raise ExportError(f"`seed=` is {quoted(seed)}. Give a whole number from 0 to 4294967295.")
    if count is not None and not (isinstance(count, Integral) and 2 <= count <= MOST_MEMBERS):
        raise ExportError(f"{option} is {quoted(count)}. Give from 2 to {MOST_MEMBERS}.")
    return default if count is None else int(count)
