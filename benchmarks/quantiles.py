"""Quantile members' intervals, beside MAPIE's. Run: python -m benchmarks.quantiles DATA"""

import json
import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from benchmarks import harness, learning, stocks
from mapie.regression import ConformalizedQuantileRegressor
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.preprocessing import StandardScaler
from torch import nn

import demur
from demur.heads.quantiles import QuantileHead

LEVELS = (0.05, 0.5, 0.95)
_COVERAGE = 0.9
_MEMBERS, _UNITS, _STEPS, _BATCH = 5, 64, 1000, 128
_FIRST_TEST_YEARS = (2007, 2011, 2015, 2019)
_STOCKS = "stocks"


class Split(NamedTuple):
    """Each part has the features and `y`. Rows in time have their date as the index."""

    train: pd.DataFrame
    held: pd.DataFrame
    test: pd.DataFrame


class Members(nn.Module):
    """Perceptrons that share no weights, side by side, which is quicker than one by one."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for inputs, outputs in ((features, _UNITS), (_UNITS, _UNITS), (_UNITS, len(LEVELS))):
            layers = [nn.Linear(inputs, outputs) for _ in range(_MEMBERS)]
            self.weights.append(torch.stack([layer.weight.detach().T for layer in layers]))
            self.biases.append(torch.stack([layer.bias.detach()[None] for layer in layers]))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Returns (members, rows, levels). Nothing keeps the quantiles from crossing."""
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = (x.relu() if depth else x) @ weight + bias
        return x


def trained(features: np.ndarray, target: np.ndarray, seed: int) -> Members:
    torch.manual_seed(seed)
    x, y = torch.tensor(features, dtype=torch.float32), torch.tensor(target, dtype=torch.float32)
    members = Members(x.shape[1])
    optimiser = torch.optim.Adam(members.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, _STEPS)
    for _ in range(_STEPS):
        rows = torch.randint(len(x), (_MEMBERS, _BATCH))
        errors = y[rows] - members(x[rows])
        loss = (errors * (torch.tensor(LEVELS) - (errors < 0).float())).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return members.eval()


class Column(RegressorMixin, BaseEstimator):
    """Hands MAPIE one of the members' average quantiles, which it is given as its features."""

    def __init__(self, place: int) -> None:
        self.place = place
        self.fitted_ = True

    def fit(self, quantiles: np.ndarray, y: np.ndarray) -> "Column":
        return self

    def predict(self, quantiles: np.ndarray) -> np.ndarray:
        return quantiles[:, self.place]


def uci_splits(folder: Path, count: int) -> Iterator[Split]:
    """The standard test rows. A random quarter of the others calibrates."""
    rows = pd.read_csv(folder / "data.csv")
    for seed, tested in enumerate(json.loads((folder / "test_splits.json").read_text())[:count]):
        known = rows.drop(index=tested).drop_duplicates()
        held = known.sample(frac=0.25, random_state=seed)
        yield Split(known.drop(index=held.index), held, rows.loc[tested])


def stock_splits() -> Iterator[Split]:
    """Ten years train, four calibrate and four test. A period's last days have later targets."""
    rows = stocks.daily_rows().drop(columns="stock").rename(columns={stocks.TARGET: "y"})
    for year in _FIRST_TEST_YEARS:
        starts = (year - 14, year - 4, year, year + 4)
        periods = pairwise(starts)
        yield Split(*(rows.loc[str(start) : f"{end - 1}-12-27"] for start, end in periods))


def compared(split: Split, seed: int) -> dict[str, float]:
    """Gives each method's coverage and mean width, and the share of rows that the head held."""
    features = [column for column in split.train if column != "y"]
    of_x, of_y = (StandardScaler().fit(split.train[columns]) for columns in (features, ["y"]))
    members = trained(
        of_x.transform(split.train[features]), of_y.transform(split.train[["y"]]), seed
    )

    def quantiles(rows: pd.DataFrame) -> np.ndarray:
        outputs = members(torch.tensor(of_x.transform(rows[features]), dtype=torch.float32))
        return outputs.detach().double().sort().values.mean(0).numpy() * of_y.scale_ + of_y.mean_

    intervals = {"The members alone": quantiles(split.test)[:, [0, 2]]}
    mapie = ConformalizedQuantileRegressor(list(map(Column, (0, 2, 1))), _COVERAGE, prefit=True)
    mapie.conformalize(quantiles(split.held), split.held.y)
    for name, is_symmetric in (("MAPIE, default", False), ("MAPIE, symmetric", True)):
        _, ends = mapie.predict_interval(quantiles(split.test), symmetric_correction=is_symmetric)
        intervals[name] = ends[..., 0]

    calibrations = {"Demur": (split.held.reset_index(drop=True), None)}
    if split.held.index.name:
        calibrations["Demur, by days"] = (split.held.reset_index(), split.held.index.name)
    with tempfile.TemporaryDirectory() as directory:
        model = Path(directory, "quantiles")
        demur.export.export(
            members,
            model,
            head="quantiles",
            levels=LEVELS,
            members_axis=0,
            data=split.train.reset_index(drop=True),
            target="y",
            feature_scaler=of_x,
            target_scaler=of_y,
        )
        for name, (held, time_column) in calibrations.items():
            version = demur.calibrate(model, held, target="y", time_column=time_column)
            answers = demur.load(version).predict_frame(split.test[features].reset_index(drop=True))
            intervals[name] = answers[["interval_low", "interval_high"]].to_numpy()

    truth = split.test.y.to_numpy()
    figures = {"held": answers.reasons.str.contains("|".join(QuantileHead.brief_reasons)).mean()}
    for name, (low, high) in ((name, ends.T) for name, ends in intervals.items()):
        figures[f"{name} coverage"] = np.mean((low <= truth) & (truth <= high))
        figures[f"{name} width"] = np.mean(high - low)
    return figures


def report(name: str, splits: Iterator[Split]) -> None:
    """Prints a line for each method. A refusal here is a false alarm, so those are counted."""
    by_split, refusals = [], []
    for seed, split in enumerate(splits):
        try:
            by_split.append(compared(split, seed))
        except demur.DemurError as refusal:
            refusals.append(str(refusal))
    print(f"\n{name}: {len(refusals)} of {len(refusals) + len(by_split)} refused", *refusals)
    if not by_split:
        return
    figures = pd.DataFrame(by_split)
    lines = []
    for method in (key.removesuffix(" width") for key in figures if key.endswith(" width")):
        coverage, width = figures[f"{method} coverage"], figures[f"{method} width"]
        lines.append(
            [
                method,
                learning.with_error(100 * coverage, ".1f"),
                f"{coverage.min():.1%} to {coverage.max():.1%}",
                f"{width.mean():.4g}",
                learning.with_error(width / figures["MAPIE, symmetric width"], ".4f"),
            ]
        )
    header = ["Method", "Coverage, %", "By split", "Mean width", "Over MAPIE's symmetric"]
    print(harness.table(header, lines))
    print(f"Held as crossed or flat: {figures.held.mean():.2%} of the test rows", flush=True)


def main() -> None:
    parser = learning.data_parser(__doc__)
    parser.add_argument("--sets", default=f"concrete,energy,{_STOCKS}")
    parser.add_argument("--splits", type=int, default=20, help="of each UCI set")
    options = parser.parse_args()
    learning.one_core()
    for name in options.sets.split(","):
        if name == _STOCKS:
            report(name, stock_splits())
        else:
            report(name, uci_splits(options.data / "uci" / name, options.splits))


if __name__ == "__main__":
    main()
