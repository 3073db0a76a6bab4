"""A stop outlives anything short of a person's decision, and only evidence causes one."""

import io
import json
import re
import shutil
import sqlite3

import grpc
import numpy as np
import pandas as pd
import pytest
from google.protobuf.message_factory import GetMessageClass

import demur
from demur.errors import JournalError
from demur.journal.storage.database import Database
from demur.transports.grpc.server import described_service
from support import labelled
from support.commands import run, run_json
from support.outcomes import (
    STOPPED,
    SURE,
    TRADING,
    answer_and_judge,
    decisions,
    send,
    standing,
    trip,
)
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
    files = {path.name for path in tmp_path.glob("journal.db*")}
    assert files - {"journal.db-reserve"} == {"journal.db"}  # the reserve holds nothing
    for file in (
        shutil.copy(tmp_path / "journal.db", tmp_path / "copy.db"),
        tmp_path / "backup.db",
    ):
        (summary,) = run_json("journal", "status", "--journal", f"sqlite:///{file}")["versions"]
        assert (summary["rows"], summary["outcomes"], summary["breaker_tripped"]) == (
            608,
            600,
            True,
        )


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
        assert "doesn't trade" in run("promote", model / "3")
        assert "sorter/2 was stopped" in standing(server, "renamed")["why_tripped"]
        assert server.http.post("/v1/models/renamed/breaker/reset").json()["was_tripped"]
        assert (decisions(server, "renamed"), decisions(server)) == (TRADING, STOPPED)


def test_a_model_that_shares_the_members_goes_on_only_with_the_bundle_that_it_had(model, tmp_path):
    other = shutil.copytree(model, model.with_name("other"))
    calibrate(other, "--max-error", 0.12)
    with serve(model, tmp_path / "j.db") as server:
        trip(server)
        assert decisions(server, "other") == TRADING
        assert decisions(server, "other/versions/2") == STOPPED
        assert "doesn't trade" in run("promote", shutil.copytree(model / "2", other / "4"))
        assert decisions(server, "other") == STOPPED
        assert "doesn't trade" in run("promote", shutil.copytree(other / "3", model / "3"))
        assert decisions(server) == STOPPED
        run("promote", other / "3")
        assert decisions(server, "other") == TRADING


def test_the_same_members_stay_stopped_however_they_come_back(model, tmp_path):
    with serve(model, tmp_path / "j.db") as server:
        stored = server.predict("sorter", [SURE], id="order").json()["predictions"]
        assert stored[0]["decision"] == "trade"
        trip(server)
        assert retried(server) == ("abstain", 0, "breaker")
        run("thresholds", model, "--set=novelty.abstain=99", "--why=calm")
        assert "doesn't trade" in run("promote", model / "3")
        run("promote", model / "1", "--drop-promise", "--why=the raw export")
        assert decisions(server) == STOPPED

        # Exported anew from the bundle's own files, which writes other bytes.
        files = sorted((model / "2").glob("member_*.onnx"))
        options = {"head": "logits", "classes": "no,yes", "features": labelled.FEATURES}
        again = demur.export.export(files, model, data=labelled.class_rows(500, 9), **options)
        assert (again / files[0].name).read_bytes() != files[0].read_bytes()
        calibrate(model, "--max-error", 0.1)
        assert "doesn't trade" in run("promote", model / "5")
        assert decisions(server) == STOPPED
        printed = run("journal", "reset", "sorter", "--journal", f"sqlite:///{tmp_path}/j.db")
        assert "for all of: sorter/1, sorter/2, sorter/3, sorter/5." in printed
        assert (decisions(server), retried(server)) == (TRADING, ("trade", 1))


def retried(server):
    (prediction,) = server.predict("sorter", [SURE], id="order").json()["predictions"]
    return (
        prediction["decision"],
        prediction["size"],
        *(reason["code"] for reason in prediction["reasons"]),
    )


def test_only_the_promotion_of_new_members_with_a_promise_ends_a_stop(model, tmp_path):
    url = f"sqlite:///{tmp_path}/j.db"
    with serve(model, tmp_path / "j.db") as server:
        retried(server)
        trip(server)
    retrained = labelled.promised(model, seed=1)
    with serve(model, tmp_path / "j.db") as server:
        assert (standing(server, "sorter")["version"], decisions(server)) == ("4", STOPPED)
        run("promote", model / "3", "--drop-promise", "--why=new members, and no promise")
        run("promote", retrained, "--shadow")
        assert decisions(server) == decisions(server, "sorter/versions/4") == STOPPED
        assert "This ends a stop" in run("promote", retrained)
        labelled.promised(model, seed=2)
        assert decisions(server) == decisions(server, "sorter/versions/6") == TRADING

        assert retried(server)[0] == "abstain", "the stopped members gave that answer"
        # What the stopped members go on saying is no evidence against the new ones.
        answer_and_judge(server, "sorter", labelled.class_rows(600, seed=5, bias=-3), version=2)
        printed = run("journal", "reset", "sorter", "--journal", url)
        assert "nothing changed" in printed and "still holds for version 2," in printed
        assert decisions(server) == TRADING
        assert "doesn't trade" in run("promote", model / "2")
        run("promote", retrained)
        trip(server)
    with serve(model, tmp_path / "j.db") as server:
        assert decisions(server) == STOPPED, "a restart is no second promotion"


def test_late_outcomes_stop_the_version_that_was_promoted_meanwhile(model, tmp_path):
    with serve(model, tmp_path / "j.db") as server:
        id = server.predict("sorter", [SURE] * 50).json()["id"]
        retrained = labelled.promised(model, seed=1)
        run("promote", retrained)
        send(server, "sorter", *({"id": id, "row": row, "value": "no"} for row in range(50)))
        assert "doesn't trade" in run("promote", retrained)
        assert decisions(server) == STOPPED


def test_a_reset_ends_no_stop_that_its_sender_has_not_seen(model, tmp_path):
    with serve(model, tmp_path / "j.db") as server:
        trip(server)
        seen = {"tripped_at": standing(server, "sorter")["tripped_at"]}
        assert server.http.post("/v1/models/sorter/breaker/reset", json=seen).json()["was_tripped"]
        trip(server)
        assert server.http.post("/v1/models/sorter/breaker/reset", json=seen).status_code == 409
        assert decisions(server) == STOPPED


def test_every_transport_is_stopped(model, tmp_path):
    url = f"sqlite:///{tmp_path}/j.db"
    tensor = {"name": "x", "datatype": "FP64", "shape": [1, 3]}

    def by_v2():
        body = {"inputs": [tensor | {"data": SURE}], "outputs": [{"name": "size"}]}
        return server.http.post("/v2/models/sorter/infer", json=body).json()["outputs"][0]["data"]

    def by_grpc():
        method = described_service().methods_by_name["ModelInfer"]
        request, reply = map(GetMessageClass, (method.input_type, method.output_type))
        inputs = [tensor | {"contents": {"fp64_contents": SURE}}]
        sent = request(model_name="sorter", inputs=inputs, outputs=[{"name": "size"}])
        address = re.search(r'gRPC listens on (\S+?)\."', server.log)[1]
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            call = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
            answer = reply.FromString(call(sent.SerializeToString(), timeout=60))
        return np.frombuffer(answer.raw_output_contents[0]).tolist()

    with Server("serve", model, "--journal", url, "--grpc-port", 0) as server:
        assert by_v2() == by_grpc() == [1]
        trip(server)
        assert by_v2() == by_grpc() == [0]


def test_a_model_in_process_obeys_the_journal_that_it_is_given(model, tmp_path, monkeypatch):
    url = f"sqlite:///{tmp_path}/j.db"
    frame = pd.DataFrame([SURE], columns=labelled.FEATURES)
    file = labelled.saved(frame, tmp_path / "rows.csv")

    def said():
        (prediction,) = loaded.predict([SURE]).predictions
        printed = pd.read_csv(io.StringIO(run("predict", model, file)))
        tables = pd.concat([loaded.predict_frame(frame), printed]).fillna({"reasons": ""})
        reasons = "; ".join(reason.code for reason in prediction.reasons)
        return {(prediction.decision, reasons), *zip(tables.decision, tables.reasons, strict=True)}

    with serve(model, tmp_path / "j.db") as server:
        monkeypatch.setenv("DEMUR_JOURNAL", url)
        loaded = demur.load(model)
        assert said() == {("trade", "")}
        trip(server)
        assert said() == {("abstain", "breaker")}
        run("journal", "reset", "sorter")
        run("halt", "sorter", "--why=a drill")
        assert said() == {("abstain", "halted")}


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
    rows = labelled.class_rows(9000, seed=7)
    journal = f"sqlite:///{tmp_path}/j.db"
    with serve(model, tmp_path / "j.db") as server:
        predictions = []
        for id, part in rows.groupby(rows.index // 30):
            reply = server.predict("sorter", part[labelled.FEATURES].values.tolist(), id=str(id))
            predictions += reply.json()["predictions"]
        lines = pd.DataFrame({"id": rows.index // 30, "row": rows.index % 30, "value": rows.y})
        traded = np.array([prediction["decision"] == "trade" for prediction in predictions])
        wrong = rows.y != [prediction["label"] for prediction in predictions]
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
