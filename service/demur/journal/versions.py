"""The bundles that a journal knows, and the lock that orders all writing for each."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import sqlalchemy as sa

from demur.bundle.manifest import Manifest
from demur.core.answers import Answers, Layout
from demur.core.records import Subgroup
from demur.core.replies import SILENT, Decision, Reason
from demur.core.subgroups import Subgroups
from demur.errors import NotFoundError, quoted
from demur.heads.head import Head
from demur.inputs import input_of
from demur.inputs.kind import InputKind
from demur.journal.storage import driver
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import versions
from demur.pipeline.ensemble import Ensemble
from demur.rules.rule import Rule
from demur.rules.task import Task

_VERSIONS_KEPT = 32
_COUNT = (
    'UPDATE versions SET "rows" = "rows" + ?, trades = trades + ?, reviews_open = reviews_open + ? '
    "WHERE key = ? RETURNING outcomes, widening"
)
_FIRST_KEY = sa.select(sa.func.min(versions.c.key)).where(versions.c.model == sa.bindparam("model"))


class Locked(NamedTuple):
    outcomes: int
    widening: float


@dataclass(frozen=True)
class Version:
    key: int
    model: str
    version: str
    sha256: str
    manifest: Manifest
    adaptive: bool = False

    @classmethod
    def unregistered(cls, ensemble: Ensemble) -> "Version":
        """For asking about stops, which know a version by its name and its members."""
        return cls(0, ensemble.name, ensemble.version, ensemble.sha256, ensemble.manifest)

    def is_of(self, ensemble: Ensemble) -> bool:
        return self.fingerprint == ensemble.manifest.fingerprint

    @cached_property
    def fingerprint(self) -> str:
        return self.manifest.fingerprint

    @cached_property
    def task(self) -> Task:
        return self.manifest.make_task()

    @property
    def head(self) -> Head[Any]:
        return self.task.head

    @property
    def rule(self) -> Rule:
        return self.task.rule

    @cached_property
    def layout(self) -> Layout:
        return self.manifest.layout(self.model, self.version)

    @cached_property
    def input(self) -> InputKind:
        return input_of(self.manifest.input_schema)

    @cached_property
    def subgroups(self) -> Subgroups:
        return Subgroups(self.manifest)

    def explain(self, reason: Reason, subgroup: Subgroup | None) -> str | None:
        """Says what a reason means, if it is a hold of the rule, the head or the input kind."""
        of_rule = self.rule.explain(reason, subgroup)
        return of_rule or self.head.explain(reason) or self.input.explain(reason)

    @property
    def change(self) -> dict[str, Any] | None:
        return self.manifest.change.model_dump() if self.manifest.change else None

    @cached_property
    def for_a_person(self) -> tuple[Decision, ...]:
        """The decisions that open a case."""
        return self.rule.decisions_for_a_person(self.manifest.promise)

    def cases_among(self, answers: Answers) -> list[int]:
        """Returns the rows that open a case. Nobody may act on a silent one, so it opens none."""
        for_a_person = self.for_a_person
        held = [row for row, decision in enumerate(answers.decisions()) if decision in for_a_person]
        if not held:
            return held
        silent = {row for row, code in answers.reason_codes() if code == SILENT}
        return [row for row in held if row not in silent]

    @property
    def gives_positions(self) -> bool:
        """Whether its replies have the field that limits cut, and whose profit is counted."""
        return "position" in self.rule.fields

    @cached_property
    def has_class_promise(self) -> bool:
        """Whether it promises a share of some class's rows, such as a sensitivity."""
        return any(bound.of_class for bound in self.manifest.bounds)

    def may_act(self, number: int) -> bool:
        """On the rows of this subgroup, or with 0 on those in none."""
        return bool(self.manifest.subgroups[number - 1].gate if number else not self.manifest.by)

    def promises(self, number: int) -> bool:
        return bool(self.manifest.promise) and self.may_act(number)

    def has_skill(self, number: int) -> bool:
        """Whether it takes positions on such rows, which passed a test of their profit."""
        return self.rule.proved_profit(number) and self.may_act(number)

    def facts(self, number: int, why: str | None) -> dict[str, Any]:
        """For an event about it, or about one of its subgroups."""
        return {"version": self.version, "subgroup": self.subgroups.names[number], "why": why}

    def within(self, number: int) -> str:
        """Words that name a subgroup, if this is one."""
        return f" in the subgroup {quoted(self.subgroups.names[number])}" if number else ""


def probe(database: Database, writing: bool, key: int | None) -> None:
    """Raises unless the journal can be read, and if `writing`, that version or else the newest."""
    with database.transaction() as connection:
        newest = connection.scalar(sa.select(sa.func.max(versions.c.key)))
        if writing and newest is not None:
            # SQLite doesn't write an update that changes nothing.
            for step in (1, -1):
                lock(connection, key or newest, rows=step)


def versions_of(
    connection: sa.Connection, model: str, version: str | None = None
) -> dict[int, Version]:
    """By key, oldest first. It reads every manifest, so daily work uses `version_at`."""
    return {key: version_at(connection, key) for key in keys_of(connection, model, version)}


def keys_of(connection: sa.Connection, model: str, version: str | None = None) -> list[int]:
    """Oldest first. A model that the journal has never seen is an error."""
    keys = []
    # Matched here, because PostgreSQL refuses some of the text that a URL can hold.
    for row in connection.execute(sa.select(*versions.c["key", "model", "version"])).all():
        if row.model == model and version in (None, row.version):
            keys.append(row.key)
    if not keys:
        which = f"version {quoted(version)} of " if version else ""
        raise NotFoundError(f"The journal has nothing from {which}the model {quoted(model)}.")
    return sorted(keys)


def version_at(connection: sa.Connection, key: int) -> Version:
    row = connection.execute(sa.select(versions).filter_by(key=key)).one()
    return _version(key, row.model, row.version, row.sha256, row.manifest)


@lru_cache(_VERSIONS_KEPT)
def _version(key: int, model: str, version: str, sha256: str, manifest: bytes) -> Version:
    """Kept whole, with all that it works out from its manifest."""
    return Version(
        key=key,
        model=model,
        version=version,
        sha256=sha256,
        manifest=Manifest.model_validate_json(manifest),
    )


def lock(connection: sa.Connection, key: int, **more: int) -> Locked:
    """Holds the version until the transaction ends, adds to its counts, and returns its state."""
    return Locked(*driver.run(connection, *locking(key, **more))[0])


def lock_model(connection: sa.Connection, model: str) -> None:
    """Holds what belongs to the name. Take it before the lock of any version."""
    lock(connection, connection.execute(_FIRST_KEY, {"model": model}).scalar_one())


def locking(key: int, rows: int = 0, trades: int = 0, reviews_open: int = 0) -> driver.Statement:
    return _COUNT, (rows, trades, reviews_open, key)
