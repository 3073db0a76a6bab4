"""Rows that hold less evidence than they seem to. Run: python -m benchmarks.certificates

No calibration here is told what is wrong with its rows.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import pandas as pd
from benchmarks import edge, harness, learning, workload
from scipy.signal import lfilter
from scipy.special import expit

import demur
from demur.export import export

_FEATURES = ["a", "b", "c", "d"]
_SIGNAL = np.array([1.5, -1.0, 0.5, 0.0])
_MAX_ERROR = 0.15
_POPULATION = 50_000
_CASES = 120
_COPIES = 25
_PATIENTS = 300
_VISITS = 10
_VISIT_NOISE = 0.3
_DAYS = 2000
_HORIZON = 5
_PERSISTENCE = 0.95
_GOOD_DAYS = 900
_REVERSED_DAYS = 100


class Outcome(NamedTuple):
    certified: bool
    false: bool


def _exported(folder: Path, weight: np.ndarray, random: np.random.Generator, **options) -> Path:
    paths = [folder / f"{member}.onnx" for member in range(5)]
    for path in paths:
        member_weight = weight + random.normal(0, 0.05 * abs(weight).max(), weight.shape)
        onnx.save(
            workload.graph([(member_weight.astype("f"), np.zeros(weight.shape[1], "f"))]), path
        )
    training = pd.DataFrame(random.normal(size=(2000, len(_FEATURES))), columns=_FEATURES)
    return export(paths, folder / "m", data=training, **options)


def _certified(model: Path, rows: pd.DataFrame, **options) -> Path | None:
    try:
        return demur.calibrate(model, rows, target="y", **options)
    except demur.DemurError:
        return None


def _people(count: int, repeats: int, noise: float, random: np.random.Generator) -> pd.DataFrame:
    """Each has one diagnosis, and is measured several times. `chance` is that of the diagnosis."""
    features = random.normal(size=(count, len(_FEATURES)))
    chance = expit(features @ _SIGNAL)
    people = pd.DataFrame(features, columns=_FEATURES).assign(
        y=(random.random(count) < chance).astype(int), chance=chance, who=random.permutation(count)
    )
    rows = people.loc[people.index.repeat(repeats)]
    rows[_FEATURES] += random.normal(0, noise, rows[_FEATURES].shape)
    return rows.reset_index(drop=True)


def repeated_people(
    count: int, repeats: int, noise: float, id_column: str | None, shuffled: bool, seed: int
) -> Outcome:
    random = np.random.default_rng(seed)
    rows = _people(count, repeats, noise, random)
    rows = rows.sample(frac=1, random_state=random) if shuffled else rows
    ids = {id_column: rows.who + 1000} if id_column else {}
    with tempfile.TemporaryDirectory() as folder:
        model = _exported(Path(folder), 1.7 * _SIGNAL[:, None], random, head="logits")
        version = _certified(model, rows[[*_FEATURES, "y"]].assign(**ids), max_error=_MAX_ERROR)
        if version is None:
            return Outcome(certified=False, false=False)
        everyone = _people(_POPULATION, 1, noise, random)
        answers = demur.load(version).predict_frame(everyone[_FEATURES])
    chances_of_error = np.where(answers.label == "1", 1 - everyone.chance, everyone.chance)
    error = chances_of_error[answers.decision == "trade"].mean()
    return Outcome(certified=True, false=bool(error > _MAX_ERROR))


def overlapping_noise(dated: bool, seed: int) -> Outcome:
    """Slow features that say nothing of the next five days, so that any certificate is false."""
    random = np.random.default_rng(seed)
    shocks = random.normal(size=(_DAYS, len(_FEATURES))) * (1 - _PERSISTENCE**2) ** 0.5
    daily = random.normal(size=_DAYS + _HORIZON - 1) / _HORIZON**0.5
    rows = pd.DataFrame(lfilter([1], [1, -_PERSISTENCE], shocks, axis=0), columns=_FEATURES)
    rows["y"] = np.convolve(daily, np.ones(_HORIZON), "valid")
    if dated:
        rows["date"] = pd.bdate_range("2015-01-01", periods=_DAYS)
    with tempfile.TemporaryDirectory() as folder:
        model = _exported(
            Path(folder), 0.1 * _SIGNAL[:, None], random, head="mean", noise_variance=1
        )
        dates = "date" if dated else None
        certified = bool(_certified(model, rows, edge=0, max_error=0.6, time_column=dates))
    return Outcome(certified, false=certified)


def dead_edge(seed: int) -> Outcome:
    """The planted edge of benchmarks.edge turns round, so that any certificate is false."""
    random = np.random.default_rng(seed)
    desk = edge.Desk()
    rows = edge.market(_GOOD_DAYS + _REVERSED_DAYS, random)
    rows.loc[rows.day >= _GOOD_DAYS, "y"] *= -1
    options = {"edge": desk.cost, "max_error": desk.max_error, "time_column": "day"}
    with tempfile.TemporaryDirectory() as folder:
        certified = bool(_certified(desk.export(Path(folder), random), rows, **options))
    return Outcome(certified, false=certified)


_copies = partial(repeated_people, _CASES, _COPIES)
_visits = partial(repeated_people, _PATIENTS, _VISITS, _VISIT_NOISE)
_TRIALS: dict[str, Callable[[int], Outcome]] = {
    "Copied rows": partial(_copies, 0.0, None, True),
    "Copied rows, with a little noise": partial(_copies, 0.01, None, True),
    "Visits, with a column `patient_id`": partial(_visits, "patient_id", True),
    "Visits, with a column `ref`": partial(_visits, "ref", True),
    "Visits with no id, patient by patient": partial(_visits, None, False),
    "Visits with no id, shuffled": partial(_visits, None, True),
    "Overlapping noise, with `--time-column`": partial(overlapping_noise, True),
    "Overlapping noise, with no dates": partial(overlapping_noise, False),
    "A dead edge": dead_edge,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    runs = range(parser.parse_args().runs)
    print(harness.table(["Calibration rows", "Certified", "Certified falsely"], []))
    for name, trial in _TRIALS.items():
        certified, false = np.mean(learning.in_parallel(trial, runs), axis=0)
        print(f"| {name} | {certified:.1%} | {false:.1%} |", flush=True)


if __name__ == "__main__":
    main()
