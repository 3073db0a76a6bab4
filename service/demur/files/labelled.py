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
from demur.core.batch import Batch
from demur.core.context import Contexts
from demur.core.names import loose
from demur.core.records import DataSource
from demur.errors import DataError, listed, quoted
from demur.files.encoded_rows import Folder
from demur.files.sequences import AS_EXPORTED, LongForm
from demur.files.sources import (
    Source,
    as_contexts,
    context_columns,
    located,
    open_rows,
    read_parts,
)
from demur.files.tables import Chunk
from demur.files.tables.cells import MISSING
from demur.files.times import Stamps, read_stamps
from demur.heads.class_names import class_positions
from demur.inputs import input_of
from demur.inputs.gathering import GatheredRows
from demur.inputs.kind import InputKind

_MOST_STRAYS = 0.05

log = logging.getLogger(__name__)


class WholeRows(NamedTuple):
    """Rows that vary in size, which no matrix could hold."""

    columns: dict[str, Array]  # as in a Batch
    identities: Floats

    def take(self, chosen: Array | slice) -> "WholeRows":
        columns = {name: column[chosen] for name, column in self.columns.items()}
        return WholeRows(columns, self.identities[chosen])


@dataclass(frozen=True)
class Labelled:
    """Flat rows with their true answers, and what is known of their groups and their times.

    Where rows vary in size, the flat ones are summaries, and `whole` has the rows themselves.
    """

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
    whole: WholeRows | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def source(self) -> DataSource:
        return DataSource(name=self.name, rows=len(self))

    @property
    def contexts(self) -> Contexts:
        return as_contexts({column: cells.tolist() for column, cells in self.context.items()})

    def batch(self, kind: InputKind) -> Batch:
        """Returns the rows and their contexts as a predictor takes them, with no copy."""
        return _as_batch(kind, self.rows, self.whole, self.contexts)

    def inputs(self, kind: InputKind, chosen: Array | slice = slice(None)) -> Batch:
        """Returns some of the rows without their contexts, which the members don't need."""
        return _as_batch(kind, self.rows[chosen], self.whole and self.whole.take(chosen))

    @property
    def identities(self) -> Floats:
        """A matrix whose rows are equal only where these rows are."""
        return self.whole.identities if self.whole else self.rows

    def ungrouped(self) -> "Labelled":
        """Forgets the groups and the times, so that every row counts alone."""
        return Labelled(
            name=self.name, rows=self.rows, truth=self.truth, context=self.context, whole=self.whole
        )

    def take(self, chosen: Array | slice) -> "Labelled":
        """Returns some of the rows. A mask that keeps them all makes no copy."""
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
            whole=self.whole and self.whole.take(chosen),
        )

    def at_times(self, stamps: Stamps) -> "Labelled":
        """Gives each row its time."""
        return replace(self, times=stamps.times, local_times=stamps.local, daily=stamps.daily)


def _as_batch(
    kind: InputKind, rows: Floats, whole: WholeRows | None, contexts: Contexts = ()
) -> Batch:
    if whole:
        return Batch(whole.columns, len(rows), contexts)
    return kind.from_flat(rows, contexts)


class Columns(NamedTuple):
    """The columns of a file of labelled rows, as the user named them."""

    targets: Sequence[str]
    groups: Sequence[str] = ()
    time: str | None = None
    decimal: str | None = None
    context: Sequence[str] = ()
    amounts: Sequence[str] = ()  # those of the context that hold numbers
    long_form: LongForm = AS_EXPORTED


def open_labelled(data: Any, manifest: Manifest, columns: Columns) -> Source:
    """Opens a file, a folder or a frame of labelled rows, without reading them yet."""
    return open_rows(
        data, manifest.input_schema, columns.targets, columns.decimal, columns.long_form
    )


def read_labelled(source: Source, manifest: Manifest, columns: Columns) -> Labelled:
    """Reads rows for a model, and refuses targets that aren't those which it predicts."""
    targets = columns.targets
    if isinstance(source, Folder):
        if not manifest.classes:
            raise DataError("Subfolders can only name classes. Give a table of paths and targets.")
        targets = [source.target]
    if len(targets) > 1 and set(targets) == set(manifest.targets):
        targets = manifest.targets
    schema, classes = manifest.input_schema, manifest.classes
    only_features = set(map(loose, schema.value_names)) - set(map(loose, manifest.targets))
    if inputs := [target for target in targets if loose(target) in only_features]:
        raise DataError(
            f"`target=` names {listed(inputs)}, which the model takes as input. It predicts "
            f"{listed(manifest.targets)}."
        )
    context = [*columns.context, *context_columns(source, manifest)]
    columns = columns._replace(targets=targets, context=context, amounts=manifest.amounts)
    data = read_rows(source, _kind_of(manifest), classes, columns)
    if (len(targets) if classes else data.truth.shape[1]) != len(manifest.targets):
        raise DataError(
            f"`target=` names {listed(targets)}, and the model predicts "
            f"{listed(manifest.targets)}. Name a column for each, in that order."
        )
    manifest.head_type.check_truth(data.truth, manifest.targets, source.name)
    return _with_usable_amounts(data, manifest.amounts) if source.holds_live_context else data


def _kind_of(manifest: Manifest) -> InputKind:
    """Makes a kind that knows the model's time, which in a long table moves with each step."""
    kind = input_of(manifest.input_schema)
    kind.expect_context((), (), manifest.time_column)
    return kind


def _with_usable_amounts(data: Labelled, amounts: Sequence[str]) -> Labelled:
    """Leaves out live rows whose amount made them abstain. Unlike a file's, none can be mended."""
    for name in set(amounts) & data.context.keys():
        usable = np.fromiter(map(_is_amount_or_absent, data.context[name]), bool, len(data))
        if usable.any() and not usable.all():
            log.warning("%d row(s) have an unusable %s, and are left out.", (~usable).sum(), name)
            data = data.take(usable)
    return data


def _is_amount_or_absent(cell: str) -> bool:
    try:
        return not cell or 0 <= float(cell) < np.inf
    except ValueError:
        return False


def read_rows(
    source: Source, kind: InputKind, classes: Sequence[str] | None, columns: Columns
) -> Labelled:
    """Reads rows and their truth. Those with no target are left out, with a note."""
    targets, time_column = columns.targets, columns.time
    if not any(targets):
        raise DataError("`target=` is missing or empty. Name the column with the true answers.")
    times = [time_column] if time_column else []
    # A class is a text, and any other target is a number.
    text_targets, number_targets = (targets, ()) if classes else ((), targets)
    texts = list(dict.fromkeys([*text_targets, *columns.groups, *columns.context, *times]))
    parts = read_parts(source, kind, number_targets, texts, times, amounts=columns.amounts)
    file = _gather(parts, kind)
    is_dated = np.ones(len(file.rows), bool)
    if time_column and file.first_undated:
        is_dated = ~np.isnan(file.moments)
        if not are_strays(source, ~is_dated):
            raise DataError(f"{file.first_undated} has no {time_column!r}. Every row needs it.")
        log.warning("%d row(s) have no %r, and are left out.", (~is_dated).sum(), time_column)

    if classes:
        truth = _class_truth(file.texts[targets[0]], classes, targets[0])
    else:
        truth = _Truth(file.numbers, known=np.isfinite(file.numbers).all(axis=1))
    if not (truth.known & file.answerable).any():
        raise DataError(f"{source.name} has no values in {listed(targets)}.")
    if not truth.known.all():
        unknown = np.count_nonzero(~truth.known)
        log.warning("%d row(s) of %s have no target, and are left out.", unknown, source.name)

    data = Labelled(
        name=source.name,
        rows=file.rows,
        truth=truth.values,
        groups={column: file.texts[column] for column in columns.groups},
        numbered=truth.numbered,
        refused=int((~file.answerable).sum()),
        unlabelled=int((file.answerable & ~truth.known).sum()),
        time_column=time_column,
        context={column: file.texts[column] for column in columns.context},
        places=np.arange(len(file.rows)),
        whole=file.whole,
    )
    if time_column:
        data = data.at_times(read_stamps(file.moments, file.texts[time_column]))
    return data.take(truth.known & file.answerable & is_dated)


def are_strays(source: Source, lack_a_key: Bools) -> bool:
    """Says whether these are a few live rows, whose context nobody can fill in afterwards."""
    return source.holds_live_context and bool(lack_a_key.mean() <= _MOST_STRAYS)


def read_unlabelled(source: Source, manifest: Manifest, ignore: Sequence[str]) -> tuple[Batch, int]:
    """Returns the rows that the server would answer, and counts those that it would refuse."""
    kind, columns = _kind_of(manifest), context_columns(source, manifest)
    parts = read_parts(source, kind, texts=columns, ignore=ignore, amounts=manifest.amounts)
    file = _gather(parts, kind)
    contexts = as_contexts({name: file.texts[name][file.answerable] for name in columns})
    whole = file.whole and file.whole.take(file.answerable)
    batch = _as_batch(kind, file.rows[file.answerable], whole, contexts)
    return batch, int((~file.answerable).sum())


class _Truth(NamedTuple):
    values: Array
    known: Any  # whether each row has its target
    numbered: bool = False


def _class_truth(labels: Array, classes: Sequence[str], column: str) -> _Truth:
    gaps = MISSING - {name.lower() for name in classes}
    positions = class_positions(
        {label for label in set(labels) if label.lower() not in gaps}, classes
    )
    values = np.fromiter((positions.get(label, -1) for label in labels), int, len(labels))
    return _Truth(values, known=values >= 0, numbered=_note_numbering(positions, classes, column))


def _note_numbering(positions: Mapping[str, int], classes: Sequence[str], column: str) -> bool:
    """Warns, and returns True, if a column counts the classes and doesn't name them."""
    try:
        class_positions(positions, classes, by_order=False)
    except DataError:
        cells = sorted(positions, key=positions.__getitem__)
        read = ", ".join(f"{cell} as {quoted(classes[positions[cell]])}" for cell in cells[:12])
        log.warning("%s doesn't name the classes, so they are counted: %s.", quoted(column), read)
        return True
    return False


class _WholeFile(NamedTuple):
    """All of a file's rows."""

    rows: Floats
    whole: WholeRows | None
    numbers: Floats  # the other columns of numbers
    texts: dict[str, Array]
    moments: Floats  # of its column of times, if one was read
    first_undated: str  # where in the file, or empty
    answerable: Bools


@dataclass
class _LeftOut:
    """Counts the rows that have one fault."""

    fault: str
    count: int = 0
    first: str = ""  # where it is, in words

    def add(self, rows: Bools, first: str) -> None:
        self.count += int(rows.sum())
        self.first = self.first or first

    def report(self, are_all: bool) -> None:
        if not self.count:
            return
        if are_all:
            raise DataError(f"Every row has {self.fault}: {self.first}.")
        log.warning("%d row(s) have %s, and are left out: %s.", self.count, self.fault, self.first)


def _gather(parts: Iterable[tuple[Batch, Chunk]], kind: InputKind) -> _WholeFile:
    """Reads all the parts. A row that a server would refuse for a gap or its length is left out."""
    kept = []
    unfilled = _LeftOut("a gap that the model can't fill")
    misfits = _LeftOut("fewer or more steps than the model takes")
    rows = GatheredRows(kind)
    first_undated = ""
    # These grow in place, where joining the chunks would hold every row twice.
    numbers, moments = bytearray(), bytearray()
    texts: defaultdict[str, list[str]] = defaultdict(list)
    spellings: dict[str | None, str] = {None: ""}  # so that equal cells are one object
    for batch, chunk in parts:
        gaps = kind.unfilled_gaps(batch)
        has_gap, is_misfit = np.asarray(gaps.any(axis=1)), kind.wrong_lengths(batch)
        kept.append(~(has_gap | is_misfit))
        if places := list(compress(chunk.places, kept[-1])):
            with located(replace(chunk, places=places), first=None):
                kind.check(batch.take(np.flatnonzero(kept[-1]).tolist()))
        if has_gap.any():
            row, column = np.argwhere(gaps)[0]
            unfilled.add(has_gap, f"{chunk.where(row)} lacks {quoted(kind.feature_name(column))}")
        if is_misfit.any():
            misfits.add(is_misfit, f"the first is {chunk.where(int(is_misfit.argmax()))}")
        rows.add(batch)
        numbers += chunk.numbers.astype(np.float64, copy=False).tobytes()
        for name, cells in chunk.texts.items():
            texts[name] += [spellings.setdefault(cell, cell or "") for cell in cells]
        for times in chunk.times.values():
            moments += times.astype(np.float64, copy=False).tobytes()
            if np.isnan(times).any() and not first_undated:
                first_undated = chunk.where(int(np.isnan(times).argmax()))
    answerable = np.concatenate(kept)
    for left_out in (unfilled, misfits):
        left_out.report(are_all=not answerable.any())
    whole = rows.whole()
    return _WholeFile(
        rows=rows.flat(),
        whole=WholeRows(whole.columns, kind.identities(whole)) if whole else None,
        numbers=np.frombuffer(numbers).reshape(len(answerable), -1),
        texts={name: np.array(cells, object) for name, cells in texts.items()},
        moments=np.frombuffer(moments),
        first_undated=first_undated,
        answerable=answerable,
    )
