"""Loads a Hugging Face folder as a member. It reads only that folder, and runs no code from it."""

from typing import Any

import torch
import transformers
from torch import Tensor, nn

from demur.errors import ExportError, cause, listed
from demur_export.members.member import InputHint
from demur_export.members.model_folder import ModelFolder
from demur_export.members.pytorch.isolation import isolated
from demur_export.members.pytorch.torch_member import TorchMember


class _TextLogits(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Any:
        return self.network(input_ids=input_ids, attention_mask=attention_mask).logits


class _PictureLogits(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixel_values: Tensor) -> Any:
        return self.network(pixel_values=pixel_values).logits


def load_folder(folder: ModelFolder, allow_pickle: bool) -> TorchMember:
    """Loads the folder's model in float32, and refuses one whose weights aren't all there."""
    if not allow_pickle and not any(folder.path.glob("model*.safetensors")):
        raise ExportError(
            f"{folder.label} has no model.safetensors. If it holds pickled weights that you "
            "trust, pass `allow_pickle=True`."
        )
    with isolated():
        network, report = _from_pretrained(folder, allow_pickle)
    if missing := sorted(report["missing_keys"]):
        raise ExportError(
            f"{folder.label} lacks the weights {listed(missing, 4)}, which would be made at "
            "random. Save the model after it has been fine-tuned."
        )
    module: nn.Module
    if folder.takes_text:
        module = _TextLogits(network)
        hints = [InputHint(name, dtype="int64") for name in ("input_ids", "attention_mask")]
    else:
        module = _PictureLogits(network)
        hints = [InputHint("pixel_values")]
    return TorchMember(
        label=folder.label,
        module=module.eval(),
        hints=hints,
        unused=sorted(report["unexpected_keys"]),
        classes=folder.classes,
    )


def _from_pretrained(folder: ModelFolder, allow_pickle: bool) -> Any:
    model_class = getattr(transformers, folder.architecture, None)
    if model_class is None:
        raise ExportError(
            f"{folder.label} holds a {folder.architecture}, which isn't a class of transformers "
            f"{transformers.__version__}. Use one that is, or upgrade transformers."
        )
    try:
        return model_class.from_pretrained(
            folder.path.resolve(),
            local_files_only=True,
            trust_remote_code=False,
            use_safetensors=None if allow_pickle else True,
            dtype=torch.float32,
            attn_implementation="eager",  # the others skip a mask that hides nothing
            return_dict=True,
            output_loading_info=True,
        )
    except Exception as error:
        raise ExportError(
            f"transformers can't load {folder.label}: {cause(error, 200).rstrip('.')}. Save the "
            "model again with save_pretrained."
        ) from error
