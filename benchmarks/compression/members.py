"""Dense members for kin8nm and convolutional ones for the blood cells, in plain PyTorch."""

import io
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor, nn

MEMBERS = 5
CELLS = ["platelet", "red", "white"]
SIDE = 32  # of a picture, in pixels

_BATCH = 64


def kin8nm(data: Path) -> list[pd.DataFrame]:
    """Half of the rows train, a quarter calibrate, and a quarter test."""
    rows = pd.read_csv(data / "uci/kin8nm/data.csv").sample(frac=1, random_state=0)
    half, quarter = len(rows) // 2, len(rows) // 4
    return [rows[:half], rows[half:-quarter], rows[-quarter:]]


@dataclass(frozen=True)
class Cells:
    pictures: list[Image.Image]
    table: pd.DataFrame  # with each one's `file`, `cell` and `field`

    def pixels(self) -> np.ndarray:
        """Returns (pictures, channels, height, width), from 0 to 1."""
        small = [picture.resize((SIDE, SIDE), Image.BILINEAR) for picture in self.pictures]
        return np.array(small, np.float32).transpose(0, 3, 1, 2) / 255


def blood_cells(data: Path) -> list[Cells]:
    """Half of the fields train, a quarter calibrate, and a quarter test."""
    with zipfile.ZipFile(data / "images/blood_cells.zip") as files:
        table = pd.read_csv(files.open("labels.csv"))
        fields = np.random.default_rng(0).permutation(sorted(set(table.field)))
        parts = []
        for its_fields in np.split(fields, [len(fields) // 2, 3 * len(fields) // 4]):
            part = table[table.field.isin(its_fields)]
            pictures = [Image.open(io.BytesIO(files.read(file))) for file in part.file]
            parts.append(Cells([picture.convert("RGB") for picture in pictures], part))
        return parts


def dense(width: int) -> nn.Module:
    """Three hidden layers, and then a mean and a log-variance."""
    layers: list[nn.Module] = []
    for before, after in pairwise((8, width, width, width)):
        layers += [nn.Linear(before, after), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(width, 2))


def convolutional() -> nn.Module:
    """Four convolutions, each on half the side of the one before, and two dense layers."""
    layers: list[nn.Module] = []
    for before, after in pairwise((3, 32, 64, 128, 128)):
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after)]
        layers += [nn.ReLU(), nn.MaxPool2d(2)]
    ending = [nn.Flatten(), nn.Linear(512, 64), nn.ReLU(), nn.Linear(64, len(CELLS))]
    return nn.Sequential(*layers, *ending)


def dense_members(train: pd.DataFrame, width: int, cache: Path) -> list[nn.Module]:
    x = torch.tensor(train.drop(columns="y").to_numpy(np.float32))
    y = torch.tensor(train.y.to_numpy(np.float32))

    def loss(network: nn.Module, rows: Tensor) -> Tensor:
        mean, log_variance = network(x[rows]).T
        return nn.functional.gaussian_nll_loss(mean, y[rows], log_variance.exp())

    return _members(lambda: dense(width), loss, len(x), epochs=25, stem=cache / f"dense{width}")


def convolutional_members(train: Cells, cache: Path) -> list[nn.Module]:
    x = torch.tensor(train.pixels())
    y = torch.tensor([CELLS.index(cell) for cell in train.table.cell])

    def loss(network: nn.Module, rows: Tensor) -> Tensor:
        turned = x[rows].rot90(int(torch.randint(4, ())), dims=(2, 3))
        return nn.functional.cross_entropy(network(turned), y[rows])

    return _members(convolutional, loss, len(x), epochs=10, stem=cache / "cells")


def _members(
    build: Callable[[], nn.Module],
    loss: Callable[[nn.Module, Tensor], Tensor],
    rows: int,
    epochs: int,
    stem: Path,
) -> list[nn.Module]:
    """Trains those members whose weights aren't stored under `stem` yet."""
    members = []
    for seed in range(MEMBERS):
        torch.manual_seed(seed)
        network, file = build(), stem.with_name(f"{stem.name}_{seed}.pt")
        if not file.exists():
            batches = [part for _ in range(epochs) for part in torch.randperm(rows).split(_BATCH)]
            optimiser = torch.optim.AdamW(network.parameters(), fused=True)
            schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, len(batches))
            for batch in batches:
                optimiser.zero_grad()
                loss(network, batch).backward()
                optimiser.step()
                schedule.step()
            torch.save(network.state_dict(), file)
        network.load_state_dict(torch.load(file))
        members.append(network.eval())
    return members
