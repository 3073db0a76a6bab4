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
from support.server import Server

SAMPLES = Path(__file__).parent / "samples"
BUNDLES = Path(__file__).parents[1] / "bundle/samples/format-1"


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


@pytest.mark.parametrize("format", range(1, int(sql_tables.FORMAT) + 1))
def test_a_journal_of_every_format_opens_whole(format, tmp_path):
    sample, url = SAMPLES / f"format-{format}", f"sqlite:///{tmp_path}/j.db"
    with contextlib.closing(sqlite3.connect(tmp_path / "j.db")) as connection:
        connection.executescript((sample / "journal.sql").read_text())
    expected = json.loads((sample / "expected.json").read_text())
    (status,) = run_json("journal", "status", "--journal", url)["versions"]
    assert status.items() >= expected["status"].items()
    run("journal", "export", "mixed", "--out", tmp_path / "all.csv", "--journal", url)
    assert (tmp_path / "all.csv").read_text() == (sample / "export.csv").read_text()
    with Server("serve", BUNDLES / "mixed", "--journal", url) as server:
        assert server.predict("mixed", expected["instances"], id="kept").json() == expected["reply"]
        assert (
            server.http.get("/v1/reviews").json()["open"] == expected["status"]["reviews_open"] > 0
        )


def test_a_command_makes_no_journal_where_there_is_none(tmp_path):
    with pytest.raises(JournalError, match="no journal at"):
        run("journal", "status", "--journal", f"sqlite:///{tmp_path}/typo.db")
    assert not list(tmp_path.iterdir())
