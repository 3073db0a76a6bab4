"""Writes predictions as CSV or JSON, a chunk at a time."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any

import msgspec

from demur.files import prediction_columns
from demur.files.tables.safe_text import safe_cells, spreadsheet_safe
from demur.pipeline.replies import Prediction, Reply
from demur.pipeline.tasks.task import Task

Texts = Mapping[str, Sequence[str | None]]


def write_json(output: IO[str], empty: Reply, parts: Iterable[list[Prediction]]) -> None:
    output.write(msgspec.json.encode(empty).decode().removesuffix("]}"))
    for index, predictions in enumerate(parts):
        output.write("," * bool(index) + msgspec.json.encode(predictions)[1:-1].decode())
    output.write("]}\n")


def write_csv(
    output: IO[str],
    task: Task[Any],
    kept: Sequence[str],
    parts: Iterable[tuple[Texts, list[Prediction]]],
    detail: bool,
) -> None:
    writer = csv.writer(output, lineterminator="\n")
    own = prediction_columns.header(task, detail)
    copied = [f"input_{name}" if name in own else name for name in kept]
    writer.writerow(map(spreadsheet_safe, [*copied, *own]))
    for texts, predictions in parts:
        for row, it in enumerate(predictions):
            cells = [
                *(texts[name][row] for name in kept),
                *prediction_columns.cells(task, it, detail),
            ]
            writer.writerow(safe_cells(cells))
