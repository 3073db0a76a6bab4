"""Scales raw values into what a network learns well from, as a part of every member."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from demur.arrays import Floats
from demur.bundle.schema import Schema
from demur.core.maths.anonymity import power_of_two, rounded, typical, without_extremes
from demur_export.schema.inputs import channels

_SKEWED = 2.0
_DEVIATIONS_IN_A_MEDIAN = 1.5  # for normal values, the standard deviation over the median distance
_KNEE = 3.0  # standard deviations; nearer values stay almost in proportion


class _Squashing(NamedTuple):
    """One quantity's encoding: (signed_log1p((value - origin) / knee) - centre) * gain."""

    origin: float
    knee: float
    centre: float
    gain: float


class Encoder(nn.Module):
    """Turns imputed rows into scaled quantities, followed by flags of 0 or 1.

    There is a flag for each category, and one for each column that says its value was missing.

    A quantity passes through a logarithm that is nearly straight up to its knee, so that neither
    an outlier nor a scale of many decades drowns the other values.
    """

    quantities: Tensor
    origin: Tensor
    knee: Tensor
    centre: Tensor
    gain: Tensor
    flagged: Tensor
    codes: Tensor

    def __init__(self, schema: Schema, rows: Floats) -> None:
        super().__init__()
        # A flag is a column and a code. The code `high` is for an unknown category, and has none.
        flags = [(span.start, code) for span in schema.whole_numbers for code in range(span.high)]
        flags += [(schema.width + index, 1) for index in range(len(schema.imputation))]
        quantities = np.setdiff1d(np.arange(schema.width), [column for column, _ in flags])
        values = rows[:, quantities].T
        if schema.features:  # a table, whose columns each get a fit. A tensor's channels do.
            fits = [_fit(column, may_be_skewed=True) for column in values]
        else:
            groups = channels(schema)
            by_group = {
                group: _fit(values[groups == group].ravel(), may_be_skewed=False)
                for group in np.unique(groups)
            }
            fits = [by_group[group] for group in groups]
        for name in _Squashing._fields:
            fitted = [getattr(fit, name) for fit in fits]
            self.register_buffer(name, torch.tensor(fitted, dtype=torch.float32))
        self.register_buffer("quantities", torch.tensor(quantities))
        self.register_buffer(
            "flagged", torch.tensor([column for column, _ in flags], dtype=torch.int64)
        )
        self.register_buffer("codes", torch.tensor([float(code) for _, code in flags]))
        self.quantity_count = len(quantities)
        self.width = len(quantities) + len(flags)

    def forward(self, rows: Tensor) -> Tensor:
        parts = []
        has_flags = self.width > self.quantity_count
        if self.quantity_count:
            values = rows.index_select(-1, self.quantities) if has_flags else rows
            offsets = (values - self.origin) / self.knee
            # Not sign() and abs(), whose gradient at 0 would shield the commonest value from FGSM.
            squashed = torch.log(1 + offsets.clamp(min=0)) - torch.log(1 - offsets.clamp(max=0))
            parts.append((squashed - self.centre) * self.gain)
        if has_flags:
            # This is 1 where a value equals its flag's code, and 0 for any other whole number.
            parts.append((1 - (rows.index_select(-1, self.flagged) - self.codes).abs()).relu())
        return torch.cat(parts, -1) if len(parts) > 1 else parts[0]


def _fit(values: Floats, may_be_skewed: bool) -> _Squashing:
    # The members see float32, so values that differ only beyond it are a constant.
    values = values[~np.isnan(values)].astype(np.float32).astype(np.float64)
    if not len(values) or not np.ptp(values):
        # A constant teaches nothing, and the novelty signal catches any change in it.
        return _Squashing(origin=0.0, knee=1.0, centre=0.0, gain=0.0)
    # What is fitted here stays in the members, so it must not give one row's value away.
    usual = without_extremes(values)
    if not np.ptp(usual):
        knee = float(power_of_two(np.ptp(values)))
        return _Squashing(origin=float(usual[0]), knee=knee, centre=0.0, gain=1.0)
    values = usual
    origin = typical(values)
    spread = float(values.std())
    distances = abs(values - origin)
    knee = _KNEE * min(spread, _DEVIATIONS_IN_A_MEDIAN * float(np.median(distances[distances > 0])))
    skew = np.mean(((values - values.mean()) / spread) ** 3)
    if may_be_skewed and skew > _SKEWED and values.min() >= 0:
        origin = 0.0
        knee = float(np.quantile(values[values > 0], 0.1))
    knee = float(rounded(knee, spreads=knee))  # to about a hundredth of itself
    squashed = np.sign(values - origin) * np.log1p(abs(values - origin) / knee)
    return _Squashing(
        origin=origin, knee=knee, centre=float(squashed.mean()), gain=1 / float(squashed.std())
    )
