"""A stop outlives anything short of a person's decision, and only evidence causes one."""

import json
import shutil
import sqlite3

import numpy as np
import pandas as pd
import pytest

from demur.errors import JournalError
from demur.journal.storage.database import Database
from support import labelled
from support.commands import run, run_json
from support.outcomes import STOPPED, SURE, TRADING, decisions, send, standing, trip
from support.server import DEMUR, Server, refusal, until


@pytest.fixture
def model(models, tmp_path):
    return shutil.copytree(models / "sorter", tmp_path / "models/sorter")


def serve(model, file, **options):
    return Server("serve", model.parent, "--journal", f"sqlite:///{file}", **options)


def calibrate(model, *options):
    data = labelled.saved(labelled.class_rows(3000, seed=1), model.parents[1] / "held.csv")
    run("calibrate", model, data, "--target", "y", *options)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_backup_and_the_file_of_a_stopped_server_hold_everything(model, tmp_path, workers):
    with serve(model, tmp_path / "journal.db", workers=workers, command=DEMUR) as server:
        trip(server)
        live = sqlite3.connect(tmp_path / "journal.db")
        live.execute("VACUUM INTO ?", [str(tmp_path / "backup.db")])
        live.close()
    assert [it.name for it in tmp_path.glob("journal.db*")] == ["journal.db"]
    for file in (
        shutil.copy(tmp_path / "journal.db", tmp_path / "copy.db"),
        tmp_path / "backup.db",
    ):
        (it,) = run_json("journal", "status", "--journal", f"sqlite:///{file}")["versions"]
        assert (it["rows"], it["outcomes"], it["breaker_tripped"]) == (608, 600, True)


def test_a_stop_follows_a_bundle_that_is_saved_again_renamed_or_remade(model, tmp_path):
    with serve(model, tmp_path / "j.db") as server:
        trip(server)
        server.process.kill()
    manifest = model / "2/manifest.json"
    content = json.dumps(json.loads(manifest.read_text()), indent=4, sort_keys=True)
    manifest.write_text(content, "utf-8-sig", newline="\r\n")
    shutil.copytree(model, model.with_name("renamed"))
    calibrate(model, "--max-error", 0.12)
    with serve(model, shutil.copy(tmp_path / "j.db", tmp_path / "after-a-crash.db")) as server:
        assert server.http.get("/v1/models/sorter").json()["version"] == "3"
        for name in ("sorter", "sorter/versions/2", "renamed"):
            assert decisions(server, name) == STOPPED
        assert "This ends a stop" in run("promote", model / "3")
        assert decisions(server) == TRADING
        assert "doesn't trade" in run("promote", model / "2")
        assert decisions(server) == STOPPED
        calibrate(model, "--max-error", 0.11)
        assert "This ends a stop" in run("promote", model / "4")
        assert "stop" not in run("promote", model / "3")


def test_a_restart_on_a_version_that_was_tried_before_keeps_the_stop(model, tmp_path):
    with serve(model, tmp_path / "j.db") as server:
        calibrate(model, "--max-error", 0.12)
        tried = {it: decisions(server, f"sorter/versions/{it}") for it in (1, 3)}
        trip(server)
        assert decisions(server, "sorter/versions/3") == tried[3] == TRADING
    with serve(model, tmp_path / "j.db") as server:
        assert decisions(server) == STOPPED
        assert decisions(server, "sorter/versions/1") == tried[1] != STOPPED
    for version in ("2", "3"):
        shutil.rmtree(model / version)
    with serve(model, tmp_path / "j.db") as server:
        assert "sorter/3 was stopped" in standing(server, "sorter")["why_tripped"]
        server.http.post("/v1/models/sorter/breaker/reset").raise_for_status()
    with serve(model, tmp_path / "j.db") as server:
        assert decisions(server) == tried[1]


def test_a_restart_keeps_the_stop_though_another_server_started_later(model, tmp_path):
    with serve(model, tmp_path / "j.db") as server:
        calibrate(model, "--max-error", 0.12)
        assert decisions(server, "sorter/versions/3") == TRADING
        with Server("serve", model / "1", "--journal", f"sqlite:///{tmp_path}/j.db") as pinned:
            trip(server)
            assert decisions(pinned) != STOPPED
    with serve(model, tmp_path / "j.db") as server:
        assert decisions(server) == STOPPED
        assert "This ends a stop" in run("promote", model / "3")
        assert decisions(server) == TRADING


@pytest.mark.parametrize("lost", ["j.db", "j.db-wal"])
def test_a_journal_that_is_moved_away_gives_503_until_it_is_back(model, tmp_path, lost):
    with serve(model, tmp_path / "j.db") as server:
        trip(server)
        (tmp_path / lost).rename(tmp_path / "away")
        assert server.predict("sorter", [SURE]).json()["code"] == "journal-unavailable"
        assert server.metric("demur_journal_up") == 0
        assert server.http.get("/health/ready").status_code == 503
        (tmp_path / "away").rename(tmp_path / lost)
        until(lambda: server.http.get("/health/ready").status_code == 200)
        assert decisions(server) == STOPPED


def test_a_restart_does_not_replace_a_deleted_journal_with_an_empty_one(model, tmp_path):
    with serve(model, tmp_path / "j.db") as server:
        trip(server)
        (tmp_path / "j.db").unlink()
    journal = f"sqlite:///{tmp_path}/j.db"
    assert "forget" in refusal("serve", model, "--port", 0, "--journal", journal)


def test_an_old_sqlite_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(JournalError, match=r"needs 3\.35"):
        Database.open(f"sqlite:///{tmp_path}/j.db", create=True)


def test_outcomes_that_come_sorted_or_only_for_trades_trip_nothing(model, tmp_path):
    calibrate(model, "--max-error", 0.1, "--max-miss", "yes=0.05")
    rows, journal = labelled.class_rows(9000, seed=7), f"sqlite:///{tmp_path}/j.db"
    with serve(model, tmp_path / "j.db") as server:
        said = []
        for id, part in rows.groupby(rows.index // 30):
            reply = server.predict("sorter", part[labelled.FEATURES].values.tolist(), id=str(id))
            said += reply.json()["predictions"]
        lines = pd.DataFrame({"id": rows.index // 30, "row": rows.index % 30, "value": rows.y})
        traded = np.array([it["decision"] == "trade" for it in said])
        wrong = rows.y != [it["label"] for it in said]
        yes = rows.y == "yes"
        assert (wrong & traded)[yes].mean() < 0.05 < wrong[yes & traded].mean()
        for part in (traded, ~traded):
            file = labelled.saved(
                lines[part].assign(right=~wrong).sort_values("right").drop(columns="right"),
                tmp_path / "outcomes.csv",
            )
            run("journal", "outcomes", "sorter", file, "--journal", journal)
            assert decisions(server) == TRADING
        assert standing(server, "sorter")["outcomes"] == 9000


def test_misses_of_a_class_trip_the_breaker(model, tmp_path):
    calibrate(model, "--max-error", 0.3, "--max-miss", "yes=0.02")
    with serve(model, tmp_path / "j.db") as server:
        id = server.predict("sorter", [SURE] * 300 + [[-1.2, 1, 0]] * 60).json()["id"]
        send(server, "sorter", *({"id": id, "row": row, "value": "yes"} for row in range(360)))
        assert "of 'yes' rows" in standing(server, "sorter")["why_tripped"]
