import asyncio
import gc
import itertools
import shutil
import signal
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import httpx
import pytest

from demur.bundle import rollout
from demur.errors import DemurError
from demur.journal.storage.database import Database
from demur.server.service import Service
from demur.server.settings import Settings
from demur.transports.http.body import ALL_TEXT
from demur.transports.http.predict import read_request
from support import onnx_members as members
from support.commands import run
from support.server import DEMUR, TLS, Server, raw_request, read_reply, samples, until


@pytest.fixture
def model(tmp_path):
    """Version N predicts N, and only version 3 abstains."""
    for version in (1, 2, 3):
        gate = {"risk": {"abstain": 0.1 if version == 3 else 100}}
        members.bundle(
            [members.constant(version + offset, 0) for offset in (-0.5, 0.5)],
            tmp_path / "m",
            "mean,logvar",
            gate=gate,
        )
    run("promote", tmp_path / "m/1")
    return tmp_path / "m"


def served_by(server):
    replies = [server.http.get("/v1/models/m", headers={"connection": "close"}) for _ in range(6)]
    return {reply.json()["version"] for reply in replies}


def test_twenty_promotions_under_load_fail_no_request(model):
    corrupt = shutil.copytree(model / "2", model / "4")
    (corrupt / "member_1.onnx").write_bytes(b"broken")
    done = threading.Event()

    def call(url):
        seen = set()
        with httpx.Client(base_url=url, trust_env=False, timeout=60, verify=TLS) as http:
            while not done.is_set():
                reply = (
                    http.post("/v1/models/m/predict", json={"instances": [[0]]})
                    .raise_for_status()
                    .json()
                )
                seen.add((reply["version"], reply["predictions"][0]["mean"]))
        return seen

    with Server("serve", model.parent, workers=2) as server, ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(call, server.url) for _ in range(4)]
        try:
            for turn, version in zip(range(20), itertools.cycle("231")):
                if turn == 10:
                    before = served_by(server)
                    with pytest.raises(DemurError, match=r"member_1\.onnx"):
                        run("promote", corrupt)
                    assert served_by(server) == before
                else:
                    assert "2 worker(s)" in run("promote", model / version)
                    assert served_by(server) == {version}
        finally:
            done.set()
        assert set().union(*(caller.result() for caller in callers)) == {
            ("1", 1),
            ("2", 2),
            ("3", 3),
        }


def test_a_version_that_arrives_damaged_leaves_the_old_one_and_says_why(model):
    with Server("serve", model.parent) as server:
        (model / "2/member_0.onnx").write_bytes(b"half a copy")
        (model / "rollout.json").write_text('{"version": 2, "request": "from elsewhere"}')
        why = until(lambda: server.http.get("/v1/models/m").json()["promotion_error"])
        assert "member_0.onnx" in why
        assert server.predict("m", [[0]]).json()["version"] == "1"
        assert server.metric("demur_promotion_failed") == 1
        run("promote", model / "3")
        assert server.metric("demur_promotion_failed") == 0


def test_a_version_that_is_made_again_under_its_number_is_the_one_served(model):
    def decisions(version):
        path = f"/v1/models/m/versions/{version}/predict"
        body = {"instances": [[0]]}
        replies = [
            server.http.post(path, json=body, headers={"connection": "close"}) for _ in "1234"
        ]
        return {reply.json()["predictions"][0]["decision"] for reply in replies}

    with Server("serve", model.parent, workers=2) as server:
        assert decisions(1) == decisions(2) == {"trade"}
        for version in "12":
            shutil.rmtree(model / version)
            shutil.copytree(model / "3", model / version)
        run("promote", model / "1")
        assert decisions(1) == decisions(2) == {"abstain"}

        new = shutil.copytree(model / "3", model.parent / "new/1")
        assert "2 worker(s)" in run("promote", new)
        assert server.predict("new", [[0]]).json()["version"] == "1"


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_a_promotion_outlasts_a_shortage_of_descriptors(model):
    import resource

    # Not forked, since an import that comes late needs a descriptor too.
    with Server("serve", model.parent, command=DEMUR) as server:
        assert server.predict("m", [[0]]).json()["version"] == "1"
        limits = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
        for version in (None, 2):
            resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
            if version:
                rollout.write(model, rollout.Rollout(version))
            time.sleep(0.3)  # some polls
            assert server.predict("m", [[0]]).json()["version"] == "1"
            resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, limits)
        until(lambda: served_by(server) == {"2"})
        assert server.metric("demur_promotion_failed") == 0
    assert "failed" not in server.log


def test_a_replaced_version_leaves_memory_without_a_collection(model, tmp_path):
    async def replaced():
        settings = Settings(repository=model.parent, journal=f"sqlite:///{tmp_path}/j.db")
        Database.open(f"sqlite:///{tmp_path}/j.db", create=True).close()
        service = Service(settings, [model / "1"])
        await service.start()
        body = b'{"instances": [[0], [1]], "timeout_ms": 60000}'
        answer = await service.plane.predict(
            "m",
            None,
            time.perf_counter(),
            lambda served: nullcontext(read_request(body, ALL_TEXT, served.ensemble, 10)),
        )
        assert b'"trade"' in answer
        old = weakref.ref(service.registry.current["m"].ensemble.engine)
        rollout.write(model, rollout.Rollout(2))
        await asyncio.to_thread(until, lambda: old() is None)
        return service.registry.current["m"].ensemble.version

    gc.disable()  # the server freezes what it loads first, so no collection would find it
    try:
        assert asyncio.run(replaced()) == "2"
    finally:
        gc.enable()


def test_a_shadow_is_compared_and_never_answers(model):
    with Server("serve", model.parent) as server:
        for candidate, differing in (("2", 0), ("3", 5)):
            run("promote", model / candidate, "--shadow")
            reply = server.predict("m", [[0]] * 5).json()
            assert (reply["version"], reply["predictions"][0]["decision"]) == ("1", "trade")
            until(
                lambda shadow=candidate: (
                    server.metric("demur_shadow_rows_total", candidate=shadow) == 5
                )
            )
            assert server.metric("demur_shadow_differing_total", candidate=candidate) == differing
        assert server.metric("demur_decisions_total") == 10


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_finishes_the_request_under_way(model, workers):
    request = raw_request("m", b'{"instances": [[0]]}')
    with (
        Server("serve", model.parent, workers=workers, command=DEMUR) as server,
        server.connect() as connection,
        connection.makefile("rb") as file,
    ):
        connection.sendall(request + request[:-5])
        assert read_reply(file)[0] == 200
        server.process.terminate()
        until(lambda: not accepts(server))
        connection.sendall(request[-5:])
        assert read_reply(file)[0] == 200
        assert server.process.wait(30) == 0


def accepts(server):
    try:
        server.connect().close()
    except ConnectionError:
        return False
    return True


def test_nothing_depends_on_the_temporary_folder(model, tmp_path):
    """It is cleaned, then it goes for good, and `demur promote` has another in any case."""
    theirs = tmp_path / "tmp"
    theirs.mkdir()
    with Server("serve", model.parent, workers=2, env={"TMPDIR": str(theirs)}) as server:
        assert server.predict("m", [[0]]).status_code == 200
        for path in list(theirs.glob("*.notice")):
            path.unlink()
        until(lambda: len(list(theirs.glob("*.notice"))) == 2)
        shutil.rmtree(theirs)
        for version in "21":
            run("promote", model / version)
            assert served_by(server) == {version}
        assert server.metric("demur_decisions_total") == 1


def test_promote_fails_while_a_server_that_it_has_no_notice_of_stays_behind(model, tmp_path):
    theirs = tmp_path / "tmp"
    theirs.mkdir()
    with Server("serve", model.parent, env={"TMPDIR": str(theirs)}) as server:
        server.process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(DemurError, match="still answers with version 1"):
                run("promote", model / "2", "--timeout", 0.2)
        finally:
            server.process.send_signal(signal.SIGCONT)
    assert not list(theirs.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
@pytest.mark.parametrize("workers", [1, 2])
def test_promotions_leave_no_descriptors_or_series_behind(model, workers):
    def promoted(version):
        run("promote", shutil.copytree(model / "2", model / str(version)))
        assert server.predict("m", [[0]]).json()["version"] == str(version)

    def counted_versions():
        decisions = samples(server.http.get("/metrics").text, "demur_decisions_total")
        return {sample.labels["version"] for sample in decisions if sample.value}

    def descriptors():
        pids = {server.process.pid, *server.workers()}
        return sum(len(list(Path(f"/proc/{pid}/fd").iterdir())) for pid in pids)

    with Server("serve", model.parent, workers=workers) as server:
        promoted(4)
        before = descriptors()
        for version in range(5, 11):
            promoted(version)
        until(lambda: counted_versions() == {"9", "10"})
        until(lambda: descriptors() <= before)


def test_features_that_change_places_need_consent_and_new_ones_do_not(tmp_path):
    def exported(features):
        graphs = members.mlps(3, 4, 2)
        return members.bundle(graphs, tmp_path / "m", "mean,logvar", features=features)

    run("promote", exported("a,b,c"))
    run("promote", exported("a,b,renamed"))
    exchanged = exported("b,a,renamed")
    with pytest.raises(DemurError, match="give --reordered"):
        run("promote", exchanged)
    assert "is promoted" in run("promote", exchanged, "--reordered")
