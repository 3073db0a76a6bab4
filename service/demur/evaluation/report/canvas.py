"""One chart as inline SVG. Each stands alone, so that they stack on a narrow screen."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, PercentFormatter

INK, FAINT, OTHER = "#1f4e79", "#6b7580", "#c2571a"
# The dashes tell lines apart in black and white too.
LINES: list[dict[str, Any]] = [
    {"color": colour, "linestyle": dashes}
    for colour, dashes in zip(
        (INK, OTHER, "#2e7d4f", "#6a4fb3", "#a07400", "#b3261e", "#00838f", "black"),
        ("-", "--", "-.", ":") * 2,
        strict=True,
    )
]
NAIVE: dict[str, Any] = {"color": FAINT, "linewidth": 0.9, "linestyle": (0, (2, 2))}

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
_LONGEST_NAME = 24


class Charts(list[Markup]):
    @contextmanager
    def add(self, title: str, x: str, y: str, about: str) -> Iterator[Axes]:
        """An axis whose name ends in % holds shares. `about` is for those who can't see it."""
        with matplotlib.rc_context(_STYLE):
            figure = Figure((3.3, 2.9), layout="constrained")
            axes = figure.subplots()
            yield axes
            axes.set_title(short(title, 40))
            for axis, name in ((axes.xaxis, x), (axes.yaxis, y)):
                axis.set_label_text(short(name.removesuffix("%"), 40))
                numbers = FuncFormatter(lambda it, _: f"{it:{',.0f' if abs(it) > 2500 else '.6g'}}")
                axis.set_major_formatter(PercentFormatter(1) if name[-1] == "%" else numbers)
            handles, labels = axes.get_legend_handles_labels()
            if labels:
                across = 1 if max(map(len, labels)) > _LONGEST_NAME - 5 else 2
                figure.set_figheight(2.9 + 0.19 * -(-len(labels) // across))
                figure.legend(handles, labels, loc="outside lower center", ncols=across)
            text = io.StringIO()
            figure.savefig(
                text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
            )
        opening = Markup('<svg role="img" aria-label="{}. {}"').format(title, about)
        self.append(opening + Markup(text.getvalue().partition("<svg")[2]))


def short(name: str, longest: int = _LONGEST_NAME) -> str:
    """Users' names, fit for a legend, which leaves out any that starts with an underscore."""
    text = "".join(it if it.isprintable() else " " for it in name) or "(empty)"
    return " " * (text[0] == "_") + (text if len(text) <= longest else text[: longest - 1] + "…")
