"""Trains a stack of members and scouts, and keeps the members as they were at the scouts' best."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import typer
from torch import Tensor

from demur.arrays import Ints
from demur.errors import TrainingError
from demur_export.training.networks.network import Network
from demur_export.training.networks.objective import Correction, Objective
from demur_export.training.networks.stack import Stack, Weights

_CHECKS = 50  # in a run of full length
_PATIENCE = 15  # checks
_NEARLY = 0.003  # nats. An ensemble gains from later, more varied members.
_EPOCHS = 60
_STEPS = (2000, 30_000)  # the fewest and the most
_LEARNING_RATE = 5e-3
_WEIGHT_DECAY = 0.05
_BETA = 0.5  # of the beta-NLL loss
_AVERAGING = 0.97
_DRAWS = 8
_MOST_THINNING = 0.5


@dataclass(frozen=True)
class Problem:
    """What the networks learn from, on the device that trains them."""

    objective: Objective
    rows: Tensor  # filled, and still in their own units
    truth: Tensor  # standardised
    encode: Callable[[Tensor], Tensor]
    attack: Tensor | None  # FGSM's step for each column
    samples: bool  # whether answers are random, from dropout or from the weights


@dataclass(frozen=True)
class ScoutPlan:
    """Which rows the scouts hold out, and how long they train."""

    held: Sequence[Ints]
    twins: int = 1  # scouts that hold out the same rows, and are judged as an ensemble
    checks: int = _CHECKS  # with fewer, the whole schedule takes fewer steps

    @property
    def scouts(self) -> list[Ints]:
        return [*self.held] * self.twins


@dataclass(frozen=True)
class BestWeights:
    """The members' weights when the scouts did best, and what the scouts showed then."""

    weights: Weights
    correction: Correction
    outputs: Tensor  # one scout's, for each held-out row
    unexplained: float


def batch_and_steps(rows: int) -> tuple[int, int]:
    batch = int(np.clip(rows // 12, min(rows, 32), 256))
    return batch, int(np.clip(_EPOCHS * rows / batch, *_STEPS))


def fit(
    stack: Stack, problem: Problem, plan: ScoutPlan, random: np.random.Generator
) -> BestWeights:
    """Trains until the scouts stop improving.

    The stack's last networks are the plan's scouts. A trial of a network has no others.
    """
    held = plan.scouts
    everything = np.arange(len(problem.rows))
    count = len(stack.weights.trained[0]) - len(held)
    pools = [everything] * count + [np.setdiff1d(everything, rows) for rows in held]
    best = None
    lowest = math.inf
    waited = 0
    hidden = not sys.stderr.isatty()
    label = "Training" if count else "Trying a network"
    rounds = descend(stack, problem, pools, random, plan.checks)
    truth = problem.truth[np.concatenate(plan.held)].cpu().numpy()
    with typer.progressbar(rounds, plan.checks, label, file=sys.stderr, hidden=hidden) as bar:
        for average in bar:
            outputs = _answers(stack, average.take(slice(count, None)), problem, held)
            answers = outputs.double().numpy().reshape(-1, len(truth), outputs.shape[2])
            correction = problem.objective.correction(answers, truth)
            noise = problem.objective.unexplained(answers, truth)
            if isinstance(stack.template, Network) and not problem.samples:
                # Dropout keeps a network from learning noise, but it blurs a clean target.
                stack.template.thinning = _MOST_THINNING * noise
            waited += 1
            if correction.loss < lowest + _NEARLY:
                best = BestWeights(
                    weights=average.take(slice(count)),
                    correction=correction,
                    outputs=outputs[:, : len(truth)],
                    unexplained=noise,
                )
            if correction.loss < lowest:
                lowest = correction.loss
                waited = 0
            if waited >= _PATIENCE:
                break
    if best is None:
        raise TrainingError("Training gave no finite answers. Check the module, and the target.")
    return best


def descend(
    stack: Stack, problem: Problem, pools: Sequence[Ints], random: np.random.Generator, checks: int
) -> Iterator[Weights]:
    """Runs AdamW, and yields a running average of the weights at each check.

    The average is steadier than the latest weights. `pools` holds each network's rows.
    """
    batch, steps = batch_and_steps(len(problem.rows))
    steps //= _CHECKS
    weights = stack.weights
    bayesian = bool(weights.log_spreads)
    optimiser = torch.optim.AdamW(
        weights.trained,
        betas=(0.9, 0.98),
        weight_decay=0 if bayesian else _WEIGHT_DECAY,
        fused=True,
    )
    start = weights.take(slice(None))
    average = Weights(means=start.means, log_spreads=start.log_spreads, fixed=weights.fixed)
    orders = [
        _shuffles(pool, steps * batch, generator)
        for pool, generator in zip(pools, random.spawn(len(pools)), strict=True)
    ]
    for check in range(checks):
        stack.template.train()
        order = torch.from_numpy(np.stack([next(shuffles) for shuffles in orders])).to(
            problem.rows.device
        )
        for step, chosen in enumerate(torch.split(order, batch, dim=1), check * steps + 1):
            done = step / (steps * checks)
            rate = _LEARNING_RATE * min(done / 0.05, (1 + math.cos(math.pi * done)) / 2)
            optimiser.param_groups[0]["lr"] = rate
            optimiser.zero_grad()
            _loss(stack, problem, chosen).backward()  # type: ignore[no-untyped-call]
            optimiser.step()
            with torch.no_grad():
                torch._foreach_lerp_(
                    average.trained, weights.trained, max(1 - _AVERAGING, 1 / step)
                )
        yield average


def _loss(stack: Stack, problem: Problem, chosen: Tensor) -> Tensor:
    drawn = stack.weights.draw()
    rows = problem.rows[chosen]
    truth = problem.truth[chosen]
    beta = 0.0 if stack.weights.log_spreads else _BETA  # the ELBO needs the true likelihood

    def loss_on(values: Tensor) -> Tensor:
        return problem.objective.loss(stack.run(drawn, problem.encode(values)), truth, beta)

    total = loss_on(rows.requires_grad_(problem.attack is not None))
    if problem.attack is not None:
        (slope,) = torch.autograd.grad(total, rows, retain_graph=True)
        total = (total + loss_on(rows.detach() + problem.attack * slope.sign())) / 2
    # Each row bears its share of the KL, so that an epoch's batches add up to the whole.
    return total + stack.weights.divergence() / len(problem.rows)


@torch.no_grad()
def _answers(stack: Stack, scouts: Weights, problem: Problem, held: Sequence[Ints]) -> Tensor:
    """Returns the scouts' answers to their held-out rows, as (draws, rows, values)."""
    stack.template.eval()
    for layer in stack.template.modules():
        if isinstance(layer, torch.nn.modules.dropout._DropoutNd):
            layer.train(problem.samples and not scouts.log_spreads)
    parts = torch.split(torch.from_numpy(np.stack(held)), 512, dim=1)

    def draw() -> Tensor:
        drawn = scouts.draw()
        raw = [stack.run(drawn, problem.encode(problem.rows[part])) for part in parts]
        outputs = problem.objective.standard_outputs(torch.cat(raw, 1))
        return outputs.flatten(0, 1).cpu()

    return torch.stack([draw() for _ in range(_DRAWS if problem.samples else 1)])


def _shuffles(pool: Ints, size: int, random: np.random.Generator) -> Iterator[Ints]:
    """Yields the pool's rows in shuffled order, epoch after epoch, `size` at a time."""
    left = pool[:0]
    while True:
        epochs = math.ceil(max(size - len(left), 0) / len(pool))
        left = np.concatenate([left, *(random.permutation(pool) for _ in range(epochs))])
        yield left[:size]
        left = left[size:]
