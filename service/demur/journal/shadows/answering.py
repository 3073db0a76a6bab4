"""Lets a shadow answer the rows that the journal has stored, a slice at a time and in order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from demur.core.context import Context, usable
from demur.core.replies import STALE, Prediction
from demur.errors import BundleError
from demur.inputs.kind import Cells
from demur.journal import contexts, drafts, stored_answers, versions
from demur.journal.shadows import challenges, shadow_answers
from demur.journal.shadows.challenges import Challenge
from demur.journal.storage import sql_tables
from demur.journal.storage.database import Database
from demur.journal.stored_answers import Portion, StoredAnswer
from demur.journal.stored_forms import StoredInputs, StoredReply
from demur.parts import by_weight, in_parts
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.second_opinion import second_opinion

# Slices are small, since live answers wait while one is written.
_MOST_ANSWERS = 500
_MOST_BYTES = 2**18  # of the live answers in a slice, unless one alone has more
_VALUES_AT_ONCE = 2**18


@dataclass
class ShadowSlice:
    """The shadow's answers to the next few of a challenge's answers, before they are stored."""

    challenge: Challenge  # as it stood when they were read
    done_to: int
    rows_done: int
    by_answer: dict[int, bytes] = field(default_factory=dict)
    # The two versions' predictions, for each row that both were given.
    live: list[Prediction] = field(default_factory=list)
    shadow: list[Prediction] = field(default_factory=list)


class _LiveRow(NamedTuple):
    answer: int
    position: int
    prediction: Prediction
    cells: Cells
    context: Context


class ShadowAnswerer:
    """Works through one challenge. Several may do so at once, and each slice is stored once."""

    def __init__(self, database: Database, challenge_key: int, ensemble: Ensemble) -> None:
        self._database = database
        self._key = challenge_key
        self._ensemble = ensemble
        with database.transaction() as connection:
            challenge = challenges.at(connection, challenge_key)
            self.live = versions.version_at(connection, challenge.live_key)
            shadow = versions.version_at(connection, challenge.shadow_key)
        if not shadow.is_of(ensemble):
            raise BundleError(f"{ensemble.directory} is no longer the bundle that was the shadow.")

    def catch_up(self) -> None:
        """Answers and stores all that has been waiting, though not what arrives meanwhile."""
        with self._database.transaction() as connection:
            goal = challenges.at(connection, self._key).rows
        while (answered := self.next_slice()) is not None:
            if self.store(answered) and answered.rows_done >= goal:
                return

    def next_slice(self) -> ShadowSlice | None:
        """Answers the oldest rows that are waiting, or returns None if there are none."""
        with self._database.transaction() as connection:
            challenge = challenges.at(connection, self._key)
            if not challenge.rows_behind:
                return None
            waiting = _waiting(connection, challenge)
            if not waiting:  # they were pruned or erased before their turn
                return ShadowSlice(challenge, challenge.done_to, rows_done=challenge.rows)
            sizes = {answer.key: answer.size for answer in waiting if not answer.is_early}
            if not sizes:
                return None
            keys = next(by_weight(sizes, sizes.__getitem__, _MOST_BYTES))
            stored = _read(connection, keys, sizes)
            row_contexts = contexts.of_answers(connection, keys)

        by_answer: dict[int, list[Prediction | None]] = {}
        rows: list[_LiveRow] = []
        for answer in stored:
            inputs = list(StoredInputs(answer.inputs))
            by_answer[answer.key] = [None] * len(inputs)
            for position, prediction in StoredReply(answer.reply).predictions():
                # A bad or stale row is its feed's fault, and tells nothing of either version.
                if inputs[position] and not prediction.has_reason(STALE):
                    context = row_contexts.get((answer.key, position), {})
                    rows.append(
                        _LiveRow(answer.key, position, prediction, inputs[position], context)
                    )
        predictions = list(self._predictions(rows))
        for row, prediction in zip(rows, predictions, strict=True):
            by_answer[row.answer][row.position] = prediction
        return ShadowSlice(
            challenge=challenge,
            done_to=keys[-1],
            rows_done=challenge.rows_done + sum(map(len, by_answer.values())),
            by_answer={key: msgspec.json.encode(some) for key, some in by_answer.items()},
            live=[row.prediction for row in rows],
            shadow=predictions,
        )

    def store(self, answered: ShadowSlice) -> bool:
        """Stores a slice, unless it is no longer the next, and says whether it did."""
        with self._database.slice() as connection:
            is_next = challenges.advance(
                connection, answered.challenge, answered.done_to, answered.rows_done
            )
            if is_next:
                shadow_answers.add(connection, self._key, answered.by_answer)
        return is_next

    def _predictions(self, rows: Sequence[_LiveRow]) -> Iterator[Prediction]:
        kind = self._ensemble.input
        for part in in_parts(rows, max(_VALUES_AT_ONCE // kind.width, 1)):
            batch = kind.from_cells([row.cells for row in part])
            batch.contexts = [self._context_of(row) for row in part]
            yield from second_opinion(self._ensemble, batch)

    def _context_of(self, row: _LiveRow) -> Context:
        """Adds the features that only the shadow takes for context, such as a site."""
        wanted = self._ensemble.input.context_features
        if not wanted:
            return row.context
        cells = self.live.input.named_cells(row.cells)
        return {**usable({name: cells[name] for name in wanted}), **row.context}


def _waiting(connection: sa.Connection, challenge: Challenge) -> Sequence[Any]:
    """Lists the next answers in order, each with its `key`, its `size` and whether it `is_early`.

    A version's keys follow the order of its commits, but a draft reserves its key ahead. So an
    answer is early while a draft before it is still being written.
    """
    table = sql_tables.answers
    is_early = drafts.any_under_way(challenge.model, before=table.c.key)
    query = sa.select(
        table.c.key, sql_tables.ANSWER_BYTES.label("size"), is_early.label("is_early")
    ).where(*challenge.answers_after(challenge.done_to))
    return connection.execute(query.order_by(table.c.key).limit(_MOST_ANSWERS)).all()


def _read(connection: sa.Connection, keys: list[int], sizes: dict[int, int]) -> list[StoredAnswer]:
    stored: list[StoredAnswer] = []
    for part in in_parts(keys):
        portion = Portion(part, size=sum(map(sizes.__getitem__, part)))
        with stored_answers.reading(connection, portion, with_inputs=True) as by_key:
            stored += by_key.values()
    return stored
