"""Weights that are computed from others: weight norm, spectral norm, pruning and the like.

Each has an old spelling and a new one, and is often applied after the class has been built. So
where a checkpoint and its class spell a weight differently, both are reduced to the plain weight.
"""

import contextlib
import re
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrizations, parametrize, prune

from demur.errors import ExportError, quoted
from demur_export.members.pytorch.checkpoints import Weights

_NEW_STYLE = re.compile(r"(.*?)parametrizations\.(\w+)\.(.+)")
_OLD_STYLE = re.compile(r"(.*?)(\w+)_(g|v|u|orig|mask)")
_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


class _Weight(NamedTuple):
    layer: str
    name: str

    @property
    def key(self) -> str:
        return f"{self.layer}{self.name}"


def reconciled(label: str, module: nn.Module, saved: Weights) -> Weights:
    """Returns the saved weights as `module` takes them. It may lose its reparametrisations."""
    in_module = _parts_by_weight(module.state_dict())
    in_checkpoint = _parts_by_weight(saved)
    layers = dict(module.named_modules())
    weights = dict(saved)
    for weight in in_module | in_checkpoint:
        layer = layers.get(weight.layer.removesuffix("."))
        if layer is None or not hasattr(layer, weight.name):
            continue
        parts = in_checkpoint.get(weight, {})
        if parts.keys() == in_module.get(weight, {}).keys() or not (parts or weight.key in saved):
            continue
        if parts:
            tensors = {part: weights.pop(key) for part, key in parts.items()}
            weights[weight.key] = _computed(label, weight, layer, tensors)
        _make_plain(layer, weight.name)
    return weights


def plain_names(weights: Weights) -> set[str]:
    """Returns the keys as they would be with no reparametrisation."""
    by_weight = _parts_by_weight(weights)
    parts = {key for keys in by_weight.values() for key in keys.values()}
    return (weights.keys() - parts) | {weight.key for weight in by_weight}


def fix_computed_weights(module: nn.Module) -> None:
    """Replaces computed weights by their values, since some of those steps have no ONNX form."""
    for layer in list(module.modules()):
        if parametrize.is_parametrized(layer):
            values = {name: getattr(layer, name).detach() for name in layer.parametrizations}  # type: ignore[union-attr]
            # torch's own removal changes the layer's class, which the user's module shares.
            layer.__class__ = parametrize.type_before_parametrizations(layer)
            del layer.parametrizations
            for name, value in values.items():
                layer.register_parameter(name, nn.Parameter(value))


def _parts_by_weight(weights: Weights) -> dict[_Weight, dict[str, str]]:
    """Returns, for each computed weight, the key of each of its parts."""
    by_weight: dict[_Weight, dict[str, str]] = {}
    for weight, part, key in _spelt(weights):
        by_weight.setdefault(weight, {})[part] = key
    # A layer may well have a `weight_mask` or a `bias_v` of its own.
    return {
        weight: parts
        for weight, parts in by_weight.items()
        if parts.keys() >= {"g", "v"} or any(part.startswith("orig") for part in parts)
    }


def _spelt(weights: Weights) -> Iterator[tuple[_Weight, str, str]]:
    for key in weights:
        if match := _NEW_STYLE.fullmatch(key) or _OLD_STYLE.fullmatch(key):
            yield _Weight(match[1], match[2]), match[3], key


def _computed(label: str, weight: _Weight, layer: nn.Module, parts: dict[str, Tensor]) -> Tensor:
    """Returns the weight that these parts give in eval mode."""
    match sorted(parts):
        case [("g" | "original0") as length, ("v" | "original1") as direction]:
            lengths = parts[length]
            directions = parts[direction]
            axes = [
                axis for axis in range(directions.ndim) if lengths.shape[axis:][:1] in ((), (1,))
            ]
            norms = torch.linalg.vector_norm(directions, dim=axes, keepdim=True)
            return torch.as_tensor(lengths * directions / (norms if axes else directions.abs()))
        case ["mask", "orig"]:
            return parts["orig"] * parts["mask"]
        case ["orig" as raw, "u" as left, "v" as right] | [
            "0._u" as left,
            "0._v" as right,
            "original" as raw,
        ]:
            matrix = parts[raw].transpose(0, int(isinstance(layer, _TRANSPOSED))).flatten(1)
            return parts[raw] / (parts[left] @ matrix @ parts[right])
        case ["0.base", "original"]:
            orthogonal = _orthogonal(parts)
            if orthogonal is not None:
                return orthogonal
    raise ExportError(
        f"{label} computes {quoted(weight.key)} by a function that a checkpoint doesn't name. "
        "Register it inside the class, or call parametrize.remove_parametrizations before saving."
    )


def _orthogonal(parts: dict[str, Tensor]) -> Tensor | None:
    """Computes an orthogonal weight by torch's default map.

    Only Householder's map leaves a mark, so a square weight stays unknown.
    """
    raw = parts["original"]
    if raw.shape[-1] == raw.shape[-2] or not (raw.diagonal(dim1=-2, dim2=-1).abs() > 0.5).all():
        return None
    stand_in = nn.Module()
    stand_in.weight = nn.Parameter(torch.ones_like(raw))
    parametrizations.orthogonal(stand_in)
    stand_in.load_state_dict({f"parametrizations.weight.{name}": parts[name] for name in parts})
    return stand_in.weight.detach()


def _make_plain(layer: nn.Module, name: str) -> None:
    removers = (
        parametrize.remove_parametrizations,
        nn.utils.remove_weight_norm,
        nn.utils.remove_spectral_norm,
        prune.remove,
    )
    for remove in removers:
        with contextlib.suppress(ValueError):  # the layer has none of this kind
            remove(layer, name)
    # Removing an old spectral norm leaves behind the hook that asks for its keys.
    for key, hook in list(layer._load_state_dict_pre_hooks.items()):
        if type(getattr(hook, "hook", hook)).__name__ == "SpectralNormLoadStateDictPreHook":
            del layer._load_state_dict_pre_hooks[key]
