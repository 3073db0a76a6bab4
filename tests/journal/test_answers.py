import contextlib
import itertools
import os
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pandas as pd
import pytest

import demur
from demur.errors import DemurError
from demur.journal.stored_forms import MANY_ROWS
from demur.signals import SIGNALS
from demur.signals.disagreement import Disagreement
from support.commands import run, run_json
from support.postgres import free_port
from support.server import DEMUR, TLS, Server, refusal, until

ROW = [0.5, -1.0, 0.25]


def exported(url, model, folder):
    out = folder / f"{len(list(folder.iterdir()))}.parquet"
    run("journal", "export", model, "--out", out, "--journal", url)
    return pd.read_parquet(out)


def test_an_answer_is_stored_with_what_made_it(server, tmp_path):
    reply = server.predict("gauge", [ROW, [9.0, 9.0, 0.0]]).json()
    stored = exported(server.journal, "gauge", tmp_path).query(f"id == '{reply['id']}'")
    assert stored[["a", "b", "c"]].values.tolist() == [ROW, [9.0, 9.0, 0.0]]
    for field in ("mean", "total_variance", "decision", "gate_decision"):
        assert list(stored[field]) == [prediction[field] for prediction in reply["predictions"]]
    assert "novelty" in stored.reasons.iloc[1]
    assert set(stored.version) == {"2"}
    assert len(stored.sha256.iloc[0]) == 64
    assert abs(pd.Timestamp(stored.time.iloc[0]) - pd.Timestamp.now("UTC")) < pd.Timedelta("5min")


def test_the_same_id_gets_the_stored_answer_or_a_conflict(server):
    first = server.predict("sorter", [ROW], id="order 7", detail=True)
    assert (
        server.predict("sorter", [dict(zip("abc", ROW, strict=True))], id="order 7").json()
        == first.json()
    )
    old = server.http.post(
        "/v1/models/sorter/versions/1/predict", json={"instances": [ROW], "id": "order 7"}
    )
    assert old.json() == first.json()
    for other in ([[0.5, -1.0, 0.26]], [ROW, ROW]):
        refused = server.predict("sorter", other, id="order 7")
        assert (refused.status_code, refused.json()["code"]) == (409, "conflict")
    assert server.predict("gauge", [[1, 2, 3]], id="order 7").status_code == 200


def test_racing_callers_with_one_id_agree_on_one_answer(server, tmp_path):
    def send(index):
        body = {"instances": [[index % 2, 0, 0]], "id": "race"}
        return httpx.post(
            f"{server.url}/v1/models/held/predict",
            json=body,
            trust_env=False,
            timeout=60,
            verify=TLS,
        )

    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(send, range(16)))
    assert sorted(reply.status_code for reply in replies) == [200] * 8 + [409] * 8
    assert len({reply.text for reply in replies if reply.status_code == 200}) == 1
    assert list(exported(server.journal, "held", tmp_path).id).count("race") == 1


def test_v2_answers_are_stored_too(server, tmp_path):
    tensor = {"name": "x", "datatype": "FP64", "shape": [1, 3], "data": ROW}
    reply = server.http.post("/v2/models/gauge/infer", json={"id": "from v2", "inputs": [tensor]})
    assert reply.status_code == 200, reply.text
    assert "from v2" in set(exported(server.journal, "gauge", tmp_path).id)


@pytest.mark.parametrize("binary", [False, True])
def test_a_retry_of_many_rows_gets_the_same_reply_in_v1_and_v2(server, binary):
    rows = [[index / 8, -index / 4, 0.5] for index in range(MANY_ROWS)]
    rows[3] = [2.0**127] * 3  # which the members answer with infinities
    tensor = {"name": "x", "datatype": "FP32", "shape": [MANY_ROWS, 3], "data": rows}
    id = f"many rows {binary}"
    request = {"id": id, "inputs": [tensor], "parameters": {"binary_data_output": binary}}
    first, again = (server.http.post("/v2/models/sorter/infer", json=request) for _ in range(2))
    assert (first.status_code, again.content) == (200, first.content)
    retried, afresh = (server.predict("sorter", rows, id=one).json() for one in (id, f"{id} v1"))
    assert retried["predictions"] == afresh["predictions"]
    assert server.predict("sorter", rows, id=f"{id} v1").json() == afresh


def test_replay_finds_no_difference_or_names_it(server, models):
    rows = [[index / 7, -index / 5, 0.1] for index in range(40)]
    server.predict("gauge", rows, id="to replay", detail=True)
    replay = ["to replay", "--journal", server.journal]
    same = run_json("journal", "replay", models / "gauge", *replay)
    assert (same["same_bundle"], same["differences"], same["rows"]) == (True, [], 40)
    other = run_json("journal", "replay", models / "gauge/1", *replay)
    assert not other["same_bundle"]
    assert "total_variance" in {difference["field"] for difference in other["differences"]}
    with pytest.raises(DemurError, match="no answer from 'sorter'"):
        run("journal", "replay", models / "sorter", *replay)


def test_replay_passes_over_a_signal_that_came_after_the_answer(server, models, monkeypatch):
    server.predict("gauge", [[0.1, 0.2, 0.3]], id="before the signal", detail=True)
    monkeypatch.setitem(SIGNALS, "later", type("Later", (Disagreement,), {"name": "later"}))
    (now,) = demur.load(models / "gauge").predict([[0.1, 0.2, 0.3]], detail=True).predictions
    assert "later" in now.signals
    replay = ["journal", "replay", models / "gauge", "before the signal"]
    assert run_json(*replay, "--journal", server.journal)["differences"] == []


def test_categories_and_gaps_survive_the_journal(server, models, tmp_path):
    rows = [{"dose": None, "ward": " NORTH"}, {"dose": 1.5, "ward": "=cmd|x\x00"}]
    assert server.predict("mixed", rows, id="@mixed").status_code == 200
    stored = exported(server.journal, "mixed", tmp_path)
    assert list(stored.ward) == ["north", "=cmd|x\x00"]
    assert list(stored.dose.isna()) == [True, False]
    journal = ["--journal", server.journal]
    assert run_json("journal", "replay", models / "mixed", "@mixed", *journal)["differences"] == []
    run("journal", "export", "mixed", "--out", tmp_path / "sheet.csv", *journal)
    last = (tmp_path / "sheet.csv").read_text().splitlines()[-1]
    assert last.startswith("'@mixed,") and ",'=cmd|x" in last


def test_killing_the_server_under_load_loses_no_answered_request(models, new_journal, tmp_path):
    url = new_journal()
    answered = []

    def call(server, name):
        with (
            httpx.Client(base_url=server.url, trust_env=False, timeout=60, verify=TLS) as http,
            contextlib.suppress(httpx.TransportError),
        ):
            for index in itertools.count():
                body = {"instances": [ROW], "id": f"{name}-{index}"}
                answered.append(
                    http.post("/v1/models/gauge/predict", json=body).raise_for_status().json()["id"]
                )

    for round in range(2):
        with Server("serve", models / "gauge", "--journal", url) as server:
            threads = [
                threading.Thread(target=call, args=(server, f"{round}-{caller}"))
                for caller in range(8)
            ]
            for thread in threads:
                thread.start()
            until(lambda least=200 * (round + 1): len(answered) > least)
            os.kill(server.workers()[0], 9)
            server.process.kill()
            for thread in threads:
                thread.join()
    assert set(answered) <= set(exported(url, "gauge", tmp_path).id)


def unavailable_then_back(server, mend):
    def refusal():
        reply = server.predict("gauge", [ROW] * 50)
        return None if reply.status_code == 200 else reply

    refused = until(refusal)
    assert (refused.status_code, refused.json()["code"]) == (503, "journal-unavailable")
    assert "retry-after" in refused.headers
    assert server.metric("demur_journal_up") == 0
    mend()
    until(lambda: server.predict("gauge", [ROW]).status_code == 200)
    assert server.metric("demur_journal_up") == 1


def test_a_full_disk_gives_503_and_recovers(models, tmp_path):
    own_mounts = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.call([*own_mounts, "true"]):
        pytest.skip("needs unshare, for a small disk of its own")
    fill = 'mount -t tmpfs -o size=8m disk "$0" && head -c 7m /dev/zero >"$0/ballast" && exec "$@"'
    command = [*own_mounts, "sh", "-c", fill, tmp_path, *DEMUR]
    journal = ["--journal", f"sqlite:///{tmp_path}/j.db"]
    with Server("serve", models / "gauge", *journal, command=command) as server:
        before = server.predict("gauge", [ROW], id="before").json()
        ballast = Path(f"/proc/{server.process.pid}/root{tmp_path}/ballast")
        unavailable_then_back(server, ballast.unlink)
        assert server.predict("gauge", [[0, 0, 0]], id=before["id"]).status_code == 409


def test_a_database_restart_gives_503_and_recovers(models, postgres):
    with Server("serve", models / "gauge", "--journal", postgres.new_database()) as server:
        before = server.predict("gauge", [ROW], id="before").json()
        postgres.crash()
        unavailable_then_back(server, postgres.start)
        assert server.predict("gauge", [[0, 0, 0]], id="before").status_code == 409
        assert server.predict("gauge", [ROW], id="before").json() == before


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("journal.db", "is a URL"),
        ("mysql://localhost/x", "SQLite or PostgreSQL"),
        ("sqlite://", "needs a file"),
        ("sqlite:////no/such/folder/j.db", "Can't create"),
        ("postgresql://me:secret@127.0.0.1:{closed}/x", "me:***@"),
    ],
)
def test_a_bad_journal_stops_the_start(models, url, words):
    message = refusal("serve", models, "--port", 0, "--journal", url.format(closed=free_port()))
    assert words in message and "secret" not in message


def test_without_a_journal_its_routes_say_how_to_get_one(models):
    with Server("serve", models / "gauge") as server:
        for path in ("/ui", "/v1/reviews"):
            assert "--journal" in server.http.get(path).json()["error"]
        assert "gate_decision" not in server.predict("gauge", [ROW]).json()["predictions"][0]
