"""The usual network. It runs with one member's weights, or with all of them stacked."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from demur.arrays import Floats
from demur.core.maths.anonymity import rounded, without_extremes

MOST_EMBEDDED = 64  # quantities

_WIDTH = 128
_RAMPS = 10  # for each quantity
_RAMP_GAIN = 0.05
_NARROWEST = 0.02  # standard deviations
_BEYOND_GAIN = 1.0
_PAST_THE_CROWD = 1.0  # standard deviations
_END_STEP = 0.25  # standard deviations
_FLAG_GAIN = 2.0  # so that a flag which splits the rows evenly varies as much as a quantity


def distinct_values(values: Floats) -> Floats:
    """Returns an encoded quantity's values, whose ends and quantiles a sharp network keeps.

    They are rounded, and reach only so far past a crowd of rows, so that none is one row's own.
    """
    usual = without_extremes(values)
    near = values.clip(usual.min() - _PAST_THE_CROWD, usual.max() + _PAST_THE_CROWD)
    ends = np.floor(near.min() / _END_STEP), np.ceil(near.max() / _END_STEP)
    return np.unique([*rounded(usual, 1.0), *np.multiply(ends, _END_STEP)]).astype(values.dtype)


class _Dense(nn.Module):
    """A linear layer whose weights may have a leading axis of networks."""

    def __init__(self, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(inputs, outputs) * gain / math.sqrt(inputs))
        self.bias = nn.Parameter(torch.randn(outputs) * gain / 10)

    def forward(self, x: Tensor) -> Tensor:
        if self.weight.ndim == 3:
            return torch.baddbmm(self.bias[:, None], x, self.weight)
        return torch.addmm(self.bias, x, self.weight)


class _Waves(nn.Module):
    """Cosines of each quantity, at learnt frequencies. Fast ones tell near values apart.

    `frequency` is their typical one, and `gain` is how much they count at first.
    """

    columns: Tensor

    def __init__(self, quantities: int, per_quantity: int, frequency: float, gain: float) -> None:
        super().__init__()
        count = quantities * per_quantity
        self.register_buffer("columns", torch.arange(count) // per_quantity, persistent=False)
        self.frequency = nn.Parameter(torch.randn(1, count) * frequency)
        self.phase = nn.Parameter((2 * torch.rand(1, count) - 1) * math.pi)
        self.mix = _Dense(count, _WIDTH, gain)

    def forward(self, x: Tensor) -> Tensor:
        waves = torch.cos(x.index_select(-1, self.columns) * self.frequency + self.phase)
        mixed: Tensor = self.mix(waves)
        return mixed


class _Ramps(nn.Module):
    """A piecewise-linear embedding (Gorishniy and others, 2022), which can step as trees do.

    Each ramp rises from -1 to 1 between two quantiles of a quantity's distinct values. Every
    network shifts the quantiles by its own amount, so that members don't share their blind spots.
    """

    columns: Tensor

    def __init__(self, distinct: list[Floats]) -> None:
        super().__init__()
        count = len(distinct) * _RAMPS
        self.register_buffer("columns", torch.arange(count) // _RAMPS, persistent=False)
        shares = (torch.arange(_RAMPS + 1) + torch.rand(len(distinct), 1) - 0.5) / _RAMPS
        quantiles = list(map(np.quantile, distinct, shares.clamp(0, 1).numpy()))
        edges = torch.tensor(np.array(quantiles), dtype=torch.float32)
        slope = 2 / edges.diff().clamp(min=_NARROWEST)
        offset = -slope * (edges[:, 1:] + edges[:, :-1]) / 2
        self.slope = nn.Parameter(slope.view(1, count), requires_grad=False)
        self.offset = nn.Parameter(offset.view(1, count), requires_grad=False)
        self.mix = _Dense(count, _WIDTH, _RAMP_GAIN)

    def forward(self, x: Tensor) -> Tensor:
        ramps = (x.index_select(-1, self.columns) * self.slope + self.offset).clamp(-1, 1)
        mixed: Tensor = self.mix(ramps)
        return mixed


class _Beyond(nn.Module):
    """How far each quantity lies outside its range in training.

    That is 0 for every training row, so these weights stay random, and members part ways there.
    Ramps and waves are bounded, and would let them agree.
    """

    columns: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, distinct: list[Floats]) -> None:
        super().__init__()
        self.register_buffer("columns", torch.arange(len(distinct)), persistent=False)
        self.register_buffer(
            "low", torch.tensor([values[0] for values in distinct]), persistent=False
        )
        self.register_buffer(
            "high", torch.tensor([values[-1] for values in distinct]), persistent=False
        )
        weight = torch.randn(len(distinct), _WIDTH) * _BEYOND_GAIN
        self.weight = nn.Parameter(weight, requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        values = x.index_select(-1, self.columns)
        return (values - values.maximum(self.low).minimum(self.high)) @ self.weight


class Network(nn.Module):
    """A perceptron with two hidden layers. Its inputs are `quantities` numbers, and then flags.

    It is smooth, unless it is given the `distinct` values of each quantity. Then it is sharp.
    `dropout` is for MC dropout, whereas `thinning` is a rate of dropout in training alone.
    """

    gains: Tensor

    def __init__(
        self, inputs: int, outputs: int, quantities: int, dropout: float, distinct: list[Floats]
    ) -> None:
        super().__init__()
        gains = torch.where(torch.arange(inputs) < quantities, 1.0, _FLAG_GAIN)
        self.register_buffer("gains", gains, persistent=False)
        self._has_flags = inputs > quantities
        self.first = _Dense(inputs, _WIDTH)
        self.embeddings = nn.ModuleList()
        if distinct:
            self.embeddings.append(_Ramps(distinct))
            self.embeddings.append(_Waves(quantities, per_quantity=6, frequency=10.0, gain=0.3))
            self.embeddings.append(_Beyond(distinct))
        elif 0 < quantities <= MOST_EMBEDDED:
            self.embeddings.append(_Waves(quantities, per_quantity=8, frequency=1.0, gain=0.5))
        self.second = _Dense(_WIDTH, _WIDTH)
        self.last = _Dense(_WIDTH, outputs, 0.3)
        self.activation = nn.ReLU() if distinct else nn.SiLU()
        self.dropout = nn.Dropout(dropout) if dropout else nn.Identity()
        self.thinning = 0.0

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.first(x * self.gains if self._has_flags else x)
        for embedding in self.embeddings:
            hidden = hidden + embedding(x)
        outputs: Tensor = self.last(self._units(self.second(self._units(hidden))))
        return outputs

    def _units(self, hidden: Tensor) -> Tensor:
        units: Tensor = self.dropout(self.activation(hidden))
        if not (self.training and self.thinning):
            return units
        # Masks are slow to draw, so the networks share one. Each applies it to different rows.
        kept = torch.rand(units.shape[-2:], device=units.device) >= self.thinning
        return units * (kept / (1 - self.thinning))
