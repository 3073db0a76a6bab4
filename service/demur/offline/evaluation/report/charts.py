"""The report's pictures, as inline SVG."""

import io
import math
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from demur.offline.evaluation.wording import NAMES
from demur.offline.tasks.scoring import Facts

_INK, _FAINT, _OTHER = "#1f4e79", "#8a94a0", "#c2571a"
# The dashes tell them apart in black and white too.
_LINES = {
    "reduce": ("#a07400", ":"),
    "human-review": ("#6a4fb3", "--"),
    "abstain": ("#b3261e", "-."),
}
_STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # a user's $ is no formula
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e6e9ed",
    "legend.frameon": False,
}
_ACROSS = 3


@matplotlib.rc_context(_STYLE)
def calibration(curves: Facts) -> Markup:
    figure, (axes,) = _panels(1, width=3.8, height=3.2)
    classifies = "rows" in curves["ensemble"]
    low = math.floor(10 * min(curves["ensemble"]["claimed"])) / 10 if classifies else 0
    axes.plot([low, 1], [low, 1], color="black", linewidth=0.7, label="ideal")
    for name, colour, dashes in (("single_member", _FAINT, "--"), ("ensemble", _INK, "-")):
        curve = curves[name]
        axes.plot(
            curve["claimed"], curve["observed"], dashes, color=colour, label=name.replace("_", " ")
        )
    if classifies:
        sizes = 8 + 150 * np.array(curve["rows"]) / max(curve["rows"])
        axes.scatter(curve["claimed"], curve["observed"], sizes, color=_INK, zorder=3)
    axes.set_xlabel("stated confidence" if classifies else "stated coverage")
    axes.set_ylabel("share right" if classifies else "share covered")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.legend(loc="lower right")
    return _svg(figure)


@matplotlib.rc_context(_STYLE)
def risk_coverage(curves: Sequence[Facts]) -> Markup:
    figure, panels = _panels(len(curves), sharey=not curves[0]["target"])
    lines = {}
    for axes, curve in zip(panels, curves, strict=True):
        axes.plot(curve["kept"], curve["loss"], color=_INK, marker="o" * (len(curve["kept"]) < 5))
        for name, threshold in curve["thresholds"].items():
            colour, dashes = _LINES[name]
            lines[name] = axes.axvline(threshold["kept"], color=colour, linestyle=dashes)
        axes.set_title(curve["signal"] + (f" ({curve['target']})" if curve["target"] else ""))
        axes.set(xlim=(0, 1.02), xlabel="rows kept")
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        if curve["measure"] == "error":
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in panels:
        axes.set_ylim(bottom=0)
    panels[0].set_ylabel(f"{NAMES.get(curves[0]['measure'], 'errors')} among them")
    if names := [name for name in _LINES if name in lines]:
        labels = [f"{name} from here" for name in names]
        figure.legend([lines[it] for it in names], labels, loc="outside lower center", ncols=3)
    return _svg(figure)


@matplotlib.rc_context(_STYLE)
def entropy(histograms: Facts, other: str) -> Markup:
    figure, panels = _panels(len(histograms["by_size"]), height=1.7, sharey=True)
    for axes, it in zip(panels, histograms["by_size"], strict=True):
        axes.stairs(
            it["usual"], histograms["edges"], fill=True, color="#b9cde0", label="usual rows"
        )
        axes.stairs(it["shifted"], histograms["edges"], color=_OTHER, linewidth=1.4, label=other)
        axes.set(title=f"{it['members']} member(s)", xlabel="entropy, nats")
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return _svg(figure)


@matplotlib.rc_context(_STYLE)
def by_size(facts: Sequence[Facts]) -> Markup:
    names = [name for name in ("accuracy", "rmse", "nll", "ece", "crps") if name in facts[0]]
    figure, panels = _panels(len(names), height=2.0)
    for axes, name in zip(panels, names, strict=True):
        axes.plot([it["members"] for it in facts], [it[name] for it in facts], "o-", color=_INK)
        better = "higher" if name == "accuracy" else "lower"
        axes.set(title=f"{NAMES[name]} ({better} is better)", xlabel="members")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.ticklabel_format(axis="y", useOffset=False)
    return _svg(figure)


def _panels(
    count: int, width: float = 2.8, height: float = 2.7, sharey: bool = False
) -> tuple[Figure, list[Axes]]:
    across, down = min(count, _ACROSS), math.ceil(count / _ACROSS)
    figure = Figure((width * across, height * down), layout="constrained")
    grid = figure.subplots(down, across, sharey=sharey, squeeze=False).ravel()
    for spare in grid[count:]:
        spare.remove()
    return figure, list(grid[:count])


def _svg(figure: Figure) -> Markup:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])
