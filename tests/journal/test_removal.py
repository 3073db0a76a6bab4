"""Erasure and pruning, row by row and down to the files."""

import contextlib
import sqlite3
import struct
import time
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import psycopg
import pytest

import demur
from demur.errors import DemurError
from demur.journal.storage import postgres as storage
from demur.journal.storage import sqlite, terms, write_lock
from demur.journal.stored_forms import MANY_ROWS
from support import labelled
from support.commands import run, run_json
from support.outcomes import SURE, send
from support.postgres import Postgres
from support.server import Server, until

UNSURE = [0.01, 0.0, 0.0]
# By kind, what only the erased patient's rows hold, and what only the neighbour's do.
ERASED = {"patient": "Patient-Qx7", "input": 0.0123456789, "note": "lump-Qx7", "why": "redo-Qx7"}
KEPT = {"patient": "Patient-Zy9", "input": 0.0198765432, "note": "lump-Zy9", "why": "redo-Zy9"}


@pytest.fixture(scope="module")
def postgres(postgres):
    """One for this file alone, since a standby would copy the databases of every earlier test."""
    with Postgres(durable=False) as server:
        yield server


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    out = tmp_path_factory.mktemp("removal") / "ward"
    rows = labelled.class_rows(4000)
    rows = rows.assign(patient=rows.index // 2)
    demur.calibrate(
        labelled.classifier(out), rows, target="y", max_error=0.1, group_column="patient"
    )
    return out


@pytest.fixture
def server(model, new_journal):
    url = new_journal()
    with Server("serve", model, "--journal", url) as server:
        server.journal = url
        yield server


def journal(server, *command):
    return run("journal", *command, "--journal", server.journal)


def files(url):
    """The bytes of the database. PostgreSQL's write-ahead log is not a part of it."""
    if url.startswith("sqlite"):
        folder = Path(url.removeprefix("sqlite:///")).parent
    else:
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("CHECKPOINT")
            query = "SELECT current_setting('data_directory'), oid FROM pg_database "
            query += "WHERE datname = current_database()"
            folder = Path("{}/base/{}".format(*connection.execute(query).fetchone()))
    return b"".join(file.read_bytes() for file in folder.iterdir()).lower()


def visit(server, id, *people, more_trades=0):
    """Each gets a trade with an amended outcome, an amended verdict, and an open case.

    The last of them gets any `more_trades`.
    """
    rows = [
        row for who in people for row in ([*SURE[:2], who["input"]], *[[who["input"], 0, 0]] * 2)
    ]
    contexts = [{"patient": who["patient"], "site": "north"} for who in people for _ in range(3)]
    rows += [SURE] * more_trades
    contexts += contexts[-1:] * more_trades
    server.predict("ward", rows, id=id, context=contexts).raise_for_status()
    for index, who in enumerate(people):
        amend, trade = {"amend": True, "why": who["why"]}, {"id": id, "row": 3 * index}
        send(server, "ward", trade | {"value": "no"}).raise_for_status()
        send(server, "ward", trade | amend | {"value": "yes"}).raise_for_status()
        case = {"id": id, "row": 3 * index + 1, "note": who["note"]}
        for verdict in ({"verdict": "accept"}, amend | {"verdict": "reject"}):
            server.http.post("/v1/models/ward/reviews", json=case | verdict).raise_for_status()
    return rows, contexts


def exported(server, file):
    journal(server, "export", "ward", "--out", file)
    return pd.read_parquet(file)


def evidence(url):
    if url.startswith("sqlite"):
        connection = contextlib.closing(sqlite3.connect(url.removeprefix("sqlite:///")))
    else:
        connection = psycopg.connect(url)
    with connection as opened:
        return bytes(opened.execute("SELECT state FROM evidence").fetchone()[0]).decode()


def test_erasure_leaves_no_trace_in_the_files_and_all_else_as_it_was(server, model, tmp_path):
    url = server.journal
    for number in range(12):
        more_trades = MANY_ROWS if number in (3, 11) else 0  # so that these are stored as columns
        rows, contexts = visit(server, f"shared {number}", ERASED, KEPT, more_trades=more_trades)
    visit(server, "for Patient-Qx7", ERASED)
    halt = {"why": ERASED["why"], "where": {"patient": ERASED["patient"]}}
    server.http.post("/v1/models/ward/halt", json=halt).raise_for_status()
    if not url.startswith("sqlite"):
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("ANALYZE")
    before = exported(server, tmp_path / "before.parquet")
    bets = evidence(url)

    def totals_with_all_rows():
        """The test for drift gets its rows after their replies."""
        (totals,) = run_json("journal", "status", "--journal", url)["versions"]
        return totals["drift"]["rows"] == len(before) and totals

    totals = until(totals_with_all_rows)
    events = server.http.get("/v1/audit").json()["events"]
    name = f"#{terms.of_pair('ward', 'patient', ERASED['patient']):x}"
    traces, kept = (
        [str(value).lower().encode() for value in values]
        for values in ([*ERASED.values(), name], KEPT.values())
    )
    traces.append(struct.pack("<d", ERASED["input"]).lower())
    kept.append(struct.pack("<d", KEPT["input"]).lower())
    assert "Would erase 39" in journal(server, "erase", "--where=patient=Patient-Qx7", "--dry-run")
    assert all(trace in files(url) for trace in traces)

    erase = ("erase", "--where=Patient=patient-qx7", "--why=Patient-Qx7 asked", "--who=records")
    assert "Erased 39 row(s) of ward." in journal(server, *erase)
    left = files(url)
    assert [trace for trace in [*traces, b"qx7"] if trace in left] == []
    assert all(trace in left for trace in kept)

    neighbours = before[before.patient == KEPT["patient"]].reset_index(drop=True)
    pd.testing.assert_frame_equal(exported(server, tmp_path / "after.parquet"), neighbours)
    (now,) = run_json("journal", "status", "--journal", url)["versions"]
    assert now | {"halts": None} == totals | {"halts": None, "reviews_open": 12}
    assert evidence(url).replace(evidence(url).split('"pieces":{"')[1][:32], name) == bets
    *old, erasure = server.http.get("/v1/audit").json()["events"]
    fixed = ("number", "time", "who", "action", "model")
    assert [[event[key] for key in fixed] for event in old] == [
        [event[key] for key in fixed] for event in events
    ]
    assert [event["redacted"] for event in old] == ["Qx7" in str(event) for event in events]
    assert [erasure[field] for field in ("action", "who", "why", "rows")] == [
        "erase",
        "records",
        "[erased] asked",
        39,
    ]

    assert "No difference" in journal(server, "replay", model, "shared 3")
    assert send(server, "ward", {"id": "shared 3", "row": 5, "value": "no"}).is_success
    assert (
        "erased or pruned" in send(server, "ward", {"id": "shared 3", "row": 2, "value": "no"}).text
    )
    assert server.http.get("/v1/models/ward/reviews?id=shared 3&row=2").status_code == 404
    assert server.predict("ward", rows, id="shared 11", context=contexts).status_code == 409
    cases = server.http.get("/v1/reviews?status=all&search=north").json()["reviews"]
    assert [case["row"] for case in cases] == [4, 5] * 12
    assert len(server.http.get("/v1/verdicts").json()["verdicts"]) == 24
    with pytest.raises(DemurError, match="No row has this context"):
        journal(server, *erase)

    (prediction,) = server.predict("ward", [SURE], context=halt["where"]).json()["predictions"]
    assert prediction["reasons"][0]["code"] == "halted"
    assert server.http.post("/v1/models/ward/resume", json=halt).json()["was_halted"]
    assert "Qx7" not in server.http.get("/v1/audit").text


def test_a_misspelt_key_or_value_and_a_telling_id_are_errors(server, caplog):
    visit(server, "patient-qx7 and more", ERASED, KEPT)
    with pytest.raises(DemurError, match="The keys are 'patient', 'site'"):
        journal(server, "erase", "--where=pateint=Patient-Qx7")
    with pytest.raises(DemurError, match="No row has this context"):
        journal(server, "erase", "--where=patient=Patient-Qx7", "--where=site=south")
    with pytest.raises(DemurError, match=r"still names the person.*'patient-qx7 and more'"):
        journal(server, "erase", "--where=patient=Patient-Qx7", "--no-compact")
    assert "journal compact" in caplog.text
    journal(server, "compact")
    assert ERASED["note"].lower().encode() not in files(server.journal)


def test_a_halt_that_names_the_patient_another_way_is_an_error(server):
    server.predict(
        "ward", [SURE] * 2, context=[{"patient": 1, "name": "Qx7", "site": "a"}, {"site": "a"}]
    )
    for where in ("name=Qx7", "site=a"):
        run("halt", "ward", "--where", where, "--why=x", "--journal", server.journal)
    with pytest.raises(DemurError, match="'name': 'Qx7'") as left:
        journal(server, "erase", "--where=patient=1", "--no-compact")
    assert "'site'" not in str(left.value)
    journal(server, "erase", "--where=name=Qx7")
    assert b"qx7" not in files(server.journal)


def test_erasure_says_so_when_a_reader_still_holds_the_rows(server, monkeypatch):
    visit(server, "a", ERASED, KEPT)
    monkeypatch.setattr(storage, "_OLDER_SECONDS", 0.3)
    monkeypatch.setattr(write_lock, "LOCK_SECONDS", 0.3)
    monkeypatch.setattr(sqlite, "_CHECKPOINT_TRIES", 1)
    if server.journal.startswith("sqlite"):
        reader = sqlite3.connect(server.journal.removeprefix("sqlite:///"))
        reader.executescript("BEGIN; SELECT count(*) FROM answers")
    else:
        reader = psycopg.connect(server.journal, autocommit=True)
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    with contextlib.closing(reader), pytest.raises(DemurError, match="Traces of them may linger"):
        journal(server, "erase", "--where=patient=Patient-Qx7")
    journal(server, "compact")
    assert b"qx7" not in files(server.journal)


@pytest.fixture
def on_postgres(model, postgres):
    url = postgres.new_database()
    with Server("serve", model, "--journal", url) as server:
        server.journal = url
        visit(server, "a", ERASED, KEPT)
        yield server


def test_a_user_who_does_not_own_the_database_is_told_what_is_left(on_postgres):
    url = on_postgres.journal
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE ROLE clerk LOGIN; GRANT ALL ON SCHEMA public TO clerk; ANALYZE")
        tables = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        for (table,) in tables.fetchall():
            connection.execute(f"ALTER TABLE {table} OWNER TO clerk")
    as_clerk = ("--journal", url.replace("demur@", "clerk@"))
    with pytest.raises(DemurError, match=r"pg_statistic.*owner"):
        run("journal", "erase", "--where=patient=Patient-Qx7", *as_clerk)
    journal(on_postgres, "compact")
    assert b"qx7" not in files(url)


@pytest.mark.parametrize("slot", [False, True], ids=["streaming", "slot"])
def test_a_standby_that_holds_the_rows_back_is_named(on_postgres, postgres, monkeypatch, slot):
    monkeypatch.setattr(storage, "_OLDER_SECONDS", 0.3)
    with postgres.held_back(on_postgres.journal, slot):
        with pytest.raises(DemurError, match="hot_standby_feedback"):
            journal(on_postgres, "erase", "--where=patient=Patient-Qx7")
        assert b"qx7" in files(on_postgres.journal)
    monkeypatch.undo()
    journal(on_postgres, "compact")
    assert b"qx7" not in files(on_postgres.journal)


def test_open_cases_keep_only_themselves_from_pruning(server, model, tmp_path, monkeypatch):
    rows = [UNSURE if row % 100 == 50 else SURE for row in range(900)]
    server.predict(
        "ward", rows, id="batch", context=[{"patient": patient} for patient in range(900)]
    )
    cutoff = time.time()
    server.predict("ward", [SURE], id="new")
    # The command's clock stands still, so that "new" can't grow old on a slow machine.
    monkeypatch.setattr("demur.cli.journal.removal.time", SimpleNamespace(time=lambda: cutoff + 1))
    prune = ("prune", "--older-than", "1s")
    assert "Deleted 891 of their rows" in journal(server, *prune, "--why=retention")
    left = exported(server, tmp_path / "left.parquet").query("id == 'batch'")
    assert list(left.row) == list(map(int, left.patient)) == list(range(50, 900, 100))
    assert "9 row(s)" in journal(server, "replay", model, "batch")
    (event,) = server.http.get("/v1/audit?model=ward").json()["events"]
    assert (event["action"], event["why"], event["rows"]) == ("prune", "retention", 891)
    for row in left.row:
        case = server.http.get(f"/v1/models/ward/reviews?id=batch&row={row}&detail=true").json()
        assert list(case["inputs"].values()) == UNSURE
        verdict = {"id": "batch", "row": row, "verdict": "accept", "note": "lump-Qx7"}
        server.http.post("/v1/models/ward/reviews", json=verdict).raise_for_status()
    journal(server, *prune)
    assert "batch" not in set(exported(server, tmp_path / "last.parquet").id)
    assert "Qx7" not in server.http.get("/v1/audit").text
    assert run_json("journal", "status", "--journal", server.journal)["versions"][0]["rows"] == 901
