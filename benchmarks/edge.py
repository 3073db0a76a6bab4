"""A simulated market with a planted edge and costs. Run: python -m benchmarks.edge"""

import argparse
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
from benchmarks import harness, learning, workload

import demur
from demur.export import export

_FEATURES = ["a", "b", "c", "d"]
_STOCKS = 20
_DAYS = 1000
_TEST_DAYS = 2000
_EDGE = np.array([0.1, -0.05, 0.0, 0.0])
_NOISE = np.array([0.0, 0.0, 0.4, 0.0])  # the log of a row's standard deviation
_SHARED = 0.3  # the share of the variance that is the whole market's
_DF = 5  # how heavy the tails are


def market(days: int, random: np.random.Generator) -> pd.DataFrame:
    rows = random.normal(size=(days * _STOCKS, len(_FEATURES)))
    shared = random.standard_t(_DF, days).repeat(_STOCKS)
    individual = random.standard_t(_DF, len(rows))
    noise = (_SHARED**0.5 * shared + (1 - _SHARED) ** 0.5 * individual) * (1 - 2 / _DF) ** 0.5
    returns = rows @ _EDGE + np.exp(rows @ _NOISE) * noise
    return pd.DataFrame(rows, columns=_FEATURES).assign(
        y=returns, day=np.arange(days).repeat(_STOCKS)
    )


def true_means(rows: np.ndarray) -> np.ndarray:
    return rows @ _EDGE


def true_sharpe(rows: np.ndarray, positions: np.ndarray, cost: float) -> float:
    """Yearly, from each day's true mean and variance, so that no luck enters."""
    gains = (positions * (rows @ _EDGE) - abs(positions) * cost).reshape(-1, _STOCKS).sum(axis=1)
    risks = (positions * np.exp(rows @ _NOISE)).reshape(-1, _STOCKS)
    variances = _SHARED * risks.sum(axis=1) ** 2 + (1 - _SHARED) * (risks**2).sum(axis=1)
    return gains.mean() / np.sqrt(variances.mean() + gains.var()) * 252**0.5


@dataclass(frozen=True)
class Desk:
    model: str = "fitted"  # or flipped, or blind: as bold, but about a feature that says nothing
    cost: float = 0.03
    max_error: float | None = 0.48

    def export(self, directory: Path, random: np.random.Generator) -> Path:
        """Each member is fitted by least squares to its own resample of the training rows."""
        training = market(_DAYS, random)
        paths = [directory / f"{member}.onnx" for member in range(5)]
        for path in paths:
            resampled = training.sample(frac=1, replace=True, random_state=random)
            rows = resampled[_FEATURES].to_numpy()
            mean = np.linalg.lstsq(rows, resampled.y)[0]
            logs = np.log((resampled.y - rows @ mean) ** 2)
            noise = np.linalg.lstsq(rows, logs - logs.mean())[0]
            mean = {"fitted": mean, "flipped": -mean, "blind": np.eye(4)[3] * np.linalg.norm(mean)}
            weight = np.stack([mean[self.model], noise], axis=1).astype("f")
            onnx.save(workload.graph([(weight, np.zeros(2, "f"))]), path)
        return export(paths, directory / "m", head="mean,logvar", data=training[_FEATURES])

    def run(self, seed: int) -> tuple[float, float, float]:
        """Its Sharpe ratio, the oracle's, and the share of trades that lose. NaN if refused."""
        random = np.random.default_rng(seed)
        with tempfile.TemporaryDirectory() as directory:
            model = self.export(Path(directory), random)
            options = {"edge": self.cost, "max_error": self.max_error, "time_column": "day"}
            try:
                version = demur.calibrate(model, market(_DAYS, random), target="y", **options)
            except demur.DemurError:
                return np.nan, np.nan, np.nan
            test = market(_TEST_DAYS, random)
            rows = test[_FEATURES].to_numpy()
            predictions = demur.load(version).predict(rows).predictions
        positions = np.array([prediction.position for prediction in predictions])
        mean = rows @ _EDGE
        best = np.sign(mean) * np.maximum(abs(mean) - self.cost, 0) / np.exp(2 * rows @ _NOISE)
        traded = [prediction.decision == "trade" for prediction in predictions]
        losing = (np.sign(positions) * test.y < self.cost)[traded]
        sharpe = true_sharpe(rows, positions, self.cost)
        return sharpe, true_sharpe(rows, best, self.cost), losing.mean()


_DESKS = {
    "Planted edge, no promise": Desk(max_error=None),
    "Planted edge, `--max-error 0.48`": Desk(),
    "Sign flipped, `--max-error 0.48`": Desk("flipped"),
    "No skill, `--max-error 0.48`": Desk("blind"),
    "Sign flipped, no cost, `--max-error 0.6`": Desk("flipped", 0, 0.6),
    "No skill, no cost, `--max-error 0.6`": Desk("blind", 0, 0.6),
}


def _line(runs: int, name: str) -> list[str]:
    desk = _DESKS[name]
    columns = ["sharpe", "oracle", "losing"]
    results = pd.DataFrame(map(desk.run, range(runs)), columns=columns).dropna()
    certified = f"{len(results) / runs:.1%}" if desk.max_error else ""
    if desk.model != "fitted":
        return [name, certified, "", "", "", ""]
    share = results.sharpe / results.oracle
    sharpes = (f"{results[column].mean():.2f}" for column in ("sharpe", "oracle"))
    relative = f"{share.mean():.1%} (lowest {share.min():.1%})"
    return [name, certified, *sharpes, relative, f"{results.losing.mean():.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    lines = learning.in_parallel(partial(_line, parser.parse_args().runs), _DESKS)
    header = [
        "Model",
        "Certified",
        "Net Sharpe ratio",
        "The oracle's",
        "Relative",
        "Trades that lose",
    ]
    print(harness.table(header, lines))


if __name__ == "__main__":
    main()
