"""Finds several members in one checkpoint, or in one of torchensemble's models."""

import re
from dataclasses import replace

from torch import Tensor, nn

from demur.errors import ExportError
from demur_export.members.pytorch.checkpoints import Checkpoint, Weights
from demur_export.members.pytorch.weights import fits

_SUMS = re.compile(r"((Soft)?GradientBoosting|Fusion)(Classifier|Regressor)")
_NUMBERED = re.compile(r"(?:model\.)?estimators_\.\d+\.|(?:[a-z_]+\.)?\d+\.")


def estimators_of(given: object) -> list[nn.Module] | None:
    """Their model returns only the average."""
    packages = {it.__module__ for it in type(given).__mro__}
    if not any(it.startswith("torchensemble.") for it in packages):
        return None
    for kind in type(given).__mro__:
        require_independent(kind.__name__)
    return list(getattr(given, "estimators_", ()))


def require_independent(name: str) -> None:
    """`name` is a torchensemble class's name, or that of its saved file, which starts the same."""
    if _SUMS.match(name):
        raise ExportError(
            "The estimators of a boosted or fused ensemble are trained as parts of one sum, so "
            "their disagreement means nothing. Use a voting, bagging, snapshot or adversarial one."
        )


def checkpoints_in(saved: Checkpoint, module: nn.Module) -> list[Checkpoint]:
    """One for each member, where the weights of many `module`s are stacked or numbered."""
    if fits(module, saved):
        return [saved]
    # stack_module_state gives a pair, whose keys tell the parameters from the buffers.
    merged = {name.partition(".")[2]: it for name, it in saved.weights.items()}
    merged = merged if len(merged) == len(saved.weights) else {}
    for parts in (_unstacked(saved.weights), _unstacked(merged), _numbered(saved)):
        if len(parts) > 1 and all(fits(module, it) for it in parts):
            return parts
    return [saved]


def _unstacked(weights: Weights) -> list[Checkpoint]:
    lengths = {it.shape[:1] if isinstance(it, Tensor) else () for it in weights.values()}
    (count,) = (lengths.pop() or (0,)) if len(lengths) == 1 else (0,)
    return [Checkpoint({name: it[at] for name, it in weights.items()}) for at in range(count)]


def _numbered(saved: Checkpoint) -> list[Checkpoint]:
    prefixes = dict.fromkeys(it[0] for it in map(_NUMBERED.match, saved.weights) if it)
    return [
        replace(saved, weights={k: it for k, it in saved.weights.items() if k.startswith(prefix)})
        for prefix in prefixes
    ]
