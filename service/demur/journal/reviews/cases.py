"""The queue of rows that wait for a person, and their verdicts."""

import itertools
import time
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
import sqlalchemy as sa

from demur.errors import ConflictError, NotFoundError, RequestError, quoted
from demur.journal import answers, contexts, versions
from demur.journal.feedback.status import timestamp
from demur.journal.storage import sql_tables
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import reviews
from demur.journal.versions import Version
from demur.pipeline.context import Context
from demur.pipeline.inputs.kind import Cells
from demur.pipeline.replies import Prediction
from demur.pipeline.tasks import task

_OPEN = reviews.c.resolved_at.is_(None)


class Resolution(msgspec.Struct, forbid_unknown_fields=True):
    id: str
    verdict: Literal["accept", "override", "reject"]
    row: int | None = None
    value: Any = None  # the reviewer's own answer, with `override`
    note: Annotated[str, msgspec.Meta(max_length=10_000)] = ""
    reviewer: Annotated[str, msgspec.Meta(max_length=200)] = ""


@dataclass
class Case:
    version: Version
    answer: sa.Row[Any]
    position: int
    prediction: Prediction
    resolved_at: float | None
    verdict: dict[str, Any]
    context: Context

    @property
    def cells(self) -> Cells:
        return answers.decode_inputs(self.answer.inputs)[self.position]

    def described(self) -> dict[str, Any]:
        return {
            **_entry(
                self.answer, self.version.version, self.position, self.prediction, self.context
            ),
            "status": "open" if self.resolved_at is None else "resolved",
            **dict.fromkeys(("verdict", "value", "note", "reviewer")),
            **self.verdict,
            "resolved_at": timestamp(self.resolved_at),
        }


def waiting(
    database: Database, model: str | None, limit: int, after: tuple[int, int]
) -> dict[str, Any]:
    """A page of the open cases, oldest first. `after` is an answer's key and a row."""
    place = (reviews.c.answer, reviews.c.position)
    query = sa.select(*place).where(_OPEN, sa.tuple_(*place) > after).order_by(*place)
    with database.transaction() as connection:
        states = connection.execute(
            sa.select(*sql_tables.versions.c["key", "model", "version", "reviews_open"])
        ).all()
        names = {it.key: it.version for it in states}
        if model is not None:
            states = [it for it in states if it.model == model]
            if not states:
                raise NotFoundError(f"The journal has nothing from the model {quoted(model)}.")
            query = query.where(reviews.c.model == model)
        places = connection.execute(query.limit(limit + 1)).all()
        rows = {
            key: [it.position for it in group]
            for key, group in itertools.groupby(places[:limit], lambda it: it.answer)
        }
        table = sql_tables.answers
        wanted = sa.select(*table.c["key", "id", "model", "version_key", "time", "reply"])
        wanted = wanted.where(table.c.key.in_(rows)).order_by(table.c.key)
        entries, said = [], contexts.at(connection, [(it.answer, it.position) for it in places])
        for answer in connection.execute(wanted.execution_options(yield_per=32)):
            undecoded = answers.undecoded_rows(answer.reply)
            for position in rows[answer.key]:
                prediction = answers.decode_prediction(undecoded[position])
                version, context = names.get(answer.version_key), said[answer.key, position]
                entries.append(_entry(answer, version, position, prediction, context))
    return {
        "reviews": entries,
        "open": sum(it.reviews_open for it in states),
        "next": "{}-{}".format(*places[limit - 1]) if len(places) > limit else None,
    }


def find(database: Database, model: str, id: str, row: int | None) -> Case:
    with database.transaction() as connection:
        known = versions.versions_of(connection, model)
        answer = answers.find(connection, model, id)
        undecoded = answers.undecoded_rows(answer.reply)
        position = answers.position(answer, row, len(undecoded))
        prediction = answers.decode_prediction(undecoded[position])
        query = sa.select(reviews).filter_by(answer=answer.key, position=position)
        if (review := connection.execute(query).first()) is None:
            raise NotFoundError(
                f"Row {position} of {quoted(id)} was answered {prediction.decision}, and only "
                "human-review makes a case."
            )
        context = contexts.at(connection, [(answer.key, position)])[answer.key, position]
    verdict = msgspec.json.decode(review.verdict or b"{}")
    return Case(
        known[answer.version_key],
        answer,
        position,
        prediction,
        review.resolved_at,
        verdict,
        context,
    )


def resolve(database: Database, model: str, resolution: Resolution) -> Case:
    case = find(database, model, resolution.id, resolution.row)
    case.resolved_at = time.time()
    case.verdict = {
        "verdict": resolution.verdict,
        "value": _value(case, resolution),
        "note": resolution.note,
        "reviewer": resolution.reviewer,
    }
    claim = (
        reviews.update()
        .filter_by(answer=case.answer.key, position=case.position)
        .where(_OPEN)
        .values(resolved_at=case.resolved_at, verdict=msgspec.json.encode(case.verdict))
    )
    with database.transaction() as connection:
        versions.lock(connection, case.version.key)
        if connection.execute(claim).rowcount:
            versions.lock(connection, case.version.key, reviews_open=-1)
            return case
    first = find(database, model, resolution.id, resolution.row).verdict
    by = f" by {quoted(first['reviewer'])}" if first["reviewer"] else ""
    raise ConflictError(f"This case was already resolved{by}, with the verdict {first['verdict']}.")


def _value(case: Case, resolution: Resolution) -> Any:
    """What the calling system may act on."""
    if resolution.verdict == "override":
        if resolution.value is None:
            raise RequestError("An override needs a value: the reviewer's own answer.")
        return task.shown(case.version.task.read_outcome(resolution.value, whole=True))
    if resolution.value is not None:
        raise RequestError("Only an override takes a value.")
    if resolution.verdict == "reject":
        return None
    return getattr(case.prediction, case.version.task.answer)


def _entry(
    answer: sa.Row[Any],
    version: str | None,
    position: int,
    prediction: Prediction,
    context: Context,
) -> dict[str, Any]:
    return {
        "id": answer.id.decode(),
        "row": position,
        "model": answer.model,
        "version": version,
        "time": timestamp(answer.time),
        "context": context,
        "prediction": prediction,
    }
