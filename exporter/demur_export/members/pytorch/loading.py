"""Turns whatever the user gave, in memory or on disk, into members."""

import enum
import zipfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn
from torch.export import ExportedProgram

from demur.errors import ExportError, cause
from demur_export.members.axis import MembersAxis
from demur_export.members.pytorch import (
    checkpoints,
    model_code,
    programs,
    pt2_archive,
    several,
    weights,
)
from demur_export.members.pytorch.averages import as_lightning_serves
from demur_export.members.pytorch.copies import private_copy, unwrapped
from demur_export.members.pytorch.isolation import isolated
from demur_export.members.pytorch.leftovers import leftovers, name_lists
from demur_export.members.pytorch.signature import input_hints
from demur_export.members.pytorch.torch_member import TorchMember

T = TypeVar("T")


class Kind(enum.Enum):
    CHECKPOINT = enum.auto()
    SAFETENSORS = enum.auto()
    TORCHSCRIPT = enum.auto()
    PROGRAM = enum.auto()


def load_members(
    members: Sequence[object],
    *,
    models: Sequence[str] = (),
    model_args: Sequence[Mapping[str, Any]] = (),
    allow_pickle: bool = False,
    axis: MembersAxis | None = None,
) -> list[list[TorchMember]]:
    """Each of `members` is a module, an exported program, or the path of a file.

    `models` (FILE.py:CLASS) and `model_args` build the modules that saved weights belong to.
    Each holds one entry for all members, or one for each. With an `axis`, each may hold several.
    """
    specs = _one_each(models, len(members), "--model")
    arguments = _one_each(model_args, len(members), "--model-args")
    with isolated():
        loaded = [
            _from_file(Path(given), spec, args or {}, allow_pickle, bool(axis))
            if isinstance(given, str | PathLike)
            else _from_memory(given, index)
            for index, (given, spec, args) in enumerate(zip(members, specs, arguments, strict=True))
        ]
    # Where a file or a model held several modules, each is one member.
    return [[replace(it, axis=axis if len(own) == 1 else None) for it in own] for own in loaded]


def _one_each(given: Sequence[T], members: int, flag: str) -> Sequence[T | None]:
    if len(given) == members:
        return given
    if len(given) > 1:
        raise ExportError(
            f"{flag} is given {len(given)} times for {members} PyTorch members. "
            "Give it once for all, or once for each in order."
        )
    return [given[0] if given else None] * members


def _from_memory(given: object, index: int) -> list[TorchMember]:
    if isinstance(given, ExportedProgram):
        return [programs.as_member(f"member {index} (ExportedProgram)", given)]
    if not isinstance(given, nn.Module):
        raise ExportError(
            f"member {index} is of type {type(given).__name__}. "
            "Pass a torch.nn.Module with its weights loaded, or the path of a file."
        )
    module = unwrapped(given)
    name = getattr(module, "original_name", type(module).__name__)
    return _from_module(f"member {index} ({name})", module)


def _from_module(label: str, module: nn.Module) -> list[TorchMember]:
    if (estimators := several.estimators_of(module)) is not None:
        parts = (_from_module(f"{label}, estimator {at}", it) for at, it in enumerate(estimators))
        return [member for own in parts for member in own]
    module = private_copy(label, module)
    return [TorchMember(label, module, input_hints(label, module))]


def _beside(
    members: list[TorchMember], saved: checkpoints.Checkpoint, used: Collection[str]
) -> list[TorchMember]:
    """Notes what else their checkpoint holds."""
    unused, names = leftovers(saved, used), name_lists(saved)
    return [replace(member, unused=unused, name_lists=names) for member in members]


def _from_file(
    path: Path,
    spec: str | None,
    arguments: Mapping[str, Any],
    allow_pickle: bool,
    may_hold_several: bool,
) -> list[TorchMember]:
    try:
        kind = _kind(path)
        if kind is Kind.PROGRAM:
            return [programs.as_member(path.name, pt2_archive.read(path, allow_pickle))]
        if kind is Kind.TORCHSCRIPT:
            script = torch.jit.load(path, map_location="cpu")  # type: ignore[no-untyped-call]
            return _from_module(path.name, script)
        with model_code.imported(spec) as code:
            if kind is Kind.SAFETENSORS:
                saved = checkpoints.read_safetensors(path)
            else:
                saved = checkpoints.read(path, allow_pickle, code.module if code else None)
            if saved.module is not None:
                return _beside(_from_module(path.name, saved.module), saved, ())
            if code is None:
                raise ExportError(
                    f"{path.name} holds weights but no architecture. "
                    "Name the class with --model FILE.py:CLASS."
                )
            saved = as_lightning_serves(saved)
            build = partial(code.build, path.name, arguments)
            parts = several.checkpoints_in(saved, build()) if may_hold_several else [saved]
            if len(parts) > 1:
                several.require_independent(path.name)
            found = []
            for at, part in enumerate(parts):
                label = f"{path.name}, member {at}" if len(parts) > 1 else path.name
                module, used = weights.load_strictly(label, code.name, build, part)
                found += _beside(_from_module(label, module), part, set(used))
        # The file is imported anew, in case it draws something as it loads.
        with model_code.imported(spec) as code:
            assert code
            build = partial(code.build, path.name, arguments)
            build()  # in case it sets a seed as it loads, which only a first build would follow
            twin, _ = weights.load_strictly(found[0].label, code.name, build, parts[0])
            found[0] = replace(found[0], twin=_from_module(path.name, twin)[0].module)
        return found
    except ExportError:
        raise
    except Exception as error:
        reason = getattr(error, "strerror", None) or cause(error, 160).split(". ")[0]
        raise ExportError(
            f"{path.name} can't be read: {reason.rstrip('.')}. Give a whole file, as written by "
            "torch.save, safetensors, torch.jit.save or torch.export.save."
        ) from error


def _kind(path: Path) -> Kind:
    """Goes by content, because people call all of these `.pt`."""
    with path.open("rb") as file:
        start = file.read(9)
    if not start.startswith(b"PK\x03\x04"):
        # A safetensors file opens with eight bytes of length, then JSON.
        return Kind.SAFETENSORS if start[8:] == b"{" else Kind.CHECKPOINT
    with zipfile.ZipFile(path) as archive:
        names = {name.split("/", 1)[-1] for name in archive.namelist()}
    if names & {"archive_format", "serialized_exported_program.json"}:
        return Kind.PROGRAM
    return Kind.TORCHSCRIPT if "constants.pkl" in names else Kind.CHECKPOINT
