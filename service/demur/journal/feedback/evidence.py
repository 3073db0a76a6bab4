"""The breaker's evidence. It belongs to a model's name, and runs on through its promotions.

Each claim has a test of its own in each subgroup. All the tests that a name ever has divide one
stake, so that the chance of any false trip stays within one bound.
"""

from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

import msgspec
import sqlalchemy as sa

from demur.core.context import meaning_of
from demur.core.maths.betting import Bet
from demur.core.maths.money_bet import MoneyBet
from demur.journal.storage import terms
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import evidence, stakes
from demur.journal.versions import Version
from demur.parts import in_parts

# The keys of the claims that are about no class. No class has an empty name.
ALL_TRADES = ""
PROFIT = "\nprofit"
# Beside each promise's part of the stake. The bet on money is quick, and can spare the rest.
_PART_FOR_PROFIT = 0.5

BetT = TypeVar("BetT", Bet, MoneyBet)


class Tally(msgspec.Struct, frozen=True, array_like=True):
    """The counts of the rows that a claim is about."""

    rows: int = 0
    errors: int = 0
    profit: float = 0.0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.rows + other.rows, self.errors + other.errors, self.profit + other.profit)

    def __sub__(self, other: "Tally") -> "Tally":
        return Tally(self.rows - other.rows, self.errors - other.errors, self.profit - other.profit)

    def mended(self, more: "Tally") -> "Tally":
        """Adds a change, which may correct an outcome that came before the counting began."""
        total = self + more
        rows = max(total.rows, 0)
        return Tally(rows, min(max(total.errors, 0), rows), total.profit if rows else 0.0)


class ClaimEvidence(msgspec.Struct, Generic[BetT]):
    """The evidence against one claim."""

    bets: list[BetT] = []  # one for each way of grouping the rows
    excess: dict[int, float] = {}  # by version's key, its errors beyond the promise, or its loss


class Bets(msgspec.Struct):
    """The evidence against each of a scope's claims."""

    claims: dict[str, ClaimEvidence[Bet]] = {}  # those about errors
    money: ClaimEvidence[MoneyBet] = msgspec.field(default_factory=ClaimEvidence)

    def each(self) -> Iterator[Bet | MoneyBet]:
        for claim in self.claims.values():
            yield from claim.bets
        yield from self.money.bets


class RecoveryEvidence(msgspec.Struct):
    """What one version's would-be trades have shown since a stop."""

    since: float  # the time of the stop
    broken: Bets = msgspec.field(default_factory=Bets)
    kept: Bets = msgspec.field(default_factory=Bets)  # on the opposite of each claim
    tallies: dict[str, Tally] = {}  # by claim
    days: dict[str, set[int]] = {}


class BreakerEvidence(Bets):
    """All the evidence on a whole model, or on one subgroup."""

    since: float = 0.0  # the last trip. Earlier answers are no evidence.
    recoveries: dict[int, RecoveryEvidence] = {}  # by version's key

    def each(self) -> Iterator[Bet | MoneyBet]:
        yield from super().each()
        for recovery in self.recoveries.values():
            yield from recovery.broken.each()
            yield from recovery.kept.each()


class Stake(msgspec.Struct, array_like=True):
    """One test's part of the model's chance of a false trip."""

    share: float  # by which its bets are multiplied
    unspent: float = 1.0


class Stakes(msgspec.Struct):
    """How a model's tests divide its chance of a false trip."""

    by_test: dict[str, Stake] = {}

    def share(self, version: Version, scope: int, claim: str) -> float:
        """Returns a test's share, after admitting the version's tests if this one is new."""
        if _test_name(scope, claim) not in self.by_test:
            self._admit(version)
        return self.by_test[_test_name(scope, claim)].share

    def note_unspent(self, scope: int, claim: str, unspent: float) -> None:
        self.by_test[_test_name(scope, claim)].unspent = unspent

    def renew(self, scope: int) -> None:
        """Starts a scope's tests afresh, after a trip."""
        for test in self.by_test:
            if test.startswith(_test_name(scope, "")):
                self.by_test[test] = Stake(share=self._part_of(test))

    def _admit(self, version: Version) -> None:
        """Adds a version's tests, which can take only from what earlier ones haven't spent."""
        left = [stake.share * stake.unspent for stake in self.by_test.values()]
        pool = sum(left) if left else 1.0
        for number in range(len(version.subgroups.names)):
            claims = []
            if version.promises(number):
                claims += [bound.of_class or ALL_TRADES for bound in version.manifest.bounds]
            if version.has_skill(number):
                # With no promise, that part lies idle as a margin for returns that are skewed.
                claims += [PROFIT, ALL_TRADES]
            for claim in claims:
                test = _test_name(scope_of(version, number), claim)
                self.by_test.setdefault(test, Stake(share=0.0))
        for test, stake in self.by_test.items():
            stake.share = pool * self._part_of(test) / stake.unspent

    def _part_of(self, test: str) -> float:
        """Returns a test's part, when all of them divide a stake anew."""
        return _weight_of(test) / sum(map(_weight_of, self.by_test))


def _weight_of(test: str) -> float:
    return _PART_FOR_PROFIT if test.endswith(PROFIT) else 1.0


def scope_of(version: Version, number: int) -> int:
    """Returns a subgroup's scope, which is the same in every version. It is 0 for all rows."""
    name, column = version.subgroups.names[number], version.manifest.by
    return terms.term(version.model, column, meaning_of(name)) if name and column else 0


def group_name(term: int) -> str:
    """Returns the key of a group's piece in a bet."""
    return f"#{term:x}"


def scopes(connection: sa.Connection, model: str) -> list[int]:
    """Lists a model's scopes that have any evidence."""
    return list(connection.scalars(sa.select(evidence.c.scope).filter_by(model=model)))


def _test_name(scope: int, claim: str) -> str:
    return f"{scope} {claim}"


def read(
    connection: sa.Connection, model: str, scopes: Iterable[int] | None = None
) -> dict[int, BreakerEvidence]:
    """Reads a model's evidence by scope, for these scopes or for all."""
    query = sa.select(*evidence.c["scope", "state"]).filter_by(model=model)
    queries = [query]
    if scopes is not None:
        queries = [query.where(evidence.c.scope.in_(part)) for part in in_parts(scopes)]
    rows = (row for statement in queries for row in connection.execute(statement))
    return {scope: msgspec.json.decode(state, type=BreakerEvidence) for scope, state in rows}


def save(
    database: Database, connection: sa.Connection, model: str, by_scope: dict[int, BreakerEvidence]
) -> None:
    rows = [
        {"model": model, "scope": scope, "state": msgspec.json.encode(scope_evidence)}
        for scope, scope_evidence in by_scope.items()
    ]
    upsert_states(database, connection, evidence, rows)


def read_stakes(connection: sa.Connection, model: str) -> Stakes:
    stored = connection.scalar(sa.select(stakes.c.state).filter_by(model=model))
    return msgspec.json.decode(stored or b"{}", type=Stakes)


def save_stakes(
    database: Database, connection: sa.Connection, model: str, model_stakes: Stakes
) -> None:
    upsert_states(
        database, connection, stakes, [{"model": model, "state": msgspec.json.encode(model_stakes)}]
    )


def upsert_states(
    database: Database, connection: sa.Connection, table: sa.Table, rows: list[dict[str, object]]
) -> None:
    """Stores rows in a table that has only its key and a `state`."""
    if rows:
        insert = database.insert(table)
        upsert = insert.on_conflict_do_update(
            index_elements=list(table.primary_key), set_={"state": insert.excluded.state}
        )
        connection.execute(upsert, rows)
