"""Predicts for a file or a frame a part at a time, and renders the answers as a table or JSON.

CSV, Parquet, data frames and the journal's export all get their columns from `as_table`.
"""

import csv
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import IO, Any, NamedTuple, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from demur.arrays import Array, Floats
from demur.core.answers import Answers, Layout, new_id, with_bad_rows
from demur.core.batch import Batch, forgives_bad_rows
from demur.core.reasons import Reasons
from demur.core.replies import DECISIONS
from demur.core.results import Results, Stopped
from demur.files.sources import Source, read_batches
from demur.files.tables.safe_text import safe_cells, spreadsheet_safe
from demur.files.tables.write import schema_of
from demur.pipeline.predictor import Assessment, Predictor
from demur.signals import SIGNALS, names_for

FindStopped: TypeAlias = Callable[[Batch], Stopped]

_DECISIONS = pa.array(DECISIONS)
_BETWEEN_LABELS = "|"
_BETWEEN_REASONS = "; "


class Part(NamedTuple):
    """A part of a file, whose members may still be running."""

    texts: Mapping[str, Sequence[str | None]]  # the columns that are to be copied
    batch: Batch
    stopped: Stopped
    outputs: Future[Array] | None  # of its good rows, if it has any


def read_parts(
    predictor: Predictor,
    source: Source,
    kept: Sequence[str],
    on_bad_row: str,
    find_stopped: FindStopped,
) -> Iterator[Part]:
    """Yields each part once the next has been read, so that reading and the members overlap."""
    forgiving = forgives_bad_rows(on_bad_row)
    running = None
    for batch, texts in read_batches(source, predictor.manifest, predictor.input, kept, forgiving):
        if running:
            yield running
        good = batch.good_rows()
        outputs = predictor.submit(good) if good.row_count else None
        running = Part(texts=texts, batch=batch, stopped=find_stopped(batch), outputs=outputs)
    if running:
        yield running


def _finish(predictor: Predictor, part: Part, detail: bool) -> tuple[Answers, Assessment | None]:
    """Waits for the members, and returns the final answers and what the good rows showed."""
    answers = assessment = None
    if part.outputs:
        good = part.batch.good_rows()
        assessment = predictor.conclude(good, part.outputs.result())
        detailed = range(good.row_count) if detail else ()
        answers = Answers(predictor.layout, predictor.results(assessment, detailed))
    if part.batch.faults:
        answers = with_bad_rows(predictor.layout, answers, part.batch.faults)
    assert answers
    return answers.as_sent(part.stopped), None if part.stopped.silent else assessment


def write_json(output: IO[str], predictor: Predictor, parts: Iterable[Part], detail: bool) -> None:
    """Writes what one HTTP reply to all the rows would hold."""
    layout = predictor.layout
    output.write(msgspec.json.encode(layout.reply(new_id(), [])).decode().removesuffix("]}"))
    for index, part in enumerate(parts):
        answers, _ = _finish(predictor, part, detail)
        if index:
            output.write(",")
        output.write(msgspec.json.encode(answers.predictions)[1:-1].decode())
    output.write("]}\n")


# Tables


def column_types(layout: Layout) -> dict[str, type]:
    """Returns the heading and the type of each column that `as_table` makes."""
    types: dict[str, type] = {}
    for name in layout.table_order:
        field = layout.fields[name]
        types |= dict.fromkeys(
            field.headings or [name], str if field.kind in (str, list) else float
        )
    return types | {"decision": str, "size": float, "reasons": str}


def as_table(layout: Layout, results: Results) -> pa.Table:
    """Renders results with a column for each number. One that is missing is null."""
    plain = results.plain_columns(spell_labels=lambda labels: _BETWEEN_LABELS.join(labels or ()))
    columns = [
        column for name in layout.table_order for column in plain[name].T.reshape(-1, len(results))
    ]
    columns += [
        _DECISIONS.take(results.decisions),
        results.sizes,
        _reasons_in_words(results.reasons, len(results)),
    ]
    return _table(columns, schema_of(column_types(layout)))


def as_lines(layout: Layout, table: pa.Table) -> Iterator[tuple[Any, ...]]:
    """Yields a table's rows, in which directions and truth values are whole numbers again."""
    whole = {
        heading
        for name, field in layout.fields.items()
        if field.kind in (int, bool)
        for heading in field.headings or [name]
    }
    columns = [
        (column.cast(pa.int64()) if heading in whole else column).to_pylist()
        for heading, column in zip(table.column_names, table.columns, strict=True)
    ]
    return zip(*columns, strict=True)


def header(predictor: Predictor, kept: Sequence[str], detail: bool) -> dict[str, type]:
    """Returns the heading and type of each column: those that are copied, and then the answers."""
    answered = column_types(predictor.layout)
    if detail:
        for name in names_for(predictor.manifest):
            answered |= dict.fromkeys(_signal_headings(predictor, name), float)
    copied: dict[str, type] = {}
    for name in kept:
        while name in answered or name in copied:
            name = f"input_{name}"
        copied[name] = str
    return copied | answered


def tables(
    predictor: Predictor, parts: Iterable[Part], kept: Sequence[str], detail: bool
) -> Iterator[pa.Table]:
    """Yields a table for each part, with the columns of `header`."""
    schema = schema_of(header(predictor, kept, detail))
    for part in parts:
        answers, assessment = _finish(predictor, part, detail=False)
        columns = [part.texts[name] for name in kept]
        columns += as_table(predictor.layout, answers.results).columns
        if detail:
            columns += _signal_columns(predictor, part.batch, assessment)
        yield _table(columns, schema)


def write_csv(
    output: IO[str], predictor: Predictor, parts: Iterable[Part], kept: Sequence[str], detail: bool
) -> None:
    """Writes the tables as CSV, in which no cell can act as a spreadsheet's formula."""
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(map(spreadsheet_safe, header(predictor, kept, detail)))
    for table in tables(predictor, parts, kept, detail):
        writer.writerows(map(safe_cells, as_lines(predictor.layout, table)))


def _signal_headings(predictor: Predictor, name: str) -> list[str]:
    targets = predictor.manifest.targets
    if SIGNALS[name].of_outputs and len(targets) > 1:
        return [f"{name}_{target}" for target in targets]
    return [name]


def _signal_columns(predictor: Predictor, batch: Batch, good: Assessment | None) -> list[Any]:
    """Returns each signal's values, with NaN for a bad row and wherever one means nothing."""
    is_good = np.ones(batch.row_count, bool)
    is_good[list(batch.faults or ())] = False
    columns: list[Floats] = []
    for name in names_for(predictor.manifest):
        values = np.full((batch.row_count, len(_signal_headings(predictor, name))), np.nan)
        if good and name in good.signals:
            means_something = np.isfinite(good.signals[name])
            if SIGNALS[name].of_outputs:
                means_something &= good.estimate.valid[:, None]
            values[is_good] = np.where(means_something, good.signals[name], np.nan)
        columns += list(values.T)
    return columns


def _reasons_in_words(reasons: Reasons, row_count: int) -> pa.Array:
    words = pa.array(
        list(map(_reason_in_words, reasons.codes, reasons.features, reasons.targets)), pa.string()
    )
    rows = np.array(reasons.rows, int)
    ends = np.bincount(rows + 1, minlength=row_count + 1).cumsum()
    by_row = pa.ListArray.from_arrays(ends, words.take(rows.argsort(kind="stable")))
    return pc.binary_join(by_row, _BETWEEN_REASONS)


@functools.lru_cache(1024)
def _reason_in_words(code: str, feature: Any, target: Any) -> str:
    return f"{code} ({feature or target})" if feature or target else code


def _table(columns: Iterable[Any], schema: pa.Schema) -> pa.Table:
    arrays = [
        column
        if isinstance(column, pa.Array | pa.ChunkedArray)
        else pa.array(column, column_type, from_pandas=True)
        for column, column_type in zip(columns, schema.types, strict=True)
    ]
    return pa.table(arrays, schema=schema)
