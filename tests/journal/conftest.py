import shutil
from contextlib import closing
from pathlib import Path

import pytest

from demur.journal.storage import sql_tables
from demur.journal.storage.database import Database
from support import labelled
from support.commands import run
from support.server import Server


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def new_journal(request, tmp_path_factory):
    """Gives the URL of an empty database."""
    if request.param == "sqlite":
        return lambda: f"sqlite:///{tmp_path_factory.mktemp('journal')}/journal.db"
    return request.getfixturevalue("postgres").new_database


@pytest.fixture(scope="module")
def emptied_journal(new_journal):
    """Gives one URL again and again, with only its audit trail left. That is far quicker."""
    url = new_journal()

    def emptied():
        with closing(Database.open(url, create=True)) as database, database.slice() as connection:
            for table in set(sql_tables.metadata.sorted_tables) - {sql_tables.events}:
                connection.execute(table.delete())
        return url

    return emptied


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """`sorter` and `gauge` promise 10% error, `held` has no gate, and `mixed` has categories."""
    root = tmp_path_factory.mktemp("journal-models")
    promise = ["--target", "y", "--max-error", "0.1"]
    classes = labelled.saved(labelled.class_rows(3000, seed=1), root / "classes.csv")
    numbers = labelled.saved(labelled.number_rows(3000, seed=1), root / "numbers.csv")
    run("calibrate", labelled.classifier(root / "models/sorter"), classes, *promise)
    run("calibrate", labelled.regressor(root / "models/gauge"), numbers, *promise, "--tolerance", 2)
    labelled.ungated(root / "models/held")
    shutil.copytree(
        Path(__file__).parents[1] / "bundle/samples/format-1/mixed", root / "models/mixed"
    )
    return root / "models"


@pytest.fixture(scope="module")
def server(models, new_journal):
    url = new_journal()
    with Server("serve", models, "--journal", url, workers=2) as server:
        server.journal = url
        yield server
