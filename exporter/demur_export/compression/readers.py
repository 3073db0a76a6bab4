"""The ways in which a student's network gets a line of numbers for each row, as it learns."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
import torch
from onnx import TensorProto
from torch import Tensor, nn

from demur.arrays import Array, Floats
from demur.core.ragged import lengths_of
from demur.engine.graphs import input_name
from demur_export.compression.trunks import empty_student
from demur_export.members.graph_steps import GraphSteps

_USUAL = (0.01, 0.99)  # quantiles, so that spoilt rows set no scale
_STATE = 32  # the width of a recurrent layer
_STEPS_FOR_ONE_NETWORK = 12  # so many take about as long as the dense layers do
_FURTHEST = 5.0  # units from a channel's centre, beyond which a value would only saturate that


@dataclass(frozen=True)
class Scale:
    """The centre and the unit of each column."""

    centre: Floats
    unit: Floats

    @classmethod
    def of(cls, columns: Array) -> "Scale":
        """Leaves out whatever isn't finite."""
        known = [column[np.isfinite(column)] for column in columns.T]
        centres, units = np.transpose([_centre_and_unit(column) for column in known])
        return cls(centres, units)

    def applied(self, columns: Array) -> Tensor:
        return torch.tensor((columns - self.centre) / self.unit, dtype=torch.float32)

    def add_steps(self, steps: GraphSteps, columns: str) -> str:
        centred = steps.then("Sub", columns, steps.constant(self.centre, np.float32))
        return steps.then("Div", centred, steps.constant(self.unit, np.float32))


def _centre_and_unit(values: Array) -> tuple[float, float]:
    if not len(values):
        return 0.0, 1.0
    usual = values.clip(*np.quantile(values, _USUAL)).astype(np.float64)
    if np.ptp(usual):
        return usual.mean(), usual.std()
    # A rare value may be one person's, so only its order of magnitude is kept.
    return usual.mean(), 10.0 ** np.round(np.log10(np.ptp(values) + 1))


class Reader(nn.Module, ABC):
    """Holds all the rows that are taught, and gives (rows, width) for those at some places."""

    width: int
    work: float  # of learning from a row, against that of the network after it
    valid: Tensor  # marks the rows for which it gives numbers

    @abstractmethod
    def forward(self, places: Tensor) -> Tensor: ...

    @abstractmethod
    def as_graph(self) -> tuple[onnx.ModelProto, GraphSteps, str]:
        """Starts a student's graph, and names the value that holds the same numbers."""


class TrunkReader(Reader):
    """Scales what a trunk gives, which has nothing to learn."""

    work = 0

    def __init__(self, trunk: bytes, numbers: Array) -> None:
        super().__init__()
        self.width = numbers.shape[1]
        self._trunk, self._scale = trunk, Scale.of(numbers)
        self._scaled = self._scale.applied(numbers)
        self.valid = self._scaled.isfinite().all(dim=1)

    def forward(self, places: Tensor) -> Tensor:
        return self._scaled[places]

    def as_graph(self) -> tuple[onnx.ModelProto, GraphSteps, str]:
        model = onnx.load_from_string(self._trunk)
        steps = GraphSteps(model.graph, "student")
        return model, steps, self._scale.add_steps(steps, steps.reopen())


class StepsReader(Reader):
    """Gives the last state of a small recurrent layer, which reads each value and each gap.

    `tensors` are the members' inputs for a few rows: the steps, and then any lengths.
    """

    width = _STATE

    def __init__(self, sequences: Sequence[Array], tensors: Sequence[Array]) -> None:
        super().__init__()
        values, self._tensors = np.concatenate(sequences), tensors
        self._lengths = torch.tensor(lengths_of(sequences))
        self._starts = self._lengths.cumsum(0) - self._lengths
        self._scale = Scale.of(values)
        self._scaled = self._scale.applied(values).clamp(-_FURTHEST, _FURTHEST)
        self._layer = nn.GRU(2 * values.shape[1], _STATE, batch_first=True)
        self.work = float(self._lengths.float().mean()) / _STEPS_FOR_ONE_NETWORK
        self.valid = self._lengths > 0

    def forward(self, places: Tensor) -> Tensor:
        lengths = self._lengths[places]
        steps = torch.minimum(torch.arange(int(lengths.max())), lengths[:, None] - 1)
        values = self._scaled[self._starts[places, None] + steps]
        both = torch.cat([values.nan_to_num(), values.isnan()], dim=2)
        packed = nn.utils.rnn.pack_padded_sequence(both, lengths, True, enforce_sorted=False)
        last: Tensor = self._layer(packed)[1][0]
        return last

    def as_graph(self) -> tuple[onnx.ModelProto, GraphSteps, str]:
        model = empty_student(self._tensors, steps_vary=True)
        steps = GraphSteps(model.graph, "student")

        def floats(values: Array | float) -> str:
            return steps.constant(values, np.float32)

        def by_gate(name: str) -> Array:
            """Puts the update gate before the reset gate, as ONNX has them."""
            reset, update, new = np.split(self._layer.get_parameter(name).detach().numpy(), 3)
            return np.concatenate([update, reset, new])[None]

        by_step = steps.then("Transpose", input_name(0), perm=[1, 0, 2])
        gaps = steps.then("IsNaN", by_step)
        scaled = steps.then("Where", gaps, floats(0), self._scale.add_steps(steps, by_step))
        clipped = steps.then("Clip", scaled, floats(-_FURTHEST), floats(_FURTHEST))
        both = steps.then("Concat", clipped, steps.then("Cast", gaps, to=TensorProto.FLOAT), axis=2)
        biases = np.hstack([by_gate("bias_ih_l0"), by_gate("bias_hh_l0")])
        weights = map(floats, (by_gate("weight_ih_l0"), by_gate("weight_hh_l0"), biases))
        lengths = [
            steps.then("Cast", input_name(1), to=TensorProto.INT32) for _ in self._tensors[1:]
        ]
        last = steps.then(
            "GRU", both, *weights, *lengths, hidden_size=_STATE, linear_before_reset=1
        )
        model.graph.node[-1].output.insert(0, "")  # the states of all steps aren't needed
        return model, steps, steps.then("Squeeze", last, steps.constant([0], np.int64))
