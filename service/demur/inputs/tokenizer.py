"""Turns texts into the ids that members take, with the tokenizer that a bundle holds."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from demur.arrays import Ints
from demur.bundle.schema import Text
from demur.errors import BundleError, cause
from demur.parts import by_weight

CHARACTERS_AT_ONCE = 200_000
_NEEDS_EXTRA = (
    "A model of text needs Demur's extra `text`. Run `pip install 'tokenizers<1'`, and start again."
)


class Tokens(NamedTuple):
    """One text as the members get it."""

    ids: Ints  # with the special tokens. Of a text that is too long, only as many as fit.
    whole_count: int  # of all the text's tokens, with the special ones
    is_empty: bool


class Tokenizer:
    """Gives the ids that `transformers` gives. Threads may share it."""

    def __init__(self, saved: bytes, settings: Text) -> None:
        try:
            import tokenizers
        except ImportError:
            raise BundleError(_NEEDS_EXTRA) from None
        if not tokenizers.__version__.startswith("0."):
            raise BundleError(f"tokenizers {tokenizers.__version__} is too new. {_NEEDS_EXTRA}")
        try:
            self._tokenizer = tokenizers.Tokenizer.from_str(saved.decode())
        except Exception as error:  # the library has no class of its own
            raise BundleError(
                f"tokenizers {tokenizers.__version__} can't read the model's tokenizer "
                f"({cause(error, 120)}). Upgrade it."
            ) from error
        # A saved tokenizer remembers how it was last called, and would cut texts in silence.
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = settings.splits_special_tokens
        self._settings = settings

    def read(self, texts: Sequence[str]) -> Iterator[Tokens]:
        """Yields each text's tokens. Other threads run meanwhile."""
        for part in by_weight(texts, len, CHARACTERS_AT_ONCE):
            yield from map(self._tokens_of, part, self._tokenizer.encode_batch_fast(part))

    def _tokens_of(self, text: str, encoding: Any) -> Tokens:
        ids, is_added = encoding.ids, encoding.special_tokens_mask
        most = self._settings.most_tokens
        if len(ids) > most:
            closing = is_added[::-1].index(0)
            ids = ids[: most - closing] + ids[len(ids) - closing :]
        return Tokens(
            ids=np.array(ids or [self._settings.pad_id], np.int64),
            whole_count=len(is_added),
            # Some tokenizers drop characters that show nothing, and others keep even spaces.
            is_empty=all(is_added) or text.isspace(),
        )
