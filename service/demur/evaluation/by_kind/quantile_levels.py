"""Whether each quantile that is served has its level's share of the outcomes below it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

import numpy as np

from demur.arrays import Floats
from demur.core.maths.intervals import Figure
from demur.core.maths.quantile_curves import pinball_losses
from demur.errors import quoted
from demur.evaluation.assessed_rows import AssessedRows
from demur.evaluation.formatting import (
    JsonObject,
    TableRow,
    TextTable,
    figure_cell,
    figure_json,
    title_of,
)
from demur.evaluation.sections import Chapter, KindSection, Paragraph

_MUCH_MORE = 1.5  # times a tail's own share
_MOST_WARNINGS = 3


@dataclass(frozen=True, kw_only=True)
class LevelFigures:
    """How one target's quantile at one level fared."""

    target: str
    level: float
    below: Figure  # the share of the outcomes at or below it
    beyond: Figure  # the share that lies further out in its own tail
    pinball: Figure

    @property
    def tail(self) -> float:
        """The share that should lie beyond it."""
        return min(self.level, 1 - self.level)


@dataclass(frozen=True)
class QuantileLevels(KindSection):
    """The figures of every level, target by target."""

    levels: Sequence[LevelFigures]

    def as_json(self) -> JsonObject:
        return {
            "quantiles": [
                {
                    "target": figures.target,
                    "level": figures.level,
                    "below": figure_json(figures.below),
                    "pinball": figure_json(figures.pinball),
                }
                for figures in self.levels
            ]
        }

    def warnings(self) -> list[str]:
        """Warns of each quantile that surely understates its tail, as a value at risk must not."""
        return [
            f"{figures.beyond.value:.1%} of the outcomes of {quoted(figures.target)} lie beyond "
            f"its {100 * figures.level:g}% quantile, where {100 * figures.tail:g}% should. Don't "
            "rely on that level."
            for figures in self.levels
            if (figures.beyond.low or 0) > _MUCH_MORE * figures.tail
        ][:_MOST_WARNINGS]

    def tables(self) -> list[TextTable]:
        tables = []
        for target, of_target in groupby(self.levels, attrgetter("target")):
            rows: list[TableRow] = [
                [
                    f"{100 * figures.level:g}%",
                    figure_cell("share", figures.below),
                    figure_cell("pinball", figures.pinball),
                ]
                for figures in of_target
            ]
            header = [f"quantile of {target}", "outcomes at or below", title_of("pinball")]
            tables.append(TextTable(header, rows))
        return tables

    def chapter(self) -> Chapter:
        opening = Paragraph(
            "The 5% quantile should have 5% of the outcomes below it, and so on. Calibration fits "
            "how many outcomes lie outside the interval, and not on which side, so check here any "
            "one level that you rely on."
        )
        return Chapter(anchor="quantiles", title="Each quantile", blocks=[opening, *self.tables()])


def measure_levels(rows: AssessedRows, levels: Sequence[float], served: Floats) -> QuantileLevels:
    """Scores the quantiles that these rows were `served`, which are (rows, targets, levels)."""
    is_below = rows.truth[..., None] <= served
    excess = rows.truth[..., None] - served
    is_beyond = np.where(np.less(levels, 0.5), excess < 0, excess > 0)
    losses = pinball_losses(rows.truth, served, levels)
    return QuantileLevels(
        [
            LevelFigures(
                target=target,
                level=level,
                below=rows.intervals.share(is_below[:, position, place]),
                beyond=rows.intervals.share(is_beyond[:, position, place]),
                pinball=rows.intervals.mean(losses[:, position, place]),
            )
            for position, target in enumerate(rows.manifest.targets)
            for place, level in enumerate(levels)
        ]
    )
