"""Exports the journal as a table: a line for each row that a model answered, or for each event."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from demur.core.context import Context
from demur.core.names import loose
from demur.core.replies import Prediction
from demur.core.results import Results
from demur.errors import DataError, quoted
from demur.files import label_sources, predictions
from demur.files.label_sources import LabelSource
from demur.files.long_table import EXPORTED_SEQUENCE, EXPORTED_STEP
from demur.files.tables.write import write_table
from demur.heads.fields import Truth
from demur.inputs.sequence_cell import steps_by_name
from demur.journal import (
    audit,
    audit_search,
    contexts,
    labelled_rows,
    novel_spells,
    versions,
)
from demur.journal.audit_search import EventSearch
from demur.journal.contexts import Place
from demur.journal.reviews.cases import Verdicts
from demur.journal.storage import sql_tables
from demur.journal.storage.database import Database
from demur.journal.stored_forms import StoredInputs, StoredReply
from demur.journal.stored_rows import stored_rows
from demur.journal.times import ALL_TIME, Period, timestamp
from demur.journal.versions import Version
from demur.parts import in_parts

_ANSWERS_AT_ONCE = 64
_FIRST = {"id": str, "row": int, "time": str, "version": str, "sha256": str}
_LAST = ("gate_decision", "verdict", "verdict_value", "note", "reviewer", "resolved_at")
_AMENDMENTS = "amendments"
_VERDICTS = "verdict_history"
_EVENT = ("time", "who", "via", "action", "model", "version", "why")
_EVENTS_AT_ONCE = 1000

log = logging.getLogger(__name__)


class _Form(NamedTuple):
    """What an export holds."""

    labelled: bool
    with_verdicts: bool  # as the labels of rows that have no outcome
    outcomes_are: LabelSource
    left_out: frozenset[Place]


class _Line(NamedTuple):
    """One row's cells, but for those that its prediction will give."""

    cells: dict[str, Any]
    prediction: Prediction | None


class _ExportColumns:
    """Names one version's columns, so that no two collide.

    Labelled rows hold features, targets, context and the time alone, so that nothing the model
    said can leak into the next one's training. A sequence then gets a line for each step.
    """

    def __init__(
        self, version: Version, form: _Form, keys: Sequence[str], histories: Sequence[str]
    ) -> None:
        labelled = form.labelled
        self.version = version
        self.outputs = predictions.column_types(version.layout)
        inputs = version.input.cell_types
        reserved = () if labelled else {*_FIRST, *_LAST, *self.outputs, *histories}
        self.features = [f"input_{name}" if name in reserved else name for name in inputs]
        schema = version.input.schema
        self.sequence_cell = schema.sequence_input if labelled else None
        of_steps: dict[str, type] = {}
        if self.sequence_cell:
            of_steps = {EXPORTED_SEQUENCE: str, EXPORTED_STEP: int}
            of_steps |= dict.fromkeys(schema.channels, float)
        taken = {*reserved, *self.features, *of_steps, label_sources.COLUMN}
        self.targets = [
            f"outcome_{name}" if name in taken else name for name in version.manifest.targets
        ]
        self.context = _context_columns(keys, taken.union(self.targets))

        features = zip(self.features, inputs.values(), strict=True)
        self.kinds = of_steps | {
            name: kind for name, kind in features if name != self.sequence_cell
        }
        self.kinds |= dict.fromkeys(self.targets, version.head.outcome)
        self.kinds |= dict.fromkeys(reversed(self.context.values()), str)
        self.time = "time"
        if labelled:
            while loose(self.time) in map(loose, self.kinds):
                self.time = f"answer_{self.time}"
            self.kinds[self.time] = str
        else:
            self.kinds = _FIRST | self.kinds | self.outputs | dict.fromkeys(_LAST, str)
            self.kinds |= dict.fromkeys(histories, str)
        if form.with_verdicts or form.outcomes_are is not LabelSource.OUTCOME:
            self.kinds[label_sources.COLUMN] = str


def _context_columns(keys: Sequence[str], taken: set[str]) -> dict[str, str]:
    """Names a column for each key of context, by its loose spelling, so spellings share one."""
    taken = set(map(loose, taken))
    columns = {}
    for key in reversed(keys):
        column = key
        while loose(column) in taken:
            column = f"context_{column}"
        columns[loose(key)] = column
    return columns


def export(
    database: Database,
    model: str,
    version: str | None,
    labelled: bool,
    out: Path,
    with_verdicts: bool = False,
    keep_novel: bool = False,
) -> int:
    """Writes a model's answers, or with `labelled` its rows with outcomes. Returns how many.

    Labels that are no fair test of a model are marked, since the file can't show that by itself.
    Labelled rows leave out any spell of novel ones, unless told to `keep_novel`.
    """
    with database.transaction() as connection:
        known = versions.versions_of(connection, model, version)
        keys = contexts.names(connection, known)
        histories = _history_columns(connection)
    bias = labelled_rows.bias_of(database, model, known)
    if bias:
        log.warning(
            "Whether a row has an outcome depends on what the model said: %s. So the file is "
            "marked as fit for training, and not for calibration or a check.",
            bias,
        )
    left_out = frozenset[Place]()
    if labelled and not keep_novel:
        left_out = _spells_of_novel_rows(database, model, known, with_verdicts)
    outcomes_are = LabelSource.OUTCOME
    if bias:
        outcomes_are = LabelSource.BIASED_OUTCOME
    elif left_out:
        outcomes_are = LabelSource.SIFTED_OUTCOME
    form = _Form(
        labelled=labelled, with_verdicts=with_verdicts, outcomes_are=outcomes_are, left_out=left_out
    )
    layouts = {key: _ExportColumns(bundle, form, keys, histories) for key, bundle in known.items()}
    kinds: dict[str, type] = {}
    for layout in layouts.values():
        for name, kind in layout.kinds.items():
            if kinds.setdefault(name, kind) is not kind:
                raise DataError(
                    f"{quoted(name)} is text in one version and a number in another. "
                    "Export each with `version=`."
                )
    row_count = 0

    def lines() -> Iterator[dict[str, Any]]:
        nonlocal row_count
        for layout, cells in _rows(database, layouts, form):
            row_count += 1
            yield from _by_step(layout, cells) if layout.sequence_cell else [cells]

    write_table(out, kinds, lines())
    return row_count


def _by_step(layout: _ExportColumns, cells: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Repeats a row's other cells on a line for each step of its sequence."""
    schema = layout.version.input.schema
    for number, values in enumerate(
        steps_by_name(cells[str(layout.sequence_cell)], schema.channels)
    ):
        yield cells | values | {EXPORTED_STEP: number}


def _spells_of_novel_rows(
    database: Database, model: str, known: Mapping[int, Version], with_verdicts: bool
) -> frozenset[Place]:
    """Finds the rows that no model should learn from unasked, and says which they are."""
    finder = novel_spells.SpellFinder()
    for row in stored_rows(database, model, known):
        if row.reported or with_verdicts:  # a row with no outcome may have a verdict
            finder.add(row)
    spells = finder.spells()
    if spells:
        log.warning(
            "Rows that the gate held as novel came in spells, and are left out: %s. If a feed was "
            "faulty, new members would learn that as usual. If the change is real, export again "
            "with `keep_novel=True`.",
            novel_spells.in_words(spells),
        )
    return frozenset(row.place for spell in spells for row in spell.rows)


def export_audit(
    database: Database,
    model: str | None,
    out: Path,
    who: str | None = None,
    period: Period = ALL_TIME,
) -> int:
    """Writes the audit trail of one model or all, and returns the number of events."""
    kinds = {"number": int, **dict.fromkeys(_EVENT, str), "details": str}

    def lines() -> Iterator[dict[str, Any]]:
        after = 0
        while after is not None:
            search = EventSearch(model, _EVENTS_AT_ONCE, who=who, period=period, after=after)
            page = audit_search.page(database, search)
            for event in page["events"]:
                rest = {name: value for name, value in event.items() if name not in kinds}
                yield event | {"details": msgspec.json.encode(rest).decode()}
            after = page["next"]

    return write_table(out, kinds, lines())


def _history_columns(connection: sa.Connection) -> list[str]:
    """Names the columns of amendments, which are only written once the journal has any."""
    revised = sa.select(sql_tables.events.c.key).filter_by(action=audit.Action.AMEND_VERDICT.value)
    queries = {_AMENDMENTS: sa.select(sql_tables.amendments.c.key), _VERDICTS: revised}
    return [name for name, query in queries.items() if connection.scalar(query.limit(1))]


class _Records(NamedTuple):
    """What the journal holds about some answers' rows, beside the answers themselves."""

    outcomes: dict[Place, sa.Row[Any]]
    reviews: dict[Place, sa.Row[Any]]
    contexts: Mapping[Place, Context]
    amendments: dict[Place, str]


def _rows(
    database: Database, layouts: dict[int, _ExportColumns], form: _Form
) -> Iterator[tuple[_ExportColumns, dict[str, Any]]]:
    table = sql_tables.answers
    query = sa.select(table).where(table.c.version_key.in_(layouts)).order_by(table.c.key)
    reviews = sql_tables.reviews
    needs_reviews = form.with_verdicts or not form.labelled
    if form.labelled:
        has_label: sa.ColumnElement[bool] = sa.exists().where(
            sql_tables.outcomes.c.answer == table.c.key
        )
        if form.with_verdicts:
            is_resolved = reviews.c.resolved_at.is_not(None)
            has_label |= sa.exists().where(reviews.c.answer == table.c.key, is_resolved)
        query = query.where(has_label)
    last_key = 0
    while True:
        with database.transaction() as connection:
            next_page = query.where(table.c.key > last_key).limit(_ANSWERS_AT_ONCE)
            page = connection.execute(next_page).all()
            keys = [answer.key for answer in page]
            records = _Records(
                outcomes=_by_row(connection, sql_tables.outcomes, keys),
                reviews=_by_row(connection, reviews, keys) if needs_reviews else {},
                contexts=contexts.of_answers(connection, keys),
                amendments=_amendments(connection, keys),
            )
        if not page:
            break
        last_key = keys[-1]
        for key, of_version in itertools.groupby(page, key=attrgetter("version_key")):
            layout = layouts[key]
            lines = (
                line
                for answer in of_version
                for line in _lines_of_answer(layout, answer, records, form)
            )
            yield from ((layout, cells) for cells in _with_outputs(layout, lines))
    if form.labelled and last_key == 0:
        label = "an outcome or a verdict" if form.with_verdicts else "an outcome"
        raise DataError(f"No row has {label} yet, so there are no labelled rows.")


def _lines_of_answer(
    layout: _ExportColumns, answer: sa.Row[Any], records: _Records, form: _Form
) -> Iterator[_Line]:
    reply = {} if form.labelled else dict(StoredReply(answer.reply).predictions())
    for position, cells in enumerate(StoredInputs(answer.inputs)):
        place = answer.key, position
        if place in form.left_out:
            continue
        line: dict[str, Any] = {}
        if cells:  # a bad row has none
            line.update(zip(layout.features, cells, strict=True))
        if layout.sequence_cell:
            line[EXPORTED_SEQUENCE] = f"{answer.key}_{position}"
        for key, value in records.contexts[place].items():
            line[layout.context.get(loose(key), "")] = str(value)
        line[layout.time] = timestamp(answer.time)
        truth = None
        if outcome := records.outcomes.get(place):
            truth = msgspec.json.decode(outcome.value)
            line[label_sources.COLUMN] = form.outcomes_are.value
        elif form.with_verdicts:
            truth = _reviewers_answer(layout.version, records.reviews.get(place))
            line[label_sources.COLUMN] = LabelSource.VERDICT.value
        if truth is not None:
            truths = truth if isinstance(truth, list) else [truth]
            line.update(zip(layout.targets, truths, strict=True))
        if position in reply:
            line |= _prediction_cells(layout, answer, position, reply[position])
            line |= _verdict_cells(records.reviews.get(place))
            if place in records.amendments:
                line[_AMENDMENTS] = records.amendments[place]
        if position in reply or (truth is not None and cells):
            yield _Line(line, reply.get(position))


def _reviewers_answer(version: Version, review: sa.Row[Any] | None) -> Truth | None:
    """Returns the answer in force, as an outcome would hold it. A rejection gives none."""
    history = Verdicts.read(review.verdict).history if review else []
    if not history or history[-1].value is None:
        return None
    return version.head.read_outcome(history[-1].value, whole=True)


def _with_outputs(layout: _ExportColumns, lines: Iterable[_Line]) -> Iterator[dict[str, Any]]:
    """Adds the columns of each line's prediction, which are rendered many lines at a time."""
    reply_layout = layout.version.layout
    for some in in_parts(lines):
        stored = [line.prediction for line in some if line.prediction]
        outputs: Iterator[tuple[Any, ...]] = iter(())
        if stored:
            results = Results.of_predictions(reply_layout.fields, stored)
            outputs = predictions.as_lines(
                reply_layout, predictions.as_table(reply_layout, results)
            )
        for line in some:
            if line.prediction:
                line.cells.update(zip(layout.outputs, next(outputs), strict=True))
            yield line.cells


def _by_row(
    connection: sa.Connection, table: sa.Table, keys: list[int]
) -> dict[Place, sa.Row[Any]]:
    rows = connection.execute(sa.select(table).where(table.c.answer.in_(keys)))
    return {(row.answer, row.position): row for row in rows}


def _amendments(connection: sa.Connection, keys: list[int]) -> dict[Place, str]:
    """Reads each row's amendments, oldest first, as a cell of JSON."""
    table = sql_tables.amendments
    by_place = defaultdict(list)
    for row in connection.execute(sa.select(table).where(table.c.answer.in_(keys)).order_by("key")):
        amendment = {"time": timestamp(row.time), **msgspec.json.decode(row.change)}
        by_place[row.answer, row.position].append(amendment)
    return {place: msgspec.json.encode(history).decode() for place, history in by_place.items()}


def _prediction_cells(
    layout: _ExportColumns, answer: sa.Row[Any], position: int, prediction: Prediction
) -> dict[str, Any]:
    version = layout.version
    return {
        "id": answer.id.decode(),
        "row": position,
        "time": timestamp(answer.time),
        "version": version.version,
        "sha256": version.sha256,
        "gate_decision": prediction.gate_decision,
    }


def _verdict_cells(review: sa.Row[Any] | None) -> dict[str, Any]:
    if review is None or review.verdict is None:
        return {}
    case = Verdicts.read(review.verdict).described()
    cells = {name: case[name] for name in ("verdict", "note", "reviewer", "resolved_at")}
    cells["verdict_value"] = None if case["value"] is None else str(case["value"])
    if case["revision"] > 1:
        cells[_VERDICTS] = msgspec.json.encode(case["history"]).decode()
    return cells
