"""False and true winners of `demur compare`, read daily. Run: python -m benchmarks.challenger"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import pandas as pd
from benchmarks import edge, harness, learning, workload
from scipy import optimize, special, stats
from tests.support.journal import LocalJournal

import demur
from demur.engine.choices import ON_CPU
from demur.export import export
from demur.journal.shadows.comparison import Referee, Standing
from demur.journal.shadows.measures import measure_for
from demur.journal.shadows.paired_rows import PairedRow, ScoredRows, Scorer
from demur.journal.versions import Version
from demur.pipeline.ensemble import Ensemble

_YEAR = 252
_A_DAY = 20  # rows
_COST = 0.03
_FEATURES = ["a", "b", "c", "d"]  # of which d says nothing
_ONLY_D = np.array([0, 0, 0, 1.0])
_MIRROR = np.array([1, 1, 1, -1.0])
_PLANTED = np.array([0.1, -0.05, 0.0, 0.0])  # as in benchmarks.edge
_LOG_VARIANCE = np.array([0.0, 0.0, 0.8, 0.0])
_ILLNESS = np.array([2.0, -1.0, 0.0, 0.0])
_VISITS = 4  # of each patient, within a few days

Rows = Callable[[int, np.random.Generator], pd.DataFrame]


def _crashing_market(days: int, random: np.random.Generator) -> pd.DataFrame:
    """The planted edge, with rare wild days on which the useless feature decides every return."""
    market = edge.market(days, random)
    crash = (random.random(days) < 0.02) * random.choice([-5, 5], days)
    return market.assign(y=market.y + crash.repeat(_A_DAY) * market.d)


def _ward(days: int, random: np.random.Generator) -> pd.DataFrame:
    """Patients who come back with nearly the same values, and the same diagnosis."""
    patients = random.normal(size=(days * _A_DAY // _VISITS, len(_FEATURES)))
    is_ill = random.random(len(patients)) < special.expit(patients @ _ILLNESS - 2)
    visits = np.arange(len(patients)).repeat(_VISITS)
    visits = visits[np.argsort(visits + 25 * random.random(len(visits)))]
    rows = patients[visits] + 0.1 * random.normal(size=(len(visits), len(_FEATURES)))
    return pd.DataFrame(rows, columns=_FEATURES).assign(
        y=np.where(is_ill[visits], "ill", "well"), patient=visits
    )


@dataclass(frozen=True)
class Setting:
    rows: Rows
    context: str
    options: dict[str, Any]

    @property
    def trades(self) -> bool:
        return "edge" in self.options

    def version(self, model: Path, weights: np.ndarray, seed: int, mirror: np.ndarray) -> Path:
        """Exports and calibrates. With d's sign mirrored, it is just as good, and differs."""
        random = np.random.default_rng([seed, 0])
        paths = [model.with_name(f"{member}.onnx") for member in range(3)]
        for path in paths:
            own = mirror * (weights + 0.05 * np.linalg.norm(weights) * random.normal(size=4))
            layer = (own[:, None], np.array([-2.0]))
            if self.trades:
                layer = (np.stack([own, _LOG_VARIANCE], axis=1), np.zeros(2))
            onnx.save(workload.graph([(layer[0].astype("f"), layer[1].astype("f"))]), path)
        training, held_out = self.rows(25, random), self.rows(400, random)
        held_out[_FEATURES] *= mirror
        head = {"head": "mean,logvar"} if self.trades else {"head": "logits", "classes": "well,ill"}
        exported = export(paths, model, data=training[_FEATURES] * mirror, **head)
        return demur.calibrate(exported, held_out, target="y", **self.options)


_ON_A_DESK = {"edge": _COST, "time_column": "day"}
_ON_A_WARD = {"group_column": "patient"}
_DESK = Setting(edge.market, "day", _ON_A_DESK)
_EQUALS = {
    "Profit, on the planted edge": _DESK,
    "Profit, with a wild day in fifty": Setting(_crashing_market, "day", _ON_A_DESK),
    "Missed cases, four visits a patient": Setting(
        _ward, "patient", _ON_A_WARD | {"positive": "ill", "sensitivity": 0.8}
    ),
    "Error among trades, the same patients": Setting(
        _ward, "patient", _ON_A_WARD | {"max_error": 0.15}
    ),
}


class Challenge:
    """Scores two versions on the same rows, by the code that `demur compare` runs."""

    def __init__(self, live: Path, shadow: Path, frame: pd.DataFrame, context: str) -> None:
        ensembles = [Ensemble(path, ON_CPU) for path in (live, shadow)]
        versions = list(map(Version.unregistered, ensembles))
        contexts = frame[[context]].to_dict("records")
        batch = ensembles[0].input.from_flat(frame[_FEATURES].to_numpy(), contexts)
        answers = [one.predict(batch, with_gate_decisions=True).predictions for one in ensembles]
        measure = measure_for(*versions)
        scorer = Scorer(*versions, measure)
        truths = map(versions[0].head.read_outcome, frame.y.tolist())
        for row, scored in enumerate(zip(*answers, contexts, truths, strict=True)):
            scorer.add(PairedRow(row // _A_DAY, *scored))
        self.rows: ScoredRows = scorer.scored()
        self._referee = Referee(*versions, measure)

    def after(self, days: int) -> Standing:
        return self._referee.standing(self.rows.take(np.arange(days * _A_DAY)))

    def first_winner(self) -> tuple[str, float]:
        for day in range(1, len(self.rows) // _A_DAY + 1):
            better = self.after(day).better
            if better != "unclear":
                return better, day
        return "unclear", np.inf


def _equal_pair(name: str, seed: int) -> tuple[bool, bool]:
    """Whether `compare` ever names a winner in a year, and whether a daily t-test on rows does."""
    setting, random = _EQUALS[name], np.random.default_rng([seed, 1])
    sound = _PLANTED if setting.trades else _ILLNESS
    weights = sound + random.uniform(0.1, 0.5) * np.linalg.norm(sound) * _ONLY_D
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "m")
        try:
            pair = [setting.version(model, weights, seed, way) for way in (np.ones(4), _MIRROR)]
        except demur.DemurError:  # no certificate, so another pair takes its place
            return _equal_pair(name, seed + 10_000)
        frame = setting.rows(_YEAR, random)
        challenge = Challenge(*pair, frame, setting.context)
        if seed == 0:
            _require_same_as_the_command(challenge, pair, frame, setting.context)
    apart = challenge.rows.shadow.measured.amounts - challenge.rows.live.measured.amounts
    is_fooled = _t_test_rejects(apart)[_A_DAY * 20 :: _A_DAY].any()
    return challenge.first_winner()[0] != "unclear", bool(is_fooled)


def _require_same_as_the_command(
    challenge: Challenge, pair: list[Path], frame: pd.DataFrame, context: str
) -> None:
    url = f"sqlite:///{pair[0].parent}.db"
    with LocalJournal(url) as journal:
        journal.promote(pair[0])
        journal.shadow(pair[1])
        for day, rows in frame.groupby(np.arange(len(frame)) // _A_DAY):
            journal.ask(rows[_FEATURES].to_numpy(), rows[[context]].to_dict("records"), str(day))
            journal.tell(str(day), rows.y.tolist())
    report = learning.command("compare", pair[0].parent, "--journal", url, "--json")
    np.testing.assert_allclose(report["interval"], challenge.after(_YEAR).interval, rtol=1e-3)


@np.errstate(all="ignore")
def _t_test_rejects(apart: np.ndarray) -> np.ndarray:
    """For each number of values, whether Student's two-sided test at 5% rejects a mean of 0."""
    count = np.arange(1, len(apart) + 1)
    mean = apart.cumsum() / count
    variance = ((apart**2).cumsum() - count * mean**2) / (count - 1)
    return abs(mean) > stats.t.ppf(0.975, count - 1) * np.sqrt(variance / count)


@cache
def _half_the_edge() -> np.ndarray:
    """Weights that are as bold as the planted ones, and earn half as much after costs."""
    rows = np.random.default_rng(0).normal(size=(1_000_000, len(_FEATURES)))

    def turned(angle: float) -> np.ndarray:
        return np.cos(angle) * _PLANTED + np.sin(angle) * np.linalg.norm(_PLANTED) * _ONLY_D

    def profit(angle: float) -> float:
        forecasts = rows @ turned(angle)
        positions = np.sign(forecasts) * np.maximum(abs(forecasts) - _COST, 0)
        return np.mean(positions * (rows @ _PLANTED) - abs(positions) * _COST)

    return turned(optimize.brentq(lambda angle: profit(angle) - profit(0) / 2, 0, np.pi / 2))


class Race(NamedTuple):
    winner: str
    day: float
    fixed_test_wins: np.ndarray  # by the day on which it is read, once
    profits: tuple[float, float]


def _race(years: int, seed: int) -> Race:
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "m")
        pair = [_DESK.version(model, one, seed, np.ones(4)) for one in (_half_the_edge(), _PLANTED)]
        frame = edge.market(years * _YEAR, np.random.default_rng([seed, 1]))
        challenge = Challenge(*pair, frame, "day")
    live, shadow = challenge.rows.live.measured.amounts, challenge.rows.shadow.measured.amounts
    by_day = (shadow - live).reshape(-1, _A_DAY).sum(axis=1)
    wins = _t_test_rejects(by_day) & (by_day.cumsum() > 0)
    return Race(*challenge.first_winner(), wins, profits=(live.sum(), shadow.sum()))


def _days_needed(races: list[Race]) -> list[list[str]]:
    horizon = len(races[0].fixed_test_wins)
    days = np.array([race.day if race.winner == "shadow" else np.inf for race in races])
    won_by = {
        "`demur compare`, read daily": (days[:, None] <= np.arange(1, horizon + 1)).mean(axis=0),
        "A t-test on days, read once": np.mean([race.fixed_test_wins for race in races], axis=0),
    }

    def first_day(shares: np.ndarray, goal: float) -> str:
        return str(np.argmax(shares >= goal) + 1) if shares.max() >= goal else f"over {horizon}"

    return [
        [name, first_day(shares, 0.5), first_day(shares, 0.8)] for name, shares in won_by.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--years", type=int, default=3, help="for the better challenger")
    options = parser.parse_args()
    seeds = range(options.runs)
    lines = []
    for name in _EQUALS:
        named = np.sum(learning.in_parallel(_equal_pair, [name] * len(seeds), seeds), axis=0)
        lines.append([name, *(f"{count} of {len(seeds)}" for count in named)])
    print(harness.table(["Measure", "False winners", "By a daily t-test on rows"], lines))

    races = learning.in_parallel(_race, [options.years] * len(seeds), seeds)
    live, shadow = np.sum([race.profits for race in races], axis=0)
    wrong = sum(race.winner == "live" for race in races)
    print(f"\nThe challenger earned {shadow / live:.2f} times as much, and lost {wrong} times.\n")
    print(harness.table(["Test", "Days to win half of the runs", "80%"], _days_needed(races)))


if __name__ == "__main__":
    main()
