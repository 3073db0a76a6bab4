"""Explains the rows of one answer, a page at a time."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import sqlalchemy as sa

from demur.bundle.promises import promise_of
from demur.core.confinement import UNCONFINED, Confinement
from demur.core.context import Context
from demur.core.replies import INVALID_ROW, Decision, Prediction
from demur.errors import NotFoundError, quoted
from demur.heads.fields import Truth, shown
from demur.journal import (
    answers,
    context_search,
    contexts,
    held_retries,
    models,
    stored_answers,
    stored_signals,
    versions,
)
from demur.journal.confined import rows as site_rows
from demur.journal.context_search import ContextSearch
from demur.journal.explain import sentences
from demur.journal.explain.causes import Cause, StopHistory
from demur.journal.explain.checks import SignalCheck, SignalChecks
from demur.journal.held_retries import HeldRetry
from demur.journal.reviews.cases import Verdicts
from demur.journal.shadows import shadow_answers
from demur.journal.storage import lookups, sql_tables
from demur.journal.storage.database import Database
from demur.journal.stored_answers import StoredAnswer
from demur.journal.stored_forms import StoredReply
from demur.journal.times import timestamp
from demur.journal.versions import Version
from demur.rules.rule import RuleCheck

PAGE_ROWS = 50
_MOST_CHECKS = 20_000  # in a page, which has fewer rows where a model has many targets

_NOT_KEPT = (
    "An earlier release stored this answer. It kept a signal's value only if that held the row "
    "back, or the caller asked for detail. Nor did it note retries: one that came under a later "
    "stop got “abstain”."
)


@dataclass(frozen=True)
class Question:
    """Asks about the rows of one answer: one `row`, or those with `where`, or else all."""

    model: str
    id: str
    row: int | None = None
    where: Context = field(default_factory=dict)
    after: int | None = None  # the `next` of the page before
    limit: int = PAGE_ROWS
    confinement: Confinement = UNCONFINED


class Retried(msgspec.Struct):
    """The retries of a row that a later stop held back for the same reasons."""

    time: str | None
    last_time: str | None
    count: int
    decision: Decision
    summary: str
    why: list[str]
    stops: list[Cause]


class KnownOutcome(msgspec.Struct):
    """What a row turned out to be. `wrong` is None where nothing says what an error is."""

    value: Any
    time: str | None
    wrong: bool | None
    profit: float | None  # of the position that was sent, for a model that gives one
    amendments: int
    text: str


class ExplainedRow(msgspec.Struct):
    """All that the journal knows of why one row got its answer, and of what came of it."""

    row: int
    context: Context
    subgroup: str | None
    decision: Decision
    summary: str
    answer: str | None  # the model's, in words
    why: list[str]
    signals: list[SignalCheck]
    rule: Sequence[RuleCheck]
    prediction: Prediction
    stops: list[Cause] = []
    retries: list[Retried] = []
    in_shadow: str | None = None  # what a challenger would have said, in words
    case: dict[str, Any] | None = None
    outcome: KnownOutcome | None = None

    @classmethod
    def of(
        cls,
        version: Version,
        checks: SignalChecks,
        row: int,
        prediction: Prediction,
        context: Context,
    ) -> "ExplainedRow":
        """Explains a row as far as its own answer goes, without what happened around it."""
        (subgroup_number,) = version.subgroups.of([context], 1).tolist()
        subgroup = version.manifest.subgroups[subgroup_number - 1] if subgroup_number else None
        is_bad = prediction.has_reason(INVALID_ROW)
        has_answer = prediction.mean is not None
        return cls(
            row=row,
            context=context,
            subgroup=subgroup.name if subgroup else None,
            decision=prediction.decision,
            summary=sentences.headline(version, prediction),
            answer=sentences.answer(version, prediction) if has_answer else None,
            why=sentences.why(version, prediction, subgroup),
            signals=[] if is_bad else checks.of_row(row, prediction, subgroup_number),
            rule=version.rule.checks(prediction, context, subgroup) if has_answer else (),
            prediction=prediction,
        )


class Explanation(msgspec.Struct):
    """One answer, with a page of its rows."""

    id: str
    model: str
    version: str
    sha256: str
    time: str | None
    promise: str | None
    words: dict[str, str]
    rows: list[ExplainedRow]
    matching: int  # the rows that were asked about, on all pages
    next: int | None = None
    not_kept: str | None = None

    @classmethod
    def of(
        cls, version: Version, id: str, time: float, rows: list[ExplainedRow], matching: int
    ) -> "Explanation":
        return cls(
            id=id,
            model=version.model,
            version=version.version,
            sha256=version.sha256,
            time=timestamp(time),
            promise=promise_of(version.manifest),
            words=version.manifest.words,
            rows=rows,
            matching=matching,
        )


def of_answer(database: Database, question: Question) -> Explanation:
    """Explains a page of an answer's rows. It needs no bundle."""
    with database.transaction() as connection:
        models.names(connection, question.model)
        own_rows = _own_rows(connection, question)
        answer, signals = _read(connection, question.model, question.id)
        version = versions.version_at(connection, answer.version_key)
        reply = StoredReply(answer.reply)
        checks = SignalChecks(
            version, stored_signals.decoded(signals, reply.row_count) if signals else None
        )
        matching = _matching(connection, question, answer, reply, own_rows)
        left = [row for row in matching if question.after is None or row > question.after]
        page = left[: min(question.limit, _MOST_CHECKS // len(checks.columns) + 1)]
        explainer = _Explainer(connection, version, answer, checks, page, question.confinement)
        rows = [explainer.row(row, reply.prediction(row)) for row in page]
    explained = Explanation.of(version, question.id, answer.time, rows, matching=len(matching))
    if len(page) < len(left):
        explained.next = page[-1]
    if not signals:
        explained.not_kept = _NOT_KEPT
    return explained


def _own_rows(connection: sa.Connection, question: Question) -> list[int] | None:
    """Lists the rows that a site's key may ask about, or returns None for any other key."""
    site = question.confinement
    if not site.where:
        return None
    _, rows = site_rows.of_answer(connection, question.model, question.id, question.row, site)
    return rows


def _read(connection: sa.Connection, model: str, id: str) -> tuple[StoredAnswer, bytes | None]:
    """Reads an answer without its inputs. Its signals come first, in case rows go meanwhile."""
    query = sa.select(*sql_tables.answers.c["key", "signals"])
    for key, signals in connection.execute(query.filter_by(id=id.encode(), model=model)).all():
        (portion,) = stored_answers.portions(connection, [key])
        with stored_answers.reading(connection, portion) as by_key:
            if key in by_key:
                return by_key[key], signals
    raise answers.unknown(model, id)


def _matching(
    connection: sa.Connection,
    question: Question,
    answer: StoredAnswer,
    reply: StoredReply,
    own_rows: list[int] | None,
) -> list[int]:
    """Lists the rows that are asked about, without those that were erased or pruned."""
    rows: Sequence[int] = range(reply.row_count) if own_rows is None else own_rows
    if question.row is not None:
        rows = [answer.position(question.row, reply)]
    if question.where:
        search = ContextSearch(question.where, answer.key)
        (places,) = context_search.find(connection, question.model, [search], reply.row_count)
        rows = sorted({row for _, row in places}.intersection(rows))
        if not rows:
            raise NotFoundError(f"No row of the answer {quoted(question.id)} has this context.")
    return [row for row in rows if row not in reply.removed]


class _Explainer:
    """Reads what the journal has about some rows of one answer, and explains each."""

    def __init__(
        self,
        connection: sa.Connection,
        version: Version,
        answer: StoredAnswer,
        checks: SignalChecks,
        rows: Sequence[int],
        confinement: Confinement,
    ) -> None:
        self._version, self._answer, self._checks = version, answer, checks
        self._history = StopHistory(connection, version, confinement)
        places = [(answer.key, row) for row in rows]

        def by_row(table: sa.Table, *columns: str) -> list[tuple[int, list[Any]]]:
            records = lookups.at_places(connection, table, columns, places)
            return [(row, values) for _, row, *values in records]

        self._contexts = contexts.at(connection, places)
        self._retries = held_retries.at(connection, places)
        self._shadow = shadow_answers.of_answer(connection, answer.key)
        self._verdicts = dict(by_row(sql_tables.reviews, "verdict"))
        self._outcomes = dict(by_row(sql_tables.outcomes, "time", "value"))
        self._amendments = Counter(row for row, _ in by_row(sql_tables.amendments))

    def row(self, row: int, prediction: Prediction) -> ExplainedRow:
        place = self._answer.key, row
        context = self._contexts[place]
        explained = ExplainedRow.of(self._version, self._checks, row, prediction, context)
        explained.stops = self._history.causes(prediction, context, self._answer.time)
        if retries := self._retries[place]:
            explained.summary += " " + sentences.but_retried(self._version, retries[-1].prediction)
            explained.retries = [self._retried(held, prediction, context) for held in retries]
        if self._shadow and self._shadow.predictions[row] != answers.REMOVED:
            by_shadow = answers.decode_prediction(self._shadow.predictions[row])
            explained.in_shadow = sentences.in_shadow(self._shadow.version, by_shadow)
        if row in self._verdicts:
            explained.case = Verdicts.read(*self._verdicts[row]).described()
        if row in self._outcomes:
            explained.outcome = self._outcome(row, prediction, context)
        return explained

    def _retried(self, held: HeldRetry, first: Prediction, context: Context) -> Retried:
        """Explains only what the retry added, since the rest is as in the first answer."""
        added = [reason for reason in held.prediction.reasons if reason not in first.reasons]
        again = msgspec.structs.replace(held.prediction, reasons=added)
        # The first and the last may have come under two stops of one kind.
        stops = {
            cause.began.number: cause
            for time in (held.first_time, held.last_time)
            for cause in self._history.causes(again, context, time)
        }
        return Retried(
            time=timestamp(held.first_time),
            last_time=timestamp(held.last_time),
            count=held.retries,
            decision=again.decision,
            summary=sentences.retried(self._version, again, held.retries),
            why=sentences.why(self._version, again, subgroup=None),
            stops=list(stops.values()),
        )

    def _outcome(self, row: int, prediction: Prediction, context: Context) -> KnownOutcome:
        rule = self._version.rule
        time, stored = self._outcomes[row]
        truth: Truth = msgspec.json.decode(stored)
        wrong = None if prediction.mean is None else rule.sent_error(prediction, truth, context)
        profit = None
        if prediction.position is not msgspec.UNSET:
            profit = rule.profit(prediction.position, truth, context)
        return KnownOutcome(
            value=shown(truth),
            time=timestamp(time),
            wrong=wrong,
            profit=profit,
            amendments=self._amendments[row],
            text=sentences.outcome(self._version, prediction, truth, wrong, profit),
        )
