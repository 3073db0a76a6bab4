"""Predicts for a file a chunk at a time, and writes predictions as table rows, CSV or JSON."""

import csv
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple, TypeAlias

import msgspec

from demur.arrays import Floats
from demur.core.context import UNKNOWN, Contexts
from demur.core.replies import Prediction, Reply
from demur.files.sources import Source, as_contexts, context_columns, located, read_chunks
from demur.files.tables.safe_text import safe_cells, spreadsheet_safe
from demur.heads.task import Task
from demur.inputs.kind import Faults
from demur.pipeline.bad_rows import faults_for, good_rows
from demur.pipeline.predictor import Predictor
from demur.pipeline.stops import Stopped
from demur.signals import SIGNALS, names_for

BETWEEN_REASONS = "; "

# Given rows, their contexts and the places of the bad ones.
FindStopped: TypeAlias = Callable[[Floats, Contexts, Container[int]], Stopped]


class Part(NamedTuple):
    """A chunk of rows, ready for a predictor."""

    texts: Mapping[str, Sequence[str | None]]
    rows: Floats
    contexts: Contexts
    faults: Faults | None
    stopped: Stopped

    def predictions(self, predictor: Predictor, detail: bool) -> list[Prediction]:
        predictions = predictor.predict(self.rows, detail, self.contexts, self.faults)
        self.stopped.hold_back(predictions)
        return predictions


def read_parts(
    predictor: Predictor,
    source: Source,
    kept: Sequence[str],
    on_bad_row: str,
    find_stopped: FindStopped,
) -> Iterator[Part]:
    kind, columns = predictor.input, context_columns(source, predictor.manifest)
    source.forgiving, first = faults_for(on_bad_row) is not None, 0
    source.takes_all_gaps = len(kind.schema.imputation) == kind.width
    for chunk in read_chunks(source, kind.schema, texts=[*kept, *columns], amounts=kind.amounts):
        rows, faults = chunk.numbers, faults_for(on_bad_row)
        texts = {name: chunk.texts[name] for name in columns}
        if kind.time_column in texts:
            texts[kind.time_column] = [cell or UNKNOWN for cell in texts[kind.time_column]]
        contexts = as_contexts(texts)
        with located(chunk, first):
            if faults is None:
                kind.check(rows)
            else:
                good_rows(kind, rows, faults)
            kind.check_times(contexts, faults)
        first += len(rows)
        yield Part(chunk.texts, rows, contexts, faults, find_stopped(rows, contexts, faults or ()))


def kinds(task: Task[Any]) -> dict[str, type]:
    """Of each column, but those of detail."""
    texts = [name for name, field in task.fields.items() if field.kind is not float]
    own = {name: str if name in texts else float for name in task.columns}
    return own | {"decision": str, "size": float, "reasons": str}


def header(predictor: Predictor, kept: Sequence[str], detail: bool) -> dict[str, type]:
    task, signals = predictor.task, names_for(predictor.manifest) if detail else []
    own = kinds(task) | {it: float for name in signals for it in signal_columns(task, name)}
    copied: dict[str, type] = {}
    for name in kept:
        while name in own or name in copied:
            name = f"input_{name}"
        copied[name] = str
    return copied | own


def cells(task: Task[Any], it: Prediction, signals: Sequence[str] = ()) -> list[Any]:
    """`signals` are those of detail."""
    blank = ("" if kinds(task)[name] is str else getattr(it, name, None) for name in task.columns)
    row: list[Any] = list(blank) if it.mean is None else task.cells(it)
    reasons = (in_words(why.code, why.feature, why.target) for why in it.reasons)
    row += [it.decision, it.size, BETWEEN_REASONS.join(reasons)]
    for name, value in (it.signals or dict.fromkeys(signals)).items() if signals else ():
        row += value if isinstance(value, list) else [value] * len(signal_columns(task, name))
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
    parts: Iterable[Part],
    detail: bool,
) -> None:
    writer = csv.writer(output, lineterminator="\n")
    task, signals = predictor.task, names_for(predictor.manifest) if detail else []
    writer.writerow(map(spreadsheet_safe, header(predictor, kept, detail)))
    for part in parts:
        for row, it in enumerate(part.predictions(predictor, detail)):
            values = [*(part.texts[name][row] for name in kept), *cells(task, it, signals)]
            writer.writerow(safe_cells(values))


def signal_columns(task: Task[Any], name: str) -> list[str]:
    return task.by_target(name) if SIGNALS[name].of_outputs else [name]


def in_words(code: str, feature: Any, target: Any) -> str:
    """Of one reason."""
    return f"{code} ({feature or target})" if feature or target else code
