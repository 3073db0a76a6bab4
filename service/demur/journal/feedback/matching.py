"""Finds the row that each outcome is about, by its answer's id or by its context."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Annotated, Any, TypeAlias

import msgspec
import sqlalchemy as sa

from demur.core import replies
from demur.core.context import Context, is_iso_date, key_in, read_where
from demur.errors import DemurError, NotFoundError, RequestError, quoted
from demur.heads.task import Truth
from demur.journal import answers, contexts, finding, stored_answers, versions
from demur.journal.storage import lookups, sql_tables
from demur.journal.stored_answers import Portion, StoredAnswer
from demur.journal.versions import Version
from demur.parts import in_parts
from demur.people import MAX_NOTE_LENGTH, check_amendment
from demur.pipeline.stops import has_reason

Turn: TypeAlias = tuple[int, bytes]  # sorts outcomes into the order in which they count
_Wanted: TypeAlias = dict[int, dict[int, int | None]]  # by answer and outcome, the row

_MOST_COUNTED = 1000  # rows that fit a `where`, for the error that says so
_DETAIL = ("members", "signals", "covariance")
_NO_VARIANCES = dict.fromkeys(("aleatoric_variance", "epistemic_variance", "total_variance"))

_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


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
    reply_bytes: int  # of its answer, which shrinks whenever a row is removed
    said: bytes  # its prediction, which takes many times the room once it is decoded
    decision: replies.Decision
    was_stopped: bool  # by the breaker
    context: Context = field(default_factory=dict)
    has_case: bool = False  # looked up only for a model with a positive class
    trades_beside: int = 0  # in its whole request. Counted only where that is its group.

    @property
    def reached_someone(self) -> bool:
        """Whether the caller could act on it, or it was put before a reviewer."""
        return self.has_case or self.decision in replies.ACTED_ON

    @cached_property
    def subgroup(self) -> int:
        return int(self.version.subgroups.of([self.context], 1)[0])

    @property
    def place(self) -> contexts.Place:
        return self.answer, self.position

    @property
    def name(self) -> str:
        """As its outcome named it."""
        if self.outcome.where:
            return f"The row with the context {quoted(self.outcome.where, 200)}"
        return f"Row {self.position} of {quoted(self.id)}"

    @cached_property
    def turn(self) -> Turn:
        """By the time of the answer. Its rows may have come sorted, so they are shuffled."""
        place = f"{self.answer} {self.position}".encode()
        return self.answer, hashlib.blake2b(place, digest_size=8).digest()


def match(connection: sa.Connection, model: str, given: Sequence[Outcome]) -> list[Match]:
    """In the order given. An error's `row` is the place of the outcome at fault."""
    versions.keys_of(connection, model)  # which refuses an unknown one
    wanted, matches = _wanted(connection, model, given), []
    version_at = cache(partial(versions.version_at, connection))

    def matches_in(portion: Portion) -> list[Match]:
        some = []
        with stored_answers.reading(connection, portion) as found:
            for key in portion.keys:
                if key not in found:
                    gone = NotFoundError("This row was just erased or pruned.")
                    raise about(min(wanted[key]), gone)
                some += _rows_of(found[key], version_at(found[key].version_key), given, wanted[key])
            _note_contexts(
                connection, [own for own in some if own.version.manifest.context_columns]
            )
            _note_trades_beside(some, found)
        return some

    # A symbol's outcomes may be about a thousand answers, of thousands of rows each.
    for portion in stored_answers.portions(connection, sorted(wanted)):
        matches += matches_in(portion)
    _note_cases(connection, [own for own in matches if own.version.manifest.positive is not None])
    return sorted(matches, key=lambda own: own.index)


def require_present(connection: sa.Connection, matches: Sequence[Match]) -> None:
    """With their versions locked. An outcome must not outlive a row that was erased meanwhile."""
    table = sql_tables.answers
    sizes = stored_answers.reply_bytes(connection, {own.answer for own in matches})

    @cache
    def rows_left(key: int) -> set[int]:
        reply = connection.scalar(sa.select(table.c.reply).filter_by(key=key))
        rows = answers.undecoded_rows(reply) if reply else []
        return {position for position, row in enumerate(rows) if row != answers.REMOVED}

    for own in matches:
        if sizes.get(own.answer) != own.reply_bytes and own.position not in rows_left(own.answer):
            raise about(own.index, answers.removed(own.id, own.position))


def _note_contexts(connection: sa.Connection, matches: list[Match]) -> None:
    stored = contexts.at(connection, [own.place for own in matches])
    for own in matches:
        own.context = stored[own.place]


def _note_trades_beside(matches: list[Match], by_key: dict[int, StoredAnswer]) -> None:
    @cache
    def trades_in(key: int) -> int:
        rows = answers.undecoded_rows(by_key[key].reply)
        said = (answers.decode_prediction(row) for row in rows if row != answers.REMOVED)
        return sum(prediction.gate_decision == "trade" for prediction in said)

    for own in matches:
        fits = own.version.manifest.fits
        groupings = fits[own.subgroup].groupings if fits else ()
        if any(way.largest > 1 and not key_in(own.context, way.column) for way in groupings):
            own.trades_beside = trades_in(own.answer)


def _note_cases(connection: sa.Connection, matches: list[Match]) -> None:
    places = [own.place for own in matches]
    opened = set(lookups.at_places(connection, sql_tables.reviews, (), places))
    for own in matches:
        own.has_case = own.place in opened


def about(index: int, error: DemurError) -> DemurError:
    error.row = index
    return error


def _wanted(connection: sa.Connection, model: str, given: Sequence[Outcome]) -> _Wanted:
    wheres = [_where(index, outcome) for index, outcome in enumerate(given)]
    keys = _keys_by_id(connection, model, {own.id for own in given if own.id is not None})
    searches = {
        index: finding.Search(where, None if outcome.id is None else keys.get(outcome.id))
        for index, (outcome, where) in enumerate(zip(given, wheres, strict=True))
        if where and outcome.row is None
    }
    # Two rows are enough to tell that a `where` doesn't name one.
    places = finding.find(connection, model, [*searches.values()], most=2)
    found = dict(zip(searches, places, strict=True))
    found |= _named_twice(connection, given, wheres, keys)
    wanted: _Wanted = defaultdict(dict)
    for index, outcome in enumerate(given):
        if outcome.id is not None and outcome.id not in keys:
            raise about(index, answers.unknown(model, outcome.id))
        if index not in found:
            assert outcome.id is not None
            wanted[keys[outcome.id]][index] = outcome.row
        elif len(found[index]) == 1:
            ((key, row),) = found[index]
            wanted[key][index] = row
        elif found[index]:
            raise about(index, _several(connection, model, searches[index]))
        else:
            raise about(index, _none(connection, model, wheres[index]))
    return wanted


def _keys_by_id(connection: sa.Connection, model: str, ids: set[str]) -> dict[str, int]:
    table, keys = sql_tables.answers, dict[str, int]()
    query = sa.select(table.c.id, table.c.key).filter_by(model=model)
    for some in in_parts(map(str.encode, ids)):
        found = connection.execute(query.where(table.c.id.in_(some)))
        keys |= {id.decode(): key for id, key in found}
    return keys


def _named_twice(
    connection: sa.Connection, given: Sequence[Outcome], wheres: list[Context], keys: dict[str, int]
) -> dict[int, list[contexts.Place]]:
    """For each outcome with an id, a row and a `where`: that row, if it has that context."""
    named = {
        index: (keys[outcome.id], outcome.row)
        for index, outcome in enumerate(given)
        if wheres[index] and outcome.id in keys and outcome.row is not None
    }
    stored = contexts.at(connection, [place for place in named.values() if 0 <= place[1] < 2**31])
    return {
        index: [place] if contexts.holds(stored[place], wheres[index]) else []
        for index, place in named.items()
    }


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


def _several(connection: sa.Connection, model: str, search: finding.Search) -> DemurError:
    (places,) = finding.find(connection, model, [search], _MOST_COUNTED + 1)
    count = f"Over {_MOST_COUNTED:,}" if len(places) > _MOST_COUNTED else f"{len(places):,}"
    keys = contexts.keys_in_words(contexts.recent(connection, model))
    return RequestError(
        f"{count} rows have the context {quoted(search.where, 200)}. "
        f"Add a key, or the answer's `id`. {keys}"
    )


def _none(connection: sa.Connection, model: str, where: Context) -> DemurError:
    sent = contexts.recent(connection, model)
    keys = contexts.keys_in_words(sent)
    if any(map(is_iso_date, sent.values())):
        keys += " Their dates are written like 2024-01-31."
    return NotFoundError(
        f"The journal has no row from {quoted(model)} with the context {quoted(where, 200)}. {keys}"
    )


def _rows_of(
    answer: StoredAnswer, version: Version, given: Sequence[Outcome], wanted: dict[int, int | None]
) -> list[Match]:
    rows, matches = answers.undecoded_rows(answer.reply), []
    id, key, reply_bytes = answer.id.decode(), answer.key, len(answer.reply)
    answered_at, outcomes_seen = answer.time, answer.outcomes_seen
    adaptive = answer.widening is not None
    for index, row in wanted.items():
        try:
            position = answer.position(row, rows)
            truth = version.task.read_outcome(given[index].value)
        except DemurError as error:
            raise about(index, error) from None
        said = _without_bulk(rows[position])
        prediction = answers.decode_prediction(said)
        own = Match(
            index=index,
            outcome=given[index],
            truth=truth,
            version=version,
            id=id,
            answer=key,
            position=position,
            answered_at=answered_at,
            outcomes_seen=outcomes_seen,
            adaptive=adaptive,
            reply_bytes=reply_bytes,
            said=said,
            decision=prediction.decision,
            was_stopped=has_reason(prediction, replies.BREAKER),
        )
        matches.append(own)
    return matches


def _without_bulk(prediction: msgspec.Raw) -> bytes:
    """What judges no outcome may hold each member's view of each class, so it isn't decoded."""
    fields = _decode_fields(prediction)
    kept = {name: value for name, value in fields.items() if name not in _DETAIL}
    return msgspec.json.encode(kept | _NO_VARIANCES)
