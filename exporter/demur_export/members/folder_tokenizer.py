"""The tokenizer of a Hugging Face folder, as `transformers` loads it."""

import json
from collections.abc import Sequence
from typing import Any

import transformers

from demur.errors import ExportError, cause
from demur_export.members.model_folder import ModelFolder, read_settings

# The others add special tokens, which several spellings may do alike, or don't affect the ids.
_DECIDING_PARTS = ("added_tokens", "normalizer", "pre_tokenizer", "model")
_SAVE_IT = "Call tokenizer.save_pretrained on each member's folder."


class FolderTokenizer:
    """Reads only the folder, and runs no code from it."""

    def __init__(self, folder: ModelFolder) -> None:
        self.label = folder.label
        self._tokenizer = _load(folder)
        self._tokenizer.truncation_side = "right"
        backend = self._tokenizer.backend_tokenizer
        backend.no_truncation()
        backend.no_padding()
        self.saved: bytes = backend.to_str().encode()
        self.highest_id: int = max(backend.get_vocab().values())
        self.special_tokens: list[str] = self._tokenizer.all_special_tokens
        self.splits_special_tokens = bool(self._tokenizer.split_special_tokens)
        self.pad_id: int | None = self._tokenizer.pad_token_id
        self.most_tokens = int(self._tokenizer.model_max_length)  # 1e30 stands for unknown

    @property
    def rules(self) -> list[Any]:
        """All that decides how a text is cut into tokens, and which ids those have."""
        parts = json.loads(self.saved)
        return [self.splits_special_tokens, *map(parts.get, _DECIDING_PARTS)]

    def ids(self, texts: Sequence[str], most_tokens: int) -> list[list[int]]:
        """Returns the ids that `transformers` would give to the member."""
        encoded = self._tokenizer(list(texts), truncation=True, max_length=most_tokens)
        ids: list[list[int]] = encoded["input_ids"]
        return ids

    def tensors(self, text: str, most_tokens: int) -> dict[str, Any]:
        """Returns all that `transformers` would give to the member for one text."""
        return dict(
            self._tokenizer(text, truncation=True, max_length=most_tokens, return_tensors="pt")
        )


def _load(folder: ModelFolder) -> Any:
    settings = folder.path / "tokenizer_config.json"
    if settings.exists() and read_settings(settings).get("auto_map"):
        raise ExportError(
            f"The tokenizer of {folder.label} needs code of its own, which Demur never runs."
        )
    try:
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(
            folder.path.resolve(), local_files_only=True, trust_remote_code=False
        )
    except Exception as error:
        raise ExportError(
            f"transformers can't load the tokenizer of {folder.label}: "
            f"{cause(error, 160).rstrip('.')}. {_SAVE_IT}"
        ) from error
    # Without its files, transformers makes a tokenizer that knows no word, and says nothing.
    files = {"tokenizer.json", *tokenizer.vocab_files_names.values()}
    if not any((folder.path / name).is_file() for name in files):
        raise ExportError(f"{folder.label} holds no tokenizer. {_SAVE_IT}")
    if not tokenizer.is_fast:
        raise ExportError(
            f"{folder.label} has a {type(tokenizer).__name__}, which the `tokenizers` library "
            "can't run. Use a model that comes with a tokenizer.json."
        )
    return tokenizer
