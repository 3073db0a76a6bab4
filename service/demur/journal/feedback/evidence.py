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


class Claim(msgspec.Struct):
    bets: list[Bet] = []  # one for each way of grouping the rows
    excess: dict[int, float] = {}  # by version's key, its errors beyond those that it promised


class Evidence(msgspec.Struct):
    """Of a whole model, or of one subgroup."""

    since: float = 0.0  # the last trip. Earlier answers are no evidence.
    claims: dict[str, Claim] = {}
    missing: dict[int, float] = {}  # by version's key, as `State.missing`


class Stake(msgspec.Struct, array_like=True):
    share: float  # by which its bets are multiplied
    unspent: float = 1.0


class Stakes(msgspec.Struct):
    by_test: dict[str, Stake] = {}

    def share(self, version: Version, scope: int, claim: str) -> float:
        if _test(scope, claim) not in self.by_test:
            self._admit(version)
        return self.by_test[_test(scope, claim)].share

    def note_unspent(self, scope: int, claim: str, unspent: float) -> None:
        self.by_test[_test(scope, claim)].unspent = unspent

    def renew(self, scope: int, claims: Iterable[str]) -> None:
        """After a trip, its tests start afresh."""
        for claim in claims:
            self.by_test[_test(scope, claim)] = Stake(share=1 / len(self.by_test))

    def _admit(self, version: Version) -> None:
        """New tests can take only from what the earlier ones haven't spent."""
        left = [stake.share * stake.unspent for stake in self.by_test.values()]
        pool = sum(left) if left else 1.0
        for number in filter(version.promises, range(len(version.subgroups.names))):
            for bound in version.manifest.bounds:
                test = _test(scope_of(version, number), bound.of_class or ALL_TRADES)
                self.by_test.setdefault(test, Stake(share=0.0))
        for stake in self.by_test.values():
            stake.share = pool / len(self.by_test) / stake.unspent


def scope_of(version: Version, number: int) -> int:
    """The same for one subgroup in every version, whatever its number there. 0 for all rows."""
    name, column = version.subgroups.names[number], version.manifest.by
    return terms.term(version.model, column, meaning_of(name)) if name and column else 0


def group_name(term: int) -> str:
    """The key of a group's piece."""
    return f"#{term:x}"


def scopes(connection: sa.Connection, model: str) -> list[int]:
    """Those that have any evidence."""
    return list(connection.scalars(sa.select(evidence.c.scope).filter_by(model=model)))


def _test(scope: int, claim: str) -> str:
    return f"{scope} {claim}"


def read(
    connection: sa.Connection, model: str, scopes: Iterable[int] | None = None
) -> dict[int, Evidence]:
    """By scope, for those that have any."""
    query = sa.select(*evidence.c["scope", "state"]).filter_by(model=model)
    queries = [query]
    if scopes is not None:
        queries = [query.where(evidence.c.scope.in_(some)) for some in in_parts(scopes)]
    rows = (row for part in queries for row in connection.execute(part))
    return {scope: msgspec.json.decode(state, type=Evidence) for scope, state in rows}


def save(
    database: Database, connection: sa.Connection, model: str, by_scope: dict[int, Evidence]
) -> None:
    rows = [
        {"model": model, "scope": scope, "state": msgspec.json.encode(own)}
        for scope, own in by_scope.items()
    ]
    _put(database, connection, evidence, rows)


def read_stakes(connection: sa.Connection, model: str) -> Stakes:
    stored = connection.scalar(sa.select(stakes.c.state).filter_by(model=model))
    return msgspec.json.decode(stored or b"{}", type=Stakes)


def save_stakes(database: Database, connection: sa.Connection, model: str, own: Stakes) -> None:
    _put(database, connection, stakes, [{"model": model, "state": msgspec.json.encode(own)}])


def _put(
    database: Database, connection: sa.Connection, table: sa.Table, rows: list[dict[str, object]]
) -> None:
    if rows:
        insert = database.insert(table)
        upsert = insert.on_conflict_do_update(
            index_elements=list(table.primary_key), set_={"state": insert.excluded.state}
        )
        connection.execute(upsert, rows)
