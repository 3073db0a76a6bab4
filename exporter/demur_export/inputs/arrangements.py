"""Finds which of a member's inputs takes a picture or a sequence, and which the values beside it.

A module shows only its inputs' names. Where those don't tell, each way round is tried, and a
member that runs both ways is refused.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from demur.arrays import Array
from demur.core.names import loose
from demur.errors import ExportError, listed, quoted
from demur_export.conversion.value_feeds import Arrangement
from demur_export.members.member import TEXT, InputHint
from demur_export.schema.inputs import StatedInput

_MAIN_NAMES = re.compile(r"im(age|g)s?|pictures?|pixel.*|scans?|steps|seq(uence)?s?|series")
_ONE_VALUE = ((1,), ())  # the shapes in which a module may want a single column


@dataclass(frozen=True)
class ValueColumns:
    """The data's values beside each row.

    Attributes:
        names: Those of their columns, or of the places in their `array`.
        are_chosen: Whether the user named them, so that the members must take them all.
        option: The one that names them, for messages.
        array: Names the one array that holds them all, if there is such.
    """

    names: Sequence[str]
    are_chosen: bool
    option: str
    array: str | None = None

    def named(self, hint: InputHint) -> str | None:
        """Finds the column after which an input of one value is called."""
        if hint.shape is not None and math.prod(hint.shape) != 1:
            return None
        return next((name for name in self.names if loose(name) == loose(hint.name)), None)

    def in_order_of(self, arrangement: Arrangement) -> list[str]:
        """Gives each input its own column, if it is called after one, or else the next ones."""
        own = list(map(self.named, arrangement.values))
        others = (name for name in self.names if name not in own)
        sizes = [math.prod(hint.shape or ()) for hint in arrangement.values]
        if sum(sizes) != len(self.names) and (self.are_chosen or not all(own)):
            raise ExportError(
                f"{arrangement.label} takes {sum(sizes)} value(s) beside "
                f"{quoted(arrangement.main.name)}. {self.advice()}"
            )
        ordered: list[str] = []
        for name, size in zip(own, sizes, strict=True):
            ordered += [name] if name else islice(others, size)
        return ordered

    def advice(self) -> str:
        return (
            f"The data offers it the value(s) {listed(self.names, 12)}. Name the right ones, in "
            f"training order, with {self.option}."
        )


def find_arrangement(
    label: str,
    hints: Sequence[InputHint],
    columns: ValueColumns,
    stated: Sequence[StatedInput],
    try_out: Callable[[Arrangement], None],
) -> Arrangement:
    """Finds the one way in which a member takes a row. `try_out` raises for a way that fails."""
    hints = _as_stated(label, hints, stated)
    found, errors = [], []
    for main in _possible_mains(label, hints, columns):
        others = [hint for hint in hints if hint is not main]
        for one_value in _ONE_VALUE if any(map(columns.named, others)) else _ONE_VALUE[:1]:
            try:
                arrangement = Arrangement(label, main, _sized(label, others, columns, one_value))
                columns.in_order_of(arrangement)
                try_out(arrangement)
            except ExportError as error:
                errors.append(error)
            else:
                found.append(arrangement)
                break
    if not found:
        raise errors[0]
    if len(found) > 1:
        raise ExportError(
            f"{label} runs with the values in any of {listed([hint.name for hint in hints])}. Say "
            f'which takes them, as in `input_shape="{hints[-1].name}={len(columns.names)}"`.'
        )
    return found[0]


def blank_values(arrangement: Arrangement) -> dict[str, Array]:
    """Makes one row for each input of values, which would be valid as ids or as text too."""
    return {
        hint.name: np.full((1, *(hint.shape or ())), min(hint.texts, default=""), object)
        if hint.dtype == TEXT
        else np.zeros((1, *(hint.shape or ())), hint.dtype or np.float32)
        for hint in arrangement.values
    }


def _as_stated(
    label: str, hints: Sequence[InputHint], stated: Sequence[StatedInput]
) -> list[InputHint]:
    by_name = {hint.name: replace(hint, required=True) for hint in hints}
    for item in stated:
        if item.name is None or item.name not in by_name or len(item.shape) > 1:
            raise ExportError(
                f"Here `input_shape=` is only for an input of values, by its name, as in "
                f'"{hints[-1].name}=4". {label} takes {listed(list(by_name))}.'
            )
        hint = by_name[item.name]
        by_name[item.name] = replace(hint, shape=item.shape, dtype=item.dtype or hint.dtype)
    return list(by_name.values())


def _possible_mains(
    label: str, hints: Sequence[InputHint], columns: ValueColumns
) -> list[InputHint]:
    possible = [
        hint
        for hint in hints
        if hint.dtype in (None, "float32")
        and (hint.shape is None or len(hint.shape) > 1)
        and hint.name != columns.array
        and not columns.named(hint)
    ]
    if not possible:
        raise ExportError(
            f"{label} takes {listed([hint.name for hint in hints])}, and none of those can be a "
            "picture or a sequence, which is floats on several axes."
        )
    called_so = [hint for hint in possible if _MAIN_NAMES.fullmatch(hint.name.lower())]
    return called_so if len(called_so) == 1 else possible


def _sized(
    label: str, hints: Sequence[InputHint], columns: ValueColumns, one_value: tuple[int, ...]
) -> list[InputHint]:
    """Gives a shape to each input that shows none. One of them may take all the other columns."""
    hints = [
        replace(hint, shape=one_value) if hint.shape is None and columns.named(hint) else hint
        for hint in hints
    ]
    unknown = [hint.name for hint in hints if hint.shape is None]
    if len(unknown) > 1:
        raise ExportError(
            f"{label} takes {listed(unknown)}, and doesn't show how many values each takes. Say "
            f'it, as in `input_shape="{unknown[0]}=4"`, or call an input after its one column.'
        )
    taken = sum(math.prod(hint.shape) for hint in hints if hint.shape is not None)
    rest = (max(len(columns.names) - taken, 1),)
    return [replace(hint, shape=rest) if hint.shape is None else hint for hint in hints]
