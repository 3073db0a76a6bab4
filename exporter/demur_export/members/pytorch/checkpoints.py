"""Reads the tensors out of a checkpoint, without running anything that it names."""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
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
    try:
        checkpoint = _sorted_out(_read_weights_only(path))
    except pickle.UnpicklingError:
        if not zipfile.is_zipfile(path) and not _starts_as_pickle(path):
            raise ValueError("it is in no format of PyTorch's") from None
        checkpoint = Checkpoint({})
    # Beside a pickled module there may be an optimizer's tensors, which are not the weights.
    if allow_pickle and not any("weight" in key for key in checkpoint.weights):
        checkpoint = _sorted_out(_unpickle(path, code))
    if not checkpoint.weights and checkpoint.module is None:
        offer = "" if allow_pickle else ", or pass --allow-pickle if you trust the file to run code"
        raise ExportError(
            f"{path.name} holds no plain weights, as when a whole model is pickled. "
            f"Save it with torch.save(model.state_dict(), path){offer}."
        )
    return checkpoint


def _sorted_out(saved: object) -> Checkpoint:
    weights, others, versions = {}, {}, {}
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
        (key, it)
        for key, it in others.items()
        if isinstance(it, nn.Module) and list(it.parameters())
    ]
    if len(trained) != 1:
        return Checkpoint(weights, others, versions)
    del others[trained[0][0]]
    return Checkpoint(weights, others, versions, trained[0][1])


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
            "Name the file that defines its class with --model FILE.py:CLASS."
        ) from error


def _contents(value: object, place: Place = ()) -> Iterator[tuple[Place, object]]:
    yield place, value
    # A module's extra state is part of its weights, and may be of any type.
    whole = place and place[-1].endswith("_extra_state")
    if isinstance(value, Mapping | list | tuple) and len(place) < _MAX_DEPTH and not whole:
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _contents(item, (*place, str(key)))
