"""Finds a module's weights among a checkpoint's keys, and loads all of them or none."""

import re
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from demur.errors import ExportError, cause, quoted
from demur_export.members.pytorch.checkpoints import Checkpoint, Weights
from demur_export.members.pytorch.reparametrised import plain_names, reconciled

# What DataParallel, AveragedModel and torch.compile put into keys.
_WRAPPERS = ("module", "_orig_mod")
# BatchNorm reads this only in training, and averaging often leaves it out.
_COUNTER = "num_batches_tracked"
# AveragedModel's count of updates, which stays behind when `module.` is taken off by hand.
_UPDATES = "n_averaged"


# What optimizers keep for each weight: averages of gradients, and not of weights.
_OF_GRADIENTS = re.compile(
    r"exp_|moment|grad|square|sq$|delta|velocit|fisher|hess|prev|step|mask|^(sum|[mvs]\d?|[mn]u)$"
)
_TRAINERS_OWN = ("current_model_state.", "averaging_state.")


@dataclass(frozen=True)
class _Candidate:
    """The weights under one prefix of a checkpoint's keys."""

    prefix: str
    places: dict[str, str]  # in the checkpoint, by the module's name for each

    def weights(self, checkpoint: Checkpoint) -> Weights:
        return {name: checkpoint.weights[place] for name, place in self.places.items()}


def load_strictly(
    label: str, model: str, build: Callable[[], nn.Module], checkpoint: Checkpoint
) -> tuple[nn.Module, Collection[str]]:
    """Builds the module and loads its weights. Returns it, and their places in the checkpoint.

    Torch judges what fits, since a module may rename or convert the weights that it is given.
    """
    module = build()
    counters = {
        name: value for name, value in module.state_dict().items() if name.endswith(_COUNTER)
    }
    loaded = []
    faults = []
    sets: dict[frozenset[str], str] = {}  # of weights that would do, with their prefixes
    for attempt, candidate in enumerate(_candidates(module.state_dict(), checkpoint)):
        if attempt:
            module = build()  # a failed load leaves some weights behind
        offered = reconciled(label, module, candidate.weights(checkpoint))
        wanted = {
            name: value for name, value in module.state_dict().items() if name not in counters
        }
        needed = {name: value for name, value in offered.items() if name in wanted}
        try:
            _load(module, counters | offered, candidate.prefix, checkpoint)
        except Exception as error:
            faults.append(_misfit(wanted | counters, counters | offered) or _reason(error))
            if not wanted or _misfit(wanted, needed):
                continue
        else:
            loaded.append((module, candidate.places.values()))
        places = (candidate.places.get(name, candidate.prefix + name) for name in needed or offered)
        sets.setdefault(frozenset(places), candidate.prefix)
    if len(sets) > 1:
        both = " and ".join(quoted(prefix + "*") for prefix in list(sets.values())[:2])
        raise ExportError(
            f"{label} holds more than one set of weights for {model}: {both}. Save the one "
            "to serve with torch.save(model.state_dict(), path), or name the class that holds "
            "them all with `model=`. If each is a member, give `members_axis=0`."
        )
    if not loaded and any("shadow_params." in place for place in checkpoint.weights):
        raise ExportError(
            f"{label} lists averaged weights without their names. Copy them into the model, as "
            "with ema.copy_to, and save its state dict."
        )
    if not loaded:
        raise ExportError(
            f"{label} doesn't fit {model}: {faults[0]}. "
            "Give the `model=` and `model_args=` that it was trained with."
        )
    module, used = loaded[0]
    refuse_second_set(label, module, checkpoint, set(used))
    return module, used


def fits(module: nn.Module, checkpoint: Checkpoint) -> bool:
    """Tells whether a checkpoint has a weight of the right shape for each of the module's.

    It may have no others under the same prefix.
    """

    def counted(weights: Weights) -> Weights:
        return {name: value for name, value in weights.items() if not name.endswith(_COUNTER)}

    wanted = module.state_dict()
    offers = [candidate.weights(checkpoint) for candidate in _candidates(wanted, checkpoint)]
    return sum(not _misfit(counted(wanted), counted(offered)) for offered in offers) == 1


def _candidates(names: Weights, checkpoint: Checkpoint) -> list[_Candidate]:
    """Returns the prefixes under which most of the names are found, from the outside in."""
    saved = checkpoint.weights
    prefixes = {key[: index + 1] for key in saved for index, mark in enumerate(key) if mark == "."}
    own_names = {_bare(name): name for name in names}
    counted = {name for name in plain_names(names) if not name.endswith(_COUNTER)}

    def matched(candidate: _Candidate) -> int:
        return len(counted & plain_names(candidate.places))

    by_keys: dict[frozenset[str], _Candidate] = {}
    for prefix in sorted({"", *prefixes}, key=lambda text: (text.count("."), text)):
        under = {key.removeprefix(prefix): key for key in saved if key.startswith(prefix)}
        if _UPDATES not in names:
            under.pop(_UPDATES, None)
        bare = {own_names.get(_bare(name), _bare(name)): key for name, key in under.items()}
        # Where `module` tells two keys apart, it is an attribute's real name.
        distinct = len(bare) == len(under) and len(own_names) == len(names)
        candidate = _Candidate(prefix, bare if distinct else under)
        keys = frozenset(under.values())
        rival = by_keys.get(keys)
        if not rival or matched(candidate) > matched(rival):
            by_keys[keys] = candidate
    matches = [(matched(candidate), candidate) for candidate in by_keys.values()]
    most = max(count for count, _ in matches)
    return [
        candidate
        for count, candidate in matches
        if count == most and (most or candidate.prefix.count(".") < 2)
    ]


def _load(module: nn.Module, offered: Weights, prefix: str, checkpoint: Checkpoint) -> None:
    state = OrderedDict(offered)
    state._metadata = {  # type: ignore[attr-defined]
        _bare(layer.removeprefix(prefix)).removesuffix("."): version
        for layer, version in checkpoint.versions.items()
        if layer.startswith(prefix)
    }
    if _in_float64(offered.values()):
        module.double()
    module.load_state_dict(state)


def _reason(error: Exception) -> str:
    """Returns the cause of a failed load, which torch puts after a line of heading."""
    lines = str(error).strip().splitlines()
    return (lines[1].strip()[:200] if len(lines) > 1 else cause(error)).rstrip(".: ")


def _bare(key: str) -> str:
    """Removes from a key what wrappers such as DataParallel put into it."""
    *owners, name = key.split(".")
    return ".".join([*(owner for owner in owners if owner not in _WRAPPERS), name])


def _same_shape(wanted: object, offered: object) -> bool:
    if not isinstance(wanted, torch.Tensor) or nn.parameter.is_lazy(wanted):
        return True
    return isinstance(offered, torch.Tensor) and wanted.shape == offered.shape


def _misfit(wanted: Weights, offered: Weights) -> str:
    """Says how the offered weights differ from those wanted, or returns "" if they fit."""
    faults = []
    if missing := [name for name in wanted if name not in offered]:
        faults.append(f"it lacks {_some(missing)}")
    if extra := [name for name in offered if name not in wanted]:
        faults.append(f"the class has no place for {_some(extra)}")
    if faults:
        return ", and ".join(faults)
    for name, value in wanted.items():
        if not _same_shape(value, offered[name]):
            return (
                f"{quoted(name)} has shape {tuple(offered[name].shape)}, not {tuple(value.shape)}"
            )
    return ""


def _some(names: Collection[str]) -> str:
    first = quoted(next(iter(names)))
    return first if len(names) == 1 else f"{first} and {len(names) - 1} more"


def _in_float64(values: Iterable[object]) -> bool:
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    return {tensor.dtype for tensor in tensors if tensor.is_floating_point()} == {torch.float64}


def as_lightning_serves(checkpoint: Checkpoint) -> Checkpoint:
    """Drops the trainer's copy of the weights, which Lightning saves beside their average."""
    if not all(
        any(key.startswith(prefix) for key in checkpoint.weights) for prefix in _TRAINERS_OWN
    ):
        return checkpoint
    weights = checkpoint.weights.items()
    return replace(
        checkpoint,
        weights={key: value for key, value in weights if not key.startswith(_TRAINERS_OWN)},
    )


def refuse_second_set(
    label: str, module: nn.Module, checkpoint: Checkpoint, used: Collection[str]
) -> None:
    """Refuses a checkpoint that holds other weights for `module`, beside the `used` keys."""
    parameters = list(module.parameters())
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    floats = [value for value in module.state_dict().values() if _is_floats(value)]
    for place, tensors in _sets(checkpoint, used).items():
        for weights in (parameters, trained, floats):
            if _could_replace(tensors, weights):
                raise ExportError(
                    f"{label} holds more than one set of weights: {quoted(place)} lists another "
                    "without their names, as a running average does. Copy the set to serve into "
                    "the model, as with ema.copy_to, and save only its state dict."
                )


def _sets(checkpoint: Checkpoint, used: Collection[str]) -> dict[str, list[Tensor]]:
    """Groups the unused tensors by the list or mapping that holds them, or by name in entries."""
    sets = defaultdict(list)
    for key, value in checkpoint.weights.items():
        if key in used or not _is_floats(value):
            continue
        *owners, name = key.split(".")
        if len(owners) > 1 and owners[-1].isdecimal() and not name.isdecimal():
            place = ".".join([*owners[:-1], "*", name])
        else:
            place = ".".join(owners) or name
            name = owners[-1] if owners else name
        if not _OF_GRADIENTS.search(name.lower()):
            sets[place].append(value)
    return sets


def _could_replace(tensors: Sequence[Tensor], weights: Sequence[Tensor]) -> bool:
    """Tells whether `tensors` have the weights' shapes, or are all of them joined, but differ."""

    def shapes(values: Sequence[Tensor]) -> Counter[torch.Size]:
        return Counter(value.shape for value in values if value.ndim)

    def joined(values: Sequence[Tensor]) -> Tensor:
        return torch.cat([value.detach().float().flatten() for value in values if value.ndim])

    if not shapes(weights):
        return False
    flat = len(weights) > 1 and list(shapes(tensors).elements()) == [joined(weights).shape]
    fits = flat or shapes(tensors) == shapes(weights)
    return fits and not torch.equal(joined(tensors), joined(weights))


def _is_floats(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()
