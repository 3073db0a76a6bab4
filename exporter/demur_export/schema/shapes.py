"""Reads --input-shape, which is [NAME=]SIZE,SIZE...[:TYPE] for one row of one input."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from demur.errors import ExportError, quoted

Shapes: TypeAlias = str | int | Sequence[int] | Sequence[str] | Mapping[str, str | Sequence[int]]

_FORM = re.compile(
    r"(?:(?P<name>.+)=)?[(\[]?(?P<sizes>scalar|(?:[1-9]\d*+[,x]?)*)[)\]]?(?::(?P<type>\w+))?"
)
_TYPES = {"float32": "float32", "float": "float32", "int64": "int64", "int": "int64"}


@dataclass(frozen=True)
class StatedInput:
    name: str | None
    shape: tuple[int, ...]
    dtype: str | None


def parse_shapes(given: Shapes | None) -> list[StatedInput]:
    if given is None:
        return []
    if isinstance(given, Mapping):
        return [_parse(f"{name}={as_text(shape)}") for name, shape in given.items()]
    if not isinstance(given, list | tuple) or not all(isinstance(item, str) for item in given):
        return [_parse(as_text(given))]
    return [_parse(str(item)) for item in given]


def as_text(shape: object) -> str:
    if isinstance(shape, Iterable) and not isinstance(shape, str):
        return ",".join(map(str, shape))
    return str(shape)


def _parse(text: str) -> StatedInput:
    match = _FORM.fullmatch(text.replace(" ", ""))
    if match is None or match["type"] not in (None, *_TYPES):
        raise ExportError(
            f"--input-shape is {quoted(text)}. Give one row's shape, without the batch axis, as "
            "in 30,8. For several inputs repeat it: prices=30,8 and sector=scalar:int64."
        )
    sizes = tuple(map(int, re.findall(r"\d+", match["sizes"])))
    return StatedInput(match["name"], sizes, _TYPES.get(match["type"]))
