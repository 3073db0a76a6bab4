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
from demur.core.confinement import UNCONFINED, Confinement
from demur.core.context import Context, is_iso_date, key_in, read_where
from demur.errors import DemurError, NotFoundError, RequestError, quoted
from demur.heads.fields import Truth
from demur.journal import answers, context_search, contexts, stored_answers, versions
from demur.journal.confined import rows as site_rows
from demur.journal.storage import lookups, sql_tables
from demur.journal.stored_answers import Portion, StoredAnswer
from demur.journal.stored_forms import StoredReply
from demur.journal.versions import Version
from demur.parts import in_parts
from demur.people import MAX_NOTE_LENGTH, check_amendment

Turn: TypeAlias = tuple[int, bytes]  # sorts outcomes into the order in which they count
_Wanted: TypeAlias = dict[int, dict[int, int | None]]  # by answer and outcome, the row

_MOST_COUNTED = 1000  # rows that fit a `where`, for the error that says so
_BULK = ("members", "signals", "covariance", "quantiles")
_NO_PARTS = dict.fromkeys(("aleatoric_variance", "epistemic_variance"))

_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Outcome(msgspec.Struct, forbid_unknown_fields=True):
    """What one row turned out to be, as a caller sends it."""

    id: str | None = None
    value: Any = None
    row: int | None = None  # may be left out where the answer had one row
    where: dict[str, Any] | None = None
    amend: bool = False
    why: Annotated[str, msgspec.Meta(max_length=MAX_NOTE_LENGTH)] = ""


@dataclass
class Match:
    """An outcome, with the stored row that it is about."""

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
    prediction_json: bytes  # which takes many times the room once it is decoded
    decision: replies.Decision  # for a silent row, that which it would have got
    was_silent: bool
    was_stopped: bool  # by the breaker
    context: Context = field(default_factory=dict)
    has_case: bool = False  # looked up only for a model with a positive class
    trades_beside: int = 0  # in its whole request. Counted only where that is its group.

    @property
    def reached_someone(self) -> bool:
        """Whether the caller could act on it, or it was put before a reviewer, silence aside."""
        if self.was_silent and self.decision in self.version.for_a_person:
            return True
        return self.has_case or self.decision in replies.ACTED_ON

    @cached_property
    def subgroup(self) -> int:
        return int(self.version.subgroups.of([self.context], 1)[0])

    @property
    def place(self) -> contexts.Place:
        return self.answer, self.position

    @property
    def name(self) -> str:
        """The row, in the words in which its outcome named it."""
        if self.outcome.where:
            return f"The row with the context {quoted(self.outcome.where, 200)}"
        return f"Row {self.position} of {quoted(self.id)}"

    @cached_property
    def turn(self) -> Turn:
        """Orders outcomes by answer, and shuffles an answer's rows, which may have come sorted."""
        place = f"{self.answer} {self.position}".encode()
        return self.answer, hashlib.blake2b(place, digest_size=8).digest()


def match(
    connection: sa.Connection, model: str, given: Sequence[Outcome], site: Confinement = UNCONFINED
) -> list[Match]:
    """Matches outcomes, in the order given. An error's `row` is the index of the one at fault."""
    versions.keys_of(connection, model)  # which refuses an unknown one
    wanted = _locate(connection, model, given, site)
    version_at = cache(partial(versions.version_at, connection))

    def matches_in(portion: Portion) -> list[Match]:
        matches = []
        with stored_answers.reading(connection, portion) as by_key:
            for key in portion.keys:
                if key not in by_key:
                    gone = NotFoundError("This row was just erased or pruned.")
                    raise about(min(wanted[key]), gone)
                version = version_at(by_key[key].version_key)
                matches += _matches_in_answer(by_key[key], version, given, wanted[key])
            _note_contexts(connection, matches)
            _note_trades_beside(matches, by_key)
        return matches

    # A symbol's outcomes may be about a thousand answers, of thousands of rows each.
    portions = stored_answers.portions(connection, sorted(wanted))
    matches = [matched for portion in portions for matched in matches_in(portion)]
    _note_cases(connection, matches)
    return sorted(matches, key=lambda matched: matched.index)


def require_present(connection: sa.Connection, matches: Sequence[Match]) -> None:
    """Raises if a row was removed since it was matched. Call it with the versions locked.

    An outcome must not outlive its row.
    """
    table = sql_tables.answers
    sizes = stored_answers.reply_bytes(connection, {matched.answer for matched in matches})

    @cache
    def rows_left(key: int) -> set[int]:
        reply = connection.scalar(sa.select(table.c.reply).filter_by(key=key))
        return StoredReply(reply).remaining() if reply else set()

    for matched in matches:
        if sizes.get(matched.answer) != matched.reply_bytes and matched.position not in rows_left(
            matched.answer
        ):
            raise about(matched.index, answers.removed(matched.id, matched.position))


def _note_contexts(connection: sa.Connection, matches: list[Match]) -> None:
    """Reads the context of the rows whose version has a use for it."""
    matches = [matched for matched in matches if matched.version.manifest.context_columns]
    stored = contexts.at(connection, [matched.place for matched in matches])
    for matched in matches:
        matched.context = stored[matched.place]


def _note_trades_beside(matches: list[Match], by_key: dict[int, StoredAnswer]) -> None:
    """Counts a request's trades, for the rows that name no group and so are grouped by request."""

    @cache
    def trades_in(key: int) -> int:
        rows = StoredReply(by_key[key].reply).predictions()
        return sum(prediction.gate_decision == "trade" for _, prediction in rows)

    for matched in matches:
        fits = matched.version.manifest.fits
        groupings = fits[matched.subgroup].groupings if fits else ()
        if any(way.largest > 1 and not key_in(matched.context, way.column) for way in groupings):
            matched.trades_beside = trades_in(matched.answer)


def _note_cases(connection: sa.Connection, matches: list[Match]) -> None:
    """Looks up which rows opened a case, where their rule has rates that may depend on it."""
    matches = [matched for matched in matches if matched.version.rule.class_rates]
    places = [matched.place for matched in matches]
    opened = set(lookups.at_places(connection, sql_tables.reviews, (), places))
    for matched in matches:
        matched.has_case = matched.place in opened


def about(index: int, error: DemurError) -> DemurError:
    """Marks an error as being about the outcome with this index."""
    error.row = index
    return error


def _locate(
    connection: sa.Connection, model: str, given: Sequence[Outcome], site: Confinement
) -> _Wanted:
    """Resolves each outcome's id or `where` to an answer's key and a row."""
    wheres = [_checked_where(index, outcome) for index, outcome in enumerate(given)]
    keys = _keys_by_id(
        connection, model, {outcome.id for outcome in given if outcome.id is not None}
    )
    searches = {
        index: context_search.ContextSearch(
            where, None if outcome.id is None else keys.get(outcome.id)
        )
        for index, (outcome, where) in enumerate(zip(given, wheres, strict=True))
        if (where or site.where) and outcome.row is None
    }
    # Two rows are enough to tell that a `where` doesn't name one.
    places = site_rows.find(connection, model, [*searches.values()], site, most=2)
    candidates = dict(zip(searches, places, strict=True))
    candidates |= _named_twice(connection, given, wheres, keys, site)
    wanted: _Wanted = defaultdict(dict)
    for index, outcome in enumerate(given):
        is_unknown = outcome.id is not None and outcome.id not in keys
        if site.where and (is_unknown or len(candidates[index]) != 1):
            is_ambiguous = not is_unknown and bool(candidates[index])
            raise about(index, _not_one_of_the_sites(model, outcome, site, is_ambiguous))
        if outcome.id is not None and is_unknown:
            raise about(index, answers.unknown(model, outcome.id))
        if index not in candidates:
            assert outcome.id is not None
            wanted[keys[outcome.id]][index] = outcome.row
        elif len(candidates[index]) == 1:
            ((key, row),) = candidates[index]
            wanted[key][index] = row
        elif candidates[index]:
            raise about(index, _ambiguous_context(connection, model, searches[index]))
        else:
            raise about(index, _unknown_context(connection, model, wheres[index]))
    return wanted


def _keys_by_id(connection: sa.Connection, model: str, ids: set[str]) -> dict[str, int]:
    table = sql_tables.answers
    keys: dict[str, int] = {}
    query = sa.select(table.c.id, table.c.key).filter_by(model=model)
    for part in in_parts(map(str.encode, ids)):
        rows = connection.execute(query.where(table.c.id.in_(part)))
        keys |= {id.decode(): key for id, key in rows}
    return keys


def _named_twice(
    connection: sa.Connection,
    given: Sequence[Outcome],
    wheres: list[Context],
    keys: dict[str, int],
    site: Confinement,
) -> dict[int, list[contexts.Place]]:
    """Checks outcomes that have an id, a row and a `where`: that row must have that context.

    A site's outcomes always have one, which is the site.
    """
    named = {
        index: (keys[outcome.id], outcome.row)
        for index, outcome in enumerate(given)
        if (wheres[index] or site.where) and outcome.id in keys and outcome.row is not None
    }
    stored = contexts.at(connection, [place for place in named.values() if 0 <= place[1] < 2**31])

    def fits(context: Context, where: Context) -> bool:
        return contexts.holds(context, where) and site.admits(context)

    return {
        index: [place] if fits(stored[place], wheres[index]) else []
        for index, place in named.items()
    }


def _checked_where(index: int, outcome: Outcome) -> Context:
    try:
        where = {} if outcome.where is None else read_where(outcome.where)
        if outcome.where is not None and not where:
            raise RequestError("`where` needs at least one key, and a value for each.")
        if outcome.id is None and (not where or outcome.row is not None):
            raise RequestError("Name the row by its answer's `id` and its `row`, or by `where`.")
        check_amendment(outcome.amend, outcome.why)
    except DemurError as error:
        raise about(index, error) from None
    return where


def _not_one_of_the_sites(
    model: str, outcome: Outcome, site: Confinement, is_ambiguous: bool
) -> DemurError:
    """Returns an error that neither counts nor describes the rows of other sites."""
    if not outcome.where:
        id = str(outcome.id)
        return site_rows.which_row(id) if is_ambiguous else site.no_row(model, id, outcome.row)
    context = f"the context {quoted(outcome.where, 200)}"
    if is_ambiguous:
        return RequestError(f"Several rows have {context}. Add a key, or the answer's `id`.")
    named = context if outcome.id is None else f"the id {quoted(outcome.id)} and {context}"
    return NotFoundError(
        f"The journal has no row from {quoted(model)} with {named} for this key, which is "
        f"confined to {site}."
    )


def _ambiguous_context(
    connection: sa.Connection, model: str, search: context_search.ContextSearch
) -> DemurError:
    (places,) = context_search.find(connection, model, [search], _MOST_COUNTED + 1)
    count = f"Over {_MOST_COUNTED:,}" if len(places) > _MOST_COUNTED else f"{len(places):,}"
    keys = contexts.keys_in_words(contexts.recent(connection, model))
    return RequestError(
        f"{count} rows have the context {quoted(search.where, 200)}. "
        f"Add a key, or the answer's `id`. {keys}"
    )


def _unknown_context(connection: sa.Connection, model: str, where: Context) -> DemurError:
    sent = contexts.recent(connection, model)
    keys = contexts.keys_in_words(sent)
    if any(map(is_iso_date, sent.values())):
        keys += " Their dates are written like 2024-01-31."
    return NotFoundError(
        f"The journal has no row from {quoted(model)} with the context {quoted(where, 200)}. {keys}"
    )


def _matches_in_answer(
    answer: StoredAnswer, version: Version, given: Sequence[Outcome], wanted: dict[int, int | None]
) -> list[Match]:
    reply = StoredReply(answer.reply)
    id = answer.id.decode()
    matches = []
    for index, row in wanted.items():
        try:
            position = answer.position(row, reply)
            truth = version.head.read_outcome(given[index].value)
        except DemurError as error:
            raise about(index, error) from None
        prediction_json = _without_bulk(reply.json(position))
        prediction = answers.decode_prediction(prediction_json)
        matched = Match(
            index=index,
            outcome=given[index],
            truth=truth,
            version=version,
            id=id,
            answer=answer.key,
            position=position,
            answered_at=answer.time,
            outcomes_seen=answer.outcomes_seen,
            adaptive=answer.widening is not None,
            reply_bytes=len(answer.reply),
            prediction_json=prediction_json,
            decision=prediction.decision_aloud,
            was_silent=prediction.has_reason(replies.SILENT),
            was_stopped=prediction.has_reason(replies.BREAKER),
        )
        matches.append(matched)
    return matches


def _without_bulk(prediction: msgspec.Raw) -> bytes:
    """Drops the fields that judge no outcome, such as each member's view of each class."""
    fields = _decode_fields(prediction)
    kept = {name: value for name, value in fields.items() if name not in _BULK}
    return msgspec.json.encode(kept | _NO_PARTS)
