"""Loads a Hugging Face folder as a member. It reads only that folder, and runs no code from it."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from demur.errors import ExportError, cause, listed
from demur_export.members.member import InputHint, Member
from demur_export.members.model_folder import ModelFolder
from demur_export.members.pytorch.isolation import isolated
from demur_export.members.pytorch.torch_member import TorchMember

_RESERVED_POSITIONS = 8  # the most that a model may keep from its texts


class _TextLogits(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, ids: Tensor, lengths: Tensor) -> Any:
        mask = torch.arange(ids.shape[1]) < lengths[:, None]
        return self.network(input_ids=ids, attention_mask=mask.long()).logits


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
        hints = [InputHint(name, dtype="int64") for name in ("ids", "lengths")]
    else:
        module = _PictureLogits(network)
        hints = [InputHint("pixel_values")]
    return TorchMember(
        label=folder.label,
        module=module.eval(),
        hints=hints,
        unused=sorted(report["unexpected_keys"]),
        name_lists={"id2label": folder.target_names} if folder.target_names else {},
        classes=folder.classes,
        guards_trace=False,
    )


def require_ids_suffice(member: Member, of_tokenizer: Mapping[str, Tensor]) -> None:
    """Refuses a member whose answer depends on more from its tokenizer, such as token types."""
    assert isinstance(member, TorchMember)
    network: Any = member.module.network
    taken = of_tokenizer.keys() & inspect.signature(network.forward).parameters
    ids = of_tokenizer["input_ids"]
    with isolated():
        expected = network(**{name: of_tokenizer[name] for name in taken}).logits
        served = member.module(ids, torch.tensor([ids.shape[1]]))
    if not torch.allclose(served, expected, atol=1e-5):
        raise ExportError(
            f"{member.label} needs more than ids and a mask, such as token types, and a bundle "
            "gives only those. Use an encoder such as BERT, DistilBERT or RoBERTa."
        )


def most_tokens(member: Member, highest_id: int, pad_id: int, limit: int) -> int:
    """Finds by trial how many tokens a member of text can read, up to `limit`.

    Its config won't do: RoBERTa and its like keep their first positions for padding.
    """
    assert isinstance(member, TorchMember)
    network: Any = member.module.network
    if highest_id >= len(network.get_input_embeddings().weight):
        raise ExportError(
            f"The tokenizer of {member.label} has more tokens than the model has embeddings. "
            "Save the tokenizer with which it was trained."
        )
    positions = getattr(network.config, "max_position_embeddings", None) or limit
    longest = min(positions, limit) if positions > 0 else limit
    token = int(pad_id == 0)  # any but padding, which takes no position in some models
    for length in range(longest, max(longest - _RESERVED_POSITIONS, 2) - 1, -1):
        try:
            with isolated():
                member.module(torch.full((1, length), token), torch.tensor([length]))
        except (IndexError, RuntimeError, ValueError):
            continue
        return length
    raise ExportError(
        f"{member.label} fails on a text of {longest} tokens. If it is an encoder that reads "
        "fewer, set model_max_length in its tokenizer_config.json."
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
