"""In a silent trial, callers learn nothing of an answer, and the journal learns all of it."""

import asyncio
import io
import json
import re
import shutil
from typing import Literal

import msgspec
import numpy as np
import pandas as pd
import pytest

import demur
from demur.bundle import rollout
from demur.journal import drafts, large_answers, small_answers
from demur.journal.feedback import status
from demur.journal.stops import Guard
from demur.server.service import Service
from demur.server.settings import Settings
from support import grpc_calls, keys, labelled, rules
from support.commands import run, run_json
from support.entries import entry_of
from support.journal import LocalJournal
from support.outcomes import STOPPED, SURE, TRADING, answer_and_judge, decisions, standing, trip
from support.server import Server, refusal

ROWS = [SURE, [-1.2, 1.0, 0.0], [0.0, 0.0, 0.0], [0.0, 0.0, 50.0]]
SILENT = {"code": "silent", "decision": "abstain", "value": None, "threshold": None}


@pytest.fixture
def model(models, tmp_path):
    return shutil.copytree(models / "sorter", tmp_path / "models/sorter")


def assert_blank(predictions):
    for prediction in predictions:
        told = {name: value for name, value in prediction.items() if value is not None}
        assert told == {"decision": "abstain", "size": 0, "reasons": [SILENT]}


def said(server, path="sorter", **options):
    return server.predict(path, ROWS, detail=True, **options).json()["predictions"]


def test_no_way_to_an_answer_tells_anything_until_the_next_promotion(model, tmp_path):
    url = f"sqlite:///{tmp_path}/j.db"
    with Server("serve", model.parent, "--journal", url, "--grpc-port", 0) as server:
        aloud = said(server, id="before")
        assert len({prediction["decision"] for prediction in aloud}) > 1
        said(server, "sorter/versions/1")
        cases = standing(server, "sorter")["reviews_open"]
        assert "silent trial" in run("promote", model / "2", "--silent")
        run("promote", model / "1", "--shadow")

        for path in ("sorter", "sorter/versions/2", "sorter/versions/1"):
            assert_blank(said(server, path))
        assert_blank(said(server, id="before") + said(server, id="during"))
        assert_blank(server.predict("sorter", [SURE]).json()["predictions"])
        reply = server.predict("sorter", [SURE, [0, None, 0]], on_bad_row="abstain").json()
        good, bad = reply["predictions"]
        assert_blank([good])
        assert [reason["code"] for reason in bad["reasons"]] == ["silent", "invalid-row"]
        assert bad["reasons"][1]["feature"] == "b"

        # Rows with every decision get the very same reply.
        port = int(re.search(r'gRPC listens on \S+:(\d+)\."', server.log)[1])
        by_v2, by_grpc = set(), set()
        with grpc_calls.channel(port) as channel:
            for row in ROWS:
                inputs = [{"name": "x", "datatype": "FP64", "shape": [1, 3], "data": row}]
                reply = server.http.post("/v2/models/sorter/infer", json={"inputs": inputs})
                by_v2.add(json.dumps(reply.json()["outputs"]))
                sent = grpc_calls.message("sorter", "FP64", [1, 3], np.array(row).tobytes())
                by_grpc.add(b"".join(grpc_calls.raw_outputs(channel, sent)))
        assert len(by_v2) == len(by_grpc) == 1
        assert "silent" in by_v2.pop()

        assert server.http.get("/v1/models/sorter").json()["silent"]
        assert server.metric("demur_silent") == 1
        shown = standing(server, "sorter")
        assert (shown["silent"], shown["reviews_open"]) == (True, cases)
        assert shown["events"][0]["silent"]
        assert "SILENT" in run("journal", "status", "--journal", url)
        assert not run_json("journal", "replay", model, "during", "--journal", url)["differences"]

    with Server("serve", model.parent, "--journal", url) as server:
        assert_blank(said(server))
        assert "ends the silent trial" in run("promote", model / "2")
        assert said(server) == said(server, id="before") == aloud
        assert said(server, "sorter/versions/1")[0]["label"] == "yes"
        assert_blank(said(server, id="during"))
        assert not standing(server, "sorter")["silent"]


def test_a_reviewer_cannot_have_a_silent_answer_explained(model, tmp_path):
    file, url = tmp_path / "keys.json", f"sqlite:///{tmp_path}/j.db"
    by_role = {role: keys.add(file, role, role) for role in ("predict", "review", "read")}
    run("promote", model / "2", "--silent")
    with Server("serve", model, "--journal", url, "--keys", file) as server:

        def call(role, method, path, **options):
            headers = keys.bearer(by_role[role])
            return server.http.request(
                method, f"/v1/models/sorter/{path}", headers=headers, **options
            )

        call("predict", "POST", "predict", json={"id": "a", "instances": [SURE]})
        assert call("review", "GET", "answers?id=a").status_code == 403
        (row,) = call("read", "GET", "answers?id=a").json()["rows"]
        assert row["prediction"]["label"] == "yes"


def test_a_server_with_no_journal_is_silent_too_and_says_that_it_keeps_nothing(model):
    run("promote", model / "2", "--silent")
    with Server("serve", model / "2") as pinned, Server("serve", model) as server:
        assert_blank(said(server) + said(pinned))
        assert "nothing is kept" in server.log
        assert "keeps nothing" in run("promote", model / "2", "--silent")
        assert server.metric("demur_decisions_total", decision="abstain") == len(ROWS)
        assert server.metric("demur_decisions_total") == len(ROWS)


def test_a_model_in_process_is_silent(model, tmp_path):
    run("promote", model / "2", "--silent")
    frame = pd.DataFrame(ROWS, columns=labelled.FEATURES)
    file = labelled.saved(frame, tmp_path / "rows.csv")
    for path in (model, model / "2"):
        loaded = demur.load(path)
        assert_blank(loaded.predict(ROWS, detail=True).to_dict()["predictions"])
        assert_blank(run_json("predict", path, file, "--detail")["predictions"])
        printed = pd.read_csv(io.StringIO(run("predict", path, file, "--detail")))
        for table in (printed, loaded.predict_frame(frame, detail=True)):
            assert len(table.drop_duplicates()) == 1
            assert table.reasons[0] == "silent"


def test_promises_wait_for_the_version_that_ends_the_trial(model):
    run("promote", model / "2")
    assert "must make the promise about wrong trades" in run("promote", model / "1", "--silent")
    labelled.classifier(model, seed=1)
    run("promote", model / "3", "--silent")
    run("promote", model / "1", "--shadow")
    assert "lacks the promise" in refusal("promote", model / "3")
    assert "needs no --silent" in refusal("promote", model / "2", "--silent", "--shadow")

    class AsEarlierReleasesRead(msgspec.Struct):
        format_version: Literal[1] = 1

    with pytest.raises(msgspec.ValidationError):
        msgspec.json.decode((model / "rollout.json").read_bytes(), type=AsEarlierReleasesRead)
    run("promote", model / "2")
    msgspec.json.decode((model / "rollout.json").read_bytes(), type=AsEarlierReleasesRead)
    assert [rollout.was_only_tried(model / number) for number in "123"] == [True, False, True]

    (model / "rollout.json").write_text("{")
    assert "is damaged" in refusal("promote", model / "1", "--shadow")


def test_a_late_worker_keeps_the_version_of_a_trial_silent_until_it_has_switched(model):
    run("promote", model / "1", "--silent")
    run("promote", model / "2")

    async def start_on_the_old_version():
        service = Service(Settings(repository=model.parent), [model / "1"])
        await service.registry.load()
        old = await service.registry.find("sorter")
        await service.rollouts.catch_up()
        service.rollouts.withdraw()
        return old, await service.registry.find("sorter")

    both = asyncio.run(start_on_the_old_version())
    assert [(served.ensemble.version, served.silent) for served in both] == [
        ("1", True),
        ("2", False),
    ]


def test_a_silent_promotion_ends_no_stop_and_a_failed_trial_does_not_go_live(model, tmp_path):
    with Server("serve", model, "--journal", f"sqlite:///{tmp_path}/j.db") as server:
        trip(server)
        retrained = labelled.promised(model, seed=1)
        assert "stop still holds" in run("promote", retrained, "--silent")
        assert standing(server, "sorter")["breaker_tripped"]
        assert "This ends a stop" in run("promote", retrained)
        assert decisions(server) == TRADING

        failing = labelled.promised(model, seed=2)
        run("promote", failing, "--silent")
        answer_and_judge(server, "sorter", labelled.class_rows(600, seed=4, bias=-3))
        run("promote", failing)
        assert decisions(server) == STOPPED
        run("promote", retrained)
        assert decisions(server) == TRADING


def test_the_live_figures_are_those_that_it_would_have_had_aloud(new_journal, tmp_path):
    rules.with_cuts(tmp_path / "ward")
    rows = rules.patients(300, seed=3)
    rows.loc[:20, "c"] = 50  # which abstain, and so would reach a person
    figures = {}
    for silent in (False, True):
        with LocalJournal(new_journal()) as journal:
            journal.promote(tmp_path / "ward/2")
            guard = Guard(journal.version)
            for id, part in (("small", rows[::2]), ("large", rows[1::2])):
                entry = entry_of(journal.ensemble, part[labelled.FEATURES].to_numpy(), id=id)
                entry.silent = silent
                if id == "small":
                    small_answers.store(journal.database, guard, [entry])
                else:
                    drafts.result_of(large_answers.store(journal.database, guard, entry))
                journal.tell(id, part.y)
            figures[silent] = status.of_version(journal.database, journal.version)
    assert figures[False].pop("reviews_open") > 20
    assert figures[True].pop("reviews_open") == 0
    assert figures[True] == figures[False]
    assert figures[True]["live_sensitivity"] > 0.8
