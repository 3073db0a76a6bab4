"""From examples to deterministic members, by any of the methods."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from demur.arrays import Array, Floats, Ints
from demur.bundle.heads import Head
from demur.errors import DemurError, TrainingError, cause, quoted
from demur.evaluation.adversarial import value_ranges
from demur_export.members.member import InputHint
from demur_export.members.pytorch.dropout import dropout_members
from demur_export.members.pytorch.torch_member import TorchMember
from demur_export.training import validation
from demur_export.training.examples import Examples
from demur_export.training.networks import loop
from demur_export.training.networks.default import MOST_EMBEDDED, Network, distinct_values
from demur_export.training.networks.encoder import Encoder
from demur_export.training.networks.objective import Decoder
from demur_export.training.networks.stack import Stack
from demur_export.training.recipe import BAYES, ENSEMBLE, MC_DROPOUT, Recipe

_DROPOUT = 0.1
_TRIAL_CHECKS = 7  # where a full run has 50
_SHARP_CHECKS = 18  # it learns in fewer steps, and each costs more
_CLEAN, _CLEAR_LEAD = 0.5, 0.05  # a share of the variance, and nats
_HINTS = [InputHint("x"), InputHint("gaps", required=False)]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    head: Head
    members: list[TorchMember]
    noise_variance: tuple[float, ...] | None


class Predictor(nn.Module):
    """Raw values in, and answers in the target's units out."""

    def __init__(self, encoder: nn.Module, network: nn.Module, decoder: Decoder) -> None:
        super().__init__()
        self.encoder, self.network, self.decoder = encoder, network, decoder

    def forward(self, x: Tensor, gaps: Tensor | None = None) -> Tensor:
        rows = x.flatten(1) if gaps is None else torch.cat([x, gaps], 1)
        answers: Tensor = self.decoder(self.network(self.encoder(rows)))
        return answers


class Setup:
    """All that training needs, on its device."""

    def __init__(self, examples: Examples, recipe: Recipe) -> None:
        schema, data, self._recipe = examples.schema, examples.data, recipe
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.head = Head.MEAN if recipe.method == MC_DROPOUT else Head.VARIANCE
        self.centre, self.scale = data.truth.mean(axis=0), data.truth.std(axis=0)
        truth = self._on_device((data.truth - self.centre) / self.scale)
        self._outputs = len(examples.targets) * len(self.head.parts)
        if examples.classes:
            self.head, self._outputs = Head.LOGITS, len(examples.classes)
            truth = torch.tensor(data.truth, device=self.device)
        self._scaler = Encoder(schema, data.rows)
        self.encoder = nn.Sequential(self._scaler).to(self.device)
        if recipe.factory and len(shape := schema.inputs[0].shape) > 1:
            self.encoder.append(nn.Unflatten(-1, shape))
        attack = None
        if recipe.adversarial:
            ranges = np.pad(value_ranges(data.rows, schema), (0, len(schema.imputation)))
            attack = self._on_device(recipe.adversarial * ranges)
        rows = self._on_device(schema.filled(data.rows))
        self.task = loop.Task(
            self.head, rows, truth, self.encoder, attack, recipe.method != ENSEMBLE
        )

    def choose(self, held: list[Ints], random: np.random.Generator) -> tuple[bool, loop.Plan]:
        """Whether the network is to be sharp, as a short trial of both kinds shows.

        Measured tables often have steps, but what can follow those fits a smooth law badly.
        """
        usual = self._recipe.factory is None and self._recipe.method == ENSEMBLE
        if usual and 0 < self._scaler.quantity_count <= MOST_EMBEDDED:
            # Averaging cancels much of a sharp network's error, so a lone scout would misjudge it.
            trial = loop.Plan(held[: (len(held) + 1) // 2], twins=2, checks=_TRIAL_CHECKS)
            smooth, sharp = (
                loop.fit(self.stack(len(trial.scouts), it), self.task, trial, random)
                for it in (False, True)
            )
            # On a clean target the smooth one is still learning when the trial ends.
            lead = _CLEAR_LEAD if smooth.unexplained < _CLEAN else 0
            if sharp.correction.loss < smooth.correction.loss - lead:
                return True, replace(trial, checks=_SHARP_CHECKS)
        return False, loop.Plan(held)

    def stack(self, count: int, sharp: bool) -> Stack:
        distinct = []
        if sharp:
            columns = self.encoder(self.task.rows).T[: self._scaler.quantity_count]
            distinct = list(map(distinct_values, columns.cpu().numpy()))
        networks = [self._network(distinct) for _ in range(count)]
        return Stack(networks, self._recipe.method == BAYES, self.device)

    def _network(self, distinct: list[Floats]) -> nn.Module:
        recipe, inputs = self._recipe, self._scaler.width
        if recipe.factory is None:
            dropout = _DROPOUT * (recipe.method == MC_DROPOUT)
            return Network(inputs, self._outputs, self._scaler.quantity_count, dropout, distinct)
        network: nn.Module = recipe.factory(inputs, self._outputs).to(self.device)
        with torch.no_grad():
            shape = network.eval()(self.encoder(self.task.rows[:3])).shape
        if shape != (3, self._outputs):
            raise TrainingError(
                f"The module returns shape {list(shape)} for 3 rows. Return [3, {self._outputs}]."
            )
        return network

    def _on_device(self, values: Array) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.device)


def train_members(examples: Examples, recipe: Recipe) -> Trained:
    random = np.random.default_rng(recipe.seed)
    held = validation.held_out(examples.data, random)
    with torch.random.fork_rng(), torch.inference_mode(False), torch.enable_grad():
        torch.manual_seed(recipe.seed)
        setup = Setup(examples, recipe)
        try:
            sharp, plan = setup.choose(held, random)
            count = recipe.members if recipe.method == ENSEMBLE else 1
            stack = setup.stack(count + len(plan.scouts), sharp)
            best = loop.fit(stack, setup.task, plan, random)
        except Exception as error:
            if isinstance(error, DemurError) or recipe.factory is None:
                raise
            raise TrainingError(
                f"The module failed: {cause(error).rstrip('.')}. model(inputs, outputs) must build "
                "one that takes a tensor of rows, and returns a tensor with `outputs` columns."
            ) from error
        draws = range(1 if recipe.method == MC_DROPOUT else recipe.members)
        own = recipe.method == ENSEMBLE
        networks = [stack.network(best.weights.draw(), at * own) for at in draws]
    truth = examples.data.truth[np.concatenate(plan.held)]
    _report(examples, best.outputs.numpy().mean(axis=0), truth)
    decoder = Decoder(setup.head, setup.centre, setup.scale, best.correction)
    members = [
        TorchMember(f"member {at}", Predictor(setup.encoder.cpu(), it, decoder).eval(), _HINTS)
        for at, it in enumerate(networks)
    ]
    if recipe.method == MC_DROPOUT:
        members = dropout_members(members[0], recipe.members, recipe.seed)
    noise = best.correction.floor * setup.scale**2 if setup.head is Head.MEAN else None
    return Trained(setup.head, members, None if noise is None else tuple(noise.tolist()))


def _report(examples: Examples, answers: Floats, truth: Array) -> None:
    lead = "On held-out rows, a single network"
    if examples.classes:
        accuracy = np.mean(answers.argmax(axis=1) == truth)
        guess = np.bincount(truth).max() / len(truth)
        log.info(
            "%s is %.1f%% right (the commonest class: %.1f%%).", lead, 100 * accuracy, 100 * guess
        )
        return
    everything = examples.data.truth
    means = answers[:, : truth.shape[1]] * everything.std(axis=0) + everything.mean(axis=0)
    for name, own, errors in zip(examples.targets, truth.T, (truth - means).T, strict=True):
        rmse = np.sqrt(np.mean(errors**2))
        log.info("%s has RMSE %.4g for %s (its mean: %.4g).", lead, rmse, quoted(name), own.std())
