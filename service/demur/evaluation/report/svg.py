"""Draws a chart as inline SVG. Each stands alone, so that they stack on a narrow screen."""

import io
import math
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from demur.evaluation.charts import (
    LONGEST_LEGEND_NAME,
    Chart,
    ChartAxis,
    ChartLine,
    ChartMark,
    ErrorBars,
    HorizontalLine,
    Pen,
    ShadedBand,
    VerticalLine,
    shortened,
)

_STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # a user's $ is no formula
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e6e9ed",
    "legend.frameon": False,
}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_WIDTH_INCHES = 3.3
_HEIGHT_INCHES = 2.9
_LEGEND_LINE_INCHES = 0.19
_LONGEST_TITLE = 40
_LONGEST_NAME_IN_TWO_COLUMNS = LONGEST_LEGEND_NAME - 5
_LATEST_YEAR = 2500  # a year is written without a comma


def draw_chart(chart: Chart) -> Markup:
    """Returns the chart's <svg> element, with its description for screen readers."""
    with matplotlib.rc_context(_STYLE):
        figure = Figure((_WIDTH_INCHES, _HEIGHT_INCHES), layout="constrained")
        axes = figure.subplots()
        for mark in chart.marks:
            _draw_mark(axes, mark)
        axes.set_title(shortened(chart.title, _LONGEST_TITLE))
        if chart.x.limits:
            axes.set_xlim(*chart.x.limits)
        if chart.y.limits:
            axes.set_ylim(*chart.y.limits)
        _label_axis(axes.xaxis, chart.x)
        _label_axis(axes.yaxis, chart.y)
        _add_legend(figure, axes)
        document = io.StringIO()
        figure.savefig(document, format="svg", metadata=_NO_METADATA)
    opening = Markup('<svg role="img" aria-label="{}. {}"').format(chart.title, chart.description)
    return opening + Markup(document.getvalue().partition("<svg")[2])


def _draw_mark(axes: Axes, mark: ChartMark) -> None:
    match mark:
        case ChartLine():
            axes.plot(mark.x, mark.y, label=mark.label, **_line_style(mark.pen))
        case HorizontalLine():
            axes.axhline(mark.y, label=mark.label, **_line_style(mark.pen))
        case VerticalLine():
            axes.axvline(mark.x, label=mark.label, **_line_style(mark.pen))
        case ErrorBars():
            values = np.array(mark.y)
            below = values - np.array(mark.low, float)
            above = np.array(mark.high, float) - values
            lengths = np.maximum([below, above], 0)
            axes.errorbar(
                mark.x, values, lengths, fmt="o", ms=3.5, color=mark.colour, label=mark.label
            )
        case ShadedBand():
            low, high = np.array([mark.low, mark.high], float)
            axes.fill_between(mark.x, low, high, color=mark.colour, alpha=0.15, linewidth=0)


def _line_style(pen: Pen) -> dict[str, Any]:
    return {
        "color": pen.colour,
        "linestyle": pen.dashes,
        "linewidth": pen.width,
        "marker": pen.marker,
        "markersize": pen.marker_size,
        "markerfacecolor": "none" if pen.hollow else None,
    }


def _label_axis(axis: Axis, wanted: ChartAxis) -> None:
    axis.set_label_text(shortened(wanted.label, _LONGEST_TITLE))
    axis.set_major_formatter(PercentFormatter(1) if wanted.percent else FuncFormatter(_tick_text))
    if wanted.whole_steps:
        axis.set_major_locator(MaxNLocator(wanted.whole_steps, integer=True))


def _tick_text(value: float, position: int) -> str:
    return f"{value:,.0f}" if abs(value) > _LATEST_YEAR else f"{value:.6g}"


def _add_legend(figure: Figure, axes: Axes) -> None:
    """Puts any legend beneath the chart, and makes the figure taller to hold it."""
    handles, labels = axes.get_legend_handles_labels()
    if not labels:
        return
    columns = 1 if max(map(len, labels)) > _LONGEST_NAME_IN_TWO_COLUMNS else 2
    lines = math.ceil(len(labels) / columns)
    figure.set_figheight(_HEIGHT_INCHES + _LEGEND_LINE_INCHES * lines)
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)
