"""Describes a chart as plain data. Only the report draws one, so nothing here needs matplotlib."""

from collections.abc import Sequence
from dataclasses import dataclass

from demur.arrays import Array

Coordinates = Sequence[float] | Array

BLUE = "#1f4e79"
ORANGE = "#c2571a"
GREEN = "#2e7d4f"
PURPLE = "#6a4fb3"
OCHRE = "#a07400"
RED = "#b3261e"
TEAL = "#00838f"
GREY = "#6b7580"
BLACK = "black"

LONGEST_LEGEND_NAME = 24


@dataclass(frozen=True)
class Pen:
    """How a line and its points look. `dashes` and `marker` are in matplotlib's notation."""

    colour: str
    dashes: str | tuple[int, tuple[int, ...]] = "-"
    width: float | None = None
    marker: str = ""
    marker_size: float | None = None
    hollow: bool = False

    @classmethod
    def points(cls, colour: str, marker: str = "o") -> "Pen":
        """Makes a pen that marks the points and doesn't join them."""
        return cls(colour, dashes="none", marker=marker)


# One for each series of a chart. The dashes tell them apart in black and white too.
SERIES_PENS = (
    Pen(BLUE),
    Pen(ORANGE, dashes="--"),
    Pen(GREEN, dashes="-."),
    Pen(PURPLE, dashes=":"),
    Pen(OCHRE),
    Pen(RED, dashes="--"),
    Pen(TEAL, dashes="-."),
    Pen(BLACK, dashes=":"),
)
BASELINE_PEN = Pen(GREY, dashes=(0, (2, 2)), width=0.9)


@dataclass(frozen=True, kw_only=True)
class ChartLine:
    """A series of points. One with no points only adds its label to the legend."""

    x: Coordinates = ()
    y: Coordinates = ()
    pen: Pen
    label: str | None = None


@dataclass(frozen=True, kw_only=True)
class HorizontalLine:
    """A level that is drawn across the whole chart."""

    y: float
    pen: Pen
    label: str | None = None


@dataclass(frozen=True, kw_only=True)
class VerticalLine:
    """A position that is drawn up the whole chart."""

    x: float
    pen: Pen
    label: str | None = None


@dataclass(frozen=True, kw_only=True)
class ErrorBars:
    """Points, each with a bar from the low end of its interval to the high end."""

    x: Coordinates
    y: Coordinates
    low: Sequence[float | None]
    high: Sequence[float | None]
    colour: str
    label: str


@dataclass(frozen=True, kw_only=True)
class ShadedBand:
    """The area between the low and the high ends of a line's intervals."""

    x: Coordinates
    low: Sequence[float | None]
    high: Sequence[float | None]
    colour: str


ChartMark = ChartLine | HorizontalLine | VerticalLine | ErrorBars | ShadedBand


@dataclass(frozen=True)
class ChartAxis:
    """An axis. Whatever is left as None is chosen to fit the data."""

    label: str
    percent: bool = False  # its values are shares
    limits: tuple[float, float | None] | None = None
    whole_steps: int | None = None  # ticks stand at whole numbers, with at most so many steps


@dataclass(frozen=True, kw_only=True)
class Chart:
    """One chart, whose marks are drawn in their order."""

    title: str
    description: str  # what it shows, for those who can't see it
    x: ChartAxis
    y: ChartAxis
    marks: Sequence[ChartMark]


def shortened(name: str, longest: int = LONGEST_LEGEND_NAME) -> str:
    """Makes a name that a user chose fit for a legend or a title."""
    text = "".join(mark if mark.isprintable() else " " for mark in name) or "(empty)"
    if len(text) > longest:
        text = text[: longest - 1] + "…"
    # A legend leaves out any name that starts with an underscore.
    return f" {text}" if text.startswith("_") else text
