"""Finds a running average of the weights, where a checkpoint keeps one without their names."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from demur.errors import ExportError, quoted
from demur_export.members.pytorch.checkpoints import Checkpoint

# What optimizers keep for each weight: averages of gradients, and not of weights.
_OF_GRADIENTS = re.compile(
    r"exp_|moment|grad|square|sq$|delta|velocit|fisher|hess|prev|step|mask|^(sum|[mvs]\d?|[mn]u)$"
)
_TRAINERS_OWN = ("current_model_state.", "averaging_state.")


def as_lightning_serves(checkpoint: Checkpoint) -> Checkpoint:
    """Its weight averaging puts the average in `state_dict`, and the trainer's copy beside it."""
    if not all(any(key.startswith(own) for key in checkpoint.weights) for own in _TRAINERS_OWN):
        return checkpoint
    weights = checkpoint.weights.items()
    return replace(
        checkpoint,
        weights={key: value for key, value in weights if not key.startswith(_TRAINERS_OWN)},
    )


def refuse_second_set(
    label: str, module: nn.Module, checkpoint: Checkpoint, used: Collection[str]
) -> None:
    """`module` has been loaded from the `used` keys."""
    parameters = list(module.parameters())
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    floats = [value for value in module.state_dict().values() if _is_floats(value)]
    for place, tensors in _sets(checkpoint, used).items():
        for own in (parameters, trained, floats):
            if _could_replace(tensors, own):
                raise ExportError(
                    f"{label} holds more than one set of weights: {quoted(place)} lists another "
                    "without their names, as a running average does. Copy the set to serve into "
                    "the model, as with ema.copy_to, and save only its state dict."
                )


def _sets(checkpoint: Checkpoint, used: Collection[str]) -> dict[str, list[Tensor]]:
    """The unused tensors, by the list or mapping that holds them, or by their name in entries."""
    found = defaultdict(list)
    for key, value in checkpoint.weights.items():
        if key in used or not _is_floats(value):
            continue
        *owners, name = key.split(".")
        if len(owners) > 1 and owners[-1].isdecimal() and not name.isdecimal():
            place = ".".join([*owners[:-1], "*", name])
        else:
            place, name = ".".join(owners) or name, (owners or [name])[-1]
        if not _OF_GRADIENTS.search(name.lower()):
            found[place].append(value)
    return found


def _could_replace(tensors: Sequence[Tensor], own: Sequence[Tensor]) -> bool:
    """Whether they have those shapes, or are all of them in one vector, with other values."""

    def shapes(values: Sequence[Tensor]) -> Counter[torch.Size]:
        return Counter(value.shape for value in values if value.ndim)

    def joined(values: Sequence[Tensor]) -> Tensor:
        return torch.cat([value.detach().float().flatten() for value in values if value.ndim])

    if not shapes(own):
        return False
    flat = len(own) > 1 and list(shapes(tensors).elements()) == [joined(own).shape]
    fits = flat or shapes(tensors) == shapes(own)
    return fits and not torch.equal(joined(tensors), joined(own))


def _is_floats(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()
