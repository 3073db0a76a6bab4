"""Plans the export of Hugging Face folders that take a text."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from demur.bundle.schema import Input, Schema, Text
from demur.core.instances import frame_columns
from demur.errors import DataError, ExportError, quoted
from demur.files.sources import Source, open_rows
from demur.inputs.text import TOKENIZER_FILE, TextInput
from demur.parts import in_parts
from demur_export.assembly.text_likeness import add_text_likeness
from demur_export.inputs.family import DataOptions, InputFamily, InputPlan
from demur_export.members.model_folder import ModelFolder
from demur_export.members.opening import OpenedMembers
from demur_export.schema.training_data import TrainingData, read_training_data

if TYPE_CHECKING:
    from demur_export.members.folder_tokenizer import FolderTokenizer

_MOST_TOKENS = 2048  # since attention takes memory by the square of the length
_EXAMPLE_TOKENS = 16
_FEWEST_TEXTS = 5  # for novelty
_SENTENCE = "Prices rose by 2.5% on Monday, and Dr. O'Neil wasn't surprised. "
_ODD_TEXTS = (
    "",
    "a",
    " Two\tlines,\r\n  unevenly spaced \n",
    "Café \uff21 東京 мир 🙂 \u200b\x00",
)


class Texts(InputFamily):
    """Rows that are each one text, which the members' own tokenizer turns into ids."""

    def __init__(self, column: str) -> None:
        self._column = column

    @classmethod
    def asked_for(
        cls, column: str | None, folders: Sequence[ModelFolder], member_count: int
    ) -> "Texts | None":
        """Returns the family if the options ask for it, and refuses members that don't fit."""
        of_text = [folder for folder in folders if folder.takes_text]
        if column is None:
            if of_text:
                raise ExportError(
                    f"{of_text[0].label} takes a text. Name its column with `text_column=`."
                )
            return None
        if not (isinstance(column, str) and column.strip()):
            raise ExportError(f"`text_column=` is {quoted(column)}. Give the name of one column.")
        if len(of_text) < member_count:
            raise ExportError(
                "With `text_column=`, each member must be the folder of a Hugging Face model for "
                "sequence classification. Save the model and its tokenizer with save_pretrained."
            )
        return cls(column.strip())

    def open_data(self, data: Any, asked: DataOptions) -> Source:
        if not (isinstance(data, str | os.PathLike | Mapping) or frame_columns(data)):
            data = {self._column: data}
        # The members' settings aren't known yet, and the reading of texts needs none.
        schema = self._schema(Text(most_tokens=_MOST_TOKENS, pad_id=0))
        return open_rows(data, schema, asked.targets, asked.decimal)

    def plan(self, opened: OpenedMembers, source: Source | None, asked: DataOptions) -> InputPlan:
        from demur_export.members.folder_tokenizer import FolderTokenizer

        if set(asked.features) - {self._column} or asked.shapes or asked.scaler:
            raise ExportError(
                "These members take one text and nothing else. Leave out `features=`, "
                "`input_shape=` and `feature_scaler=`."
            )
        tokenizers = list(map(FolderTokenizer, opened.folders))
        _require_one_tokenizer(tokenizers)
        settings = _settings(opened, tokenizers)
        schema = self._schema(settings)
        files = {TOKENIZER_FILE: tokenizers[0].saved}
        kind = TextInput(schema)
        kind.load(files)

        training = None
        if source:
            every_row = read_training_data(source, schema, asked.targets, asked.needs_truth)
            training = _without_empty_texts(every_row, kind)
        special = f"A text may spell {' '.join(tokenizers[0].special_tokens[:8])} like this."
        probes = [_SENTENCE * (settings.most_tokens // 8 + 1), _SENTENCE, special, *_ODD_TEXTS]
        training_texts = kind.texts(training.batch) if training else []
        _require_same_ids(kind, tokenizers, [*probes, *training_texts])
        return InputPlan(
            members=opened.members,
            schemas=[schema],
            training=training,
            files=files,
            probes=kind.batch_of(probes),
            add_likeness=add_text_likeness,
        )

    def _schema(self, settings: Text) -> Schema:
        ids = Input(name=self._column, dtype="int64", shape=(_EXAMPLE_TOKENS,), steps_axis=0)
        return Schema(inputs=(ids,), text=settings)


def _without_empty_texts(data: TrainingData, kind: TextInput) -> TrainingData:
    """Leaves out the texts that abstain whatever the gate says, and so must not shape it."""
    kept = [row for row, tokens in enumerate(kind.tokens(data.batch)) if not tokens.is_empty]
    if len(kept) < _FEWEST_TEXTS:
        raise DataError(
            f"Only {len(kept)} of the {data.batch.row_count} rows of {data.source.name} have a "
            f"text in {quoted(kind.input.name)}. Check `text_column=`, and give more texts."
        )
    return replace(
        data, batch=data.batch.take(kept), rows=data.rows[kept], targets=data.targets[kept]
    )


def _require_one_tokenizer(tokenizers: Sequence["FolderTokenizer"]) -> None:
    first, *others = tokenizers
    rules = first.rules
    for other in others:
        if other.rules != rules:
            raise ExportError(
                f"{other.label} and {first.label} have different tokenizers, and a bundle holds "
                "one for all its members. Fine-tune them all from models that share a tokenizer."
            )


def _settings(opened: OpenedMembers, tokenizers: Sequence["FolderTokenizer"]) -> Text:
    """Finds how the members must be fed, and refuses any that a bundle can't feed."""
    from demur_export.members.pytorch.hugging_face import most_tokens, require_ids_suffice

    first = tokenizers[0]
    # A decoder finds the end of a text by the id that its config gives for padding.
    pad_ids = (opened.folders[0].config.get("pad_token_id"), first.pad_id, 0)
    pad_id = next(given for given in pad_ids if isinstance(given, int) and given >= 0)
    limit = min(_MOST_TOKENS, *(tokenizer.most_tokens for tokenizer in tokenizers))
    for member, tokenizer in zip(opened.members, tokenizers, strict=True):
        limit = most_tokens(member, first.highest_id, pad_id, limit)
        require_ids_suffice(member, tokenizer.tensors(_SENTENCE, limit))
    return Text(most_tokens=limit, pad_id=pad_id, splits_special_tokens=first.splits_special_tokens)


def _require_same_ids(
    kind: TextInput, tokenizers: Sequence["FolderTokenizer"], texts: Sequence[str]
) -> None:
    """Refuses to serve other tokens than `transformers` gives to any of the members."""
    for part in in_parts(texts):
        served = [tokens.ids.tolist() for tokens in kind.tokens(kind.batch_of(part))]
        for tokenizer in tokenizers:
            expected = tokenizer.ids(part, kind.settings.most_tokens)
            # A text with no token at all is held as empty.
            if any(own and own != ids for own, ids in zip(expected, served, strict=True)):
                raise ExportError(
                    f"For some texts, transformers gives {tokenizer.label} other tokens than the "
                    "bundle's tokenizer would. Give all members one tokenizer, which does all its "
                    "work in the `tokenizers` library and draws nothing at random."
                )
