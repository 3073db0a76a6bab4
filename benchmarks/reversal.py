"""How soon the breaker stops the planted edge once it goes wrong, beside an earlier commit's.

Run: python -m benchmarks.reversal 51f4a8c
"""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np
from benchmarks import edge, harness
from benchmarks.baseline import unpack
from benchmarks.simulated_breaker import Days, first_day, span
from tests.support.server import DEMUR, Server

import demur
from demur.core.maths.wealth import THRESHOLD

_THIS_CHECKOUT = Path(__file__).parents[1]
_DESK = edge.Desk()
_LIMIT = 0.48
_YEAR = 252
_DAYS = 3 * _YEAR
_STOCKS = 20
_STREAMS_A_MODEL = 5
_BROKEN_DAYS = 60

# The earlier commit writes the bundles, since it can't read later ones, and runs its own bets.
_CALIBRATE = """
import sys, pathlib, tempfile, shutil, numpy, demur
from benchmarks import edge
for seed in range(int(sys.argv[2])):
    random = numpy.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder:
        model = edge.Desk().export(pathlib.Path(folder), random)
        rows = edge.market(1000, random)
        try:
            demur.calibrate(model, rows, target="y", edge=0.03, max_error=0.48, time_column="day")
        except demur.DemurError:
            continue
        shutil.copytree(model.parent, pathlib.Path(sys.argv[1], f"m{seed}"))
"""
_BET = """
import json, sys
from benchmarks.breaker import Piece, Terms, first_trip
terms = Terms(0.48, grouped=True, largest=20, thin=True)
runs = [[Piece(*day) for day in run] for run in json.load(sys.stdin)]
print(json.dumps([first_trip(pieces, terms) for pieces in runs]))
"""


@dataclass(frozen=True)
class Stream:
    """One model's answers to three years of the market. Days are on the first axis."""

    model: str
    rows: np.ndarray
    sound_returns: np.ndarray
    positions: np.ndarray
    variances: np.ndarray
    traded: np.ndarray

    @classmethod
    def of(cls, model: Path, number: int) -> "Stream":
        market = edge.market(_DAYS, np.random.default_rng([int(model.name[1:]), number]))
        rows = market.drop(columns=["y", "day"]).to_numpy()
        predictions = demur.load(model).predict(rows).predictions

        def by_day(name: str) -> np.ndarray:
            return np.reshape([getattr(row, name) for row in predictions], (_DAYS, _STOCKS))

        return cls(
            model=model.name,
            rows=rows.reshape(_DAYS, _STOCKS, -1),
            sound_returns=market.y.to_numpy().reshape(_DAYS, _STOCKS),
            positions=by_day("position"),
            variances=by_day("total_variance"),
            traded=by_day("decision") == "trade",
        )

    def returns(self, fault: "Fault", start: int, end: int = _DAYS) -> np.ndarray:
        returns = self.sound_returns.copy()
        returns[start:end] = fault(self)[start:end]
        return returns

    def days(self, returns: np.ndarray) -> Days:
        gains = np.sign(self.positions) * returns - _DESK.cost
        return Days(
            profits=(abs(self.positions) * gains).sum(axis=1),
            variances=(self.positions**2 * self.variances).sum(axis=1),
            trades=self.traded.sum(axis=1),
            errors=(self.traded & (gains < 0)).sum(axis=1),
            largest=_STOCKS,
        )


Fault = Callable[[Stream], np.ndarray]


def reversed_signal(stream: Stream) -> np.ndarray:
    return stream.sound_returns - 2 * edge.true_means(stream.rows)


def no_signal(stream: Stream) -> np.ndarray:
    return stream.sound_returns - edge.true_means(stream.rows)


def larger_losses(stream: Stream) -> np.ndarray:
    returns = stream.sound_returns
    return np.where(stream.positions * returns < 0, 2 * returns, returns)


_CASES: dict[str, tuple[Fault, int]] = {
    "The signal is reversed from the start": (reversed_signal, 0),
    "It reverses after a year": (reversed_signal, _YEAR),
    "It reverses after two years": (reversed_signal, 2 * _YEAR),
    "It vanishes after a year": (no_signal, _YEAR),
    "After a year, losses are twice as large and no more frequent": (larger_losses, _YEAR),
}
_SOUND = (reversed_signal, _DAYS)


def run_in(checkout: Path, program: str, *arguments: object, given: str = "") -> str:
    env = os.environ | {"PYTHONPATH": os.pathsep.join(["service", "exporter", "."])}
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.check_output(command, cwd=checkout, env=env, input=given, text=True)


def earlier_trips(earlier: Path, runs: list[Days]) -> np.ndarray:
    counts = [np.c_[days.trades, days.errors].tolist() for days in runs]
    return np.array(json.loads(run_in(earlier, _BET, given=json.dumps(counts))))


def delays(earlier: Path, streams: list[Stream]) -> str:
    def trips(fault: Fault, start: int) -> list[np.ndarray]:
        runs = [stream.days(stream.returns(fault, start)) for stream in streams]
        by_errors = [first_day(days.against_promise(_LIMIT) >= THRESHOLD) for days in runs]
        by_either = [first_day(days.trips(_LIMIT)) for days in runs]
        return [earlier_trips(earlier, runs), np.array(by_either), np.array(by_errors)]

    lines = [
        [name, *(span(days[days > start] - start) for days in trips(fault, start))]
        for name, (fault, start) in _CASES.items()
    ]
    lines.append(["False stops", *(f"{np.isfinite(days).mean():.1%}" for days in trips(*_SOUND))])
    return harness.table(["Days to a stop", "Earlier", "Now", "Now, by the counts alone"], lines)


def recoveries(streams: list[Stream]) -> str:
    """The days are counted from the stop, or from the later day on which the signal is sound."""
    lines = []
    for name, mended_on, is_kept in (
        ("The signal stays reversed, and shows as broken", 0, False),
        ("It is sound from the stop on, and shows as kept", 0, True),
        (f"It is sound after {_BROKEN_DAYS} more days, and shows as kept", _BROKEN_DAYS, True),
    ):
        end = mended_on if is_kept else _DAYS
        runs = [stream.days(stream.returns(reversed_signal, 0, end)) for stream in streams]
        side = 0 if is_kept else 1
        profit = [days.profit_shows(claims=2)[side] for days in runs]
        promise = [days.promise_shows(_LIMIT, claims=2)[side] for days in runs]
        spans = [
            span(np.array([first_day(run[mended_on:]) for run in flags]))
            for flags in (profit, promise)
        ]
        lines.append([name, *spans])
    runs = [stream.days(stream.returns(reversed_signal, 0)) for stream in streams]
    wrongly = [
        np.mean([days.profit_shows(claims=2)[0].any() for days in runs]),
        np.mean([days.promise_shows(_LIMIT, claims=2)[0].any() for days in runs]),
    ]
    lines.append(["It stays reversed, and ever shows as kept", *map("{:.1%}".format, wrongly)])
    return harness.table(["Days after a stop", "The profit", "The promise of 48%"], lines)


@contextmanager
def served(checkout: Path, models: Path) -> Iterator[httpx.Client]:
    with tempfile.TemporaryDirectory() as scratch:
        env = {"PYTHONPATH": str(checkout / "service")}
        journal = f"sqlite:///{scratch}/journal.db"
        with Server("serve", models, "--journal", journal, env=env, command=DEMUR) as server:
            yield server.http


def statuses(
    http: httpx.Client, stream: Stream, returns: np.ndarray, start: int = 0
) -> Iterator[dict]:
    """Trades day after day on a real server, and yields the model's status after each."""
    path = f"/v1/models/{stream.model}"
    for day in range(start, _DAYS):
        body = {"instances": stream.rows[day].tolist(), "context": {"day": day}}
        id = http.post(f"{path}/predict", json=body).raise_for_status().json()["id"]
        told = [{"id": id, "row": row, "value": y} for row, y in enumerate(returns[day].tolist())]
        http.post(f"{path}/outcomes", json={"outcomes": told}).raise_for_status()
        models = http.get("/v1/overview", params={"hours": 4}).raise_for_status().json()["models"]
        yield next(state for state in models if state["model"] == stream.model)


def days_until(flags: Iterator[bool]) -> float:
    return next((day for day, flag in enumerate(flags, start=1) if flag), math.inf)


def confirm(earlier: Path, models: Path, streams: list[Stream]) -> Iterator[str]:
    """Compares the simulated days with those on real servers of both commits."""
    for start in (0, _YEAR):
        returns = [stream.returns(reversed_signal, start) for stream in streams]
        runs = [stream.days(told) for stream, told in zip(streams, returns, strict=True)]
        simulated = {
            earlier: earlier_trips(earlier, runs).tolist(),
            _THIS_CHECKOUT: [first_day(days.trips(_LIMIT)) for days in runs],
        }
        for checkout, expected in simulated.items():
            with served(checkout, models) as http:
                real = [
                    days_until(state["breaker_tripped"] for state in statuses(http, stream, told))
                    for stream, told in zip(streams, returns, strict=True)
                ]
                which = "Earlier" if checkout == earlier else "Now"
                yield f"{which}, reversed on day {start}: simulated {expected}, served {real}"
                if checkout == _THIS_CHECKOUT and not start:
                    yield confirm_recovery(http, streams, real)


def confirm_recovery(http: httpx.Client, streams: list[Stream], stopped_on: list[float]) -> str:
    expected, real = [], []
    for stream, day in zip(streams, map(int, stopped_on), strict=True):
        kept, _ = stream.days(stream.sound_returns).after(day).profit_shows(claims=2)
        expected.append(first_day(kept))
        states = statuses(http, stream, stream.sound_returns, start=day)
        real.append(
            days_until(state["recovery"]["claims"][0]["shows"] == "kept" for state in states)
        )
    return f"Now, until the profit shows as kept: simulated {expected}, served {real}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", help="one whose benchmarks have the names that 51f4a8c's do")
    parser.add_argument("--models", type=int, default=40)
    parser.add_argument("--served", type=int, default=3, help="runs to repeat on real servers")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        earlier = Path(folder)
        models = earlier / "benchmark-models"
        unpack(options.commit, earlier)
        run_in(earlier, _CALIBRATE, models, options.models)
        streams = [
            Stream.of(model, number)
            for number in range(_STREAMS_A_MODEL)
            for model in sorted(models.iterdir())
        ]
        print(f"{len(streams)} runs. Medians, with the 90th percentile.", end="\n\n")
        print(delays(earlier, streams), recoveries(streams), sep="\n\n", end="\n\n", flush=True)
        served_streams = streams[: options.served]
        for model in models.iterdir():
            if all(model.name != stream.model for stream in served_streams):
                shutil.rmtree(model)
        for line in confirm(earlier, models, served_streams):
            print(line, flush=True)


if __name__ == "__main__":
    main()
