"""Opens the members that the user named. torch is imported only if one of them needs it."""

import importlib.util
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from demur.errors import ExportError
from demur_export.members.axis import MembersAxis
from demur_export.members.member import GivenMember
from demur_export.members.model_folder import ModelFolder
from demur_export.members.native_models import refuse_native
from demur_export.members.onnx.onnx_member import OnnxMember

if TYPE_CHECKING:
    from demur_export.members.pytorch.torch_member import TorchMember


@dataclass(frozen=True)
class OpenedMembers:
    """The members, with what their files say beside the weights."""

    members: list[GivenMember]
    unused: list[str]  # what their checkpoints hold beside them, and their answers may depend on
    name_lists: list[Mapping[str, tuple[str, ...]]]  # of each checkpoint, by their places in it
    picture_settings: Mapping[str, Any]  # timm's, if a member carries them
    folders: list[ModelFolder]  # of those members that are Hugging Face folders


def require_torch(who_needs: str) -> None:
    """Refuses to go on without PyTorch. `who_needs` starts the message: "Training needs"."""
    if not all(map(importlib.util.find_spec, ("torch", "onnxscript", "safetensors"))):
        raise ExportError(
            f"{who_needs} Demur's extra `export`. Run `make install` in a clone, or "
            "`pip install torch onnxscript safetensors`."
        )


def open_members(
    given: Sequence[object],
    models: Sequence[str],
    model_args: Sequence[Mapping[str, Any]],
    allow_pickle: bool,
    axis: MembersAxis | None = None,
) -> OpenedMembers:
    """Opens each ONNX file, PyTorch file, module or Hugging Face folder, and keeps their order."""
    paths = [Path(item) if isinstance(item, str | os.PathLike) else None for item in given]
    for path in filter(None, paths):
        if not path.exists():
            raise ExportError(
                f"{path} is no file. Name each member's checkpoint, its ONNX file, or its "
                "Hugging Face folder."
            )
    folders = model_folders(given)
    for index, item in enumerate(given):
        if index not in folders:
            refuse_native(paths[index] or item, index)
    onnx_files = [path if path and path.suffix.lower() == ".onnx" else None for path in paths]
    others = [
        item for index, item in enumerate(given) if not (onnx_files[index] or index in folders)
    ]
    loaded: list[list[TorchMember]] = []
    if others:
        require_torch("Members other than .onnx files need")
        from demur_export.members.pytorch import load_members

        loaded = load_members(
            others, models=models, model_args=model_args, allow_pickle=allow_pickle, axis=axis
        )
    of_folders = {index: _load_folder(folder, allow_pickle) for index, folder in folders.items()}
    in_torch = [*(member for group in loaded for member in group), *of_folders.values()]
    members: list[GivenMember] = []
    for index, file in enumerate(onnx_files):
        if index in of_folders:
            members.append(of_folders[index])
        else:
            members += [OnnxMember(file, axis)] if file else loaded.pop(0)
    return OpenedMembers(
        members,
        unused=sorted({place for member in in_torch for place in member.unused}),
        name_lists=[member.name_lists for member in in_torch],
        picture_settings=next(filter(None, (member.picture_settings for member in in_torch)), {}),
        folders=list(folders.values()),
    )


def model_folders(given: Sequence[object]) -> dict[int, ModelFolder]:
    """Reads the config of each member that is a folder, by its place among the members."""
    return {
        index: ModelFolder.read(Path(item))
        for index, item in enumerate(given)
        if isinstance(item, str | os.PathLike) and Path(item).is_dir()
    }


def require_transformers() -> None:
    """Refuses to go on without the libraries that load a Hugging Face folder."""
    require_torch("Hugging Face folders need")
    if not importlib.util.find_spec("transformers"):
        raise ExportError(
            "Hugging Face folders need Demur's extra `hugging-face`. Run `make install` in a "
            "clone, or `pip install transformers`."
        )


def _load_folder(folder: ModelFolder, allow_pickle: bool) -> "TorchMember":
    require_transformers()
    from demur_export.members.pytorch.hugging_face import load_folder

    return load_folder(folder, allow_pickle)
