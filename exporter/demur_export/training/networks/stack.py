"""Networks of one architecture as a single model, whose weights have a leading axis for each."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from demur_export.training.networks.default import Network

_FIRST_LOG_SPREAD = -5.0
_PRIOR_SPREAD = 0.5

Tensors = Mapping[str, Tensor]


@dataclass(frozen=True)
class Weights:
    """With `log_spreads`, each weight is a Gaussian around its mean, as in Bayes by Backprop."""

    means: Tensors
    log_spreads: Tensors
    fixed: Tensors  # buffers, and parameters that the user froze

    @property
    def trained(self) -> list[Tensor]:
        return [*self.means.values(), *self.log_spreads.values()]

    def draw(self) -> dict[str, Tensor]:
        """By the reparameterisation trick, so that gradients reach means and spreads."""
        drawn = {
            name: self.means[name] + it.exp() * torch.randn_like(it)
            for name, it in self.log_spreads.items()
        }
        return {**self.means, **drawn, **self.fixed}

    def divergence(self) -> Tensor | float:
        """KL from the weights' Gaussians to the prior, summed over the networks."""
        return sum(
            (
                ((2 * it).exp() + self.means[name] ** 2) / (2 * _PRIOR_SPREAD**2)
                - (it - math.log(_PRIOR_SPREAD) + 0.5)
            ).sum()
            for name, it in self.log_spreads.items()
        )

    def take(self, networks: slice) -> "Weights":
        """A copy."""
        parts = (self.means, self.log_spreads, self.fixed)
        return Weights(*({n: it[networks].detach().clone() for n, it in p.items()} for p in parts))


class Stack:
    def __init__(self, networks: Sequence[nn.Module], bayesian: bool, device: torch.device) -> None:
        self.template = copy.deepcopy(networks[0]).to(device)
        learnt = {name for name, it in self.template.named_parameters() if it.requires_grad}
        own = [dict(it.named_parameters()) | dict(it.named_buffers()) for it in networks]
        # The usual network's buffers are the same for all.
        shared = dict(self.template.named_buffers()) if isinstance(self.template, Network) else {}
        stacked = {
            name: torch.stack([each[name].detach() for each in own]).to(device)
            for name in own[0]
            if name not in shared
        }
        means = {name: stacked.pop(name) for name in sorted(learnt)}
        spreads = {name: torch.full_like(it, _FIRST_LOG_SPREAD) for name, it in means.items()}
        self.weights = Weights(means, spreads if bayesian else {}, stacked)
        for tensor in self.weights.trained:
            tensor.requires_grad_()
        # Other layers have no batched kernel, or a slower one than taking turns.
        weighted = [it for it in self.template.modules() if [*it.parameters(recurse=False)]]
        self._batches = all(isinstance(it, nn.Linear | nn.LayerNorm) for it in weighted)

    def run(self, weights: Tensors, x: Tensor) -> Tensor:
        """(networks, rows, outputs), where each network has its own rows in `x`."""

        def call(own: Tensors, rows: Tensor) -> Tensor:
            outputs: Tensor = functional_call(self.template, dict(own), rows)
            return outputs

        if isinstance(self.template, Network):
            return call(weights, x)
        if self._batches:
            try:
                batched: Tensor = vmap(call, randomness="different")(weights, x)
                return batched
            except RuntimeError:
                self._batches = False
        return torch.stack([call(_one(weights, at), rows) for at, rows in enumerate(x)])

    def network(self, weights: Tensors, index: int) -> nn.Module:
        """One of them as an ordinary module, on the CPU and in eval mode."""
        network = copy.deepcopy(self.template).cpu().eval()
        own = dict(network.named_parameters()) | dict(network.named_buffers())
        with torch.no_grad():
            for name, tensor in _one(weights, index).items():
                own[name].copy_(tensor)
        return network


def _one(weights: Tensors, index: int) -> Tensors:
    return {name: tensor[index] for name, tensor in weights.items()}
