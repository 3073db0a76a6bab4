"""Walks through a model's stored rows with their context and outcomes, a few answers at a time."""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from demur.core.context import Context
from demur.core.replies import Prediction
from demur.heads.fields import Truth
from demur.inputs.kind import Cells
from demur.journal import contexts, stored_answers
from demur.journal.contexts import Place
from demur.journal.storage import sql_tables
from demur.journal.storage.database import Database
from demur.journal.stored_answers import Portion, StoredAnswer
from demur.journal.stored_forms import StoredInputs, StoredReply
from demur.journal.versions import Version
from demur.parts import by_weight

_ANSWERS_AT_ONCE = 500
_BYTES_AT_ONCE = 2**20


class _KnownOutcome(NamedTuple):
    truth: Truth
    time: float


class StoredRow(NamedTuple):
    """One answered row, as the journal has it."""

    version: Version
    answer: StoredAnswer
    position: int
    cells: Cells
    context: Context
    prediction: Prediction
    reported: _KnownOutcome | None  # also None while it lacks one of several targets


def stored_rows(
    database: Database,
    model: str,
    wanted: Mapping[int, Version],
    start: float = 0,
    end: float = math.inf,
    one_in: int = 1,
) -> Iterator[StoredRow]:
    """Yields the remaining rows of some versions' answers, oldest first.

    `one_in` keeps only one in so many answers, at random.
    """
    draws = random.Random(0)

    def is_wanted(version_key: int) -> bool:
        return version_key in wanted and not draws.randrange(one_in)

    for portion in _portions(database, model, is_wanted, start, end):
        with database.transaction() as connection:
            with stored_answers.reading(connection, portion, with_inputs=True) as by_key:
                stored = [by_key[key] for key in portion.keys if key in by_key]
            row_contexts = contexts.of_answers(connection, portion.keys)
            outcomes = _whole_outcomes(connection, portion.keys)
        for answer in stored:
            inputs = StoredInputs(answer.inputs)
            for position, prediction in StoredReply(answer.reply).predictions():
                yield StoredRow(
                    version=wanted[answer.version_key],
                    answer=answer,
                    position=position,
                    cells=inputs.cells(position),
                    context=row_contexts.get((answer.key, position), {}),
                    prediction=prediction,
                    reported=outcomes.get((answer.key, position)),
                )


def _portions(
    database: Database, model: str, is_wanted: Callable[[int], bool], start: float, end: float
) -> Iterator[Portion]:
    table = sql_tables.answers
    order = table.c["time", "key"]
    query = sa.select(*order, table.c.version_key, sql_tables.ANSWER_BYTES.label("size"))
    query = query.where(table.c.model == model, sql_tables.BY_TIME).order_by(*order)
    if end < math.inf:
        query = query.where(table.c.time < end)
    after = (start, 0)
    while True:
        with database.transaction() as connection:
            onward = query.where(sa.tuple_(*order) > after).limit(_ANSWERS_AT_ONCE)
            page = connection.execute(onward).all()
        if not page:
            return
        after = (page[-1].time, page[-1].key)
        wanted = (answer for answer in page if is_wanted(answer.version_key))
        for some in by_weight(wanted, attrgetter("size"), _BYTES_AT_ONCE):
            yield Portion([answer.key for answer in some], sum(answer.size for answer in some))


def _whole_outcomes(connection: sa.Connection, keys: Sequence[int]) -> dict[Place, _KnownOutcome]:
    table = sql_tables.outcomes
    outcomes = {}
    for row in connection.execute(sa.select(table).where(table.c.answer.in_(keys))):
        truth = msgspec.json.decode(row.value)
        if not (isinstance(truth, list) and None in truth):
            outcomes[row.answer, row.position] = _KnownOutcome(truth, row.time)
    return outcomes
