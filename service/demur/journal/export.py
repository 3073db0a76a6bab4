"""A model's journal as a table, with a line for each row that it answered."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy as sa

from demur.errors import DataError, quoted
from demur.files import predictions
from demur.files.tables.write import write_table
from demur.journal import answers, contexts, versions
from demur.journal.feedback.status import timestamp
from demur.journal.storage import sql_tables
from demur.journal.storage.database import Database
from demur.journal.versions import Version
from demur.pipeline.names import loose

_ANSWERS_AT_ONCE = 64
_FIRST = {"id": str, "row": int, "time": str, "version": str, "sha256": str}
_LAST = ("gate_decision", "verdict", "verdict_value", "note", "reviewer", "resolved_at")
_AMENDMENTS = "amendments"


class _Layout:
    """One version's columns. Labelled rows hold features, targets, context and the time alone, so
    that nothing the model said can leak into the next one's training."""

    def __init__(
        self, version: Version, labelled: bool, keys: Sequence[str], amended: bool
    ) -> None:
        self.version, manifest = version, version.manifest
        schema = manifest.input_schema
        self.outputs = predictions.kinds(version.task)
        own = () if labelled else {*_FIRST, *_LAST, *self.outputs, *[_AMENDMENTS] * amended}
        names = map(schema.column_name, range(schema.width))
        self.features = [f"input_{name}" if name in own else name for name in names]
        taken = {*own, *self.features}
        self.targets = [f"outcome_{name}" if name in taken else name for name in manifest.targets]
        self.kinds: dict[str, type] = {
            name: str if schema.column_name(column) in schema.categories else float
            for column, name in enumerate(self.features)
        } | dict.fromkeys(self.targets, version.task.outcome)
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
            self.kinds |= {_AMENDMENTS: str} if amended else {}


def export(database: Database, model: str, version: str | None, labelled: bool, out: Path) -> int:
    with database.transaction() as connection:
        known = versions.versions_of(connection, model, version)
        keys = contexts.names(connection, known)
        amended = connection.scalar(sa.select(sql_tables.amendments.c.key).limit(1)) is not None
    layouts = {key: _Layout(it, labelled, keys, amended) for key, it in known.items()}
    kinds: dict[str, type] = {}
    for layout in layouts.values():
        for name, kind in layout.kinds.items():
            if kinds.setdefault(name, kind) is not kind:
                raise DataError(
                    f"{quoted(name)} is text in one version and a number in another. "
                    "Export each with --version."
                )
    return write_table(out, kinds, _lines(database, layouts, labelled))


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
            reply = None if labelled else answers.decode_reply(answer.reply)
            for position, cells in enumerate(answers.decode_inputs(answer.inputs)):
                line = dict(zip(layout.features, cells, strict=bool(cells)))  # a bad row has none
                for key, value in said[answer.key, position].items():
                    line[layout.context.get(loose(key), "")] = str(value)
                line[layout.time] = timestamp(answer.time)
                if outcome := outcomes.get((answer.key, position)):
                    truth = msgspec.json.decode(outcome.value)
                    truths = truth if isinstance(truth, list) else [truth]
                    line.update(zip(layout.targets, truths, strict=True))
                if reply:
                    line |= _said(layout, answer, position, reply.predictions[position])
                    line |= _verdict(reviews.get((answer.key, position)))
                    line |= amended.get((answer.key, position), {})
                if reply or (outcome and cells):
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
    verdict: dict[str, Any] = msgspec.json.decode(review.verdict)
    value = verdict.pop("value")
    text = None if value is None else str(value)
    return verdict | {"verdict_value": text, "resolved_at": timestamp(review.resolved_at)}
