"""Finds a module's weights among a checkpoint's keys, and loads all of them or none."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

import torch
from torch import nn

from demur.errors import ExportError, cause, quoted
from demur_export.members.pytorch.averages import refuse_second_set
from demur_export.members.pytorch.checkpoints import Checkpoint, Weights
from demur_export.members.pytorch.reparametrised import plain_names, reconciled

# What DataParallel, AveragedModel and torch.compile put into keys.
_WRAPPERS = ("module", "_orig_mod")
# BatchNorm reads this only in training, and averaging often leaves it out.
_COUNTER = "num_batches_tracked"
# AveragedModel's count of updates, which stays behind when `module.` is taken off by hand.
_UPDATES = "n_averaged"


@dataclass(frozen=True)
class _Candidate:
    prefix: str
    places: dict[str, str]  # in the checkpoint, by the module's name for each

    def weights(self, checkpoint: Checkpoint) -> Weights:
        return {name: checkpoint.weights[place] for name, place in self.places.items()}


def load_strictly(
    label: str, model: str, build: Callable[[], nn.Module], checkpoint: Checkpoint
) -> tuple[nn.Module, Collection[str]]:
    """The module with its weights, and their places in the checkpoint.

    Torch judges what fits, since a module may rename or convert the weights that it is given.
    """
    module = build()
    counters = {
        name: value for name, value in module.state_dict().items() if name.endswith(_COUNTER)
    }
    loaded, faults = [], []
    sets: dict[frozenset[str], str] = {}  # of weights that would do, with their prefixes
    for at, candidate in enumerate(_candidates(module.state_dict(), checkpoint)):
        module = build() if at else module  # a failed load leaves some weights behind
        found = reconciled(label, module, candidate.weights(checkpoint))
        wanted = {
            name: value for name, value in module.state_dict().items() if name not in counters
        }
        needed = {name: value for name, value in found.items() if name in wanted}
        try:
            _load(module, counters | found, candidate.prefix, checkpoint)
        except Exception as error:
            faults.append(_misfit(wanted | counters, counters | found) or _reason(error))
            if not wanted or _misfit(wanted, needed):
                continue
        else:
            loaded.append((module, candidate.places.values()))
        places = (candidate.places.get(name, candidate.prefix + name) for name in needed or found)
        sets.setdefault(frozenset(places), candidate.prefix)
    if len(sets) > 1:
        both = " and ".join(quoted(prefix + "*") for prefix in list(sets.values())[:2])
        raise ExportError(
            f"{label} holds more than one set of weights for {model}: {both}. Save the one "
            "to serve with torch.save(model.state_dict(), path), or name the class that holds "
            "them all with --model. If each is a member, give --members-axis 0."
        )
    if not loaded and any("shadow_params." in place for place in checkpoint.weights):
        raise ExportError(
            f"{label} lists averaged weights without their names. Copy them into the model, as "
            "with ema.copy_to, and save its state dict."
        )
    if not loaded:
        raise ExportError(
            f"{label} doesn't fit {model}: {faults[0]}. "
            "Give the --model and --model-args that it was trained with."
        )
    module, used = loaded[0]
    refuse_second_set(label, module, checkpoint, set(used))
    return module, used


def fits(module: nn.Module, checkpoint: Checkpoint) -> bool:
    """Whether it has a weight of the right shape for each of the module's, and no other."""

    def counted(weights: Weights) -> Weights:
        return {name: it for name, it in weights.items() if not name.endswith(_COUNTER)}

    wanted = module.state_dict()
    found = [it.weights(checkpoint) for it in _candidates(wanted, checkpoint)]
    return sum(not _misfit(counted(wanted), counted(it)) for it in found) == 1


def _candidates(names: Weights, checkpoint: Checkpoint) -> list[_Candidate]:
    """The prefixes under which most of the names are found, from the outside in."""
    saved = checkpoint.weights
    prefixes = {key[: at + 1] for key in saved for at, mark in enumerate(key) if mark == "."}
    own_names = {_bare(name): name for name in names}
    counted = {name for name in plain_names(names) if not name.endswith(_COUNTER)}

    def matched(candidate: _Candidate) -> int:
        return len(counted & plain_names(candidate.places))

    by_keys: dict[frozenset[str], _Candidate] = {}
    for prefix in sorted({"", *prefixes}, key=lambda it: (it.count("."), it)):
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
    return [it for count, it in matches if count == most and (most or it.prefix.count(".") < 2)]


def _load(module: nn.Module, found: Weights, prefix: str, checkpoint: Checkpoint) -> None:
    state = OrderedDict(found)
    state._metadata = {  # type: ignore[attr-defined]
        _bare(layer.removeprefix(prefix)).removesuffix("."): version
        for layer, version in checkpoint.versions.items()
        if layer.startswith(prefix)
    }
    if _in_float64(found.values()):
        module.double()
    module.load_state_dict(state)


def _reason(error: Exception) -> str:
    """Torch's first line is a heading."""
    lines = str(error).strip().splitlines()
    return (lines[1].strip()[:200] if len(lines) > 1 else cause(error)).rstrip(".: ")


def _bare(key: str) -> str:
    *owners, name = key.split(".")
    return ".".join([*(owner for owner in owners if owner not in _WRAPPERS), name])


def _same_shape(wanted: object, found: object) -> bool:
    if not isinstance(wanted, torch.Tensor) or nn.parameter.is_lazy(wanted):
        return True
    return isinstance(found, torch.Tensor) and wanted.shape == found.shape


def _misfit(wanted: Weights, found: Weights) -> str:
    faults = []
    if missing := [name for name in wanted if name not in found]:
        faults.append(f"it lacks {_some(missing)}")
    if extra := [name for name in found if name not in wanted]:
        faults.append(f"the class has no place for {_some(extra)}")
    if faults:
        return ", and ".join(faults)
    for name, value in wanted.items():
        if not _same_shape(value, found[name]):
            return f"{quoted(name)} has shape {tuple(found[name].shape)}, not {tuple(value.shape)}"
    return ""


def _some(names: Collection[str]) -> str:
    first = quoted(next(iter(names)))
    return first if len(names) == 1 else f"{first} and {len(names) - 1} more"


def _in_float64(values: Iterable[object]) -> bool:
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    return {tensor.dtype for tensor in tensors if tensor.is_floating_point()} == {torch.float64}
