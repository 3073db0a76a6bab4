"""Trains deterministic members from labelled rows, by any of the methods."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from demur.arrays import Array, Floats, Ints
from demur.errors import DemurError, TrainingError, cause
from demur.evaluation.adversarial import value_ranges
from demur.heads.head import HeadSettings, HeadType, OutputNames
from demur_export.members.member import InputHint
from demur_export.members.pytorch.dropout import dropout_members
from demur_export.members.pytorch.torch_member import TorchMember
from demur_export.training import validation
from demur_export.training.examples import TrainingSet
from demur_export.training.networks import loop
from demur_export.training.networks.encoder import Encoder
from demur_export.training.networks.network import MOST_EMBEDDED, Network, distinct_values
from demur_export.training.networks.objective import Decoder, objective_for
from demur_export.training.networks.stack import Stack
from demur_export.training.recipe import BAYES, ENSEMBLE, MC_DROPOUT, Recipe

_DROPOUT = 0.1
_TRIAL_CHECKS = 7  # where a full run has 50
_SHARP_CHECKS = 18  # it learns in fewer steps, and each costs more
_CLEAN = 0.5  # a target is clean if less than this share of its variance stays unexplained
_CLEAR_LEAD = 0.05  # nats
_HINTS = [InputHint("x"), InputHint("gaps", required=False)]


@dataclass(frozen=True)
class TrainedMembers:
    """The members, ready to convert."""

    head: HeadType
    head_settings: HeadSettings
    members: list[TorchMember]


class EncodedNetwork(nn.Module):
    """A network between its encoder and decoder: it takes raw values, and answers in real units."""

    def __init__(self, encoder: nn.Module, network: nn.Module, decoder: Decoder) -> None:
        super().__init__()
        self.encoder = encoder
        self.network = network
        self.decoder = decoder

    def forward(self, x: Tensor, gaps: Tensor | None = None) -> Tensor:
        rows = x.flatten(1) if gaps is None else torch.cat([x, gaps], 1)
        answers: Tensor = self.decoder(self.network(self.encoder(rows)))
        return answers


class Trainer:
    """Prepares the rows on the training device, and builds the networks that learn from them."""

    def __init__(self, examples: TrainingSet, recipe: Recipe) -> None:
        schema = examples.schema
        data = examples.data
        self._recipe = recipe
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        names = OutputNames(examples.targets, examples.classes or ())
        self.objective = objective_for(names, data.truth, recipe.method)
        self._outputs = self.objective.width
        self._scaler = Encoder(schema, data.rows)
        self.encoder = nn.Sequential(self._scaler).to(self.device)
        shape = schema.inputs[0].shape
        if recipe.factory and len(shape) > 1:
            self.encoder.append(nn.Unflatten(-1, shape))
        attack = None
        if recipe.adversarial:
            ranges = np.pad(value_ranges(data.rows, schema), (0, len(schema.imputation)))
            attack = self._on_device(recipe.adversarial * ranges)
        rows = self._on_device(schema.filled(data.rows))
        self.problem = loop.Problem(
            objective=self.objective,
            rows=rows,
            truth=self.objective.learned_truth().to(self.device),
            encode=self.encoder,
            attack=attack,
            samples=recipe.method != ENSEMBLE,
        )

    def choose(self, held: list[Ints], random: np.random.Generator) -> tuple[bool, loop.ScoutPlan]:
        """Decides by a short trial of both kinds whether the network is to be sharp.

        Measured tables often have steps, but what can follow those fits a smooth law badly.
        """
        usual = self._recipe.factory is None and self._recipe.method == ENSEMBLE
        if usual and 0 < self._scaler.quantity_count <= MOST_EMBEDDED:
            # Averaging cancels much of a sharp network's error, so a lone scout would misjudge it.
            trial = loop.ScoutPlan(held[: (len(held) + 1) // 2], twins=2, checks=_TRIAL_CHECKS)
            scouts = len(trial.scouts)
            smooth = loop.fit(self.stack(scouts, sharp=False), self.problem, trial, random)
            sharp = loop.fit(self.stack(scouts, sharp=True), self.problem, trial, random)
            # On a clean target the smooth one is still learning when the trial ends.
            lead = _CLEAR_LEAD if smooth.unexplained < _CLEAN else 0
            if sharp.correction.loss < smooth.correction.loss - lead:
                return True, replace(trial, checks=_SHARP_CHECKS)
        return False, loop.ScoutPlan(held)

    def stack(self, count: int, sharp: bool) -> Stack:
        """Builds `count` new networks, to be trained as one."""
        distinct = []
        if sharp:
            columns = self.encoder(self.problem.rows).T[: self._scaler.quantity_count]
            distinct = list(map(distinct_values, columns.cpu().numpy()))
        networks = [self._network(distinct) for _ in range(count)]
        return Stack(networks, self._recipe.method == BAYES, self.device)

    def _network(self, distinct: list[Floats]) -> nn.Module:
        recipe = self._recipe
        inputs = self._scaler.width
        if recipe.factory is None:
            dropout = _DROPOUT if recipe.method == MC_DROPOUT else 0.0
            return Network(
                inputs,
                self._outputs,
                quantities=self._scaler.quantity_count,
                dropout=dropout,
                distinct=distinct,
            )
        network: nn.Module = recipe.factory(inputs, self._outputs).to(self.device)
        with torch.no_grad():
            shape = network.eval()(self.encoder(self.problem.rows[:3])).shape
        if shape != (3, self._outputs):
            raise TrainingError(
                f"The module returns shape {list(shape)} for 3 rows. Return [3, {self._outputs}]."
            )
        return network

    def _on_device(self, values: Array) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.device)


def train_members(examples: TrainingSet, recipe: Recipe) -> TrainedMembers:
    """Trains the members, and leaves the caller's random numbers as they were."""
    random = np.random.default_rng(recipe.seed)
    held = validation.held_out(examples.data, random)
    with torch.random.fork_rng(), torch.inference_mode(False), torch.enable_grad():
        torch.manual_seed(recipe.seed)
        trainer = Trainer(examples, recipe)
        try:
            sharp, plan = trainer.choose(held, random)
            count = recipe.members if recipe.method == ENSEMBLE else 1
            stack = trainer.stack(count + len(plan.scouts), sharp)
            best = loop.fit(stack, trainer.problem, plan, random)
        except Exception as error:
            if isinstance(error, DemurError) or recipe.factory is None:
                raise
            raise TrainingError(
                f"The module failed: {cause(error).rstrip('.')}. model(inputs, outputs) must build "
                "one that takes a tensor of rows, and returns a tensor with `outputs` columns."
            ) from error
        if recipe.method == ENSEMBLE:
            networks = [stack.network(best.weights.draw(), index) for index in range(count)]
        else:
            # One network was trained. Its members are draws of its weights, or masks added below.
            draws = 1 if recipe.method == MC_DROPOUT else recipe.members
            networks = [stack.network(best.weights.draw(), 0) for _ in range(draws)]
    truth = examples.data.truth[np.concatenate(plan.held)]
    objective = trainer.objective
    objective.report(best.outputs.numpy().mean(axis=0), truth)
    decoder = Decoder(objective, best.correction)
    members = [
        TorchMember(
            f"member {index}",
            EncodedNetwork(trainer.encoder.cpu(), network, decoder).eval(),
            _HINTS,
        )
        for index, network in enumerate(networks)
    ]
    if recipe.method == MC_DROPOUT:
        members = dropout_members(members[0], recipe.members, recipe.seed)
    settings = objective.settings(best.correction)
    return TrainedMembers(head=objective.head, head_settings=settings, members=members)
