"""Rows with their true answers, in memory."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from demur.arrays import Array, Bools, Floats, Ints
from demur.bundle.manifest import Manifest
from demur.bundle.schema import Schema
from demur.core.context import Contexts
from demur.core.names import loose
from demur.core.records import DataSource
from demur.errors import DataError, listed, quoted
from demur.files.encoded_rows import Folder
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
from demur.heads.class_names import class_positions
from demur.inputs import input_of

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

    def take(self, chosen: Array | slice) -> "Labelled":
        """A mask that keeps every row makes no copy."""
        if not isinstance(chosen, slice) and chosen.dtype == bool and chosen.all():
            return self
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
            f"`target=` names {listed(inputs)}, which the model takes as input. It predicts "
            f"{listed(manifest.targets)}."
        )
    context = [*columns.context, *context_columns(source, manifest)]
    columns = columns._replace(targets=targets, context=context, amounts=manifest.amounts)
    data = read_rows(source, schema, classes, columns)
    if (len(targets) if classes else data.truth.shape[1]) != len(manifest.targets):
        raise DataError(
            f"`target=` names {listed(targets)}, and the model predicts "
            f"{listed(manifest.targets)}. Name a column for each, in that order."
        )
    manifest.head_type.check_truth(data.truth, manifest.targets, source.name)
    return data


def read_rows(
    source: Source, schema: Schema, classes: Sequence[str] | None, columns: Columns
) -> Labelled:
    """Rows with no target are left out, with a note."""
    targets, group_columns, time_column, _, context, amounts = columns
    if not any(targets):
        raise DataError("`target=` is missing or empty. Name the column with the true answers.")
    times = [time_column] if time_column else []
    texts = list(dict.fromkeys([*(targets if classes else ()), *group_columns, *context, *times]))
    numbers = () if classes else targets
    read = _gather(read_chunks(source, schema, numbers, texts, times, amounts=amounts), schema)
    if time_column and read.first_undated:
        raise DataError(f"{read.first_undated} has no {time_column!r}. Every row needs it.")
    answerable, text = read.answerable, read.texts
    truth: Array = read.numbers
    numbered = False
    if classes:
        gaps = MISSING - {name.lower() for name in classes}
        labels = text[targets[0]]
        named = {label for label in set(labels) if label.lower() not in gaps}
        positions = class_positions(named, classes)
        numbered = _note_numbering(positions, classes, targets[0])
        truth = np.fromiter((positions.get(label, -1) for label in labels), int, len(labels))
    known: Any = truth >= 0 if classes else np.isfinite(truth).all(axis=1)
    if not (known & answerable).any():
        raise DataError(f"{source.name} has no values in {listed(targets)}.")
    if not known.all():
        log.warning(
            "%d row(s) of %s have no target, and are left out.", (~known).sum(), source.name
        )
    data = Labelled(
        source.name,
        read.rows,
        truth,
        groups={column: text[column] for column in group_columns},
        numbered=numbered,
        refused=int((~answerable).sum()),
        unlabelled=int((answerable & ~known).sum()),
        time_column=time_column,
        context={column: text[column] for column in context},
        places=np.arange(len(truth)),
    )
    if time_column:
        data = data.at_times(read_stamps(read.moments, text[time_column]))
    return data.take(known & answerable)


def read_unlabelled(
    source: Source, manifest: Manifest, ignore: Sequence[str]
) -> tuple[Floats, Contexts, int]:
    """The rows, their contexts, and how many more rows the server would refuse."""
    schema, columns = manifest.input_schema, context_columns(source, manifest)
    chunks = read_chunks(source, schema, texts=columns, ignore=ignore, amounts=manifest.amounts)
    read = _gather(chunks, schema)
    contexts = as_contexts({name: read.texts[name][read.answerable] for name in columns})
    return read.rows[read.answerable], contexts, int((~read.answerable).sum())


def _note_numbering(positions: Mapping[str, int], classes: Sequence[str], column: str) -> bool:
    try:
        class_positions(positions, classes, by_order=False)
    except DataError:
        cells = sorted(positions, key=positions.__getitem__)
        read = ", ".join(f"{cell} as {quoted(classes[positions[cell]])}" for cell in cells[:12])
        log.warning("%s doesn't name the classes, so they are counted: %s.", quoted(column), read)
        return True
    return False


class _Gathered(NamedTuple):
    """All of a file's rows."""

    rows: Floats
    numbers: Floats  # the other columns of numbers
    texts: dict[str, Array]
    moments: Floats  # of its column of times, if one was read
    first_undated: str  # where in the file, or empty
    answerable: Bools


def _gather(chunks: Iterable[Chunk], schema: Schema) -> _Gathered:
    """A row with a gap that the model can't fill would be refused live, so it says nothing."""
    reader, kept, first_gap, first_undated = input_of(schema), [], "", ""
    # These grow in place, where joining the chunks would hold every row twice.
    rows, numbers, moments = bytearray(), bytearray(), bytearray()
    texts: defaultdict[str, list[str]] = defaultdict(list)
    spellings: dict[str | None, str] = {None: ""}  # so that equal cells are one object
    for chunk in chunks:
        features = chunk.numbers[:, : schema.width]
        gaps = np.isnan(schema.filled(features))
        kept.append(np.asarray(~gaps.any(axis=1)))
        places = list(compress(chunk.places, kept[-1]))
        checked_rows(replace(chunk, numbers=chunk.numbers[kept[-1]], places=places), reader)
        if gaps.any() and not first_gap:
            row, column = np.argwhere(gaps)[0]
            first_gap = f"{chunk.where(row)} lacks {quoted(schema.column_name(column))}"
        rows += features.astype(np.float64, copy=False).tobytes()
        numbers += chunk.numbers[:, schema.width :].astype(np.float64, copy=False).tobytes()
        for name, cells in chunk.texts.items():
            texts[name] += [spellings.setdefault(cell, cell or "") for cell in cells]
        for times in chunk.times.values():
            moments += times.astype(np.float64, copy=False).tobytes()
            if np.isnan(times).any() and not first_undated:
                first_undated = chunk.where(int(np.isnan(times).argmax()))
    answerable = np.concatenate(kept)
    if not answerable.any():
        raise DataError(f"Every row has a gap that the model can't fill: {first_gap}.")
    if first_gap:
        lost = (~answerable).sum()
        log.warning(
            "%d row(s) have a gap that the model can't fill, and are left out: %s.", lost, first_gap
        )
    return _Gathered(
        rows=np.frombuffer(rows).reshape(len(answerable), -1),
        numbers=np.frombuffer(numbers).reshape(len(answerable), -1),
        texts={name: np.array(cells, object) for name, cells in texts.items()},
        moments=np.frombuffer(moments),
        first_undated=first_undated,
        answerable=answerable,
    )
