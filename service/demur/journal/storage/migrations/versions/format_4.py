"""Format 4: stops and evidence belong to a model's name. Once released it never changes."""

import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from alembic import op

from demur.bundle.manifest import Manifest
from demur.core.context import meaning_of
from demur.journal.storage import terms
from demur.journal.storage.append_only import guard_against_replacing

revision = "4"
down_revision = "3"

_KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_STATES = sa.text(
    "SELECT v.key, v.model, v.version, 0 AS number, v.tripped_at, v.watch FROM versions v "
    "UNION ALL SELECT v.key, v.model, v.version, s.number, s.tripped_at, s.watch "
    "FROM subgroups s JOIN versions v ON v.key = s.version_key ORDER BY 1, 4"
)


@dataclass
class _State:
    """The breaker's state for one version, or one of its subgroups, as format 3 kept it."""

    key: int
    version: str
    number: int
    manifest: Manifest
    scope: int
    tripped_at: float | None
    watch: dict[str, Any]
    bets: dict[str, list[dict[str, Any]]]  # by claim, one for each grouping


def _required(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in kinds.items()]


def upgrade() -> None:
    text, blob, whole = sa.Text, sa.LargeBinary, sa.BigInteger
    connection = op.get_bind()
    stops = op.create_table(
        "stops",
        sa.Column("key", _KEY, primary_key=True),
        *_required(content=blob),
        sqlite_autoincrement=True,
    )
    evidence = op.create_table(
        "evidence",
        *_required(model=text, scope=whole, state=blob),
        sa.PrimaryKeyConstraint("model", "scope"),
    )
    stakes = op.create_table(
        "stakes", *_required(model=text, state=blob), sa.PrimaryKeyConstraint("model")
    )
    op.create_table(
        "recent_rows",
        *_required(model=text, hash=whole, times=text, turn=whole),
        sa.Column("seen_at", sa.Double),
        sa.PrimaryKeyConstraint("model", "hash"),
        sqlite_with_rowid=False,
    )
    op.create_index("recent_rows_by_turn", "recent_rows", ["model", "turn"])
    op.create_table(
        "drafts",
        sa.Column("answer", _KEY, primary_key=True, autoincrement=False),
        *_required(model=text, time=sa.Double),
        sa.Column("touched_at", sa.Double),
    )
    guard_against_replacing(connection)

    by_model = _read(connection)
    for model, states in by_model.items():
        for stop in _stops(model, states):
            # What already served these members elsewhere has stops of its own, or else goes on.
            stop["spared"] = sorted(_bundles_elsewhere(stop, by_model))
            connection.execute(stops.insert().values(content=_encode(stop)))
        by_scope, by_test = _evidence(states)
        for scope, scope_evidence in by_scope.items():
            row = {"model": model, "scope": scope, "state": _encode(scope_evidence)}
            connection.execute(evidence.insert().values(row))
        connection.execute(stakes.insert().values(model=model, state=_encode({"by_test": by_test})))

    op.drop_table("bets")
    op.drop_column("versions", "tripped_at")
    op.drop_column("subgroups", "tripped_at")

    op.drop_index("ix_contexts_term")
    op.create_index("contexts_found", "contexts", ["term", "answer", "position"])
    every = sa.text("version_key > 0")
    columns = ["model", "time", "key"]
    op.create_index(
        "answers_by_time", "answers", columns, sqlite_where=every, postgresql_where=every
    )
    op.create_index("events_by_model", "events", ["action", "model", "key"])


def _bundles_elsewhere(
    stop: dict[str, Any], by_model: dict[str, list[_State]]
) -> set[tuple[str, str]]:
    """Returns the name and fingerprint of other models' bundles that have a stopped member."""
    return {
        (model, state.manifest.fingerprint)
        for model, states in by_model.items()
        if model != stop["model"]
        for state in states
        if not state.manifest.member_marks.isdisjoint(stop["members"])
    }


def _encode(value: object) -> bytes:
    return json.dumps(value).encode()


def _read(connection: sa.Connection) -> dict[str, list[_State]]:
    """Reads each model's states, with its versions in the order in which they were first loaded."""
    stored = connection.execute(sa.text("SELECT key, manifest FROM versions"))
    manifests = {key: Manifest.model_validate_json(bytes(content)) for key, content in stored}
    stored = connection.execute(sa.text("SELECT version_key, number, state FROM bets"))
    bets = {(key, number): json.loads(bytes(state)) for key, number, state in stored}
    by_model = defaultdict(list)
    for row in connection.execute(_STATES).all():
        manifest = manifests[row.key]
        state = _State(
            key=row.key,
            version=row.version,
            number=row.number,
            manifest=manifest,
            scope=_scope(row.model, manifest, row.number),
            tripped_at=row.tripped_at,
            watch=json.loads(bytes(row.watch)),
            bets=bets.get((row.key, row.number), {}),
        )
        by_model[row.model].append(state)
    return by_model


def _scope(model: str, manifest: Manifest, number: int) -> int:
    if not number:
        return 0
    return terms.term(model, manifest.by or "", meaning_of(manifest.subgroups[number - 1].name))


def _stops(model: str, states: list[_State]) -> list[dict[str, Any]]:
    """Converts a model's trips. A stop was replaced if the last live version didn't have it."""
    turns = {state.key: state.watch.get("live_turn", 0) for state in states if not state.number}
    # Format 1 didn't record which was live, so then any may be.
    live = {key for key, turn in turns.items() if turn == max(turns.values())}
    # A version that inherited a stop has the same time.
    by_time = defaultdict(list)
    for state in states:
        if state.tripped_at is not None:
            by_time[state.tripped_at].append(state)
    stops = []
    for time, stopped in sorted(by_time.items()):
        causes = [state for state in stopped if not state.watch.get("inherited")]
        replaced = live.isdisjoint(state.key for state in stopped)
        if replaced and not causes:
            continue
        for state in causes or stopped:
            subgroups = state.manifest.subgroups
            stop = {
                "model": model,
                "version": state.version,
                "time": time,
                "why": state.watch.get("why_tripped") or "",
                "members": sorted(state.manifest.member_marks) if causes else [],
                "by": state.manifest.by,
                "subgroup": subgroups[state.number - 1].name if state.number else None,
                "replaced": replaced,
            }
            stops.append(stop)
    return stops


def _evidence(states: list[_State]) -> tuple[dict[int, Any], dict[str, list[float]]]:
    """Joins the versions' evidence end to end, from the last trip or reset on."""
    by_scope: dict[int, Any] = {}
    for state in states:
        evidence = by_scope.setdefault(state.scope, {"since": 0.0, "claims": {}})
        ended = state.tripped_at or state.watch.get("reset_at", 0.0)
        if ended > evidence["since"] and not state.watch.get("inherited"):
            evidence["since"], evidence["claims"] = ended, {}
        if state.tripped_at is None:
            for name, bets in state.bets.items():
                _join(
                    evidence["claims"].setdefault(name, {"bets": [], "excess": {}}),
                    state,
                    name,
                    bets,
                )
    tests = {
        f"{state.scope} {bound.of_class or ''}"
        for state in states
        if _may_act(state)
        for bound in state.manifest.bounds
    }
    by_test = {test: [1 / len(tests), 1.0] for test in sorted(tests)}
    for scope, evidence in by_scope.items():
        for name, claim in evidence["claims"].items():
            share = by_test[f"{scope} {name}"][0]
            for bet in claim["bets"]:
                # Format 3 kept the mean of the bets' wealth, before its division among tests.
                bet["wealth"] = [wealth * share for wealth in bet["wealth"]]
                bet["terms"] = [bet_terms | {"share": share} for bet_terms in bet["terms"]]
    return by_scope, by_test


def _may_act(state: _State) -> bool:
    if state.number:
        return bool(state.manifest.subgroups[state.number - 1].gate)
    return not state.manifest.by


def _join(claim: dict[str, Any], state: _State, name: str, bets: list[dict[str, Any]]) -> None:
    """Adds one version's bets on a claim to those of the model's earlier versions."""
    limit = next(bound.limit for bound in state.manifest.bounds if (bound.of_class or "") == name)
    groupings = state.manifest.fits[state.number].groupings
    while len(claim["bets"]) < len(bets):
        fresh = {"progress": 0.0, "wealth": [], "terms": [], "pieces": {}}
        claim["bets"].append(json.loads(json.dumps(claim["bets"][0])) if claim["bets"] else fresh)
    for place, joined in enumerate(claim["bets"]):
        way = min(place, len(bets) - 1)
        bet_terms = {"promised": limit, "thin": state.manifest.rule_type.thin_margin, "largest": 1}
        if groupings:
            bet_terms |= {"largest": groupings[way].largest, "weight": groupings[way].weight}
            bet_terms["grouped"] = True
        _append(joined, bets[way], bet_terms)
    pieces = bets[0].get("pieces", {}).values()
    claim["excess"][state.key] = sum(piece[1] - limit * piece[0] for piece in pieces)


def _append(joined: dict[str, Any], bet: dict[str, Any], bet_terms: dict[str, Any]) -> None:
    if count := bet.get("count", 0):  # its own pieces fill all the room that a bet has
        half_spent = max(5000 / bet_terms["largest"], 200)
        joined |= {"progress": count / half_spent, "pieces": {}, "wealth": []}
        if wealth := bet.get("wealth"):  # which only a bet on single rows has
            thin, rows = wealth[:-3] or [0.0, 0.0], wealth[-3:]
            joined["wealth"] = [value / len(wealth) for value in (*thin, *rows, 0.0, 0.0)]
    joined["terms"].append(bet_terms)
    for key, piece in bet.get("pieces", {}).items():
        if earlier := joined["pieces"].get(key):  # a group that both versions answered
            leeway = bet_terms["promised"] - joined["terms"][earlier[5]]["promised"]
            earlier[:3] = [sum(pair) for pair in zip(earlier[:3], piece[:3], strict=True)]
            earlier[6] += leeway * piece[0]
        else:
            joined["pieces"][key] = [*piece, len(joined["terms"]) - 1, 0.0]
