"""Brings the profits of a request or a file of outcomes into the books, all at once.

Outcomes are written in slices, and a slice may hold a day's losses without its gains. So each
slice only notes its profits. They enter the books, and are held against the limit on the drawdown,
when the whole delivery has been written.
"""

import contextlib
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import msgspec
import sqlalchemy as sa

from demur.core.context import is_iso_date, moments_of, value_in
from demur.core.maths.profit_curve import Amount, StepKey, as_amount
from demur.errors import JournalError
from demur.journal import audit, limits, profit_books, versions
from demur.journal.feedback import evidence
from demur.journal.feedback.changes import OutcomeChange
from demur.journal.feedback.matching import Match
from demur.journal.profit_books import WHOLE_MODEL, ProfitBook
from demur.journal.storage import lookups
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import outcomes, profit_notes
from demur.spellings import read_number

_DATE = "date"  # the key of context that times the rows of a version with no time column
_BOOKS_AT_ONCE = 12
_SILENT_SECONDS = 60  # after which a delivery counts as cut off


class _ProfitNote(msgspec.Struct, array_like=True):
    """What one slice adds to one book."""

    sent: list[tuple[StepKey, Amount]]
    gate: list[tuple[StepKey, Amount]]
    positions: int
    gate_positions: int


class _Sums:
    """Adds up changes or notes for one book."""

    def __init__(self) -> None:
        self.sent = Counter[StepKey]()
        self.gate = Counter[StepKey]()
        self.positions = 0
        self.gate_positions = 0

    def add_change(self, key: StepKey, change: OutcomeChange) -> None:
        before, after = change.judged_before, change.judged_after
        self.sent[key] += as_amount(after.profit) - as_amount(before.profit if before else 0)
        self.gate[key] += as_amount(after.gate_profit)
        self.gate[key] -= as_amount(before.gate_profit if before else 0)
        if before is None:
            self.positions += bool(after.position)
            self.gate_positions += 1

    def add_note(self, note: _ProfitNote) -> None:
        self.sent.update(dict(note.sent))
        self.gate.update(dict(note.gate))
        self.positions += note.positions
        self.gate_positions += note.gate_positions

    def as_note(self) -> _ProfitNote:
        return _ProfitNote(
            sent=list(self.sent.items()),
            gate=list(self.gate.items()),
            positions=self.positions,
            gate_positions=self.gate_positions,
        )

    def enter_in(self, book: ProfitBook) -> None:
        book.sent.add(self.sent)
        book.gate.add(self.gate)
        if book.since_reset is not None:
            book.since_reset.add(self.sent)
        book.positions += self.positions
        book.gate_positions += self.gate_positions


class Delivery:
    """One request or one file of outcomes for a model."""

    def __init__(self, database: Database, model: str) -> None:
        self.database = database
        self.model = model
        self.time = time.time()  # that its outcomes are stored with
        self._key = secrets.randbits(63)
        self._has_positions = False
        self._may_be_a_retry = False

    def expect(self, matches: Sequence[Match], changes: Sequence[OutcomeChange]) -> None:
        """Takes in some checked outcomes, and the changes that are about to be written for them."""
        self._has_positions |= any(match.version.gives_positions for match in matches)
        self._may_be_a_retry |= len(changes) < len(matches)

    def note(self, connection: sa.Connection, changes: Sequence[OutcomeChange]) -> None:
        """Notes what these changes made, in the transaction that stores them."""
        with_a_position = [change for change in changes if change.judged_after.gate_position]
        if not with_a_position:
            return
        by_scope = defaultdict[int, _Sums](_Sums)
        for change, told_at in self._counted(connection, with_a_position):
            match = change.match
            for scope in {WHOLE_MODEL, evidence.scope_of(match.version, match.subgroup)}:
                by_scope[scope].add_change(_step_of(match, told_at), change)
        notes = [
            {"scope": scope, "note": msgspec.json.encode(sums.as_note())}
            for scope, sums in by_scope.items()
        ]
        if notes:
            shared = {"model": self.model, "delivery": self._key, "time": time.time()}
            connection.execute(profit_notes.insert().values(shared), notes)

    def _counted(
        self, connection: sa.Connection, changes: Sequence[OutcomeChange]
    ) -> list[tuple[OutcomeChange, float]]:
        """Pairs changes with the time of their first outcome, if that is one that books count."""
        new = [(change, self.time) for change in changes if change.before is None]
        amended = {change.match.place: change for change in changes if change.before is not None}
        if not amended:
            return new
        since = profit_books.counted_since(connection, self.model) or 0.0
        stored = lookups.at_places(connection, outcomes, ["time"], amended)
        return new + [
            (amended[answer, row], told_at) for answer, row, told_at in stored if told_at >= since
        ]

    def settle(self) -> bool:
        """Enters the notes in the books, and says whether that stopped the model."""
        if not self._has_positions:
            return False
        with self.database.transaction() as connection:
            due = self._due(connection)
            scopes = set(connection.scalars(sa.select(profit_notes.c.scope).where(due).distinct()))
        waiting = sorted(scopes, key=lambda scope: scope != WHOLE_MODEL)  # the limit comes first
        stops = []
        for start in range(0, len(waiting), _BOOKS_AT_ONCE):
            with self.database.slice() as connection:
                versions.lock_model(connection, self.model)
                for scope in waiting[start : start + _BOOKS_AT_ONCE]:
                    stops += self._settle_book(connection, scope, due)
        return bool(stops)

    def _due(self, connection: sa.Connection) -> sa.ColumnElement[bool]:
        """Returns the condition for its own notes, and those of deliveries that a crash cut off."""
        of_model = profit_notes.c.model == self.model
        if self._may_be_a_retry:  # whose first try may have left notes a moment ago
            return of_model
        last_heard = sa.func.max(profit_notes.c.time)
        silent = sa.select(profit_notes.c.delivery).where(of_model).group_by("delivery")
        cut_off = connection.scalars(silent.having(last_heard < time.time() - _SILENT_SECONDS))
        return of_model & profit_notes.c.delivery.in_([self._key, *cut_off])

    def _settle_book(
        self, connection: sa.Connection, scope: int, due: sa.ColumnElement[bool]
    ) -> list[audit.Event]:
        taking = profit_notes.delete().where(due, profit_notes.c.scope == scope)
        sums = _Sums()
        for note in connection.scalars(taking.returning(profit_notes.c.note)):
            sums.add_note(msgspec.json.decode(note, type=_ProfitNote))
        book = profit_books.read(connection, self.model, scope)
        sums.enter_in(book)
        stops = limits.stop_if_reached(connection, self.model, book) if scope == WHOLE_MODEL else []
        profit_books.save(self.database, connection, self.model, book, scope)
        audit.append(self.database, connection, stops)
        return stops


@contextlib.contextmanager
def delivering(database: Database, model: str) -> Iterator[Delivery]:
    """Begins a delivery, and settles it at the end of the block."""
    delivery = Delivery(database, model)
    try:
        yield delivery
    except BaseException:
        # What was written is real, and may never be sent again.
        with contextlib.suppress(JournalError):
            delivery.settle()
        raise
    if delivery.settle():
        # So that the stop is in any copy of the file, even one taken after a crash.
        with contextlib.suppress(JournalError):
            database.checkpoint()


def _step_of(match: Match, told_at: float) -> StepKey:
    """Places a row at its own time, or else with those of its request that were told with it."""
    fitted = match.version.manifest.calibration
    value = value_in(match.context, match.version.manifest.time_column or _DATE)
    # Other spellings, such as 03/04/2024, have no certain order.
    if value is not None and (is_iso_date(value) or read_number(str(value))):
        moments = moments_of(value, bool(fitted and fitted.daily))
        if moments:
            return min(moments.values()), 0.0
    return match.answered_at, told_at
