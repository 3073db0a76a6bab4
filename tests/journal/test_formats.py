import contextlib
import json
import sqlite3
from pathlib import Path

import msgspec
import psycopg
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from demur.bundle.manifest_file import read_manifest
from demur.core.confinement import Confinement
from demur.errors import JournalError
from demur.journal import audit_search, stops
from demur.journal.audit import Action
from demur.journal.feedback import evidence
from demur.journal.shadows import challenges, comparison
from demur.journal.storage import sql_tables
from demur.journal.storage.database import Database, migrate
from demur.journal.stored_forms import StoredInputs, StoredReply
from support.commands import run, run_json
from support.comparison import assert_holds
from support.outcomes import SURE, send, standing
from support.server import Server

SAMPLES = Path(__file__).parent / "samples"
BUNDLES = Path(__file__).parents[1] / "bundle/samples"


def test_the_migrations_build_the_tables_that_the_code_uses(new_journal):
    url = new_journal()
    engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as connection:
        migrate(connection)
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == sql_tables.FORMAT
        assert compare_metadata(context, sql_tables.metadata) == []
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '999'")
    engine.dispose()
    with pytest.raises(JournalError, match="Upgrade Demur"):
        Database.open(url)


def restored(script, folder):
    with contextlib.closing(sqlite3.connect(folder / "j.db")) as connection:
        connection.executescript(script)
    return f"sqlite:///{folder}/j.db"


@pytest.mark.parametrize("format", range(1, int(sql_tables.FORMAT) + 1))
def test_a_journal_of_every_format_opens_whole(format, tmp_path):
    sample = SAMPLES / f"format-{format}"
    url = restored((sample / "journal.sql").read_text(), tmp_path)
    expected = json.loads((sample / "expected.json").read_text())
    versions = run_json("journal", "status", "--journal", url)["versions"]
    (status,) = [version for version in versions if version["model"] == expected["status"]["model"]]
    # Later releases may add fields, also to a subgroup or a halt.
    then = dict(expected["status"])
    for part in ("subgroups", "halts"):
        for now, earlier in zip(status[part], then.pop(part, []), strict=True):
            assert now.items() >= earlier.items()
    if "drift" in then:
        assert_holds(status["drift"], then.pop("drift"))
    assert status.items() >= then.items()
    model = status["model"]
    run("journal", "export", model, "--out", tmp_path / "all.csv", "--journal", url)
    assert (tmp_path / "all.csv").read_text() == (sample / "export.csv").read_text()
    with Server("serve", BUNDLES / f"format-{min(format, 2)}" / model, "--journal", url) as server:
        server.http.post(f"/v1/models/{model}/breaker/reset")  # a stop would hold the retry back
        assert server.predict(model, expected["instances"], id="kept").json() == expected["reply"]
        assert (
            server.http.get("/v1/reviews").json()["open"] == expected["status"]["reviews_open"] > 0
        )


def test_a_site_finds_the_events_of_its_rows_from_before_format_5(tmp_path):
    verdict_at_south = """
        INSERT INTO events (key, time, who, via, action, facts, model)
        VALUES (99, 2e9, 'ward', 'key', 'verdict', CAST('{}' AS BLOB), 'sites');
        INSERT INTO remarks VALUES (99, 1, 3, CAST('{"id": "theirs"}' AS BLOB));
    """
    url = restored((SAMPLES / "format-4/journal.sql").read_text() + verdict_at_south, tmp_path)
    with contextlib.closing(Database.open(url, create=True)) as database:
        for site, expected in (("South", ["theirs"]), ("North", [])):
            confinement = Confinement(where={"site": site})
            search = audit_search.EventSearch(None, 9, [Action.VERDICT], confinement=confinement)
            events = audit_search.page(database, search)["events"]
            assert [event["id"] for event in events] == expected


def test_format_3_keeps_its_trail_its_halt_and_its_search(tmp_path):
    url = restored((SAMPLES / "format-3/journal.sql").read_text(), tmp_path)
    expected = json.loads((SAMPLES / "format-3/expected.json").read_text())
    with Server("serve", BUNDLES / "format-2/sites", "--journal", url) as server:
        for path, reply in expected["replies"].items():
            assert_holds(server.http.get(path).json(), reply)
        reply = server.predict("sites", expected["instances"][:1], context={"ward": "east"})
    assert reply.json()["predictions"][0]["reasons"][0]["code"] == "halted"


def test_format_4_keeps_its_stop_and_its_evidence(tmp_path):
    url = restored((SAMPLES / "format-4/journal.sql").read_text(), tmp_path)
    with contextlib.closing(Database.open(url)) as database, database.transaction() as connection:
        (stop,) = stops.read(connection).values()
        claims = [
            scope.claims[""]
            for scope in evidence.read(connection, "sites").values()
            if scope.claims
        ]
        stakes = evidence.read_stakes(connection, "sites").by_test.values()
    assert stop.subgroup == "South"
    assert stop.members == read_manifest(BUNDLES / "format-2/sites/2").member_marks
    assert [sum(piece.errors for piece in claim.bets[0].pieces.values()) for claim in claims] == [4]
    assert [stake.share for stake in stakes] == [0.5, 0.5]


def test_format_5_keeps_its_money_its_challenge_and_its_explanations(tmp_path):
    url = restored((SAMPLES / "format-5/journal.sql").read_text(), tmp_path)
    expected = json.loads((SAMPLES / "format-5/expected.json").read_text())
    live, _shadow, _sites = run_json("journal", "status", "--journal", url)["versions"]
    assert_holds(live, expected["desk"])
    assert live["limits"]["holding"] == ["drawdown"]
    for id, explained in expected["explained"].items():
        assert_holds(run_json("explain", "desk", id, "--row", 0, "--journal", url), explained)
    with contextlib.closing(Database.open(url)) as database:
        with database.transaction() as connection:
            challenge = challenges.latest(connection)
        afresh = comparison.compare(database, challenge)
    assert afresh.difference == pytest.approx(expected["desk"]["challenge"]["difference"])


def test_format_6_keeps_its_columns_with_a_bad_row_and_an_erased_one(tmp_path):
    url = restored((SAMPLES / "format-6/journal.sql").read_text(), tmp_path)
    expected = json.loads((SAMPLES / "format-6/expected.json").read_text())
    with contextlib.closing(sqlite3.connect(tmp_path / "j.db")) as connection:
        query = "SELECT inputs, reply FROM answers WHERE model = 'edge'"
        inputs, reply = connection.execute(query).fetchone()
    assert msgspec.msgpack.decode(inputs)["empty"] == [1, 2]
    assert list(StoredInputs(inputs)) == expected["edge"]["cells"]
    predictions = {str(row): prediction for row, prediction in StoredReply(reply).predictions()}
    assert msgspec.to_builtins(predictions) == expected["edge"]["predictions"]
    replayed = run_json("journal", "replay", BUNDLES / "format-2/edge", "thinned", "--journal", url)
    assert (replayed["rows"], replayed["differences"]) == (31, [])


def test_the_released_journal_gains_a_trail_and_its_cases_can_be_found_and_amended(
    new_journal, tmp_path
):
    release = Path(__file__).parents[1] / "release/samples/5e05091"
    url = new_journal()
    if url.startswith("sqlite"):
        url = restored((release / "sqlite.sql").read_text(), tmp_path)
    else:
        with psycopg.connect(url) as connection:
            connection.execute((release / "postgres.sql").read_text())
    with Server("serve", release / "models", "--journal", url) as server:
        get = server.http.get
        events = get("/v1/audit?model=sorter&action=trip&action=verdict").json()["events"]
        (case,) = get("/v1/reviews?model=sorter&status=resolved&search=kept").json()["reviews"]
        by_action = {event["action"]: event for event in events}
        assert by_action["trip"]["time"] == standing(server, "sorter")["tripped_at"]
        assert [by_action["verdict"][field] for field in ("time", "reviewer", "why", "id")] == [
            case[field] for field in ("resolved_at", "reviewer", "note", "id")
        ]
        waiting = get("/v1/reviews").json()["reviews"]
        for open_case in waiting:
            assert (
                open_case
                in get("/v1/reviews", params={"search": open_case["id"]}).json()["reviews"]
            )
        assert waiting and get("/v1/models/sorter/agreement").json()["cases"] == 1
        amendment = {"id": "kept", "row": 1, "verdict": "reject", "amend": True, "why": "again"}
        amended = server.http.post("/v1/models/sorter/reviews", json=amendment).json()
        assert amended["history"][:1] == case["history"]
        assert [verdict["revision"] for verdict in get("/v1/verdicts").json()["verdicts"]] == [1, 2]


def test_rows_of_format_2_are_still_found_by_their_context(tmp_path):
    url = restored((SAMPLES / "format-2/journal.sql").read_text(), tmp_path)
    (tmp_path / "new.csv").write_text("site,date,y\nwild,2024-03-02,1\n")
    assert "Recorded 1" in run(
        "journal", "outcomes", "sites", tmp_path / "new.csv", "--journal", url
    )
    with Server("serve", BUNDLES / "format-2/sites", "--journal", url) as server:
        (case,) = server.http.get("/v1/reviews?status=all&where=site=wild").json()["reviews"]
    assert case["context"]["site"] == "Wild"


@pytest.mark.parametrize(("wealth", "trips"), [(1.0, False), (19.0, True)])
def test_the_breakers_evidence_outlives_the_migration(tmp_path, wealth, trips):
    release = Path(__file__).parents[1] / "release/samples/5e05091"
    bets = {"": {"count": 50, "wealth": [wealth] * 3}}
    watch = json.dumps({"bets": bets}).encode().hex()
    edit = f"UPDATE versions SET watch = X'{watch}', tripped_at = NULL;"
    url = restored((release / "sqlite.sql").read_text() + edit, tmp_path)
    with Server("serve", release / "models/sorter", "--journal", url) as server:
        send(server, "sorter", {"id": server.predict("sorter", [SURE]).json()["id"], "value": "no"})
        assert standing(server, "sorter")["breaker_tripped"] == trips


def test_a_command_makes_no_journal_where_there_is_none(tmp_path):
    with pytest.raises(JournalError, match="no journal at"):
        run("journal", "status", "--journal", f"sqlite:///{tmp_path}/typo.db")
    assert not list(tmp_path.iterdir())
