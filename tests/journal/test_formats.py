import contextlib
import json
import sqlite3
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from demur.errors import JournalError
from demur.journal.storage import sql_tables
from demur.journal.storage.database import Database, migrate
from support.commands import run, run_json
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
    (status,) = run_json("journal", "status", "--journal", url)["versions"]
    # Later releases may add fields, also to a subgroup.
    then = dict(expected["status"])
    for now, own in zip(status["subgroups"], then.pop("subgroups", []), strict=True):
        assert now.items() >= own.items()
    assert status.items() >= then.items()
    model = status["model"]
    run("journal", "export", model, "--out", tmp_path / "all.csv", "--journal", url)
    assert (tmp_path / "all.csv").read_text() == (sample / "export.csv").read_text()
    with Server("serve", BUNDLES / sample.name / model, "--journal", url) as server:
        assert server.predict(model, expected["instances"], id="kept").json() == expected["reply"]
        assert (
            server.http.get("/v1/reviews").json()["open"] == expected["status"]["reviews_open"] > 0
        )


def test_rows_of_format_2_are_still_found_by_their_context(tmp_path):
    url = restored((SAMPLES / "format-2/journal.sql").read_text(), tmp_path)
    (tmp_path / "new.csv").write_text("site,date,y\nwild,2024-03-02,1\n")
    assert "Recorded 1" in run(
        "journal", "outcomes", "sites", tmp_path / "new.csv", "--journal", url
    )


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
