"""What trading a return would have made after costs: gated, and in plainer ways."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from demur.arrays import Array, Floats
from demur.core.maths.intervals import RESAMPLES, Figure, percentiles
from demur.core.maths.profit import net, require_cost
from demur.errors import DataError
from demur.evaluation.assessed_rows import AssessedRows
from demur.evaluation.charts import SERIES_PENS, Chart, ChartAxis, ChartLine
from demur.evaluation.findings import Finding, finding_state
from demur.evaluation.formatting import (
    JsonObject,
    TableRow,
    TextTable,
    figure_cell,
    figure_json,
    figures_json,
    format_value,
    format_with_interval,
)
from demur.evaluation.sections import (
    Chapter,
    ChartRow,
    Glossary,
    Italic,
    KindSection,
    Paragraph,
)
from demur.files.times import DAY, as_seconds
from demur.holdout.counting import measured_gap

_MOST_POINTS = 400  # of a curve
_FEWEST_TIMES = 20  # for a figure to get an interval
_BOOK_TITLES = {
    "gated": "gated",
    "ungated": "ungated",
    "volatility_scaled": "volatility scaling",
    "always_long": "always long",
}
_PROFIT_VERBS = {
    "good": "make a profit",
    "unclear": "are not shown to make a profit",
    "bad": "lose",
}
_COMPARISONS = {"good": "is better than", "unclear": "can't be told from", "bad": "is worse than"}


@dataclass(frozen=True, kw_only=True)
class TradingBook:
    """What one way of taking positions made. Profits add up, and aren't reinvested."""

    net_profit: Figure
    sharpe: Figure
    drawdown: Figure  # the largest fall from an earlier peak
    curve: Sequence[float]  # the net profit so far, at each of `Trading.curve_times`

    def as_json(self) -> JsonObject:
        return {
            "net_profit": figure_json(self.net_profit),
            "sharpe": figure_json(self.sharpe),
            "drawdown": figure_json(self.drawdown),
        }


@dataclass(frozen=True, kw_only=True)
class Trading(KindSection):
    """The gated positions' profit, beside that of three plainer books."""

    cost: float  # of trading one unit
    own_costs: bool  # some rows came with another cost, which they were charged
    on_paper: bool  # the model showed no skill in calibration, so live rows would abstain
    times: int
    yearly: bool  # the times are dates, so that Sharpe ratios are by the year
    books: Mapping[str, TradingBook]
    sharpe_gain: Mapping[str, Figure]  # of the gated book over each other one
    curve_times: Sequence[float]  # in years, where the times are dates

    @property
    def sharpe_title(self) -> str:
        return "yearly Sharpe ratio" if self.yearly else "Sharpe ratio per time step"

    def as_json(self) -> JsonObject:
        curves = {name: book.curve for name, book in self.books.items()}
        content = {
            "cost": self.cost,
            "own_costs": self.own_costs,
            "on_paper": self.on_paper,
            "times": self.times,
            "yearly": self.yearly,
            "books": {name: book.as_json() for name, book in self.books.items()},
            "sharpe_gain": figures_json(self.sharpe_gain),
            "curve": {"time": self.curve_times, **curves},
        }
        return {"trading": content}

    def findings(self) -> dict[str, Finding]:
        gated = self.books["gated"]
        plain = self.books["volatility_scaled"]
        gain = self.sharpe_gain["volatility_scaled"]
        state = finding_state(good=gated.net_profit.above(0), bad=gated.net_profit.below(0))
        comparison = _COMPARISONS[finding_state(good=gain.above(0), bad=gain.below(0))]
        cost = f"a cost of {self.cost:g}"
        if self.own_costs:
            cost += " or the row's own"
        text = (
            f"After {cost}, the gated positions {_PROFIT_VERBS[state]}: their {self.sharpe_title} "
            f"is {format_with_interval('sharpe', gated.sharpe)}. That {comparison} plain "
            f"volatility scaling, at {format_value('sharpe', plain.sharpe.value)}: the difference "
            f"is {format_with_interval('sharpe', gain)}."
        )
        if self.on_paper:
            text += (
                " These are positions on paper: the model showed no skill in calibration, so its "
                "rows abstain."
            )
        return {"trading": Finding(state, text)}

    def tables(self) -> list[TextTable]:
        rows: list[TableRow] = [
            [
                _BOOK_TITLES[name],
                figure_cell("net_profit", book.net_profit),
                figure_cell("sharpe", book.sharpe),
                figure_cell("drawdown", book.drawdown),
            ]
            for name, book in self.books.items()
        ]
        return [TextTable(["after costs", "net profit", self.sharpe_title, "worst drawdown"], rows)]

    def chapter(self) -> Chapter:
        cost = f"a cost of {format_value('cost', self.cost)} a unit"
        if self.own_costs:
            cost += ", or the row's own"
        gives = "would take, on paper" if self.on_paper else "gives"
        books = Paragraph(
            f"Each row's position is opened and closed, at {cost}. ",
            Italic("Gated"),
            f" is the position that the model {gives}. ",
            Italic("Ungated"),
            " holds the same amount of every row, in the forecast's direction. ",
            Italic("Volatility scaling"),
            " divides that by the predicted standard deviation, and ",
            Italic("always long"),
            " ignores the forecast.",
        )
        units = Paragraph(
            "Each holds one unit on average, and profits add up in the target's units over "
            f"{self.times:,} times."
        )
        return Chapter(
            anchor="trading",
            title="Would it have made money?",
            blocks=[books, units, *self.tables(), ChartRow([self._profit_chart()])],
        )

    def glossary(self) -> Glossary:
        return {
            "Sharpe ratio": Paragraph(
                "The mean profit over its standard deviation. Higher is better."
            ),
            "drawdown": Paragraph("The fall in profit from an earlier peak."),
        }

    def _profit_chart(self) -> Chart:
        curves = {_BOOK_TITLES[name]: book.curve for name, book in self.books.items()}
        ends = [
            f"{format_value('net_profit', curve[-1])} for {name}" for name, curve in curves.items()
        ]
        return Chart(
            title="Profit after costs",
            description=f"It ends at {', '.join(ends)}.",
            x=ChartAxis("year" if self.yearly else "time", whole_steps=4),
            y=ChartAxis("net profit so far"),
            marks=[
                ChartLine(x=self.curve_times, y=curve, pen=replace(pen, width=1.1), label=name)
                for (name, curve), pen in zip(curves.items(), SERIES_PENS, strict=False)
            ],
        )


class ProfitUnknown(KindSection):
    """Stands in for `Trading` where a model has an edge, and the rows have no times."""

    def warnings(self) -> list[str]:
        return ["Without `time_column=`, there is no profit, Sharpe ratio or drawdown."]


def check_cost(cost: float, *, can_trade: bool) -> None:
    """Refuses `edge=` unless it is a cost, and the rows are single returns with their times."""
    require_cost(cost, DataError)
    if not can_trade:
        raise DataError("`edge=` is for a model of a single return, and needs `time_column=`.")


@np.errstate(all="ignore")
def measure_trading(
    rows: AssessedRows, full_positions: Floats | None, cost: float, by_row: Floats | None = None
) -> Trading:
    """Trades rows that have times in four ways, and measures each book.

    `full_positions` are those of the rule before the gate sizes them. Without them, each is one
    unit in the forecast's direction. Each row is charged `cost`, or else its own in `by_row`.
    """
    manifest = rows.manifest
    estimate = rows.estimate
    assert rows.data.times is not None
    costs = cost if by_row is None else by_row
    times, time_of_row = np.unique(rows.data.times, return_inverse=True)

    profits = {}
    for name, positions in _positions_by_book(rows, full_positions).items():
        by_time = np.bincount(time_of_row, net(positions, rows.truth[:, 0], costs))
        # Each book holds one unit at the average time, so that their profits can be compared.
        profits[name] = by_time * len(times) / (abs(positions).sum() or 1)

    # Only the returns' own overlap shortens the year. Runs of wild days don't.
    stated_gap = manifest.calibration.gap_as_stated if manifest.calibration else 0
    overlap = measured_gap(rows.data.times, rows.truth - estimate.mean, stated_gap) + 1
    years = _in_years(times)
    times_a_year = (len(times) - 1) / (years[-1] - years[0]) if years else 1
    sharpe_scale = math.sqrt(times_a_year / overlap)

    # The first sample is the times as they were, and the others give the intervals.
    samples = [np.arange(len(times)), *_block_resamples(len(times), overlap)]
    sharpes = {
        name: np.array([_sharpe_ratio(by_time[sample], sharpe_scale) for sample in samples])
        for name, by_time in profits.items()
    }

    def figure(by_sample: Floats | Sequence[float]) -> Figure:
        resampled = by_sample[1:] if len(times) >= _FEWEST_TIMES else [np.nan]
        return percentiles(float(by_sample[0]), resampled)

    points = np.unique(np.linspace(0, len(times) - 1, _MOST_POINTS).astype(int))
    books = {
        name: TradingBook(
            net_profit=figure([np.cumsum(by_time[sample])[-1] for sample in samples]),
            sharpe=figure(sharpes[name]),
            drawdown=figure([_worst_drawdown(by_time[sample]) for sample in samples]),
            curve=np.cumsum(by_time)[points].tolist(),
        )
        for name, by_time in profits.items()
    }
    return Trading(
        cost=cost,
        own_costs=bool(np.any(costs != cost)),
        on_paper=manifest.on_paper,
        times=len(times),
        yearly=bool(years),
        books=books,
        sharpe_gain={
            name: figure(sharpes["gated"] - sharpes[name]) for name in books if name != "gated"
        },
        curve_times=(np.array(years) if years else times)[points].tolist(),
    )


def _positions_by_book(rows: AssessedRows, full_positions: Floats | None) -> dict[str, Floats]:
    predictor = rows.predictor
    direction = np.sign(rows.estimate.mean[:, 0])
    sizes = predictor.gate.sizes(rows.assessment.matrix, predictor.on_paper(rows.assessment))
    return {
        "gated": sizes * (direction if full_positions is None else full_positions),
        "ungated": direction,
        "volatility_scaled": direction / rows.estimate.risk[:, 0],
        "always_long": np.ones(len(direction)),
    }


def _in_years(times: Floats) -> list[float]:
    """Gives sorted times as years with their fractions, or none unless they are several dates."""
    seconds = as_seconds(times)
    if seconds is None or len(seconds) < 2:
        return []
    return list((1970 + seconds / 365.25 / DAY).tolist())


def _sharpe_ratio(profits: Floats, scale: float) -> float:
    if not profits.any():
        return 0.0
    spread = profits.std(ddof=1) if len(profits) > 1 else math.nan
    return float(scale * profits.mean() / spread)


def _worst_drawdown(profits: Floats) -> float:
    total = np.cumsum(profits)
    peak = np.maximum.accumulate(np.maximum(total, 0))
    return float((peak - total).max())


def _block_resamples(count: int, overlap: int) -> list[Array]:
    """Draws the circular block bootstrap, since calm and wild times come in runs."""
    length = max(round(count ** (1 / 3)), 2 * overlap)
    blocks = math.ceil(count / length)
    block_starts = np.random.default_rng(0).integers(count, size=(RESAMPLES, blocks, 1))
    return [
        (starts + np.arange(length)).ravel()[:count].astype(np.int32) % count
        for starts in block_starts
    ]
