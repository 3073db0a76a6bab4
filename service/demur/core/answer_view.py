"""How a reviewer is shown a prediction. Heads and rules fill these in, and the page draws them."""

from collections.abc import Sequence
from typing import Literal

import msgspec
import numpy as np


class AnswerText(msgspec.Struct):
    """A paragraph: the answer itself, something to weigh beside it, or an aside."""

    text: str
    style: Literal["answer", "plain", "quiet"] = "quiet"


class AnswerTable(msgspec.Struct):
    name: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


class Dot(msgspec.Struct):
    """One line of a chart: a point, with a bar through it."""

    name: str
    point: float
    ends: tuple[float, float]
    whole: bool = False  # whether it is the ensemble's, and not one member's


class DotChart(msgspec.Struct):
    """The members' answers above the ensemble's."""

    title: str
    lines: Sequence[Dot]
    of_shares: bool = False  # whether its axis runs from 0 to 100%, or only as far as the bars


class OverrideForm(msgspec.Struct):
    """How a reviewer gives another answer."""

    control: Literal["number", "checkbox", "choice"]
    names: Sequence[str]  # of the numbers or checkboxes, or those to choose among
    chosen: Sequence[str] = ()  # by the model


class AnswerView(msgspec.Struct):
    """What the review page shows of one valid prediction."""

    paragraphs: Sequence[AnswerText]
    table: AnswerTable | None = None
    charts: Sequence[DotChart] | None = None  # None where the members' answers aren't known


def number(value: float, digits: int = 4) -> str:
    """Writes a number to so many significant digits, with an exponent only if it needs one."""
    rounded = float(f"{value:.{digits}g}")
    if rounded == 0 or 1e-6 <= abs(rounded) < 1e21:
        return np.format_float_positional(rounded + 0.0, trim="-")
    return np.format_float_scientific(rounded, trim="-", exp_digits=1)


def percent(share: float | None) -> str:
    return "none yet" if share is None else f"{share:.1%}"


def chance_and_limit(value: float | None, threshold: float | None) -> str:
    """Ends a sentence with a reason's chance, and adds one with its limit."""
    return f"{percent(value)}. The limit is {percent(threshold)}."


def times_the_limit(value: float | None, threshold: float) -> str:
    """Says how far a reason's value lies past its limit. An infinite one has no value."""
    if value is None:
        return "far beyond the limit"
    ratio = value / threshold
    return "just over the limit" if ratio < 1.05 else f"{number(ratio, 2)} times the limit"
