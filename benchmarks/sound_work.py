"""Does sound work get past the refusals? Run: python -m benchmarks.sound_work DATA"""

import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import pandas as pd
from benchmarks import clinical, harness, learning, stocks, workload

import demur
from demur.bundle.manifest import NOVELTY_FILE
from demur.bundle.manifest_file import read_manifest
from demur.errors import UnprovenError
from demur.export import export, train

_FEATURES = ["a", "b", "c", "d"]
_WEAK_EDGE = np.array([0.04, -0.02, 0.0, 0.0])
_TRAINING_DAYS = 1500
_HELD_DAYS = 750
_STOCKS = 20
_WINDOWS = 10
_WINDOW_STEP = 650


class Result(NamedTuple):
    refusal: str | None = None
    together: bool = False  # some rows were found to depend on each other
    at_ceiling: bool = False  # the threshold on novelty would otherwise have been higher


def _result(make: Callable[[Path], Path], held: pd.DataFrame, promise: dict, **options) -> Result:
    """Calibrates without the promise and with it. Too little proof for it is no false alarm."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            model = make(Path(folder))
            version = demur.calibrate(model, held, **options)
        except demur.DemurError as refusal:
            return Result(str(refusal))
        fitted = demur.load(version).metadata()["calibration"]
        together = fitted["independent_rows"] < fitted["data"]["rows"]
        at_ceiling = _is_at_ceiling(version)
        try:
            demur.calibrate(model, held, **options, **promise)
        except demur.DemurError as refusal:
            if "latest" in str(refusal) or not isinstance(refusal, UnprovenError):
                return Result(str(refusal), together, at_ceiling)
    return Result(None, together, at_ceiling)


def _is_at_ceiling(version: Path) -> bool:
    threshold = read_manifest(version).gate["novelty"]["human-review"]
    with np.load(version / NOVELTY_FILE) as arrays:
        return bool(threshold == arrays["ceiling"])


def table_model(
    rows: pd.DataFrame, target: str, task: str, held: Sequence[int], features: str | None = None
) -> Result:
    """Both parts keep all the file's columns, and its own order."""
    promise = {"max_error": 0.2}
    if task == "regression":
        promise["tolerance"] = rows[target].std()

    def make(folder: Path) -> Path:
        return train(
            rows.drop(index=held), folder / "m", target=target, task=task, features=features
        )

    return _result(make, rows.loc[sorted(held)], promise, target=target)


def returns_model(training: pd.DataFrame, held: pd.DataFrame) -> Result:
    """Each member is a ridge regression on its own resample, with the noise that it leaves."""
    features = training.drop(columns=["y", "date"])

    def make(folder: Path) -> Path:
        random = np.random.default_rng(0)
        paths = [folder / f"{member}.onnx" for member in range(5)]
        for path in paths:
            drawn = random.integers(len(training), size=len(training))
            rows = features.to_numpy()[drawn]
            returns = training.y.to_numpy()[drawn]
            squares = rows.T @ rows
            slopes = np.linalg.solve(squares + 0.1 * np.diag(np.diag(squares)), rows.T @ returns)
            weight = np.stack([slopes, np.zeros_like(slopes)], axis=1)
            bias = np.array([0, np.log(np.var(returns - rows @ slopes))])
            onnx.save(workload.graph([(weight.astype("f"), bias.astype("f"))]), path)
        data = training.drop(columns="date")
        return export(paths, folder / "m", head="mean,logvar", data=data, target="y")

    promise = {"max_error": 0.2, "tolerance": 1.5 * held.y.std()}
    return _result(make, held, promise, target="y", time_column="date")


def simulated_returns(seed: int) -> Result:
    """With heavy tails, and volatility that clusters as in a GARCH(1, 1) process."""
    random = np.random.default_rng([1, seed])
    days = _TRAINING_DAYS + _HELD_DAYS
    variance = 1.0
    noise = []
    for shock in random.standard_t(5, days) * 0.6**0.5:
        noise.append(shock * variance**0.5)
        variance = 0.05 + 0.07 * noise[-1] ** 2 + 0.88 * variance
    rows = pd.DataFrame(random.normal(size=(days, len(_FEATURES))), columns=_FEATURES)
    rows = rows.assign(y=rows @ _WEAK_EDGE + noise, date=pd.bdate_range("2010", periods=days))
    return returns_model(rows[:_TRAINING_DAYS], rows[_TRAINING_DAYS:])


@cache
def _by_stock() -> list[pd.DataFrame]:
    rows = stocks.daily_rows().rename(columns={stocks.TARGET: "y"})
    return [days.drop(columns="stock").reset_index() for _, days in rows.groupby("stock")]


def real_returns(run: int) -> Result:
    window, stock = divmod(run, _STOCKS)
    rows = _by_stock()[stock][window * _WINDOW_STEP :]
    return returns_model(rows[:_TRAINING_DAYS], rows[_TRAINING_DAYS:][:_HELD_DAYS])


def _trials(data: Path, splits: int) -> Iterator[tuple[str, Callable[..., Result], Sequence]]:
    yield "Simulated weak models of returns", simulated_returns, range(_STOCKS * _WINDOWS)
    yield "Weak models of real stocks", real_returns, range(_STOCKS * _WINDOWS)
    for folder in sorted((data / "uci").iterdir()):
        held = json.loads((folder / "test_splits.json").read_text())[:splits]
        rows = pd.read_csv(folder / "data.csv")
        yield f"UCI {folder.name}", partial(table_model, rows, "y", "regression"), held
    for name, file, target, features in (
        ("SUPPORT2", "support2.csv", clinical.TARGET, clinical.FEATURES),
        ("Heart disease", "heart_disease.csv", "disease", None),
    ):
        rows = pd.read_csv(data / "clinical" / file)
        held = [rows.sample(frac=0.3, random_state=seed).index.tolist() for seed in range(splits)]
        yield name, partial(table_model, rows, target, "classification", features=features), held


def main() -> None:
    parser = learning.data_parser(__doc__)
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--only", default="", help="a part of a line's name")
    options = parser.parse_args()
    refusals = []
    headings = ["Work", "Runs", "Refused", "Some rows counted together", "Novelty at its ceiling"]
    print(harness.table(headings, []))
    for name, trial, runs in _trials(options.data, options.splits):
        if options.only in name:
            results = learning.in_parallel(trial, runs)
            refused = [f"{name}: {result.refusal}" for result in results if result.refusal]
            together = sum(result.together for result in results)
            at_ceiling = sum(result.at_ceiling for result in results)
            counts = f"{len(results)} | {len(refused)} | {together} | {at_ceiling}"
            print(f"| {name} | {counts} |", flush=True)
            refusals += refused
    print("", *refusals, sep="\n")


if __name__ == "__main__":
    main()
