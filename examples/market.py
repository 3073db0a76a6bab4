"""Trains the `market` demo: the S&P 500's next-day return, as a mean and a variance.

It shows the tool, and is no trading advice. Run: python examples/market.py MODELS_DIRECTORY
The daily bars, 1999 to 2018, ship with the `arch` package.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from arch.data import sp500
from torch import Tensor, nn

from demur.export import export
from finishing import calibrate, write_requests

TARGET = "next_return"


def daily_rows() -> pd.DataFrame:
    """In percent. A row holds only what was known at that day's close, and the target."""
    bars = sp500.load()
    returns = 100 * np.log(bars["Adj Close"]).diff()
    rows = {
        "return_1d": returns,
        "return_5d": returns.rolling(5).sum(),
        "return_21d": returns.rolling(21).sum(),
        "volatility_5d": (returns**2).rolling(5).mean() ** 0.5,
        "volatility_21d": (returns**2).rolling(21).mean() ** 0.5,
        "range": 100 * np.log(bars["High"] / bars["Low"]),
        TARGET: returns.shift(-1),
    }
    return pd.DataFrame(rows).dropna().round(2).rename_axis("date")


class Member(nn.Module):
    """Scaling lives inside, so that callers send raw values."""

    def __init__(self, inputs: Tensor) -> None:
        super().__init__()
        self.register_buffer("centre", inputs.mean(dim=0))
        self.register_buffer("scale", inputs.std(dim=0))
        self.layers = nn.Sequential(
            nn.Linear(inputs.shape[1], 32),
            nn.SiLU(),
            nn.Linear(32, 32),
            nn.SiLU(),
            nn.Linear(32, 2),
        )

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_variance = self.layers((x - self.centre) / self.scale).unbind(dim=1)
        return mean, log_variance


def train(inputs: Tensor, targets: Tensor, seed: int) -> Member:
    torch.manual_seed(seed)
    member = Member(inputs)
    optimiser = torch.optim.AdamW(member.parameters(), lr=2e-3, weight_decay=0.05)
    for _ in range(20):
        for batch in torch.randperm(len(inputs)).split(128):
            mean, log_variance = member(inputs[batch])
            loss = nn.functional.gaussian_nll_loss(mean, targets[batch], log_variance.exp())
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return member


def main(models: Path) -> None:
    rows = daily_rows()
    # By time. A period's last row is dropped, since its target lies in the next period.
    training = rows[:"2010"][:-1]
    held_out = rows["2011":"2014"][:-1]
    later = rows["2015":]
    inputs = torch.tensor(training.drop(columns=TARGET).to_numpy(), dtype=torch.float32)
    targets = torch.tensor(training[TARGET].to_numpy(), dtype=torch.float32)
    members = [train(inputs, targets, seed) for seed in range(5)]
    export(members, models / "market", head="mean,logvar", data=training, target=TARGET)
    calibrate(models / "market", held_out, f"--target {TARGET} --time-column date")
    about = [f"the S&P 500 on {day:%Y-%m-%d}" for day in later.index]
    write_requests(models / "market", later.drop(columns=TARGET), about)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
