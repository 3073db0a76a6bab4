"""Reads the tensors out of a checkpoint, without running anything that it names."""

import pickle
import re
import zipfile
from collections import OrderedDict, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import safetensors.torch
import torch
from torch import nn

from demur.errors import ExportError

Weights = dict[str, Any]
Place = tuple[str, ...]
_MAX_DEPTH = 6


# What training loops save beside a model, and no answer depends on.
_BOOKKEEPING = re.compile(
    r"optim|\bopt\b|sched|rng|callbacks|loops|loss|criterion|epoch|step|n_averaged|initted", re.I
)
_RECORDS = re.compile(r"random|numpy|history|metric|acc|score|ind(ex|ices)|idx", re.I)
_SCALING = re.compile(
    r"(?<![a-z])(means?|mu|stds?|sigma|scal(es?|ers?|ing)|shift|offset|cent(er|re)|temperature"
    r"|normali[sz]\w+|preprocess\w*|(x|y|data|target|features?|input)_?(min|max)s?"
    r"|(min|max)_?(x|y|vals?|values?)|mins?$|max(es|s)?$)(?![a-z])",
    re.I,
)
_FITTED = re.compile(r"^(numpy|pandas|sklearn)\.|scaler|normali[sz]e|standardi[sz]e", re.I)
_NUMPY_NUMBER = re.compile(r"numpy\..*(scalar|float\d+|int\d+)$")


@dataclass(frozen=True)
class Checkpoint:
    """A file's contents, each by its dotted place in it."""

    weights: Weights
    others: dict[str, object] = field(default_factory=dict)  # whatever is no tensor
    versions: dict[str, object] = field(default_factory=dict)  # by layer, as torch records them
    module: nn.Module | None = None  # if one was pickled whole


def read_safetensors(path: Path) -> Checkpoint:
    return Checkpoint(dict(safetensors.torch.load_file(path)))


def read(path: Path, allow_pickle: bool, code: ModuleType | None) -> Checkpoint:
    """Reads a file written by torch.save. Pickled classes are looked up in `code`, if allowed."""
    try:
        checkpoint = _as_checkpoint(_read_weights_only(path))
    except pickle.UnpicklingError:
        if not zipfile.is_zipfile(path) and not _starts_as_pickle(path):
            raise ValueError("it is in no format of PyTorch's") from None
        checkpoint = Checkpoint({})
    # Beside a pickled module there may be an optimizer's tensors, which are not the weights.
    if allow_pickle and not any("weight" in key for key in checkpoint.weights):
        checkpoint = _as_checkpoint(_unpickle(path, code))
    if not checkpoint.weights and checkpoint.module is None:
        offer = (
            ""
            if allow_pickle
            else ", or pass `allow_pickle=True` if you trust the file to run code"
        )
        raise ExportError(
            f"{path.name} holds no plain weights, as when a whole model is pickled. "
            f"Save it with torch.save(model.state_dict(), path){offer}."
        )
    return checkpoint


def _as_checkpoint(saved: object) -> Checkpoint:
    """Sorts a file's contents into weights, their versions, a whole module, and the rest."""
    weights = {}
    others: dict[str, Any] = {}
    versions = {}
    for place, value in _contents(saved):
        key = ".".join(place)
        if isinstance(value, torch.Tensor) or key.endswith("_extra_state"):
            weights[key] = value
        elif isinstance(value, Mapping):
            for layer, version in getattr(value, "_metadata", {}).items():
                versions["".join(f"{part}." for part in (*place, layer) if part)] = version
        elif not isinstance(value, list | tuple):
            others[key] = value
    trained = [
        key
        for key, value in others.items()
        if isinstance(value, nn.Module) and list(value.parameters())
    ]
    module = others.pop(trained[0]) if len(trained) == 1 else None
    return Checkpoint(weights=weights, others=others, versions=versions, module=module)


def _read_weights_only(path: Path) -> object:
    # Hyperparameters name all sorts of classes. Each loads as a placeholder, never as itself.
    refused = []
    if zipfile.is_zipfile(path):
        refused = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    with (
        torch.serialization.safe_globals([(_placeholder(name), name) for name in refused]),
        path.open("rb") as file,
    ):
        return torch.load(file, map_location="cpu", weights_only=True)


def _placeholder(name: str) -> type:
    class Inert:
        def __new__(cls, *_: object) -> Any:
            # Torch's unpickler puts items only into its own choice of containers.
            if "dict" in name.rpartition(".")[2].lower().removesuffix("dictconfig"):
                return OrderedDict()
            if name.endswith(("deque", "list", "List")):
                return []
            return super().__new__(cls)

        def __setstate__(self, state: object) -> None:
            """Drops the state."""

    Inert.__module__, _, Inert.__name__ = name.rpartition(".")
    return Inert


def _starts_as_pickle(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(1) == pickle.PROTO


def _unpickle(path: Path, code: ModuleType | None) -> object:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            # A training script pickles its classes as those of __main__.
            if module == "__main__" and hasattr(code, name):
                return getattr(code, name)
            return super().find_class(module, name)

    reader = SimpleNamespace(__name__="pickle", Unpickler=Unpickler, load=pickle.load)
    try:
        return torch.load(path, map_location="cpu", pickle_module=reader, weights_only=False)
    except (AttributeError, ImportError) as error:
        raise ExportError(
            f"{path.name} needs code that isn't here: {str(error).split(' on <')[0]}. "
            'Name the file that defines its class with `model="FILE.py:CLASS"`.'
        ) from error


def _contents(value: object, place: Place = ()) -> Iterator[tuple[Place, object]]:
    """Yields a value and everything nested inside it, each with its place."""
    yield place, value
    # A module's extra state is part of its weights, and may be of any type.
    whole = place and place[-1].endswith("_extra_state")
    if isinstance(value, Mapping | list | tuple) and len(place) < _MAX_DEPTH and not whole:
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _contents(item, (*place, str(key)))


def unused_entries(checkpoint: Checkpoint, used: Collection[str]) -> list[str]:
    """Names what a checkpoint holds beside the member, and its answers may depend on.

    Any tensor, array or fitted transformer counts. A plain number needs a telling name.
    """
    places = [place for place in checkpoint.weights if place not in used]
    places += [place for place, value in checkpoint.others.items() if _may_scale(place, value)]
    # Mixed precision's GradScaler is usually saved as "scaler" too.
    of_gradients = tuple(
        place.removesuffix("growth_factor")
        for place in checkpoint.others
        if place.endswith(".growth_factor")
    )
    return [
        place
        for place in places
        if not _BOOKKEEPING.search(place) and not place.startswith(of_gradients)
    ]


def _may_scale(place: str, value: object) -> bool:
    if value is None or isinstance(value, bool | str):
        return False
    kind = f"{type(value).__module__}.{type(value).__name__}"
    fitted = _FITTED.search(kind) and not _NUMPY_NUMBER.match(kind) and not _RECORDS.search(place)
    return bool(fitted or _SCALING.search(place))


def name_lists(checkpoint: Checkpoint) -> dict[str, tuple[str, ...]]:
    """Returns, by place, each list of texts and each mapping such as class_to_idx, in order."""
    by_owner = defaultdict[str, dict[int, str]](dict)
    for place, value in checkpoint.others.items():
        owner, _, key = place.rpartition(".")
        if isinstance(value, str) and key.isdecimal():
            by_owner[owner][int(key)] = value
        elif type(value) is int:
            by_owner[owner][value] = key
    return {
        owner: tuple(names[index] for index in range(len(names)))
        for owner, names in by_owner.items()
        if names.keys() == set(range(len(names)))
    }
