"""Predictions as Arrow tables, with the columns of the CSV, and made a column at a time."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from demur.arrays import Floats
from demur.core.context import Contexts
from demur.core.reasons import Reasons
from demur.core.replies import DECISIONS, Prediction
from demur.files.predictions import BETWEEN_REASONS, Part, cells, header, in_words, signal_columns
from demur.files.tables.write import schema_of
from demur.heads.task import joined
from demur.pipeline import bad_rows
from demur.pipeline.predictor import Predictor
from demur.signals import names_for

_DECISIONS = pa.array(DECISIONS)
_in_words = functools.lru_cache(1024)(in_words)


def tables(
    predictor: Predictor, parts: Iterable[Part], kept: Sequence[str], detail: bool
) -> Iterator[pa.Table]:
    """A number that is missing is null."""
    own, whole = (schema_of(header(predictor, it, detail)) for it in ((), kept))
    for part in parts:
        if part.stopped:
            table = _of_predictions(predictor, part.predictions(predictor, detail), detail, own)
        elif not part.faults:
            table = _table(_columns(predictor, part.rows, part.contexts, detail), own)
        else:
            table = _with_faults(predictor, part, detail, own)
        yield _table([*map(part.texts.get, kept), *table.columns], whole) if kept else table


def _with_faults(predictor: Predictor, part: Part, detail: bool, schema: pa.Schema) -> pa.Table:
    faults, task = dict(part.faults or {}), predictor.task
    good, found = bad_rows.good_rows(predictor.input, part.rows, faults), []
    if good:
        contexts = bad_rows.only(part.contexts, good)
        found.append(_table(_columns(predictor, part.rows[good], contexts, detail), schema))
    if faults:
        abstentions = [bad_rows.abstention(task, feature) for feature in faults.values()]
        found.append(_of_predictions(predictor, abstentions, detail, schema))
    return pa.concat_tables(found).take(np.argsort([*good, *faults]))


def _of_predictions(
    predictor: Predictor, predictions: list[Prediction], detail: bool, schema: pa.Schema
) -> pa.Table:
    signals = names_for(predictor.manifest) if detail else []
    lines = (cells(predictor.task, prediction, signals) for prediction in predictions)
    return _table(zip(*lines, strict=True), schema)


def _columns(predictor: Predictor, rows: Floats, contexts: Contexts, detail: bool) -> list[Any]:
    task, found = predictor.task, predictor.assess(rows, contexts)
    answers = predictor.columns(found)
    arrays = answers.arrays(joined)
    columns = [it for name in task.tabled for it in arrays[name].T.reshape(-1, len(rows))]
    decisions = _DECISIONS.take(answers.decisions)
    columns += [decisions, answers.sizes, _reasons(answers.reasons, len(rows))]
    for name in names_for(predictor.manifest) if detail else ():
        values = np.full((len(rows), len(signal_columns(task, name))), np.nan)
        if signal := predictor.signals.get(name):
            shown = found.estimate.valid[:, None] if signal.of_outputs else True
            np.copyto(values, found.signals[name], where=np.isfinite(found.signals[name]) & shown)
        columns += list(values.T)
    return columns


def _reasons(it: Reasons, rows: int) -> pa.Array:
    words = pa.array(list(map(_in_words, it.codes, it.features, it.targets)), pa.string())
    owners = np.array(it.rows, int)
    ends = np.bincount(owners + 1, minlength=rows + 1).cumsum()
    by_row = pa.ListArray.from_arrays(ends, words.take(owners.argsort(kind="stable")))
    return pc.binary_join(by_row, BETWEEN_REASONS)


def _table(columns: Iterable[Any], schema: pa.Schema) -> pa.Table:
    pairs = zip(columns, schema.types, strict=True)
    arrays = [
        it if isinstance(it, pa.Array | pa.ChunkedArray) else pa.array(it, kind, from_pandas=True)
        for it, kind in pairs
    ]
    return pa.table(arrays, schema=schema)
