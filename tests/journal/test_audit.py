"""Who did what: the trail, signed and amended verdicts, and what callers learn of them."""

import json
import shutil
import sqlite3
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pandas as pd
import pytest

import demur
from demur.errors import JournalError
from demur.journal.storage.database import Database
from support import keys, labelled
from support.commands import run
from support.keys import bearer
from support.outcomes import SURE, send, trip
from support.server import Server

FORMULA = "=HYPERLINK(1) \x00 é"


@pytest.fixture(scope="module")
def server(models, new_journal, tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    url = new_journal()
    file = folder / "keys.json"
    root = shutil.copytree(models, folder / "models")
    shutil.rmtree(root / "mixed")  # which comes with a promotion
    headers = {
        name: bearer(keys.add(file, name, "review", "operate")) for name in ("ward 1", "ward 2")
    }
    serve = ("serve", root, "--journal", url, "--keys", file)
    with Server(*serve, env={"DEMUR_API_KEY": "all"}, workers=2) as server:
        server.http.headers.update(bearer("all"))
        server.journal, server.keys, server.models = url, headers, root
        yield server


def judge(server, id, verdict, who=None, model="held", **more):
    body = {"id": id, "verdict": verdict, **more}
    return server.http.post(f"/v1/models/{model}/reviews", json=body, headers=server.keys.get(who))


def trail(server, **query):
    return server.http.get("/v1/audit", params=query).raise_for_status().json()


def new_case(server, rows=1):
    return server.predict("held", [SURE] * rows, id=uuid.uuid4().hex).json()["id"]


def test_every_act_is_on_record_with_who_and_why(server, tmp_path):
    url = server.journal
    path = "/v1/models/sorter"
    ward = server.keys["ward 1"]
    assert trail(server)["events"] == []
    trip(server)
    for _ in range(2):  # the second has nothing to end
        server.http.post(f"{path}/breaker/reset", json={"why": "feed mended"}, headers=ward)
    server.http.post(
        f"{path}/halt", json={"why": FORMULA, "where": {"site": "north"}}, headers=ward
    )
    run(
        "resume",
        "sorter",
        "--where=site=north",
        "--why=over",
        "--who=night shift",
        "--journal",
        url,
    )
    run(
        "thresholds", server.models / "sorter", "--set=risk.reduce=0.01", "--why=calm", "--who=risk"
    )
    run("promote", server.models / "sorter/3", "--drop-promise", "--why=agreed", "--who=release")
    id = server.predict("held", [SURE], context={"patient": "P-17"}).json()["id"]
    judge(server, id, "accept", "ward 1", note="clear")
    judge(server, id, "reject", "ward 2", amend=True, why="wrong slide")
    send(server, "held", {"id": id, "value": "yes"})
    send(server, "held", {"id": id, "value": "no", "amend": True, "why": "second biopsy"})

    events = trail(server)["events"]
    assert [
        (event["action"], event["model"], event["who"], event["via"], event["why"])
        for event in events
    ] == [
        (
            "trip",
            "sorter",
            "breaker",
            "system",
            "Outcomes show that more than 10% of trades are wrong.",
        ),
        ("reset", "sorter", "ward 1", "key", "feed mended"),
        ("halt", "sorter", "ward 1", "key", FORMULA),
        ("resume", "sorter", "night shift", "command", "over"),
        ("promote", "sorter", "release", "command", "agreed"),
        ("verdict", "held", "ward 1", "key", "clear"),
        ("amend-verdict", "held", "ward 2", "key", "wrong slide"),
        ("amend-outcome", "held", "DEMUR_API_KEY", "shared-key", "second biopsy"),
    ]
    assert events[4]["dropped_promises"] == ["wrong trades"]
    times = [event["time"] for event in events]
    assert sorted(times) == times
    assert (events[2]["where"], events[4]["change"]["who"]) == ({"site": "north"}, "risk")
    assert "10% of trades" in events[4]["change"]["lost_promise"]
    assert trail(server, model="held", action="verdict")["events"] == [events[5]]
    page = trail(server, order="newest", limit=5)
    assert (
        page["events"] + trail(server, order="newest", after=page["next"])["events"] == events[::-1]
    )

    run("journal", "export", "--audit", "--out", tmp_path / "all.csv", "--journal", url)
    run(
        "journal", "export", "held", "--audit", "--out", tmp_path / "held.parquet", "--journal", url
    )
    assert "'=HYPERLINK" in (tmp_path / "all.csv").read_text()
    assert list(pd.read_csv(tmp_path / "all.csv").action) == [event["action"] for event in events]
    held = pd.read_parquet(tmp_path / "held.parquet")
    assert list(held.who) == ["ward 1", "ward 2", "DEMUR_API_KEY"]
    assert json.loads(held.details[0])["id"] == id


def test_each_of_many_amended_outcomes_keeps_its_own_remark(server):
    id = new_case(server, 1500)
    rows = range(1500)
    after = trail(server, order="newest", limit=1)["events"]
    send(server, "held", *({"id": id, "row": row, "value": "no"} for row in rows))
    amended = (
        {"id": id, "row": row, "value": "yes", "amend": True, "why": str(row)} for row in rows
    )
    assert send(server, "held", *amended).json()["amended"] == 1500
    page = trail(server, after=after[0]["number"] if after else 0)
    events = page["events"] + trail(server, after=page["next"])["events"]
    assert sorted((event["row"], event["why"]) for event in events) == [
        (row, str(row)) for row in rows
    ]


def test_a_promotion_is_recorded_once_and_so_is_a_switch_that_nobody_chose(models, tmp_path):
    model = shutil.copytree(models / "sorter", tmp_path / "sorter")

    def after_a_start():
        with Server("serve", model, "--journal", f"sqlite:///{tmp_path}/j.db", workers=2) as server:
            return [
                (event["action"], event["version"], event["who"])
                for event in trail(server)["events"]
            ]

    assert after_a_start() == []
    shutil.copytree(model / "2", model / "3")
    assert after_a_start() == [("promote", "3", "server")]
    run("promote", model / "2", "--who", "release")
    assert (
        after_a_start()
        == after_a_start()
        == [("promote", "3", "server"), ("promote", "2", "release")]
    )


def test_the_database_refuses_to_change_an_event(server):
    judge(server, new_case(server), "accept")
    before = trail(server)
    with closing(Database.open(server.journal)) as database:
        statements = ["UPDATE events SET who = 'x'", "DELETE FROM events", "TRUNCATE events"]
        for statement in statements[: 3 - database.sqlite]:
            with (
                pytest.raises(JournalError, match="only be added to"),
                database.transaction() as connection,
            ):
                connection.exec_driver_sql(statement)
    assert trail(server) == before


def test_a_verdict_carries_its_key_s_name_and_a_typed_one_is_marked(server):
    id = new_case(server, 2)
    signed = judge(server, id, "accept", "ward 1", row=0, reviewer="the chief").json()
    typed = judge(server, id, "accept", row=1, reviewer="the chief").json()
    signatures = [(case["reviewer"], case["history"][0]["via"]) for case in (signed, typed)]
    assert signatures == [("ward 1", "key"), ("the chief", "shared-key")]
    assert judge(server, id, "accept", "ward 1", row=0).json() == signed  # a retry
    assert judge(server, id, "accept", "ward 2", row=0).status_code == 409
    assert judge(server, id, "reject", "ward 1", row=0).status_code == 409


def test_an_amendment_needs_a_reason_and_keeps_both_verdicts(server, tmp_path):
    id = new_case(server)
    amend = {"amend": True, "why": "second look"}
    assert judge(server, id, "reject", **amend).status_code == 409
    first = judge(server, id, "accept", "ward 1", note="looks fine").json()
    waiting = server.http.get("/v1/reviews").json()["open"]
    for half in ({"amend": True}, {"amend": True, "why": " "}, {"why": "x"}):
        assert judge(server, id, "reject", **half).status_code == 422
    second = judge(server, id, "override", "ward 2", value="no", revision=1, **amend).json()
    assert judge(server, id, "override", "ward 2", value="no", revision=1, **amend).json() == second
    assert judge(server, id, "reject", "ward 1", revision=1, **amend).status_code == 409
    assert (second["value"], second["reviewer"], second["revision"]) == ("no", "ward 2", 2)
    assert (second["history"][:1], second["resolved_at"]) == (
        first["history"],
        first["resolved_at"],
    )
    assert server.http.get("/v1/reviews").json()["open"] == waiting
    run("journal", "export", "held", "--out", tmp_path / "all.csv", "--journal", server.journal)
    line = pd.read_csv(tmp_path / "all.csv").set_index("id").loc[id]
    assert (line.verdict, json.loads(line.verdict_history)) == ("override", second["history"])


def test_a_caller_that_follows_the_verdicts_misses_none_and_sees_no_note(server):
    ids = {
        name: server.predict(name, [[0.01, 0, 0]] * 40).json()["id"] for name in ("held", "sorter")
    }
    with demur.Client(server.url, api_key="all") as client, ThreadPoolExecutor(8) as pool:
        after = client.verdicts()["next"]
        seen = []
        sending = [
            pool.submit(judge, server, id, "accept", model=model, row=row, note="private")
            for row in range(40)
            for model, id in ids.items()
        ]
        done = False
        while not done:
            done = all(future.done() for future in sending)
            page = client.verdicts(after=after)
            after = page["next"]
            seen = seen + page["verdicts"]
        assert sorted((verdict["id"], verdict["row"]) for verdict in seen) == [
            (id, row) for id in sorted(ids.values()) for row in range(40)
        ]
        assert "private" not in str(seen)
        judge(server, ids["held"], "reject", "ward 2", row=3, amend=True, why="private")
        assert client.verdicts("sorter", after=after)["verdicts"] == []
        (amended,) = client.verdicts("held", after=after)["verdicts"]
    assert [amended[name] for name in ("row", "value", "reviewer", "revision")] == [
        3,
        None,
        "ward 2",
        2,
    ]


@pytest.mark.parametrize("task", ["classes", "numbers"])
def test_outcomes_tell_who_was_right(models, tmp_path, task):
    model, row, (model_value, other, far) = {
        "classes": ("held", SURE, ("yes", "no", "no")),
        "numbers": ("gauge", None, (None, 10, 20)),
    }[task]
    with Server("serve", models / model, "--journal", f"sqlite:///{tmp_path}/j.db") as server:
        server.keys = {}
        if row is None:
            rows = labelled.number_rows(300)[labelled.FEATURES].values.tolist()
            answered = zip(rows, server.predict(model, rows).json()["predictions"], strict=True)
            row, model_value = next(
                (a, b["mean"]) for a, b in answered if b["decision"] == "human-review"
            )
        server.predict(model, [row] * 7, id="a")
        cases = [
            ("accept", model_value),
            ("accept", far),
            ("reject", model_value),
            *[("override", far)] * 2,
        ]
        for index, (verdict, truth) in enumerate(
            [*cases, ("override", model_value), ("override", None)]
        ):
            judge(server, "a", "reject", model=model, row=index)
            value = other if verdict == "override" else None
            judge(server, "a", verdict, model=model, row=index, value=value, amend=True, why="x")
            assert (
                truth is None
                or send(server, model, {"id": "a", "row": index, "value": truth}).is_success
            )
        assert server.http.get(f"/v1/models/{model}/agreement").json() == {
            "model": model,
            "cases": 7,
            "override_share": 4 / 7,
            "accept": {"cases": 2, "judged": 2, "model_right": 1, "model_wrong": 1},
            "override": {
                "cases": 4,
                "judged": 3,
                "reviewer_right": 2,
                "model_right": 1,
                "neither": 0,
            },
            "reject": {"cases": 1, "judged": 1, "model_right": 1, "model_wrong": 0},
        }


@pytest.mark.parametrize("clash", ["key, once", "key + 1, once"])
def test_sqlite_refuses_to_replace_an_event(tmp_path, clash):
    Database.open(f"sqlite:///{tmp_path}/j.db", create=True).close()
    into = "INTO events (key, once, time, who, via, action, facts)"
    with closing(sqlite3.connect(tmp_path / "j.db")) as connection:
        connection.execute(f"INSERT {into} VALUES (1, 'a', 0, 'desk', 'key', 'promote', x'7b7d')")
        forged = f"SELECT {clash}, time, 'nobody', via, action, facts FROM events"
        with pytest.raises(sqlite3.IntegrityError, match="can only be added to"):
            connection.execute(f"INSERT OR REPLACE {into} {forged}")
        assert connection.execute("SELECT who FROM events").fetchall() == [("desk",)]
