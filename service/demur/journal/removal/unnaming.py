"""A group whose rows are all erased keeps its evidence, and loses the hash of its name."""

import uuid
from collections.abc import Iterator

from demur.core.maths.betting import Bet
from demur.journal import contexts, versions
from demur.journal.feedback import evidence
from demur.journal.feedback.evidence import Evidence
from demur.journal.storage.database import Database


def unname(database: Database, model: str, erased: set[int]) -> None:
    """`erased` has the terms of the rows that went. Other rows may still have some of them."""
    by_name = {evidence.group_name(term): term for term in erased}
    with database.transaction() as connection:
        scopes = evidence.scopes(connection, model)
    for scope in scopes:
        with database.transaction() as connection:
            bets = _bets(evidence.read(connection, model, [scope])[scope])
            named = {name for bet in bets for name in bet.pieces if name in by_name}
            gone = {name for name in named if not contexts.is_used(connection, by_name[name])}
        if not gone:
            continue
        with database.slice() as connection:
            versions.lock_model(connection, model)
            by_scope = evidence.read(connection, model, [scope])
            for bet in _bets(by_scope[scope]):
                bet.pieces = {
                    uuid.uuid4().hex if name in gone else name: piece
                    for name, piece in bet.pieces.items()
                }
            evidence.save(database, connection, model, by_scope)


def _bets(own: Evidence) -> Iterator[Bet]:
    return (bet for claim in own.claims.values() for bet in claim.bets)
