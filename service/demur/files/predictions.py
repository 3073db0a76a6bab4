"""Predicts for a file a chunk at a time, and writes predictions as table rows, CSV or JSON."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

import msgspec

from demur.files.sources import Source, as_contexts, checked_rows, context_columns, read_chunks
from demur.files.tables.safe_text import safe_cells, spreadsheet_safe
from demur.pipeline.bad_rows import faults_for
from demur.pipeline.predictor import Predictor
from demur.pipeline.replies import Prediction, Reason, Reply
from demur.pipeline.signals import SIGNALS, names_for
from demur.pipeline.tasks.task import Task


def predict_chunks(
    predictor: Predictor, source: Source, kept: Sequence[str], detail: bool, on_bad_row: str
) -> Iterator[tuple[Mapping[str, Sequence[str | None]], list[Prediction]]]:
    """Each chunk's text, with its predictions."""
    forgiving, columns = (
        faults_for(on_bad_row) is not None,
        context_columns(source, predictor.manifest),
    )
    source.forgiving = forgiving
    for chunk in read_chunks(
        source, predictor.input.schema, texts=[*kept, *columns], amounts=predictor.manifest.amounts
    ):
        rows = chunk.numbers if forgiving else checked_rows(chunk, predictor.input)
        contexts = as_contexts({name: chunk.texts[name] for name in columns})
        yield chunk.texts, predictor.predict(rows, detail, contexts, faults_for(on_bad_row))


def kinds(task: Task[Any]) -> dict[str, type]:
    """Of each column, but those of detail."""
    texts = [name for name, field in task.fields.items() if field.kind is not float]
    own = {name: str if name in texts else float for name in task.columns}
    return own | {"decision": str, "size": float, "reasons": str}


def cells(task: Task[Any], it: Prediction, signals: Sequence[str] = ()) -> list[Any]:
    """`signals` are those of detail."""
    blank = ("" if kinds(task)[name] is str else getattr(it, name, None) for name in task.columns)
    row: list[Any] = list(blank) if it.mean is None else task.cells(it)
    row += [it.decision, it.size, "; ".join(map(_reason, it.reasons))]
    for name, value in (it.signals or dict.fromkeys(signals)).items() if signals else ():
        row += value if isinstance(value, list) else [value] * len(_signal_columns(task, name))
    return row


def write_json(output: IO[str], empty: Reply, parts: Iterable[list[Prediction]]) -> None:
    output.write(msgspec.json.encode(empty).decode().removesuffix("]}"))
    for index, predictions in enumerate(parts):
        output.write("," * bool(index) + msgspec.json.encode(predictions)[1:-1].decode())
    output.write("]}\n")


def write_csv(
    output: IO[str],
    predictor: Predictor,
    kept: Sequence[str],
    parts: Iterable[tuple[Mapping[str, Sequence[str | None]], list[Prediction]]],
    detail: bool,
) -> None:
    writer = csv.writer(output, lineterminator="\n")
    task, signals = predictor.task, names_for(predictor.manifest) if detail else []
    own = [*kinds(task), *(it for name in signals for it in _signal_columns(task, name))]
    copied = [f"input_{name}" if name in own else name for name in kept]
    writer.writerow(map(spreadsheet_safe, [*copied, *own]))
    for texts, predictions in parts:
        for row, it in enumerate(predictions):
            values = [*(texts[name][row] for name in kept), *cells(task, it, signals)]
            writer.writerow(safe_cells(values))


def _signal_columns(task: Task[Any], name: str) -> list[str]:
    return task.by_target(name) if SIGNALS[name].of_outputs else [name]


def _reason(reason: Reason) -> str:
    named = reason.feature or reason.target
    return f"{reason.code} ({named})" if named else reason.code
