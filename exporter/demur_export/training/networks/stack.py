"""Networks of one architecture as a single model, whose weights have a leading axis for each."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from demur_export.training.networks.network import Network

_FIRST_LOG_SPREAD = -5.0
_PRIOR_SPREAD = 0.5

Tensors = Mapping[str, Tensor]


@dataclass(frozen=True)
class Weights:
    """The weights of a stack, each with a leading axis of networks.

    With `log_spreads`, each weight is a Gaussian around its mean, as in Bayes by Backprop.
    """

    means: Tensors
    log_spreads: Tensors
    fixed: Tensors  # buffers, and parameters that the user froze

    @property
    def trained(self) -> list[Tensor]:
        return [*self.means.values(), *self.log_spreads.values()]

    def draw(self) -> dict[str, Tensor]:
        """Samples the weights by the reparameterisation trick, so gradients reach the spreads."""
        drawn = {
            name: self.means[name] + log_spread.exp() * torch.randn_like(log_spread)
            for name, log_spread in self.log_spreads.items()
        }
        return {**self.means, **drawn, **self.fixed}

    def divergence(self) -> Tensor | float:
        """Returns the KL from the weights' Gaussians to the prior, summed over the networks."""
        return sum(
            (
                ((2 * log_spread).exp() + self.means[name] ** 2) / (2 * _PRIOR_SPREAD**2)
                - (log_spread - math.log(_PRIOR_SPREAD) + 0.5)
            ).sum()
            for name, log_spread in self.log_spreads.items()
        )

    def take(self, networks: slice) -> "Weights":
        """Returns a copy of some networks' weights."""

        def copied(tensors: Tensors) -> Tensors:
            return {name: tensor[networks].detach().clone() for name, tensor in tensors.items()}

        return Weights(
            means=copied(self.means), log_spreads=copied(self.log_spreads), fixed=copied(self.fixed)
        )


class Stack:
    """Several networks of one architecture, which run and train as one."""

    def __init__(self, networks: Sequence[nn.Module], bayesian: bool, device: torch.device) -> None:
        self.template = copy.deepcopy(networks[0]).to(device)
        learnt = {name for name, weight in self.template.named_parameters() if weight.requires_grad}
        by_network = [
            dict(network.named_parameters()) | dict(network.named_buffers()) for network in networks
        ]
        # The usual network's buffers are the same for all.
        shared = dict(self.template.named_buffers()) if isinstance(self.template, Network) else {}
        stacked = {
            name: torch.stack([tensors[name].detach() for tensors in by_network]).to(device)
            for name in by_network[0]
            if name not in shared
        }
        means = {name: stacked.pop(name) for name in sorted(learnt)}
        spreads = {name: torch.full_like(mean, _FIRST_LOG_SPREAD) for name, mean in means.items()}
        self.weights = Weights(means=means, log_spreads=spreads if bayesian else {}, fixed=stacked)
        for tensor in self.weights.trained:
            tensor.requires_grad_()
        # Other layers have no batched kernel, or a slower one than taking turns.
        weighted = [
            layer for layer in self.template.modules() if [*layer.parameters(recurse=False)]
        ]
        self._batches = all(isinstance(layer, nn.Linear | nn.LayerNorm) for layer in weighted)

    def run(self, weights: Tensors, x: Tensor) -> Tensor:
        """Returns (networks, rows, outputs), where each network has its own rows in `x`."""

        def call(tensors: Tensors, rows: Tensor) -> Tensor:
            outputs: Tensor = functional_call(self.template, dict(tensors), rows)
            return outputs

        if isinstance(self.template, Network):
            return call(weights, x)
        if self._batches:
            try:
                batched: Tensor = vmap(call, randomness="different")(weights, x)
                return batched
            except RuntimeError:
                self._batches = False
        return torch.stack([call(_one(weights, index), rows) for index, rows in enumerate(x)])

    def network(self, weights: Tensors, index: int) -> nn.Module:
        """Returns one network as an ordinary module, on the CPU and in eval mode."""
        network = copy.deepcopy(self.template).cpu().eval()
        tensors = dict(network.named_parameters()) | dict(network.named_buffers())
        with torch.no_grad():
            for name, tensor in _one(weights, index).items():
                tensors[name].copy_(tensor)
        return network


def _one(weights: Tensors, index: int) -> Tensors:
    return {name: tensor[index] for name, tensor in weights.items()}
