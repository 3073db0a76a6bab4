"""The journal as a table: a line for each row that a model answered, or for each event."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy as sa

from demur.core.names import loose
from demur.errors import DataError, quoted
from demur.files import predictions
from demur.files.tables.write import write_table
from demur.journal import answers, audit, contexts, versions
from demur.journal.reviews.cases import Verdicts
from demur.journal.storage import sql_tables
from demur.journal.storage.database import Database
from demur.journal.times import timestamp
from demur.journal.versions import Version

_ANSWERS_AT_ONCE = 64
_FIRST = {"id": str, "row": int, "time": str, "version": str, "sha256": str}
_LAST = ("gate_decision", "verdict", "verdict_value", "note", "reviewer", "resolved_at")
_AMENDMENTS, _VERDICTS = "amendments", "verdict_history"
_EVENT = ("time", "who", "via", "action", "model", "version", "why")
_EVENTS_AT_ONCE = 1000


class _Layout:
    """One version's columns. Labelled rows hold features, targets, context and the time alone, so
    that nothing the model said can leak into the next one's training."""

    def __init__(
        self, version: Version, labelled: bool, keys: Sequence[str], histories: Sequence[str]
    ) -> None:
        self.version, manifest = version, version.manifest
        inputs = version.input.columns
        self.outputs = predictions.kinds(version.task)
        own = () if labelled else {*_FIRST, *_LAST, *self.outputs, *histories}
        self.features = [f"input_{name}" if name in own else name for name in inputs]
        taken = {*own, *self.features}
        self.targets = [f"outcome_{name}" if name in taken else name for name in manifest.targets]
        self.kinds = dict(zip(self.features, inputs.values(), strict=True))
        self.kinds |= dict.fromkeys(self.targets, version.task.outcome)
        # By key. Its spellings share a column.
        self.context, taken = {}, set(map(loose, [*taken, *self.targets]))
        for key in reversed(keys):
            column = key
            while loose(column) in taken:
                column = f"context_{column}"
            self.context[loose(key)] = column
        self.kinds |= dict.fromkeys(reversed(self.context.values()), str)
        self.time = "time"
        while labelled and loose(self.time) in map(loose, self.kinds):
            self.time = f"answer_{self.time}"
        if labelled:
            self.kinds[self.time] = str
        else:
            self.kinds = _FIRST | self.kinds | self.outputs | dict.fromkeys(_LAST, str)
            self.kinds |= dict.fromkeys(histories, str)


def export(database: Database, model: str, version: str | None, labelled: bool, out: Path) -> int:
    with database.transaction() as connection:
        known = versions.versions_of(connection, model, version)
        keys = contexts.names(connection, known)
        events = sql_tables.events
        revised = sa.select(events.c.key).filter_by(action=audit.Action.AMEND_VERDICT.value)
        wanted = {_AMENDMENTS: sa.select(sql_tables.amendments.c.key), _VERDICTS: revised}
        histories = [name for name, it in wanted.items() if connection.scalar(it.limit(1))]
    layouts = {key: _Layout(it, labelled, keys, histories) for key, it in known.items()}
    kinds: dict[str, type] = {}
    for layout in layouts.values():
        for name, kind in layout.kinds.items():
            if kinds.setdefault(name, kind) is not kind:
                raise DataError(
                    f"{quoted(name)} is text in one version and a number in another. "
                    "Export each with --version."
                )
    return write_table(out, kinds, _lines(database, layouts, labelled))


def export_audit(database: Database, model: str | None, out: Path) -> int:
    kinds = {"number": int, **dict.fromkeys(_EVENT, str), "details": str}

    def lines() -> Iterator[dict[str, Any]]:
        after = 0
        while after is not None:
            page = audit.page(database, model, (), _EVENTS_AT_ONCE, after)
            for it in page["events"]:
                rest = {name: value for name, value in it.items() if name not in kinds}
                yield it | {"details": msgspec.json.encode(rest).decode()}
            after = page["next"]

    return write_table(out, kinds, lines())


def _lines(
    database: Database, layouts: dict[int, _Layout], labelled: bool
) -> Iterator[dict[str, Any]]:
    table, last, found_any = sql_tables.answers, 0, False
    query = sa.select(table).where(table.c.version_key.in_(layouts)).order_by(table.c.key)
    if labelled:
        query = query.where(sa.exists().where(sql_tables.outcomes.c.answer == table.c.key))
    while True:
        with database.transaction() as connection:
            some = connection.execute(query.where(table.c.key > last).limit(_ANSWERS_AT_ONCE)).all()
            keys = [answer.key for answer in some]
            outcomes = _by_row(connection, sql_tables.outcomes, keys)
            reviews = {} if labelled else _by_row(connection, sql_tables.reviews, keys)
            said, amended = contexts.of_answers(connection, keys), _amendments(connection, keys)
        if not some:
            break
        last, found_any = keys[-1], True
        for answer in some:
            layout = layouts[answer.version_key]
            reply = {} if labelled else answers.remaining(answer.reply)
            for position, cells in enumerate(answers.decode_inputs(answer.inputs)):
                line = dict(zip(layout.features, cells, strict=bool(cells)))  # a bad row has none
                for key, value in said[answer.key, position].items():
                    line[layout.context.get(loose(key), "")] = str(value)
                line[layout.time] = timestamp(answer.time)
                if outcome := outcomes.get((answer.key, position)):
                    truth = msgspec.json.decode(outcome.value)
                    truths = truth if isinstance(truth, list) else [truth]
                    line.update(zip(layout.targets, truths, strict=True))
                if position in reply:
                    line |= _said(layout, answer, position, reply[position])
                    line |= _verdict(reviews.get((answer.key, position)))
                    line |= amended.get((answer.key, position), {})
                if position in reply or (outcome and cells):
                    yield line
    if labelled and not found_any:
        raise DataError("No row has an outcome yet, so there are no labelled rows.")


def _by_row(
    connection: sa.Connection, table: sa.Table, keys: list[int]
) -> dict[tuple[int, int], sa.Row[Any]]:
    found = connection.execute(sa.select(table).where(table.c.answer.in_(keys)))
    return {(row.answer, row.position): row for row in found}


def _amendments(
    connection: sa.Connection, keys: list[int]
) -> dict[tuple[int, int], dict[str, str]]:
    """Each row's, oldest first, as JSON."""
    table, found = sql_tables.amendments, defaultdict(list)
    for it in connection.execute(sa.select(table).where(table.c.answer.in_(keys)).order_by("key")):
        found[it.answer, it.position].append(
            {"time": timestamp(it.time), **msgspec.json.decode(it.change)}
        )
    return {place: {_AMENDMENTS: msgspec.json.encode(it).decode()} for place, it in found.items()}


def _said(layout: _Layout, answer: sa.Row[Any], position: int, prediction: Any) -> dict[str, Any]:
    version = layout.version
    first = (answer.id.decode(), position, timestamp(answer.time), version.version, version.sha256)
    cells = predictions.cells(version.task, prediction)
    line = dict(zip([*_FIRST, *layout.outputs], [*first, *cells], strict=True))
    return line | {"gate_decision": prediction.gate_decision}


def _verdict(review: sa.Row[Any] | None) -> dict[str, Any]:
    if review is None or review.verdict is None:
        return {}
    it = Verdicts.read(review.verdict).described()
    history = msgspec.json.encode(it["history"]).decode() if it["revision"] > 1 else None
    return {name: it[name] for name in ("verdict", "note", "reviewer", "resolved_at")} | {
        "verdict_value": None if it["value"] is None else str(it["value"]),
        **({_VERDICTS: history} if history else {}),
    }
