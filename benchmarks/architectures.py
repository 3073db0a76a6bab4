"""Untrained members of the kinds that people really serve."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from benchmarks.resnet import _resnet
from torch import Tensor, nn

from demur.export import export


def _dense(*sizes: int) -> nn.Module:
    steps = [step for pair in pairwise(sizes) for step in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*steps[:-1])


class _Recurrent(nn.Module):
    def __init__(self, kind: type[nn.RNNBase]) -> None:
        super().__init__()
        self.layers = kind(16, 128, 2, batch_first=True)
        self.head = nn.Linear(128, 2)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.layers(x)[0][:, -1])


class _Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layer = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
        self.embedding, self.head = nn.Linear(16, 128), nn.Linear(128, 2)
        self.layers = nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.layers(self.embedding(x)).mean(1))


@dataclass(frozen=True)
class Architecture:
    make: Callable[[], nn.Module]
    shape: tuple[int, ...]  # of a row
    head: str = "mean,logvar"
    training_rows: int = 1000
    batch: int = 64  # a usual number of rows

    def members(self, count: int = 5) -> list[nn.Module]:
        torch.manual_seed(0)
        return [self.make().eval() for _ in range(count)]

    def rows(self, count: int, seed: int = 1) -> np.ndarray:
        return np.random.default_rng(seed).normal(size=(count, *self.shape)).astype(np.float32)

    def bundle(self, out: Path) -> Path:
        """With training rows, so that it has all its signals."""
        return export(self.members(), out, head=self.head, data=self.rows(self.training_rows, 0))


ARCHITECTURES = {
    "dense": Architecture(lambda: _dense(32, 128, 128, 2), (32,), batch=256),
    "lstm": Architecture(lambda: _Recurrent(nn.LSTM), (60, 16)),
    "gru": Architecture(lambda: _Recurrent(nn.GRU), (60, 16)),
    "transformer": Architecture(_Transformer, (60, 16)),
    "resnet": Architecture(_resnet, (3, 224, 224), "logits", 64, 16),
}
