"""Rows with their true answers, in memory."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from demur.arrays import Array, Bools, Floats, Ints
from demur.bundle.heads import Head
from demur.bundle.manifest import DataSource, Manifest
from demur.bundle.schema import Schema
from demur.errors import DataError, listed, quoted
from demur.files.pictures import Folder
from demur.files.sources import (
    Source,
    as_contexts,
    checked_rows,
    context_columns,
    open_rows,
    read_chunks,
)
from demur.files.tables import Chunk
from demur.files.tables.cells import MISSING
from demur.files.times import Stamps, read_stamps
from demur.pipeline.context import Contexts
from demur.pipeline.inputs import input_of
from demur.pipeline.names import loose
from demur.pipeline.tasks.class_names import class_positions

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Labelled:
    name: str
    rows: Floats
    truth: Array  # (rows, targets) of numbers, or (rows,) of positions among the classes
    groups: Mapping[str, Array] = field(default_factory=dict)  # text, by column
    times: Floats | None = None
    numbered: bool = False  # the file counted the classes, and didn't name them
    refused: int = 0  # rows of the file that the server would refuse
    unlabelled: int = 0
    time_column: str | None = None
    context: Mapping[str, Array] = field(default_factory=dict)  # text, by column
    local_times: Floats | None = None  # as each stamp's own clock shows them
    daily: bool = False  # stamps with zones were taken for the days that they name
    places: Ints | None = None  # among the rows of the file
    copies: Ints | None = None  # equal for rows that are one case, where any are

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def source(self) -> DataSource:
        return DataSource(name=self.name, rows=len(self))

    @property
    def contexts(self) -> Contexts:
        return as_contexts({column: cells.tolist() for column, cells in self.context.items()})

    def ungrouped(self) -> "Labelled":
        return Labelled(self.name, self.rows, self.truth, context=self.context)

    def take(self, chosen: Array) -> "Labelled":
        return replace(
            self,
            rows=self.rows[chosen],
            truth=self.truth[chosen],
            groups={column: names[chosen] for column, names in self.groups.items()},
            context={column: cells[chosen] for column, cells in self.context.items()},
            times=None if self.times is None else self.times[chosen],
            local_times=None if self.local_times is None else self.local_times[chosen],
            places=None if self.places is None else self.places[chosen],
            copies=None if self.copies is None else self.copies[chosen],
        )

    def at_times(self, stamps: Stamps) -> "Labelled":
        return replace(self, times=stamps.times, local_times=stamps.local, daily=stamps.daily)


class Columns(NamedTuple):
    """What the user said of a file."""

    targets: Sequence[str]
    groups: Sequence[str] = ()
    time: str | None = None
    decimal: str | None = None
    context: Sequence[str] = ()
    amounts: Sequence[str] = ()  # those of the context that hold numbers


def open_labelled(data: Any, manifest: Manifest, columns: Columns) -> Source:
    return open_rows(data, manifest.input_schema, columns.targets, columns.decimal)


def read_labelled(source: Source, manifest: Manifest, columns: Columns) -> Labelled:
    targets = columns.targets
    if isinstance(source, Folder):
        if not manifest.classes:
            raise DataError("Subfolders can only name classes. Give a table of paths and targets.")
        targets = [source.target]
    if len(targets) > 1 and set(targets) == set(manifest.targets):
        targets = manifest.targets
    schema, classes = manifest.input_schema, manifest.classes
    own, features = set(map(loose, manifest.targets)), set(map(loose, schema.features or ()))
    if inputs := [it for it in targets if loose(it) in features - own]:
        raise DataError(
            f"--target names {listed(inputs)}, which the model takes as input. It predicts "
            f"{listed(manifest.targets)}."
        )
    context = [*columns.context, *context_columns(source, manifest)]
    columns = columns._replace(targets=targets, context=context, amounts=manifest.amounts)
    data = read_rows(source, schema, classes, columns)
    if (len(targets) if classes else data.truth.shape[1]) != len(manifest.targets):
        raise DataError(
            f"--target names {listed(targets)}, and the model predicts {listed(manifest.targets)}. "
            "Name a column for each, in that order."
        )
    if manifest.head is Head.MULTI_LABEL:
        for row, column in np.argwhere((data.truth != 0) & (data.truth != 1))[:1]:
            raise DataError(
                f"{source.name} has {data.truth[row, column]:g} for the finding "
                f"{quoted(manifest.targets[column])}. Write 1 or 0, or nothing where it is unknown."
            )
    return data


def read_rows(
    source: Source, schema: Schema, classes: Sequence[str] | None, columns: Columns
) -> Labelled:
    """Rows with no target are left out, with a note."""
    targets, group_columns, time_column, _, context, amounts = columns
    if not any(targets):
        raise DataError("--target is missing or empty. Name the column with the true answers.")
    times = [time_column] if time_column else []
    texts = list(dict.fromkeys([*(targets if classes else ()), *group_columns, *context, *times]))
    numbers = () if classes else targets
    chunks = list(read_chunks(source, schema, numbers, texts, times, amounts=amounts))
    answerable = _answerable(chunks, schema)
    for chunk in chunks:
        if time_column and (undated := np.flatnonzero(np.isnan(chunk.times[time_column]))).size:
            raise DataError(
                f"{chunk.where(undated[0])} has no {time_column!r}. Every row needs it."
            )
    table = np.concatenate([chunk.numbers for chunk in chunks])
    cells = {name: [cell for chunk in chunks for cell in chunk.texts[name]] for name in texts}
    truth: Array = table[:, schema.width :]
    numbered = False
    if classes:
        gaps = MISSING - {name.lower() for name in classes}
        labels = [cell or "" for cell in cells[targets[0]]]
        positions = class_positions({it for it in labels if it.lower() not in gaps}, classes)
        numbered = _note_numbering(positions, classes, targets[0])
        truth = np.array([positions.get(label, -1) for label in labels])
    known: Any = truth >= 0 if classes else np.isfinite(truth).all(axis=1)
    if not (known & answerable).any():
        raise DataError(f"{source.name} has no values in {listed(targets)}.")
    if not known.all():
        log.warning(
            "%d row(s) of %s have no target, and are left out.", (~known).sum(), source.name
        )
    text = {column: np.array([cell or "" for cell in own]) for column, own in cells.items()}
    data = Labelled(
        source.name,
        table[:, : schema.width],
        truth,
        groups={column: text[column] for column in group_columns},
        numbered=numbered,
        refused=int((~answerable).sum()),
        unlabelled=int((answerable & ~known).sum()),
        time_column=time_column,
        context={column: text[column] for column in context},
        places=np.arange(len(table)),
    )
    if time_column:
        moments = np.concatenate([chunk.times[time_column] for chunk in chunks])
        data = data.at_times(read_stamps(moments, cells[time_column]))
    return data.take(known & answerable)


def read_unlabelled(
    source: Source, manifest: Manifest, ignore: Sequence[str]
) -> tuple[Floats, Contexts, int]:
    """The rows, their contexts, and how many more rows the server would refuse."""
    schema, columns = manifest.input_schema, context_columns(source, manifest)
    chunks = list(
        read_chunks(source, schema, texts=columns, ignore=ignore, amounts=manifest.amounts)
    )
    answerable = _answerable(chunks, schema)
    cells = {name: [cell for it in chunks for cell in it.texts[name]] for name in columns}
    contexts = list(compress(as_contexts(cells), answerable))
    rows = np.concatenate([it.numbers for it in chunks])[answerable]
    return rows, contexts, int((~answerable).sum())


def _note_numbering(positions: Mapping[str, int], classes: Sequence[str], column: str) -> bool:
    try:
        class_positions(positions, classes, by_order=False)
    except DataError:
        cells = sorted(positions, key=positions.__getitem__)
        read = ", ".join(f"{cell} as {quoted(classes[positions[cell]])}" for cell in cells[:12])
        log.warning("%s doesn't name the classes, so they are counted: %s.", quoted(column), read)
        return True
    return False


def _answerable(chunks: Sequence[Chunk], schema: Schema) -> Bools:
    """A row with a gap that the model can't fill would be refused live, so it says nothing."""
    reader, kept, first = input_of(schema), [], ""
    for chunk in chunks:
        gaps = np.isnan(schema.filled(chunk.numbers[:, : schema.width]))
        kept.append(np.asarray(~gaps.any(axis=1)))
        places = list(compress(chunk.places, kept[-1]))
        checked_rows(replace(chunk, numbers=chunk.numbers[kept[-1]], places=places), reader)
        for row, column in np.argwhere(gaps)[: not first]:
            first = f"{chunk.where(row)} lacks {quoted(schema.column_name(column))}"
    answerable = np.concatenate(kept)
    if not answerable.any():
        raise DataError(f"Every row has a gap that the model can't fill: {first}.")
    if first:
        lost = (~answerable).sum()
        log.warning(
            "%d row(s) have a gap that the model can't fill, and are left out: %s.", lost, first
        )
    return answerable
