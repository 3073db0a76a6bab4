"""The charts of a diagnosis and of a trading book."""

from collections.abc import Mapping

import numpy as np
from matplotlib.ticker import MaxNLocator

from demur.evaluation.report.canvas import LINES, NAIVE, Charts, short
from demur.evaluation.report.charts import with_error_bars
from demur.evaluation.wording import NAMES, shown
from demur.offline.tasks.scoring import Facts


def diagnosis(parts: Mapping[str, Facts], positive: str) -> Charts:
    """`parts` are groups, or all the rows alone. Those that lack a class have no curves."""
    charts = Charts()
    named = [(short(name), it) for name, it in parts.items() if "roc" in it]
    drawn = [(*it, line) for it, line in zip(named, LINES, strict=False)]
    if not drawn:
        return charts

    def each(figure: str) -> str:
        values = (f"{shown(figure, _value(it, figure))} for {name}" for name, it, _ in drawn)
        return f"The {NAMES.get(figure, figure)} is {', '.join(values)}."

    with charts.add(
        "ROC curve", "1 - label specificity%", "label sensitivity%", each("auroc")
    ) as axes:
        for name, it, line in drawn:
            alarms = np.subtract(1, [1, *it["roc"]["specificity"]])
            axes.plot(alarms, [0, *it["roc"]["sensitivity"]], **line, label=name)
            point = 1 - _value(it, "specificity"), _value(it, "sensitivity")
            axes.plot(*point, "o", color=line["color"])
        axes.plot([0, 1], [0, 1], **NAIVE, label="by chance")
        axes.plot([], [], "o", color="black", label="the label")
    names = "Precision and recall", "label sensitivity%", "positive predictive value%"
    with charts.add(*names, each("average_precision")) as axes:
        for name, it, line in drawn:
            curve = it["precision_recall"]
            axes.plot(curve["sensitivity"], curve["ppv"], **line, label=name)
            axes.axhline(_value(it, "prevalence"), **NAIVE)
        axes.plot([], [], **NAIVE, label="by chance")
        axes.set_ylim(0, 1.02)
    names = f"Probability of {positive}", "stated probability%", "share that turned out so%"
    with charts.add(*names, f"{each('mean_probability')} {each('prevalence')}") as axes:
        for name, it, line in drawn:
            with_error_bars(axes, it["calibration"], name, line["color"])
        top = max(max(it["calibration"]["claimed"]) for _, it, _ in drawn)
        axes.plot([0, top], [0, top], **NAIVE, label="ideal")
    _add_decision_curve(charts, drawn)
    return charts


def _add_decision_curve(charts: Charts, drawn: list[tuple[str, Facts, Facts]]) -> None:
    most = max(_value(it, "prevalence") for _, it, _ in drawn)
    first = drawn[0][1]["decision_curve"]
    thresholds = np.array(first["threshold"])
    better = thresholds[np.array(first["net_benefit"]) > np.maximum(first["treat_all"], 0)]
    where = f"from {better[0]:.1%} to {better[-1]:.1%}" if len(better) else "nowhere"
    about = f"For {drawn[0][0]}, the model beats both plain policies {where}."
    with charts.add("Decision curve", "threshold probability%", "net benefit", about) as axes:
        for name, it, line in drawn:
            curve = it["decision_curve"]
            axes.plot(thresholds, curve["net_benefit"], **line, label=name)
            axes.plot(thresholds, curve["treat_all"], **NAIVE)
            if len(drawn) == 1 and None not in curve["low"]:
                ends = curve["low"], curve["high"]
                axes.fill_between(thresholds, *ends, color=line["color"], alpha=0.15, linewidth=0)
        axes.plot([], [], **NAIVE, label="treat all")
        axes.axhline(0, color="black", linewidth=0.9, label="treat none")
        axes.set(xlim=(0, min(max(12 * most, 0.1), 1)), ylim=(-0.2 * most, 1.1 * most))


def _value(facts: Facts, figure: str) -> float:
    return float(facts["figures"][figure]["value"])


def profits(facts: Facts) -> Charts:
    charts, curve = Charts(), facts["curve"]
    names = {it: NAMES.get(it, it) for it in facts["books"]}
    ends = ", ".join(f"{shown('', curve[it][-1])} for {name}" for it, name in names.items())
    time = "year" if facts["yearly"] else "time"
    with charts.add("Profit after costs", time, "net profit so far", f"It ends at {ends}.") as axes:
        for (book, name), line in zip(names.items(), LINES, strict=False):
            axes.plot(curve["time"], curve[book], **line, linewidth=1.1, label=name)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    return charts
