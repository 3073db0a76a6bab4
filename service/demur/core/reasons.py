"""Why a batch's rows are held back. Each entry is a reason, and a row's are in their order."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import UNSET
from msgspec.structs import astuple

from demur.arrays import Array, Floats
from demur.core.replies import Decision, Reason


class Reasons(msgspec.Struct, gc=False):
    """After `rows`, it has a list for each field of a Reason."""

    rows: list[int] = []
    codes: list[str] = []
    decisions: list[Decision] = []
    values: list[float | None] = []
    thresholds: list[float | None] = []
    features: list[Any] = []
    targets: list[Any] = []

    def add(self, more: "Reasons") -> None:
        for own, others in zip(astuple(self), astuple(more), strict=True):
            own += others

    def each(self) -> Iterator[tuple[int, Reason]]:
        rows, *fields = astuple(self)
        return zip(rows, map(Reason, *fields), strict=True)


def alike(chosen: Array, code: str, decision: Decision, *numbers: Floats) -> Reasons:
    """One for each chosen row. `numbers` are every row's value, and its threshold."""
    count = len(rows := chosen.nonzero()[0])
    values, limits = [finite(it[rows]) for it in numbers] or [[None] * count] * 2
    codes, decisions, nameless = [code] * count, [decision] * count, [UNSET] * count
    return Reasons(rows.tolist(), codes, decisions, values, limits, nameless, nameless)


def finite(values: Floats) -> list[Any]:
    """With None for the others."""
    plain: list[Any] = values.tolist()
    return plain if sum(plain) < math.inf else [it if it < math.inf else None for it in plain]
