"""Turns whatever the user gave, in memory or on disk, into members."""

import enum
import re
import zipfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from demur.errors import ExportError, cause
from demur_export.members.axis import MembersAxis
from demur_export.members.pytorch import checkpoints, exported_programs, model_code, weights
from demur_export.members.pytorch.adapter import input_hints
from demur_export.members.pytorch.checkpoints import Checkpoint, Weights
from demur_export.members.pytorch.copies import private_copy, unwrapped
from demur_export.members.pytorch.isolation import isolated
from demur_export.members.pytorch.torch_member import TorchMember
from demur_export.members.pytorch.weights import as_lightning_serves

T = TypeVar("T")


_SUMS = re.compile(r"((Soft)?GradientBoosting|Fusion)(Classifier|Regressor)")
_NUMBERED = re.compile(r"(?:model\.)?estimators_\.\d+\.|(?:[a-z_]+\.)?\d+\.")


class _FileFormat(enum.Enum):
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
    """Loads modules, exported programs and files, and returns the members that each holds.

    `models` (FILE.py:CLASS) and `model_args` build the modules that saved weights belong to.
    Each holds one entry for all members, or one for each. With an `axis`, each may hold several.
    """
    specs = _one_each(models, len(members), "`model=`")
    arguments = _one_each(model_args, len(members), "`model_args=`")
    with isolated():
        loaded = [
            _from_file(Path(given), spec, args or {}, allow_pickle, bool(axis))
            if isinstance(given, str | PathLike)
            else _from_memory(given, index)
            for index, (given, spec, args) in enumerate(zip(members, specs, arguments, strict=True))
        ]
    # Where a file or a model held several modules, each is one member.
    return [
        [replace(member, axis=axis if len(group) == 1 else None) for member in group]
        for group in loaded
    ]


def _one_each(given: Sequence[T], members: int, option: str) -> Sequence[T | None]:
    """Returns a value for each member, from an option given once for each, once, or not at all."""
    if len(given) == members:
        return given
    if len(given) > 1:
        raise ExportError(
            f"{option} is given {len(given)} times for {members} PyTorch members. "
            "Give it once for all, or once for each in order."
        )
    return [given[0] if given else None] * members


def _from_memory(given: object, index: int) -> list[TorchMember]:
    if isinstance(given, ExportedProgram):
        return [exported_programs.as_member(f"member {index} (ExportedProgram)", given)]
    if not isinstance(given, nn.Module):
        raise ExportError(
            f"member {index} is of type {type(given).__name__}. "
            "Pass a torch.nn.Module with its weights loaded, or the path of a file."
        )
    module = unwrapped(given)
    name = getattr(module, "original_name", type(module).__name__)
    return _from_module(f"member {index} ({name})", module)


def _from_module(label: str, module: nn.Module) -> list[TorchMember]:
    estimators = _torchensemble_estimators(module)
    if estimators is not None:
        return [
            member
            for index, estimator in enumerate(estimators)
            for member in _from_module(f"{label}, estimator {index}", estimator)
        ]
    module = private_copy(label, module)
    return [TorchMember(label, module, input_hints(label, module))]


def _with_checkpoint_notes(
    members: list[TorchMember], saved: checkpoints.Checkpoint, used: Collection[str]
) -> list[TorchMember]:
    """Notes what else their checkpoint holds."""
    unused = checkpoints.unused_entries(saved, used)
    names = checkpoints.name_lists(saved)
    return [replace(member, unused=unused, name_lists=names) for member in members]


def _from_file(
    path: Path,
    spec: str | None,
    arguments: Mapping[str, Any],
    allow_pickle: bool,
    may_hold_several: bool,
) -> list[TorchMember]:
    try:
        file_format = _file_format(path)
        if file_format is _FileFormat.PROGRAM:
            program = exported_programs.read_archive(path, allow_pickle)
            return [exported_programs.as_member(path.name, program)]
        if file_format is _FileFormat.TORCHSCRIPT:
            script = torch.jit.load(path, map_location="cpu")  # type: ignore[no-untyped-call]
            return _from_module(path.name, script)
        with model_code.imported(spec) as code:
            if file_format is _FileFormat.SAFETENSORS:
                saved = checkpoints.read_safetensors(path)
            else:
                saved = checkpoints.read(path, allow_pickle, code.module if code else None)
            if saved.module is not None:
                return _with_checkpoint_notes(_from_module(path.name, saved.module), saved, ())
            if code is None:
                raise ExportError(
                    f"{path.name} holds weights but no architecture. "
                    'Name the class with `model="FILE.py:CLASS"`.'
                )
            saved = as_lightning_serves(saved)
            build = partial(code.build, path.name, arguments)
            parts = _split_checkpoint(saved, build()) if may_hold_several else [saved]
            if len(parts) > 1:
                _require_independent(path.name)
            members = []
            for index, part in enumerate(parts):
                label = f"{path.name}, member {index}" if len(parts) > 1 else path.name
                module, used = weights.load_strictly(label, code.name, build, part)
                members += _with_checkpoint_notes(_from_module(label, module), part, set(used))
        members[0] = _with_twin(members[0], path.name, spec, arguments, parts[0])
        return members
    except ExportError:
        raise
    except Exception as error:
        reason = getattr(error, "strerror", None) or cause(error, 160).split(". ")[0]
        raise ExportError(
            f"{path.name} can't be read: {reason.rstrip('.')}. Give a whole file, as written by "
            "torch.save, safetensors, torch.jit.save or torch.export.save."
        ) from error


def _with_twin(
    member: TorchMember,
    file: str,
    spec: str | None,
    arguments: Mapping[str, Any],
    saved: Checkpoint,
) -> TorchMember:
    """Builds the member a second time, to show later whether its class draws at random."""
    # The code is imported anew, in case it draws something as it loads.
    with model_code.imported(spec) as code:
        assert code
        build = partial(code.build, file, arguments)
        build()  # in case it sets a seed as it loads, which only a first build would follow
        twin, _ = weights.load_strictly(member.label, code.name, build, saved)
        return replace(member, twin=_from_module(file, twin)[0].module)


def _file_format(path: Path) -> _FileFormat:
    """Recognises a file by its content, because people call all of these `.pt`."""
    with path.open("rb") as file:
        start = file.read(9)
    if not start.startswith(b"PK\x03\x04"):
        # A safetensors file opens with eight bytes of length, then JSON.
        return _FileFormat.SAFETENSORS if start[8:] == b"{" else _FileFormat.CHECKPOINT
    with zipfile.ZipFile(path) as archive:
        names = {name.split("/", 1)[-1] for name in archive.namelist()}
    if names & {"archive_format", "serialized_exported_program.json"}:
        return _FileFormat.PROGRAM
    return _FileFormat.TORCHSCRIPT if "constants.pkl" in names else _FileFormat.CHECKPOINT


def _torchensemble_estimators(given: object) -> list[nn.Module] | None:
    """Returns the estimators of a torchensemble model, which itself gives only their average."""
    packages = {base.__module__ for base in type(given).__mro__}
    if not any(package.startswith("torchensemble.") for package in packages):
        return None
    for kind in type(given).__mro__:
        _require_independent(kind.__name__)
    return list(getattr(given, "estimators_", ()))


def _require_independent(name: str) -> None:
    """Refuses a boosted or fused torchensemble, by its class's name or that of its saved file."""
    if _SUMS.match(name):
        raise ExportError(
            "The estimators of a boosted or fused ensemble are trained as parts of one sum, so "
            "their disagreement means nothing. Use a voting, bagging, snapshot or adversarial one."
        )


def _split_checkpoint(saved: Checkpoint, module: nn.Module) -> list[Checkpoint]:
    """Returns a checkpoint for each member, where many `module`s are stacked or numbered."""
    if weights.fits(module, saved):
        return [saved]
    # stack_module_state gives a pair, whose keys tell the parameters from the buffers.
    merged = {name.partition(".")[2]: value for name, value in saved.weights.items()}
    if len(merged) != len(saved.weights):
        merged = {}
    for parts in (_unstacked(saved.weights), _unstacked(merged), _numbered(saved)):
        if len(parts) > 1 and all(weights.fits(module, part) for part in parts):
            return parts
    return [saved]


def _unstacked(stacked: Weights) -> list[Checkpoint]:
    """Splits weights that all have a first axis of one length. Others give no checkpoints."""
    lengths = {
        len(value) if isinstance(value, Tensor) and value.ndim else 0 for value in stacked.values()
    }
    count = lengths.pop() if len(lengths) == 1 else 0
    return [
        Checkpoint({name: value[index] for name, value in stacked.items()})
        for index in range(count)
    ]


def _numbered(saved: Checkpoint) -> list[Checkpoint]:
    """Splits weights whose keys start with a member's number."""
    prefixes = dict.fromkeys(match[0] for match in map(_NUMBERED.match, saved.weights) if match)
    return [
        replace(
            saved,
            weights={key: value for key, value in saved.weights.items() if key.startswith(prefix)},
        )
        for prefix in prefixes
    ]
