"""Next-day returns of skfolio's 20 stocks, gated and not. Run: python -m benchmarks.stocks"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks import harness, learning
from skfolio.datasets import load_sp500_dataset

import demur
from demur.core.replies import DECISIONS
from demur.evaluation.run import EvaluationOptions, evaluate
from demur.files.labelled import Columns

TARGET = "next_return"
_COST = 0.05  # in percent, to open and close a position
_CRISES = {
    "15 Sep to 30 Nov 2008": ("2008-09-15", "2008-11-30"),
    "20 Feb to 30 Apr 2020": ("2020-02-20", "2020-04-30"),
}


def daily_rows() -> pd.DataFrame:
    """A row for each stock and day, in percent, with only what was known at that day's close."""
    returns = 100 * load_sp500_dataset().pct_change()
    market = returns * 0 + returns.mean(axis=1).to_numpy()[:, None]
    columns = {TARGET: returns.shift(-1)}
    for name, series in (("own", returns), ("market", market)):
        columns |= {f"{name}_return_{days}d": series.rolling(days).sum() for days in (1, 5, 21)}
        columns |= {
            f"{name}_volatility_{days}d": (series**2).rolling(days).mean() ** 0.5
            for days in (5, 21, 63)
        }
    rows = pd.DataFrame({name: column.stack() for name, column in columns.items()}).dropna()
    return rows.rename_axis(["date", "stock"]).reset_index("stock")


def fitted(rows: pd.DataFrame, directory: Path) -> Path:
    """A period's last day is dropped, since its target lies in the next period."""
    model, file = directory / "stocks", directory / "rows.csv"
    options = ("--target", TARGET, "--time-column", "date")
    rows.loc[:"2002-12-30"].drop(columns="stock").to_csv(file)
    learning.command("train", file, *options, "--out", model)
    rows.loc["2003":"2006-12-28"].to_csv(file)
    learning.command("calibrate", model, file, *options)
    return model


def periods(rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    yield "All", rows
    yield from ((str(year), of_year) for year, of_year in rows.groupby(rows.index.year))
    yield from ((name, rows.loc[start:end]) for name, (start, end) in _CRISES.items())


def answered(model: Path, rows: pd.DataFrame) -> pd.DataFrame:
    answers = demur.load(model).predict(rows).predictions
    low, high = np.transpose([answer.interval for answer in answers])
    return rows.assign(
        covered=rows[TARGET].between(low, high),
        decision=[answer.decision for answer in answers],
        weight=[answer.size for answer in answers],
        side=np.sign([answer.mean for answer in answers]),
        risk=np.sqrt([answer.total_variance for answer in answers]),
    )


def adaptively_covered(model: Path, rows: pd.DataFrame) -> list[bool]:
    """Through a real server. A day's outcomes arrive at the next close, before its request."""
    journal = f"sqlite:///{model.parent}/journal.db"
    covered = []
    serve = ("serve", model, "--journal", journal, "--adaptive", "--workers", 1)
    with harness.demur_server(*serve) as (url, _), demur.Client(url) as client:
        for _, day in rows.groupby("date"):
            reply = client.predict(model.name, day.drop(columns=["stock", TARGET]))
            outcomes = []
            for row, (answer, value) in enumerate(zip(reply.predictions, day[TARGET], strict=True)):
                covered.append(answer.interval[0] <= value <= answer.interval[1])
                outcomes.append({"id": reply.id, "row": row, "value": value})
            client.record_outcomes(model.name, outcomes)
    return covered


def book(rows: pd.DataFrame, positions: pd.Series | float) -> list[str]:
    """Equal parts of the capital, rebalanced daily, with no costs and no interest."""
    daily = (positions * rows[TARGET]).groupby("date").mean() / 100
    wealth = (1 + daily).cumprod()
    drawdown = (1 - wealth / wealth.cummax().clip(lower=1)).max()
    yearly = wealth.iloc[-1] ** (252 / len(daily)) - 1
    figures = (np.mean(np.abs(positions)), yearly, daily.std() * 252**0.5, drawdown)
    sharpe = daily.mean() / daily.std() * 252**0.5
    return [*(f"{figure:.1%}" for figure in figures), f"{sharpe:.2f}"]


def with_edge(model: Path, rows: pd.DataFrame) -> str:
    """What a promise is told, and then what the report finds without one."""
    held, test = rows.loc["2003":"2006-12-28"].reset_index(), rows.loc["2007":].reset_index()
    options = {"target": TARGET, "time_column": "date", "edge": _COST}
    try:
        demur.calibrate(model, held, **options, max_error=0.49)
        verdict = "A promise of 49% is certified."
    except demur.DemurError as refusal:
        verdict = str(refusal)
    version = demur.calibrate(model, held, **options, drop="promise")
    (trading,) = evaluate(version, test, Columns([TARGET]), EvaluationOptions()).kind.sections
    (books,) = trading.tables()
    lines = [
        [name, *(f"{cell} ({cell.interval})" for cell in cells)] for name, *cells in books.rows
    ]
    return f"{verdict}\n\n{harness.table(books.header, lines)}"


def main() -> None:
    rows = daily_rows()
    with tempfile.TemporaryDirectory() as directory:
        model = fitted(rows, Path(directory))
        later = rows.loc["2007":]
        test = answered(model, later).assign(adaptive=adaptively_covered(model, later))
        after_costs = with_edge(model, rows)
    lines = [
        [
            name,
            f"{period.covered.mean():.1%}",
            f"{period.adaptive.mean():.1%}",
            *(f"{np.mean(period.decision == decision):.0%}" for decision in DECISIONS),
        ]
        for name, period in periods(test)
    ]
    print(
        harness.table(["Period", "Coverage, fixed", "Coverage, adaptive", *DECISIONS], lines),
        end="\n\n",
    )
    # At the gate's mean exposure, which only hindsight knows. It doesn't move a Sharpe ratio.
    scaled = test.weight.mean() / test.risk / (1 / test.risk).mean()
    books = {
        "Always long": 1.0,
        "Always long, gated": test.weight,
        "Always long, scaled by volatility": scaled,
        "Predicted direction": test.side,
        "Predicted direction, gated": test.side * test.weight,
        "Predicted direction, scaled by volatility": test.side * scaled,
    }
    header = ["Position", "Mean exposure", "Annual return", "Volatility", "Worst drawdown"]
    header.append("Sharpe ratio")
    lines = [[name, *book(test, positions)] for name, positions in books.items()]
    print(harness.table(header, lines))
    print(f"\n{after_costs}")


if __name__ == "__main__":
    main()
