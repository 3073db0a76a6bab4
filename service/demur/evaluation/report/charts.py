"""The charts that any model's report has."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from demur.bundle.words import Words
from demur.evaluation.report.canvas import FAINT, INK, LINES, NAIVE, Charts, short
from demur.evaluation.wording import NAMES, shown
from demur.offline.tasks.scoring import Facts

_THRESHOLDS = {"reduce": LINES[4], "human-review": LINES[3], "abstain": LINES[5]}
_MOST_TARGETS = 6


def with_error_bars(axes: Axes, curve: Facts, label: str, colour: str = INK) -> None:
    observed = np.array(curve["observed"])
    reach = np.maximum([observed - curve["low"], curve["high"] - observed], 0)
    axes.errorbar(curve["claimed"], observed, reach, fmt="o", ms=3.5, color=colour, label=label)


def calibration(evidence: Facts) -> Charts:
    charts, model = Charts(), evidence["model"]
    curve, single = (evidence["calibration_curve"][it] for it in ("ensemble", "single_member"))
    names = ("Confidence in the likeliest class", "stated confidence%", "share right%")
    if regresses := model["task"] == "regression":
        names = ("Coverage of the intervals", "stated coverage%", "share covered%")
    gap = max(abs(np.subtract(curve["claimed"], curve["observed"])))
    with charts.add(*names, f"The largest gap from what was stated is {gap:.1%}.") as axes:
        low = 0 if regresses else min(curve["claimed"])
        axes.plot([low, 1], [low, 1], **NAIVE, label="ideal")
        axes.plot(single["claimed"], single["observed"], "x", color=FAINT, label="single member")
        with_error_bars(axes, curve, "ensemble")
        if regresses:
            served = model["coverage"], np.mean(evidence["ensemble"]["coverage"])
            axes.plot(*served, "o", ms=11, mfc="none", color=LINES[1]["color"], label="as served")
    return charts


def risk_coverage(curves: Sequence[Facts], words: Words) -> Charts:
    charts = Charts()
    for curve in curves:
        title = curve["signal"] + (f" ({curve['target']})" if curve["target"] else "")
        measure, loss = curve["measure"], curve["loss"]
        half = shown(measure, np.interp(0.5, curve["kept"], loss))
        name = "RMSE among them" if measure == "rmse" else "errors among them%"
        about = f"Keeping half of the rows gives {half}, and all {shown(measure, loss[-1])}."
        with charts.add(title, "rows kept%", name, about) as axes:
            axes.plot(curve["kept"], loss, color=INK, marker="o" * (len(loss) < 5))
            axes.axhline(loss[-1], **NAIVE, label="no gate")
            for decision, it in curve["thresholds"].items():
                label = f"{short(words[decision])} above {shown('', it['value'])}"
                axes.axvline(it["kept"], **_THRESHOLDS[decision], label=label)
            axes.set(xlim=(0, 1.02), ylim=(0, None))
    return charts


def entropy(histograms: Facts, other: str) -> Charts:
    """Cumulative, since many rows with one entropy would flatten a histogram."""
    charts, sizes, edges = Charts(), histograms["by_size"], histograms["edges"]
    for at in sorted({0, len(sizes) // 2, len(sizes) - 1}):
        it = sizes[at]
        below = {"usual rows": np.cumsum([0, *it["usual"]]), other: np.cumsum([0, *it["shifted"]])}
        medians = (f"{np.interp(0.5, own, edges):.2g} for {name}" for name, own in below.items())
        names = f"Entropy with {it['members']} member(s)", "entropy, nats", "rows at or below it%"
        with charts.add(*names, f"The median is about {', and '.join(medians)}.") as axes:
            for (name, own), line in zip(below.items(), LINES, strict=False):
                axes.plot(edges, own, **line, label=name)
    return charts


def by_size(facts: Sequence[Facts], targets: Sequence[str]) -> Charts:
    """Targets differ in scale, so each has charts of its own."""
    charts, members = Charts(), [it["members"] for it in facts]
    for name in (it for it in ("accuracy", "rmse", "nll") if it in facts[0]):
        table = np.reshape([it[name] for it in facts], (len(facts), -1))
        for target, values in zip(targets[:_MOST_TARGETS], table.T, strict=False):
            title = NAMES[name] + f" of {target}" * (len(targets) > 1)
            axis = "accuracy%" if name == "accuracy" else f"{NAMES[name]} (lower is better)"
            first, last = (shown(name, values[at]) for at in (0, -1))
            with charts.add(title, "members", axis, f"It goes from {first} to {last}.") as axes:
                axes.plot(members, values, "o-", color=INK)
                axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return charts
