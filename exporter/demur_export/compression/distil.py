"""Teaches a small dense network to tell, from a reader's numbers, what all the members would say.

For each of their values it learns the mean, each member's deviation from that, and the size of the
deviations. The last is learnt apart, since deviations that can't be foreseen are best guessed as 0,
which would claim that the members agree. Its outputs stand in for the members' own, so every head
reads them as it does those.
"""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from demur.arrays import Array, Floats
from demur.engine.graphs import output_of
from demur_export.compression.links import Link
from demur_export.compression.readers import Reader, Scale

_BATCH = 256
_MOST_EPOCHS, _MOST_STEPS = 30, 6_000
_RATE, _DECAY = 4e-3, 0.05
_VALIDATING = 0.05  # of the rows
_MOST_AT_ONCE = 8192  # rows, in the straight fit and in validation
_RIDGE = 1e-2
_TINY = 1e-6


class _Network(nn.Module):
    """Gives each value's mean, its deviations by member, and the log of their unforeseen variance.

    Means are in units of their own spread, and the others in units of the members' usual one.
    """

    def __init__(self, reader: Reader, hidden: tuple[int, ...], members: int, values: int) -> None:
        super().__init__()
        self.reader, inputs = reader, reader.width
        self.members, self.values = members, values
        self.layers = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise((inputs, *hidden)))
        self.last = nn.Linear(hidden[-1], (members + 2) * values)
        self.direct = nn.Linear(inputs, (members + 2) * values, bias=False)
        # From 0, deviations stay related as the members' are, such as those of two classes.
        for weight in (*self.last.parameters(), self.direct.weight):
            nn.init.zeros_(weight)

    def forward(self, places: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        hidden = x = self.reader(places)
        for layer in self.layers:
            hidden = layer(hidden).relu()
        lines = (self.last(hidden) + self.direct(x)).unflatten(1, (self.members + 2, self.values))
        deviations = lines[:, 2:]
        return lines[:, 0], deviations - deviations.mean(dim=1, keepdim=True), lines[:, 1]


@dataclass(frozen=True)
class _Targets:
    """The members' outputs in the network's units."""

    scale: Scale  # of the means
    usual_spread: Floats
    means: Tensor
    deviations: Tensor  # (rows, members, values)
    gains: Tensor  # from the units of the means to those of the deviations

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, outputs: Floats) -> "_Targets":
        means = outputs.mean(axis=0)
        scale = Scale.of(means)
        usual_spread = np.maximum(np.nanmedian(outputs.std(axis=0), axis=0), 0.01 * scale.unit)
        deviations = ((outputs - means) / usual_spread).swapaxes(0, 1)
        return cls(
            scale=scale,
            usual_spread=usual_spread,
            means=scale.applied(means),
            deviations=torch.tensor(deviations, dtype=torch.float32),
            gains=torch.tensor(scale.unit / usual_spread, dtype=torch.float32),
        )

    def loss(self, network: _Network, rows: Tensor) -> Tensor:
        """Counts an error against the members' own spread, so that wild rows don't rule."""
        means, deviations, unforeseen = network(rows)
        wanted = self.deviations[rows]
        wanted_variance = wanted.square().mean(dim=1)
        units = 1 + wanted_variance.sqrt()
        foreseen = deviations.detach().square().mean(dim=1)
        log_variance = torch.logaddexp(unforeseen, (foreseen + _TINY).log())
        errors = (
            (means - self.means[rows]) * self.gains / units,
            (deviations - wanted) / units[:, None],
            (log_variance - (wanted_variance + _TINY).log()) / 4,
        )
        losses = [
            nn.functional.huber_loss(error, 0 * error.detach(), delta=0.3) for error in errors
        ]
        return torch.stack(losses).sum()


def taught(
    make_reader: Callable[[], Reader],
    outputs: Array,
    link: Link,
    hidden: tuple[int, ...],
    seed: int,
) -> bytes | None:
    """Returns the whole student, or None if the members gave too few valid outputs to learn from.

    `outputs` are the members' for the rows that the reader holds.
    """
    free = link.unbounded(outputs)
    with torch.random.fork_rng(devices=[]), torch.enable_grad(), _on_one_thread():
        torch.manual_seed(seed)
        network = _Network(make_reader(), hidden, len(outputs), link.values)
        valid = torch.tensor(np.isfinite(free).all(axis=(0, 2))) & network.reader.valid
        if valid.sum() < 1 / _VALIDATING:
            return None
        targets = _Targets.of(np.where(valid.numpy()[:, None], free, np.nan))
        _train(network, _shuffled(valid.nonzero()[:, 0]), targets)
    return _as_graph(network, targets, link)


@contextmanager
def _on_one_thread() -> Iterator[None]:
    """Steps this small gain nothing from threads, and on a busy machine they lose many times."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _shuffled(rows: Tensor) -> Tensor:
    return rows[torch.randperm(len(rows))]


def _train(network: _Network, rows: Tensor, targets: _Targets) -> None:
    """Leaves the network with the weights of its best epoch."""
    validating, training = rows.tensor_split([min(int(_VALIDATING * len(rows)), _MOST_AT_ONCE)])
    reader, first = network.reader, training[:_MOST_AT_ONCE]
    with torch.no_grad():
        network.direct.weight[: network.values] = _straight_fit(reader(first), targets.means[first])
    steps_each = math.ceil(len(training) / _BATCH)
    steps = min(_MOST_EPOCHS * steps_each, math.ceil(_MOST_STEPS / max(reader.work, 1)))
    others = [*reader.parameters(), *network.layers.parameters(), *network.last.parameters()]
    groups: list[dict[str, Any]] = [
        {"params": network.direct.parameters(), "weight_decay": 0},
        {"params": others},
    ]
    optimiser = torch.optim.AdamW(groups, weight_decay=_DECAY, fused=True)
    rates = [_RATE / math.sqrt(reader.width), _RATE]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rates, steps + 1, pct_start=0.1)
    best, least = copy.deepcopy(network.state_dict()), math.inf
    for done in range(0, steps, steps_each):
        for batch in torch.split(_shuffled(training), _BATCH)[: steps - done]:
            optimiser.zero_grad()
            targets.loss(network, batch).backward()  # type: ignore[no-untyped-call]
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimiser.step()
            schedule.step()
        with torch.no_grad():
            loss = float(targets.loss(network, validating))
        if loss < least:
            best, least = copy.deepcopy(network.state_dict()), loss
    network.load_state_dict(best)


def _straight_fit(x: Tensor, means: Tensor) -> Tensor:
    """Fits the means by ridge regression, in which a wild row counts no more than a usual one."""
    sizes = torch.cat([x, means], dim=1).double().square().mean(dim=1, keepdim=True).sqrt()
    x, means = x / sizes.clamp(min=1), means / sizes.clamp(min=1)
    ridge = _RIDGE * len(x) * torch.eye(x.shape[1])
    weights: Tensor = torch.linalg.solve(x.T @ x + ridge, x.T @ means)
    return weights.T


def _as_graph(network: _Network, targets: _Targets, link: Link) -> bytes:
    """Writes the whole student, whose output is (rows, members x values)."""
    model, steps, x = network.reader.as_graph()
    members, values = network.members, network.values

    def floats(array: Array | float) -> str:
        return steps.constant(array, np.float32)

    def weights(tensor: Tensor) -> Array:
        return tensor.detach().numpy().T

    def times(source: str, matrix: Array) -> str:
        return steps.then("MatMul", source, floats(matrix))

    hidden = x
    for layer in network.layers:
        assert isinstance(layer, nn.Linear)
        dense = steps.then(
            "Gemm", hidden, floats(weights(layer.weight)), floats(weights(layer.bias))
        )
        hidden = steps.then("Relu", dense)
    last = network.last
    lines = steps.then("Gemm", hidden, floats(weights(last.weight)), floats(weights(last.bias)))
    lines = steps.then("Gemm", x, floats(weights(network.direct.weight)), lines)

    # Products with fixed matrices pick, average and repeat columns faster than the runtime's own
    # steps do on so few.
    mean_part, unforeseen_part, deviations_part = np.hsplit(
        np.eye((members + 2) * values), [values, 2 * values]
    )
    repeat = np.tile(np.eye(values), members)
    average = repeat.T @ repeat / members
    means = steps.then(
        "Gemm",
        lines,
        floats(mean_part * targets.scale.unit @ repeat),
        floats(targets.scale.centre @ repeat),
    )
    deviations = times(lines, deviations_part - deviations_part @ average)
    foreseen = steps.then(
        "Gemm",
        steps.then("Mul", deviations, deviations),
        floats(average),
        floats(np.array([_TINY**2])),
    )
    variance = steps.then(
        "Add", foreseen, steps.then("Exp", times(lines, unforeseen_part @ repeat))
    )
    stretch = steps.then("Sqrt", steps.then("Div", variance, foreseen))
    stretched = steps.then(
        "Mul", steps.then("Mul", deviations, stretch), floats(targets.usual_spread @ repeat)
    )
    free = steps.then("Add", means, stretched)

    by_member = steps.then("Reshape", free, steps.constant([-1, values], np.int64))
    outputs = link.add_inverse(steps, by_member)
    steps.finish(steps.then("Reshape", outputs, steps.constant([-1, members * values], np.int64)))
    model.graph.output[0].CopyFrom(output_of(None, members * values))
    return bytes(model.SerializeToString())
