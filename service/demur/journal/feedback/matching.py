"""Finds the row that each outcome is about, by its answer's id or by its context."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeAlias

import msgspec
import sqlalchemy as sa

from demur.errors import DemurError, NotFoundError, RequestError, quoted
from demur.journal import answers, contexts
from demur.journal.storage import sql_tables
from demur.journal.versions import Version
from demur.parts import in_parts
from demur.people import MAX_NOTE_LENGTH, check_amendment
from demur.pipeline.context import Context, is_iso_date, read_where
from demur.pipeline.replies import ACTED_ON, Prediction
from demur.pipeline.tasks.task import Truth

Turn: TypeAlias = tuple[int, bytes]  # sorts outcomes into the order in which they count
_Wanted: TypeAlias = dict[int, dict[int, int | None]]  # by answer and outcome, the row


class Outcome(msgspec.Struct, forbid_unknown_fields=True):
    id: str | None = None
    value: Any = None
    row: int | None = None  # may be left out where the answer had one row
    where: dict[str, Any] | None = None
    amend: bool = False
    why: Annotated[str, msgspec.Meta(max_length=MAX_NOTE_LENGTH)] = ""


@dataclass
class Match:
    index: int  # among the outcomes given
    outcome: Outcome
    truth: Truth
    version: Version
    id: str
    answer: int
    position: int
    answered_at: float
    outcomes_seen: int
    adaptive: bool
    rows: Sequence[msgspec.Raw]  # all of its answer's predictions, if the breaker needs them
    prediction: Prediction
    context: Context = field(default_factory=dict)
    has_case: bool = False  # looked up only for a model with a positive class

    @property
    def reached_someone(self) -> bool:
        """Whether the caller could act on it, or it was put before a reviewer."""
        return self.has_case or self.prediction.decision in ACTED_ON

    @property
    def place(self) -> contexts.Place:
        return self.answer, self.position

    @property
    def name(self) -> str:
        """As its outcome named it."""
        if self.outcome.where:
            return f"The row with the context {quoted(self.outcome.where, 200)}"
        return f"Row {self.position} of {quoted(self.id)}"

    @property
    def turn(self) -> Turn:
        """By the time of the answer. Its rows may have come sorted, so they are shuffled."""
        place = f"{self.answer} {self.position}".encode()
        return self.answer, hashlib.blake2b(place, digest_size=8).digest()


def match(
    connection: sa.Connection, known: dict[int, Version], model: str, given: Sequence[Outcome]
) -> list[Match]:
    """In the order given. An error's `row` is the place of the outcome at fault."""
    table, wanted, matches = sql_tables.answers, _wanted(connection, known, model, given), []
    columns = [column for column in table.c if column.name != "inputs"]
    for some in in_parts(wanted):
        query = sa.select(*columns).where(table.c.key.in_(some))
        with connection.execute(query.execution_options(yield_per=32)) as found:
            for answer in found:
                matches += _rows_of(answer, known[answer.version_key], given, wanted[answer.key])
    if described := [it for it in matches if it.version.manifest.context_columns]:
        stored = contexts.at(connection, [it.place for it in described])
        for it in described:
            it.context = stored[it.place]
    _note_cases(connection, [own for own in matches if own.version.manifest.positive is not None])
    return sorted(matches, key=lambda it: it.index)


def _note_cases(connection: sa.Connection, matches: list[Match]) -> None:
    table, opened = sql_tables.reviews, set[contexts.Place]()
    for some in in_parts({own.answer for own in matches}):
        query = sa.select(table.c.answer, table.c.position).where(table.c.answer.in_(some))
        opened.update(map(tuple, connection.execute(query)))
    for own in matches:
        own.has_case = own.place in opened


def about(index: int, error: DemurError) -> DemurError:
    error.row = index
    return error


def _wanted(
    connection: sa.Connection, known: dict[int, Version], model: str, given: Sequence[Outcome]
) -> _Wanted:
    wheres = {index: where for index, it in enumerate(given) if (where := _where(index, it))}
    found = dict(zip(wheres, contexts.find(connection, model, [*wheres.values()]), strict=True))
    table, keys = sql_tables.answers, dict[bytes, int]()
    for some in in_parts({it.id.encode() for it in given if it.id is not None}):
        query = sa.select(table.c.id, table.c.key).filter_by(model=model)
        keys |= {it.id: it.key for it in connection.execute(query.where(table.c.id.in_(some)))}
    wanted: _Wanted = defaultdict(dict)
    for index, it in enumerate(given):
        if it.id is not None and it.id.encode() not in keys:
            raise about(index, answers.unknown(model, it.id))
        key, row = None if it.id is None else keys[it.id.encode()], it.row
        if index in found:
            places = [(a, b) for a, b in found[index] if key in (None, a) and row in (None, b)]
            if len(places) != 1:
                sent = contexts.recent(connection, known)
                raise about(index, _not_one(model, wheres[index], len(places), sent))
            ((key, row),) = places
        assert key is not None
        wanted[key][index] = row
    return wanted


def _where(index: int, it: Outcome) -> Context:
    try:
        where = {} if it.where is None else read_where(it.where)
        if it.where is not None and not where:
            raise RequestError("`where` needs at least one key, and a value for each.")
        if it.id is None and (not where or it.row is not None):
            raise RequestError("Name the row by its answer's `id` and its `row`, or by `where`.")
        check_amendment(it.amend, it.why)
    except DemurError as error:
        raise about(index, error) from None
    return where


def _not_one(model: str, where: Context, rows: int, sent: Context) -> DemurError:
    context = f"the context {quoted(where, 200)}"
    keys = contexts.keys_in_words(sent)
    if rows:
        return RequestError(
            f"{rows:,} rows have {context}. Add a key, or the answer's `id`. {keys}"
        )
    if any(map(is_iso_date, sent.values())):
        keys += " Their dates are written like 2024-01-31."
    return NotFoundError(f"The journal has no row from {quoted(model)} with {context}. {keys}")


def _rows_of(
    answer: sa.Row[Any], version: Version, given: Sequence[Outcome], wanted: dict[int, int | None]
) -> list[Match]:
    rows, matches = answers.undecoded_rows(answer.reply), []
    state = (answer.time, answer.outcomes_seen, answer.widening is not None)
    kept = rows if version.manifest.context_columns else ()
    for index, row in wanted.items():
        try:
            position = answers.position(answer, row, rows)
            truth = version.task.read_outcome(given[index].value)
        except DemurError as error:
            raise about(index, error) from None
        place, said = (answer.key, position), answers.decode_prediction(rows[position])
        own = (index, given[index], truth, version, answer.id.decode())
        matches.append(Match(*own, *place, *state, kept, said))
    return matches
