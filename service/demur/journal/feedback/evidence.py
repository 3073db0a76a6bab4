"""The breaker's evidence. It belongs to a model's name, and runs on through its promotions.

Each claim has a test of its own in each subgroup. All the tests that a name ever has divide one
stake, so that the chance of any false trip stays within one bound.
"""

from collections.abc import Iterable

import msgspec
import sqlalchemy as sa

from demur.core.context import meaning_of
from demur.core.maths.betting import Bet
from demur.journal.storage import terms
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import evidence, stakes
from demur.journal.versions import Version
from demur.parts import in_parts

# The key of the promise about all trades. No class has an empty name.
ALL_TRADES = ""


class ClaimEvidence(msgspec.Struct):
    """The evidence against one promise."""

    bets: list[Bet] = []  # one for each way of grouping the rows
    excess: dict[int, float] = {}  # by version's key, its errors beyond those that it promised


class BreakerEvidence(msgspec.Struct):
    """The evidence against all the promises of a whole model, or of one subgroup."""

    since: float = 0.0  # the last trip. Earlier answers are no evidence.
    claims: dict[str, ClaimEvidence] = {}
    missing: dict[int, float] = {}  # by version's key, as `VersionState.missing`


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

    def renew(self, scope: int, claims: Iterable[str]) -> None:
        """Starts a scope's tests afresh, after a trip."""
        for claim in claims:
            self.by_test[_test_name(scope, claim)] = Stake(share=1 / len(self.by_test))

    def _admit(self, version: Version) -> None:
        """Adds a version's tests, which can take only from what earlier ones haven't spent."""
        left = [stake.share * stake.unspent for stake in self.by_test.values()]
        pool = sum(left) if left else 1.0
        for number in filter(version.promises, range(len(version.subgroups.names))):
            for bound in version.manifest.bounds:
                test = _test_name(scope_of(version, number), bound.of_class or ALL_TRADES)
                self.by_test.setdefault(test, Stake(share=0.0))
        for stake in self.by_test.values():
            stake.share = pool / len(self.by_test) / stake.unspent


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
    _upsert(database, connection, evidence, rows)


def read_stakes(connection: sa.Connection, model: str) -> Stakes:
    stored = connection.scalar(sa.select(stakes.c.state).filter_by(model=model))
    return msgspec.json.decode(stored or b"{}", type=Stakes)


def save_stakes(
    database: Database, connection: sa.Connection, model: str, model_stakes: Stakes
) -> None:
    _upsert(
        database, connection, stakes, [{"model": model, "state": msgspec.json.encode(model_stakes)}]
    )


def _upsert(
    database: Database, connection: sa.Connection, table: sa.Table, rows: list[dict[str, object]]
) -> None:
    if rows:
        insert = database.insert(table)
        upsert = insert.on_conflict_do_update(
            index_elements=list(table.primary_key), set_={"state": insert.excluded.state}
        )
        connection.execute(upsert, rows)
