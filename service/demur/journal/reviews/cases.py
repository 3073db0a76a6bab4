"""Reads a case: one row that was held for a person, with any verdicts on it."""

from dataclasses import dataclass, field
from typing import Any

import msgspec
import sqlalchemy as sa

from demur.core.confinement import UNCONFINED, Confinement
from demur.core.context import Context
from demur.core.replies import Prediction
from demur.errors import NotFoundError, quoted
from demur.inputs.kind import Cells
from demur.journal import contexts, models, stored_answers, versions
from demur.journal.confined import rows as site_rows
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import reviews
from demur.journal.stored_answers import StoredAnswer
from demur.journal.stored_forms import StoredInputs, StoredReply
from demur.journal.times import timestamp
from demur.journal.versions import Version
from demur.signals import brief_reasons

_CURRENT = ("verdict", "value", "note", "reviewer")


class Verdict(msgspec.Struct):
    """What a reviewer decided about a case."""

    verdict: str
    value: Any
    note: str
    reviewer: str
    via: str
    time: float
    why: str  # for an amendment, the reason that it replaces the one before

    def described(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self) | {"time": timestamp(self.time)}


class Verdicts(msgspec.Struct):
    """A case's verdicts, as they are stored. The last one is in force."""

    model_answer: Any = msgspec.field(default=None, name="said")
    history: list[Verdict] = []

    @classmethod
    def read(cls, stored: bytes | None) -> "Verdicts":
        return msgspec.json.decode(stored or b"{}", type=cls)

    def described(self) -> dict[str, Any]:
        history = [verdict.described() for verdict in self.history]
        return {
            "status": "resolved" if history else "open",
            **{name: history[-1][name] if history else None for name in _CURRENT},
            "resolved_at": history[0]["time"] if history else None,
            "revision": len(history),
            "history": history,
        }


@dataclass
class Case:
    """A row that was held for a person, with its prediction, context and verdicts."""

    version: Version
    answer: int  # its key
    position: int
    id: str
    time: float
    prediction: Prediction
    verdicts: Verdicts
    context: Context
    cells: Cells = field(default_factory=list)  # left out of a list of cases

    @classmethod
    def of(
        cls,
        version: Version,
        answer: StoredAnswer,
        position: int,
        reply: StoredReply,
        verdicts: Verdicts,
        context: Context,
    ) -> "Case":
        """Takes one row out of a stored answer, and keeps nothing of the other rows."""
        return cls(
            version=version,
            answer=answer.key,
            position=position,
            id=answer.id.decode(),
            time=answer.time,
            prediction=reply.prediction(position),
            verdicts=verdicts,
            context=context,
        )

    def described(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "row": self.position,
            "model": self.version.model,
            "version": self.version.version,
            "time": timestamp(self.time),
            "context": self.context,
            "prediction": self.prediction,
            "brief_reasons": brief_reasons(self.version.manifest)
            | self.version.input.brief_reasons,
            **self.verdicts.described(),
        }


def find(
    database: Database, model: str, id: str, row: int | None, site: Confinement = UNCONFINED
) -> Case:
    """Reads the case of one row of the answer with this id, with the row's inputs."""
    with database.transaction() as connection:
        models.names(connection, model)
        if site.where:
            row = site_rows.one_of_answer(connection, model, id, row, site)
        with stored_answers.with_id(connection, model, id) as answer:
            return _in_answer(connection, answer, row)


def _in_answer(connection: sa.Connection, answer: StoredAnswer, row: int | None) -> Case:
    reply = StoredReply(answer.reply)
    position = answer.position(row, reply)
    verdicts = verdicts_at(connection, answer.key, position)
    if verdicts is None:
        decision = reply.prediction(position).decision
        raise NotFoundError(
            f"Row {position} of {quoted(answer.id.decode())} was answered {decision}, and only "
            "human-review makes a case, or abstain under a promise of sensitivity."
        )
    context = contexts.at(connection, [(answer.key, position)])[answer.key, position]
    version = versions.version_at(connection, answer.version_key)
    case = Case.of(version, answer, position, reply, verdicts, context)
    case.cells = StoredInputs(answer.inputs).cells(position)
    return case


def verdicts_at(connection: sa.Connection, answer: int, position: int) -> Verdicts | None:
    """Reads a row's verdicts, or returns None if it has no case."""
    query = sa.select(reviews.c.verdict).filter_by(answer=answer, position=position)
    review = connection.execute(query).first()
    return None if review is None else Verdicts.read(review.verdict)
