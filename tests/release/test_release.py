"""What the manual shows is what the program offers, and what a release stored still opens.

surface.txt is a snapshot of the commands, routes, fields, metrics and Python names. After a change
on purpose, `make surface` writes it again, and CHANGELOG.md gets a line.

samples/RELEASE holds what that release itself wrote: never make it again. For a new release, add a
folder.
"""

import contextlib
import json
import os
import shutil
import sqlite3
from pathlib import Path

import pandas as pd
import psycopg
import pytest

from release import surface
from release.surface import ROW, printed
from support.commands import run
from support.comparison import assert_holds
from support.outcomes import STOPPED, SURE, TRADING, decisions, send, standing
from support.server import Server

SAMPLES = Path(__file__).parent / "samples"
FIRST, SECOND = SAMPLES / "5e05091", SAMPLES / "51f4a8c"
SNAPSHOT = Path(__file__).parent / "surface.txt"


def in_sqlite(sample, folder):
    with contextlib.closing(sqlite3.connect(folder / "journal.db")) as connection:
        connection.executescript((sample / "sqlite.sql").read_text())
    return f"sqlite:///{folder}/journal.db"


def test_the_surface_matches_its_snapshot(tmp_path):
    models, journal = shutil.copytree(FIRST / "models", tmp_path / "m"), in_sqlite(FIRST, tmp_path)
    shutil.copytree(models / "gauge/2", models / "gauge/3")
    facts = {*surface.commands(), *surface.python(), *surface.outputs(models, journal, tmp_path)}
    with Server("serve", models, "--journal", journal, env={"DEMUR_API_KEY": "key"}) as server:
        server.http.headers["authorization"] = "Bearer key"
        facts |= {*surface.http(server), *surface.metrics(server, models)}
    offered = surface.unimplied(facts)
    if os.environ.get("RECORD_SURFACE"):
        SNAPSHOT.write_text("\n".join(offered) + "\n")
    recorded = set(SNAPSHOT.read_text().splitlines())
    changes = [f"- {fact}" for fact in sorted(recorded.difference(offered))]
    changes += [f"+ {fact}" for fact in offered if fact not in recorded]
    advice = "If this is meant, run `make surface`, and tell users in CHANGELOG.md."
    assert not changes, "\n".join([advice, *changes])


def restored(sample, database, request, folder):
    if database == "sqlite":
        return in_sqlite(sample, folder)
    journal = request.getfixturevalue("postgres").new_database()
    with psycopg.connect(journal) as connection:
        connection.execute((sample / "postgres.sql").read_text())
    return journal


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_the_first_releases_journal_keeps_its_answers_its_cases_and_its_stop(
    database, request, tmp_path
):
    sample, journal = FIRST, restored(FIRST, database, request, tmp_path)
    then = json.loads((sample / f"{database}.json").read_text())

    status = json.loads(printed("journal", "status", "--journal", journal, "--json"))
    assert_holds(status["versions"], then["status"])
    printed("journal", "export", "sorter", "--out", tmp_path / "now.csv", "--journal", journal)
    (tmp_path / "then.csv").write_text(then["export"])
    now, before = (pd.read_csv(tmp_path / f"{name}.csv", dtype=str) for name in ("now", "then"))
    pd.testing.assert_frame_equal(now[before.columns], before)

    with Server("serve", sample / "models", "--journal", journal) as server:
        assert_holds(server.http.get("/v1/reviews").json()["reviews"], then["reviews"])
        case = server.http.get("/v1/models/sorter/reviews?id=kept&row=1").json()
        assert_holds(case, then["resolved"])
        (stopped,) = server.predict("sorter", [ROW]).json()["predictions"]
        assert (stopped["decision"], stopped["reasons"][0]["code"]) == ("abstain", "breaker")
        assert server.http.post("/v1/models/sorter/breaker/reset").json()["was_tripped"]
        for model, kept in then["kept"].items():
            stored = server.predict(model, kept["instances"], id="kept").json()
            assert_holds(stored, kept["reply"])
            afresh = server.predict(model, kept["instances"]).json()
            assert_holds(afresh["predictions"], kept["reply"]["predictions"])


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_the_second_releases_journal_keeps_its_record_its_stops_and_its_evidence(
    database, request, tmp_path
):
    """After a trip, `same` got a change of thresholds and `retrained` new members. `days` was
    wrong on two days with each of two versions, and `sites` is stopped in the South."""
    journal = restored(SECOND, database, request, tmp_path)
    models = shutil.copytree(SECOND / "models", tmp_path / "models")
    then = json.loads((SECOND / f"{database}.json").read_text())

    status = json.loads(printed("journal", "status", "--journal", journal, "--json"))["versions"]
    for now, before in zip(status, then["status"], strict=True):
        if (now["model"], now["version"]) == ("same", "3"):
            assert now["breaker_tripped"] and not before["breaker_tripped"]
        else:
            assert_holds(now, before)
    printed("journal", "export", "sites", "--out", tmp_path / "now.csv", "--journal", journal)
    assert (tmp_path / "now.csv").read_text() == then["export"]

    with Server("serve", models, "--journal", journal) as server:
        trail, cases = then["replies"]["/v1/audit"]["events"], "/v1/reviews?status=all"
        assert_holds(server.http.get("/v1/audit").json()["events"][: len(trail)], trail)
        assert_holds(server.http.get(cases).json(), then["replies"][cases])
        context = {"site": "North", "patient": "P-1"}
        kept = server.predict("sites", [SURE, [0, 0, 0]], id="kept", context=context).json()
        assert_holds(kept, then["kept"])
        contexts = [context, {"site": "South"}, context | {"patient": "P-2"}]
        predictions = server.predict("sites", [SURE] * 3, context=contexts).json()["predictions"]
        codes = [[reason["code"] for reason in row["reasons"]] for row in predictions]
        assert codes == [[], ["breaker"], ["halted"]]

        assert (decisions(server, "same"), decisions(server, "retrained")) == (STOPPED, TRADING)
        run("promote", models / "retrained/2")
        assert decisions(server, "retrained") == STOPPED

        assert not standing(server, "days")["breaker_tripped"]
        id = server.predict("days", [SURE] * 20, context={"date": "2020-01-05"}).json()["id"]
        send(server, "days", *({"id": id, "row": row, "value": "no"} for row in range(20)))
        assert standing(server, "days")["breaker_tripped"], "one version alone needs five days"

        copy = shutil.copytree(models / "same/2", models / "sites/3")
        run("promote", copy, "--drop-promise", "--why=stopped members, under a name that was known")
        assert decisions(server, "sites") == STOPPED
