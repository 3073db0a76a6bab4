"""The promise and the breaker on real days of 20 stocks. Run: python -m benchmarks.days"""

import argparse
import math
import tempfile
import warnings
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from benchmarks import harness, learning, stocks
from benchmarks.breaker import first_trip
from mapie.risk_control import BinaryClassificationController

from demur.calibration.steps import calibrate
from demur.core.calibration_request import CalibrationRequest
from demur.core.maths.betting import Bet, Piece, Terms
from demur.core.maths.wealth import FALSE_ALARM_CHANCE
from demur.core.replies import TRADE
from demur.engine.choices import ON_CPU
from demur.errors import CalibrationError
from demur.files.labelled import Labelled
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.predictor import Predictor

_MAX_ERROR = 0.07
_TOLERANCE = 2.5
_STOCKS = 20
_PROMISED = 0.1
_YEAR = 252
_STREAMS = 1000
_LATE_DAYS = 30


@dataclass
class Market:
    """Every day from 2010 on. Days are drawn from these, so any gate's true error is known."""

    ensemble: Ensemble
    data: Labelled
    outputs: np.ndarray
    risk: np.ndarray  # (days, stocks), as is `off`
    off: np.ndarray

    @property
    def wrong(self) -> np.ndarray:
        return self.off > _TOLERANCE


@cache
def market_of(version: Path) -> Market:
    rows = stocks.daily_rows().loc["2010":]
    ensemble = Ensemble(version, ON_CPU)
    features = rows[list(ensemble.input.schema.features)].to_numpy()
    context = {"symbol": rows.stock.to_numpy(str)}
    data = Labelled("", features, rows[[stocks.TARGET]].to_numpy(), context=context)
    batch = ensemble.input.from_flat(features)
    outputs = ensemble.outputs(batch)
    estimate = ensemble.judge(batch, outputs).estimate
    errors = abs(estimate.mean - data.truth)
    tables = (column.reshape(-1, _STOCKS) for column in (estimate.risk, errors))
    return Market(ensemble, data, outputs, *tables)


def oracle(risk: np.ndarray, wrong: np.ndarray, limit: float) -> np.ndarray:
    """The trades of the highest threshold on risk that truly keeps the limit."""
    order = np.argsort(risk, axis=None)
    kept = np.cumsum(wrong.ravel()[order]) <= limit * np.arange(1, risk.size + 1)
    return risk <= risk.ravel()[order][kept].max(initial=-1)


def with_demur(market: Market, days: np.ndarray, dated: bool, by: str | None = None) -> np.ndarray:
    drawn = market.data.take((days[:, None] * _STOCKS + np.arange(_STOCKS)).ravel())
    times = np.arange(len(days), dtype=float).repeat(_STOCKS) if dated else None
    data = Labelled("", drawn.rows, drawn.truth, times=times, context=drawn.context if by else {})
    request = CalibrationRequest(max_error=_MAX_ERROR, tolerance=(_TOLERANCE,), by=by)
    try:
        gated = Predictor(calibrate(market.ensemble, data, request), market.ensemble.engine)
    except CalibrationError:
        return np.zeros_like(market.wrong)
    batch = gated.input.from_flat(market.data.rows, market.data.contexts if by else ())
    judged = gated.judge(batch, market.outputs)
    return (judged.gate_result.decisions == TRADE).reshape(-1, _STOCKS)


def with_mapie(market: Market, days: np.ndarray, columns: object, level: float = 0.9) -> np.ndarray:
    """A trade claims to be right, and the score is the share of all rows that are riskier."""
    ordered = np.sort(market.risk, axis=None)
    sure = 1 - ordered.searchsorted(market.risk) / ordered.size
    held = sure[days, columns].ravel()
    right = ~market.wrong[days, columns].ravel()
    controller = BinaryClassificationController(
        np.asarray,
        "precision",
        1 - _MAX_ERROR,
        level,
        "auto",
        np.linspace(0.01, 0.6, 60),
        "fixed_sequence",
    )
    with warnings.catch_warnings(action="ignore"):
        controller.calibrate(np.stack([1 - held, held], axis=1), right.astype(int))
    return sure >= (controller.best_predict_param or np.inf)


def one_calibration(version: Path, count: int, run: int) -> dict[str, np.ndarray]:
    """By method, each stock's trades and errors over all days."""
    market = market_of(version)
    random = np.random.default_rng([count, run])
    days = random.integers(len(market.risk), size=count)
    traded = {
        "Demur, `--time-column`": with_demur(market, days, dated=True),
        "Demur, with no dates": with_demur(market, days, dated=False),
        "MAPIE, on all rows": with_mapie(market, days, slice(None)),
        "MAPIE, on one row a day": with_mapie(market, days, random.integers(_STOCKS, size=count)),
        "Demur, `--time-column --by symbol`": with_demur(market, days, dated=True, by="symbol"),
        "MAPIE, for each stock": np.transpose(
            [
                with_mapie(market, days, stock, 1 - 0.1 / _STOCKS)[:, stock]
                for stock in range(_STOCKS)
            ]
        ),
    }
    return {
        name: np.array([trades.sum(0), (trades & market.wrong).sum(0)])
        for name, trades in traded.items()
    }


def calibrations(version: Path, runs: int) -> str:
    market = market_of(version)
    lines = []
    best = oracle(market.risk, market.wrong, _MAX_ERROR).mean()
    pairs = zip(market.risk.T, market.wrong.T, strict=True)
    by_stock = np.mean([oracle(*pair, _MAX_ERROR) for pair in pairs])
    print(f"The oracle trades {best:.1%} of rows, or {by_stock:.1%} with a limit for each stock.\n")
    for count in (250, 1000):
        by_run = learning.in_parallel(partial(one_calibration, version, count), range(runs))
        for name in by_run[0]:
            trades, errors = np.array([run[name] for run in by_run]).transpose(1, 0, 2)
            over = errors > _MAX_ERROR * trades
            share = trades.sum(1).mean() / market.risk.size
            figures = (
                np.mean(errors.sum(1) > _MAX_ERROR * trades.sum(1)),
                over.mean(0).max(),
                over.any(1).mean(),
                np.mean(trades.sum(1) == 0),
                share,
                share / best,
            )
            lines.append([f"{count:,}", name, *(f"{figure:.1%}" for figure in figures)])
    header = [
        "Days",
        "Method",
        "Promise broken",
        "Worst stock over the limit",
        "Any stock over the limit",
    ]
    return harness.table([*header, "Refused", "Rows traded", "Relative to the oracle"], lines)


def in_halves(traded: np.ndarray, wrong: np.ndarray, seed: int) -> bool:
    """Whether it trips, if a random half of each day's outcomes comes long after the other."""
    early = traded & (np.random.default_rng(seed).random(traded.shape) < 0.5)
    masks = (early, early & wrong, traded, traded & wrong)
    days = np.transpose([mask.sum(1) for mask in masks]).tolist()
    bet = Bet([Terms(_PROMISED, grouped=True, largest=_STOCKS)])
    for day, (trials, errors, expected, _) in enumerate(days):
        now = day * 86_400
        bet.pieces[str(day)] = Piece(trials=trials, errors=errors, expected=expected, heard=now)
        if day >= _LATE_DAYS:
            _, _, all_trials, all_errors = days[day - _LATE_DAYS]
            bet.pieces[str(day - _LATE_DAYS)] = Piece(trials=all_trials, errors=all_errors)
        if bet.evidence(now) >= 1 / FALSE_ALARM_CHANCE:
            return True
    return False


def one_stream(version: Path, seed: int) -> list[float]:
    traded, usual, doubled = _at_the_limit(version)
    random = np.random.default_rng(seed)
    days = random.integers(len(traded), size=3 * _YEAR)

    def trip(wrong: np.ndarray) -> float:
        pairs = zip(
            traded[days].sum(1).tolist(), (traded[days] & wrong).sum(1).tolist(), strict=True
        )
        pieces = [Piece(trials=trials, errors=errors) for trials, errors in pairs]
        return first_trip(pieces, Terms(_PROMISED, grouped=True, largest=_STOCKS))

    # Each row is 1 if it was wrong, 0 if it was right, and -1 if it wasn't traded.
    outcomes = random.permuted(np.where(traded, usual, -1)[days], axis=1).ravel()
    rows = [Piece(trials=1, errors=int(outcome)) for outcome in outcomes if outcome >= 0]
    singly = Bet([Terms(_PROMISED)], {str(key): row for key, row in enumerate(rows)}).evidence()
    later = trip(np.concatenate([usual[days[:_YEAR]], doubled[days[_YEAR:]]])) - _YEAR
    return [
        trip(usual[days]) < math.inf,
        in_halves(traded[days], usual[days], seed),
        singly >= 1 / FALSE_ALARM_CHANCE,
        trip(doubled[days]),
        later if later > 0 else math.nan,
    ]


@cache
def _at_the_limit(version: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The trades, their errors, and their errors under a tolerance that doubles them."""
    market = market_of(version)
    traded = oracle(market.risk, market.wrong, _PROMISED)
    return traded, market.wrong, market.off > np.quantile(market.off[traded], 1 - 2 * _PROMISED)


def breakers(version: Path) -> str:
    by_stream = np.array(learning.in_parallel(partial(one_stream, version), range(_STREAMS)))
    shares = by_stream[:, :3].mean(0)
    delays = np.nanpercentile(by_stream[:, 3:], [50, 90], axis=0).T
    names = [
        "False trips, with each day's outcomes together",
        f"False trips, with half of each day's outcomes {_LATE_DAYS} days late",
        "False trips, as if rows were independent",
        "Days to trip if the error doubles at once: median (90th percentile)",
        "The same if it doubles after a year",
    ]
    figures = [f"{share:.1%}" for share in shares]
    figures += [f"{median:.0f} ({slow:.0f})" for median, slow in delays]
    return harness.table(["Measure", "Result"], list(zip(names, figures, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as directory:
        version = stocks.fitted(stocks.daily_rows(), Path(directory)) / "1"
        print(calibrations(version, runs), breakers(version), sep="\n\n")


if __name__ == "__main__":
    main()
