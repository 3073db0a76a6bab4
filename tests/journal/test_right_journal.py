"""A model that a journal holds back doesn't answer without that journal."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

import demur
from demur.bundle import journal_note
from demur.journal import folder_notes, halts, registration
from demur.people import SERVER
from support import labelled
from support.book import STRONG, TradingJournal, desk_model
from support.commands import run
from support.journal import LocalJournal
from support.outcomes import SURE
from support.server import Server, refusal, until

HEEDING = {"DEMUR_ANY_JOURNAL": ""}


@pytest.fixture(autouse=True)
def heeding(monkeypatch):
    monkeypatch.delenv("DEMUR_ANY_JOURNAL")


@pytest.fixture
def sorter(models, tmp_path):
    return shutil.copytree(models / "sorter", tmp_path / "models/sorter")


def as_served(journal, version):
    """Enters a version as a server does, which then stops."""
    journal.promote(version)
    folder = journal_note.folder_of(version)
    registration.register(journal.database, journal.ensemble, True, True, False, folder=folder)


def decision(model, row=SURE, **options):
    return demur.load(model, **options).predict([row]).predictions[0].decision


def test_a_halted_model_is_served_only_with_its_journal(sorter, tmp_path):
    url, mistyped = f"sqlite:///{tmp_path}/ward.db", f"sqlite:///{tmp_path}/wrad.db"
    with Server("serve", sorter, "--journal", url, env=HEEDING) as server:
        assert decision(sorter) == "trade"
        server.http.post("/v1/models/sorter/halt", json={"why": "a drill"}).raise_for_status()
        until((sorter / "journal.json").exists)
    assert "a halt in force, but no journal" in refusal("serve", sorter, "--port=0", env=HEEDING)
    said = refusal("serve", sorter / "2", "--port=0", "--journal", mistyped, env=HEEDING)
    assert "another journal" in said and "Give --journal the one" in said
    with Server("serve", sorter, "--journal=off", env=HEEDING) as server:
        assert server.predict("sorter", [SURE]).json()["predictions"][0]["decision"] == "trade"

    moved = f"sqlite:///{(tmp_path / 'ward.db').rename(tmp_path / 'moved.db')}"
    with Server("serve", sorter, "--journal", moved, env=HEEDING) as server:
        assert server.predict("sorter", [SURE]).json()["predictions"][0]["decision"] == "abstain"
        server.http.post("/v1/models/sorter/resume", json={"why": "done"}).raise_for_status()
    assert decision(sorter) == "trade"


def test_a_halt_while_no_server_runs_is_noted_and_names_no_password(sorter, new_journal, tmp_path):
    url = new_journal()
    if url.startswith("postgres"):
        url += f"{'&' if '?' in url else '?'}password=secret"
    with LocalJournal(url) as journal:
        as_served(journal, sorter / "2")
    run("halt", "sorter", "--why=a drill", "--journal", url)
    assert "secret" not in (sorter / "journal.json").read_text()
    with pytest.raises(demur.DemurError, match="no journal was given"):
        decision(sorter)
    rows = labelled.saved(labelled.class_rows(3), tmp_path / "rows.csv")
    with pytest.raises(demur.DemurError, match="no journal was given"):
        run("predict", sorter, rows)
    assert decision(sorter, journal=url) == "abstain"

    assert demur.load(sorter).metadata()["name"] == "sorter"
    assert decision(sorter, journal="off") == "trade"
    assert decision(shutil.copytree(sorter, tmp_path / "laptop/sorter")) == "trade"
    run("resume", "sorter", "--why=done", "--journal", url)
    assert decision(sorter) == "trade"


def test_a_backup_from_before_a_stop_is_refused_and_leaves_the_note(sorter, tmp_path):
    url, backup = f"sqlite:///{tmp_path}/journal.db", f"sqlite:///{tmp_path}/backup.db"
    with LocalJournal(url) as journal:
        as_served(journal, sorter / "2")
        with closing(sqlite3.connect(tmp_path / "journal.db")) as connection:
            connection.execute(f"VACUUM INTO '{tmp_path}/backup.db'")
        journal.tell(journal.ask(np.tile(SURE, (99, 1)), []).id, ["no"] * 99)
        folder_notes.update_all(journal.database)
    with LocalJournal(backup) as restored:
        halts.halt(restored.database, "sorter", {"bed": 7}, SERVER, "takes the trip's number")
        folder_notes.update_all(restored.database)
    with pytest.raises(demur.DemurError, match=r"a stop in force.* an older copy"):
        decision(sorter, journal=backup)
    run("journal", "reset", "sorter", "--journal", url)
    assert decision(sorter) == "trade"


def test_limits_bind_a_server_and_only_their_stop_ends_work_offline(tmp_path):
    desk, url = desk_model(tmp_path / "desk"), f"sqlite:///{tmp_path}/journal.db"
    with TradingJournal(url) as journal:
        as_served(journal, desk / "4")
        run("limit", "desk", "--drawdown=1", "--why=the mandate", "--journal", url)
        assert "a limit in force" in refusal("serve", desk, "--port=0", env=HEEDING)
        assert decision(desk, STRONG)
        journal.report(journal.trade(0, [-2.0]))
        folder_notes.update_all(journal.database)
    assert json.loads((desk / "journal.json").read_text())["in_force"] == ["stop", "limit"]
    with pytest.raises(demur.DemurError, match="a stop and a limit"):
        decision(desk, STRONG)


def test_a_folder_that_cannot_be_written_delays_no_halt(sorter, tmp_path, monkeypatch, caplog):
    def read_only(*arguments):
        raise OSError(30, "Read-only file system")

    url = f"sqlite:///{tmp_path}/journal.db"
    with LocalJournal(url) as journal:
        as_served(journal, sorter / "2")
    monkeypatch.setattr("demur.staging.write_file", read_only)
    run("halt", "sorter", "--why=a drill", "--journal", url)
    assert decision(sorter, journal=url) == "abstain"
    assert "Read-only file system" in caplog.text
