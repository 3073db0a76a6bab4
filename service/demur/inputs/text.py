"""Rows that are texts.

In a batch, each row is a `Passage`. The members get its ids, padded at the end, and its length.
The journal keeps the text as it was sent.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from demur.arrays import Array, Floats, Ints
from demur.bundle.schema import MOST_CHARACTERS, Schema
from demur.core.batch import Batch
from demur.core.context import Contexts
from demur.core.instances import as_instances, as_list, is_arrow, is_gap
from demur.core.maths.anonymity import crowd
from demur.core.ragged import as_column, lengths_of, like_lengths, padded_at_end
from demur.core.reasons import Hold
from demur.core.replies import ABSTAIN, REVIEW, Reason
from demur.errors import BundleError, LimitError, RowError, quoted
from demur.inputs import variations
from demur.inputs.encoded import DecodingError, EncodedInput
from demur.inputs.kind import Cells, InputKind, Run
from demur.inputs.own_novelty import FittedInputNovelty, InputNovelty
from demur.inputs.text_novelty import TextNovelty, fit_text_novelty
from demur.inputs.tokenizer import CHARACTERS_AT_ONCE, Tokenizer, Tokens

TOKENIZER_FILE = "tokenizer.json"
TOO_LONG = "too-long"
EMPTY_TEXT = "empty-text"

_REQUEST_CHARACTERS = 1_000_000
_KEPT_BYTES = 12  # for each character, with its share of an id
_TOKENIZING_BYTES = 250  # for each character, while the tokenizer holds it
_RUN_TOKENS = 2**12  # with their padding
_DIGEST_BYTES = 16
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")
# What a flat row holds after the length: the share of the characters that each pattern matches.
_SHARES = {
    "letters": re.compile(r"[^\W\d_]+"),
    "digits": re.compile(r"\d+"),
    "spaces": re.compile(r"\s+"),
    "characters beyond ASCII": re.compile(r"[^\x00-\x7f]+"),
}
_EXAMPLE = "This is an example of a text"
_EXAMPLE_ROWS = 4
_EXAMPLE_VOCABULARY = 40


@dataclass(slots=True)
class Passage:
    """One row's text, which keeps its tokens so that it is tokenized once."""

    text: str
    tokenized: tuple[Tokenizer, Tokens] | None = None

    def __len__(self) -> int:
        """Counts the tokens that the members get, by which a server weighs the row."""
        return len(self.tokenized[1].ids) if self.tokenized else len(self.text)


class TextInput(EncodedInput):
    """A row is a text, alone or under the input's name, where its context may stand beside it."""

    name = noun = "text"
    rows_vary = True

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        if not schema.text or self.input.steps_axis != 0:
            raise BundleError("Text needs `text_column=`, and members from Hugging Face folders.")
        self.settings = schema.text
        self.text_cell = self.input.name
        self.brief_reasons = {TOO_LONG: "text too long", EMPTY_TEXT: "empty text"}
        self._summaries = ["length in characters", *(f"share of {name}" for name in _SHARES)]
        self.width = len(self._summaries)
        self._tokenizer: Tokenizer | None = None

    @classmethod
    def takes(cls, schema: Schema) -> bool:
        return schema.text is not None

    def load(self, files: Mapping[str, bytes]) -> None:
        if TOKENIZER_FILE not in files:
            raise BundleError(f"The model takes text, and its manifest lists no {TOKENIZER_FILE}.")
        self._tokenizer = Tokenizer(files[TOKENIZER_FILE], self.settings)

    def texts(self, batch: Batch) -> list[str]:
        """Returns the text of each row."""
        return [passage.text for passage in batch.columns[self.input.name]]

    def batch_of(self, texts: Sequence[str]) -> Batch:
        """Makes a batch from texts that need no check."""
        return Batch({self.input.name: as_column(list(map(Passage, texts)))}, len(texts))

    # Reading

    def read(self, rows: Sequence[Any], *, first: int = 0, forgiving: bool = False) -> Batch:
        """Tokenizes too, since a server reads off its event loop and may run members on it."""
        batch = super().read(rows, first=first, forgiving=forgiving)
        if self._tokenizer:
            self.tokens(batch)
        return batch

    def decode(self, row: Any) -> Array:
        """No message quotes the row, since a text may name a person."""
        if isinstance(row, Mapping):
            if self.input.name not in row:
                raise DecodingError("is missing. Send the text under that key, or alone")
            if others := row.keys() - {self.input.name, *self.context_columns}:
                raise DecodingError(
                    f"comes with {len(others)} unknown key(s). Send further keys in `context`"
                )
            row = row[self.input.name]
        if isinstance(row, bytes):
            raise DecodingError("isn't UTF-8")
        if not isinstance(row, str):
            raise DecodingError("is missing" if row is None else "is no text. Send one in quotes")
        if len(row) > MOST_CHARACTERS:
            raise DecodingError(
                f"has {len(row):,} characters, and a text may have at most {MOST_CHARACTERS:,}"
            )
        if _HALF_A_CHARACTER.search(row):
            raise DecodingError("isn't UTF-8")
        return as_column([Passage(str(row))])

    def encode(self, values: Array) -> str:
        passage: Passage = values.item()
        return passage.text

    def fill_columns(
        self, row_count: int, decode: Callable[[int], Array | None]
    ) -> dict[str, Array]:
        decoded = map(decode, range(row_count))
        passages = [Passage("") if values is None else values.item() for values in decoded]
        return {self.input.name: as_column(passages)}

    def is_whole_file(self, cell: str) -> bool:
        """Keeps out of messages each text that `decode` would refuse."""
        return len(cell) > MOST_CHARACTERS or bool(_HALF_A_CHARACTER.search(cell))

    def row_from_tensor(self, value: str | bytes | None) -> Any:
        try:
            return value.decode() if isinstance(value, bytes) else value
        except UnicodeDecodeError:
            return value

    def rows_from_python(self, rows: Any) -> list[Any]:
        """Reads a frame's column as a file's: a number is a text, and a gap is an empty one."""
        if hasattr(rows, "dtype") or is_arrow(rows):
            cells = as_list(rows)
            if not any(isinstance(cell, list | dict | bytes) for cell in cells):
                return ["" if is_gap(cell) else str(cell) for cell in cells]
        return as_instances(rows)

    def weigh(self, rows: Sequence[Any]) -> int:
        lengths = (len(self.text_of(row)) for row in rows)
        # Reading will name a text that is too large.
        characters = sum(length for length in lengths if length <= MOST_CHARACTERS)
        if characters > _REQUEST_CHARACTERS:
            raise LimitError(
                f"A request's texts may have at most {_REQUEST_CHARACTERS:,} characters in all. "
                "Send them in parts."
            )
        tokenizing = _TOKENIZING_BYTES * min(characters, CHARACTERS_AT_ONCE)
        return super().weigh(rows) + _KEPT_BYTES * characters + tokenizing

    def check(self, batch: Batch) -> None:
        """Refuses nothing: any text that can be read is answered or held."""

    def _fault(self, row: int, column: int, problem: str) -> RowError:
        name = self.input.name
        return RowError(f"Row {row}: {quoted(name)} {problem}.", row=row, feature=name)

    # Context

    def expect_context(
        self, columns: Sequence[str], amounts: Sequence[str], time_column: str | None
    ) -> None:
        super().expect_context(columns, amounts, time_column)
        self.context_columns = [name for name in columns if name != self.input.name]

    def _inline_contexts(self, batch: Batch) -> Contexts:
        return [
            {name: row[name] for name in self.context_columns if name in row}
            if isinstance(row, Mapping)
            else {}
            for row in batch.sent
        ]

    # Summaries

    def flat(self, batch: Batch) -> Floats:
        """Gives each text's length, and what kinds of character it is made of."""
        return np.array(list(map(_summary, self.texts(batch)))).reshape(-1, self.width)

    def feature_name(self, column: int) -> str:
        return self._summaries[column]

    def identities(self, batch: Batch) -> Floats:
        """Gives the bytes of a digest, which a file's way with spaces and lines doesn't change."""
        spaced = (" ".join(text.split()).encode() for text in self.texts(batch))
        digests = (hashlib.blake2b(text, digest_size=_DIGEST_BYTES).digest() for text in spaced)
        return np.frombuffer(b"".join(digests), np.uint8).reshape(-1, _DIGEST_BYTES).astype(float)

    # For the members

    def tokens(self, batch: Batch) -> list[Tokens]:
        """Returns each row's tokens, and makes those that it lacks."""
        tokenizer = self._tokenizer
        assert tokenizer, "the bundle's files must be loaded first"
        passages = batch.columns[self.input.name]
        known = [passage.tokenized for passage in passages]
        lacking = [row for row, pair in enumerate(known) if not pair or pair[0] is not tokenizer]
        made = tokenizer.read([passages[row].text for row in lacking])
        for row, tokens in zip(lacking, made, strict=True):
            known[row] = passages[row].tokenized = tokenizer, tokens
        return [tokens for _, tokens in known]

    def runs(self, batch: Batch, *, may_pad: bool = True) -> list[Run]:
        ids = [tokens.ids for tokens in self.tokens(batch)]
        groups = like_lengths(lengths_of(ids), _RUN_TOKENS, padded=may_pad)
        return [Run(places, self._padded([ids[row] for row in places])) for places in groups]

    def tensors(self, batch: Batch) -> list[Array]:
        return self._padded([tokens.ids for tokens in self.tokens(batch)])

    def _padded(self, ids: Sequence[Ints]) -> list[Array]:
        return [padded_at_end(ids, self.settings.pad_id, np.int64), lengths_of(ids)]

    def holds(self, batch: Batch) -> list[Hold]:
        tokens = self.tokens(batch)
        counts = np.array([of_row.whole_count for of_row in tokens], float)
        is_empty = np.array([of_row.is_empty for of_row in tokens], bool)
        most = np.full(len(tokens), float(self.settings.most_tokens))
        no_figures = np.full(len(tokens), np.nan)
        return [
            Hold(TOO_LONG, REVIEW, rows=counts > most, values=counts, thresholds=most),
            Hold(EMPTY_TEXT, ABSTAIN, rows=is_empty, values=no_figures, thresholds=no_figures),
        ]

    # For export and for novelty

    def fit_own_novelty(self, batches: Iterable[Batch]) -> FittedInputNovelty:
        return fit_text_novelty([text for batch in batches for text in self.texts(batch)])

    def own_novelty(self, arrays: Mapping[str, Array]) -> InputNovelty:
        return TextNovelty(self.texts, arrays)

    def made_up_batch(self, random: np.random.Generator, training: Batch | None) -> Batch:
        """Strings together the commonest words at random, to the usual length."""
        by_text = [text.split() for text in set(self.texts(training))] if training else []
        holders = Counter(word for words in by_text for word in set(words) if word.isalpha())
        ranked = sorted(holders, key=lambda word: (-holders[word], word))[:_EXAMPLE_VOCABULARY]
        common = [word for word in ranked if holders[word] >= crowd(len(by_text))]
        words = common or _EXAMPLE.split()
        length = max(int(np.median(list(map(len, by_text)))), 1) if by_text else len(words)
        drawn = (np.resize(random.permutation(words), length) for _ in range(_EXAMPLE_ROWS))
        return self.batch_of([" ".join(row)[:MOST_CHARACTERS] for row in drawn])

    # For compression

    def varied(self, batch: Batch, random: np.random.Generator) -> Batch:
        texts = self.texts(batch)
        pairs = zip(texts, random.permutation(as_column(texts)), strict=True)
        return self.batch_of([variations.varied_text(*pair, random) for pair in pairs])

    def spoilt(self, batch: Batch, random: np.random.Generator) -> Batch:
        return self.batch_of([variations.spoilt_text(text, random) for text in self.texts(batch)])

    # Words

    def explain(self, reason: Reason) -> str | None:
        if reason.code == TOO_LONG:
            return (
                f"The text has {reason.value:,.0f} tokens, which are words or parts of words, and "
                f"the model can read {reason.threshold:,.0f}. Its answer is about the start alone."
            )
        if reason.code == EMPTY_TEXT:
            return "The text is empty, so the model's answer means nothing."
        return None

    def described(self) -> Iterator[tuple[str, str]]:
        most = self.settings.most_tokens
        yield "text", f"under {quoted(self.input.name)}, held as {TOO_LONG} past {most:,} tokens"

    # For a shadow

    def takes_batches_of(self, other: InputKind) -> bool:
        return isinstance(other, TextInput) and other.input.name == self.input.name

    def from_other_version(self, batch: Batch, other: InputKind) -> Batch:
        """Leaves the other version's tokens behind, since it may have another tokenizer."""
        converted = self.batch_of(self.texts(batch))
        converted.contexts = batch.contexts
        return converted

    # For the journal

    def cells(self, batch: Batch) -> list[Cells]:
        return [[text] for text in self.texts(batch)]


def _summary(text: str) -> list[float]:
    counts = (sum(map(len, pattern.findall(text))) for pattern in _SHARES.values())
    return [len(text), *(count / max(len(text), 1) for count in counts)]
