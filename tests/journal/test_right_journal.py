"""A server that is restarted without the journal which holds its model back doesn't answer."""

import json
import shutil
import socket
import sqlite3
from contextlib import closing

import numpy as np
import pytest

import demur
from demur.journal import folder_notes, halts, registration
from demur.people import SERVER
from support.book import TradingJournal, desk_model
from support.commands import run
from support.journal import LocalJournal
from support.outcomes import SURE
from support.server import Server, refusal, until


@pytest.fixture
def sorter(models, tmp_path):
    return shutil.copytree(models / "sorter", tmp_path / "models/sorter")


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def as_served(journal, version, port):
    """Enters a version as a server does, which then stops."""
    journal.promote(version)
    registration.register(journal.database, journal.ensemble, True, True, False, port=port)


def decision(model, *options):
    with Server("serve", model, *options) as server:
        return server.predict("sorter", [SURE]).json()["predictions"][0]["decision"]


def test_a_halted_model_is_served_at_its_port_only_with_its_journal(sorter, port, tmp_path):
    url, mistyped = f"sqlite:///{tmp_path}/ward.db", f"sqlite:///{tmp_path}/wrad.db"
    same_port = f"--port={port}"
    with Server("serve", sorter, same_port, "--journal", url) as server:
        server.http.post("/v1/models/sorter/halt", json={"why": "a drill"}).raise_for_status()
        until((sorter / "journal.json").exists)
    assert "a halt in force, but no journal" in refusal("serve", sorter, same_port)
    said = refusal("serve", sorter / "2", same_port, "--journal", mistyped)
    assert "another journal" in said and "Give --journal the one" in said

    # None of these takes the halted server's place by accident.
    assert decision(sorter, same_port, "--journal=off") == "trade"
    assert decision(sorter, "--journal", mistyped) == "trade"
    assert decision(shutil.copytree(sorter, tmp_path / "laptop/sorter"), same_port) == "trade"
    assert demur.load(sorter).predict([SURE]).predictions[0].decision == "trade"

    moved = f"sqlite:///{(tmp_path / 'ward.db').rename(tmp_path / 'moved.db')}"
    assert decision(sorter, same_port, "--journal", moved) == "abstain"


def test_a_halt_while_no_server_runs_is_noted_and_names_no_password(sorter, new_journal):
    url = new_journal()
    if url.startswith("postgres"):
        url += f"{'&' if '?' in url else '?'}password=secret"
    with LocalJournal(url) as journal:
        as_served(journal, sorter / "1", port=8001)
        as_served(journal, sorter / "2", port=8002)
    run("halt", "sorter", "--why=a drill", "--journal", url)
    note = (sorter / "journal.json").read_text()
    assert "secret" not in note and json.loads(note)["ports"] == [8001, 8002]
    run("resume", "sorter", "--why=done", "--journal", url)
    assert not (sorter / "journal.json").exists()


def test_a_backup_from_before_a_stop_is_refused_and_leaves_the_note(sorter, port, tmp_path):
    url, backup = f"sqlite:///{tmp_path}/journal.db", f"sqlite:///{tmp_path}/backup.db"
    with LocalJournal(url) as journal:
        as_served(journal, sorter / "2", port)
        with closing(sqlite3.connect(tmp_path / "journal.db")) as connection:
            connection.execute(f"VACUUM INTO '{tmp_path}/backup.db'")
        journal.tell(journal.ask(np.tile(SURE, (99, 1)), []).id, ["no"] * 99)
        folder_notes.update_all(journal.database)
    with LocalJournal(backup) as restored:
        halts.halt(restored.database, "sorter", {"bed": 7}, SERVER, "takes the trip's number")
        folder_notes.update_all(restored.database)
    said = refusal("serve", sorter, f"--port={port}", "--journal", backup)
    assert "a stop in force" in said and "an older copy" in said
    run("journal", "reset", "sorter", "--journal", url)
    assert not (sorter / "journal.json").exists()


def test_limits_bind_a_server_too(port, tmp_path):
    desk, url = desk_model(tmp_path / "desk"), f"sqlite:///{tmp_path}/journal.db"
    with TradingJournal(url) as journal:
        as_served(journal, desk / "4", port)
        run("limit", "desk", "--drawdown=1", "--why=the mandate", "--journal", url)
        assert "a limit in force" in refusal("serve", desk, f"--port={port}")
        journal.report(journal.trade(0, [-2.0]))
        folder_notes.update_all(journal.database)
    assert json.loads((desk / "journal.json").read_text())["in_force"] == ["stop", "limit"]


def test_a_folder_that_cannot_be_written_delays_no_halt(sorter, tmp_path, monkeypatch, caplog):
    def read_only(*arguments):
        raise OSError(30, "Read-only file system")

    url = f"sqlite:///{tmp_path}/journal.db"
    with LocalJournal(url) as journal:
        as_served(journal, sorter / "2", port=8001)
    monkeypatch.setattr("demur.staging.write_file", read_only)
    run("halt", "sorter", "--why=a drill", "--journal", url)
    assert demur.load(sorter, journal=url).predict([SURE]).predictions[0].decision == "abstain"
    assert "Read-only file system" in caplog.text
