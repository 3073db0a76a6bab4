import asyncio
import gzip
import json
import os
import shutil
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from demur.errors import NotReadyError
from demur.server.service import Service
from demur.server.settings import Settings
from demur.server.shared_state import Roster, SharedState
from support.postgres import free_port
from support.server import DEMUR, Server, environment, refusal, samples, until

ROW = [0.5, -1.0, 0.25]
GATED = [sys.executable, "-P", Path(__file__).parents[1] / "support/gated_server.py"]


def test_a_blocked_engine_gives_504_then_503_and_health_still_answers(repository, tmp_path):
    barrier, runs = tmp_path / "barrier", tmp_path / "barrier.runs"
    options = ["--fanout", "threads", "--max-queue-ms", 300]
    with (
        Server(barrier, "serve", repository / "price", *options, command=GATED) as server,
        ThreadPoolExecutor() as pool,
    ):
        runs.write_text("")
        barrier.touch()
        first = pool.submit(server.predict, "price", [ROW] * 2)
        until(runs.read_text)
        assert server.predict("price", [ROW] * 7, timeout_ms=50).status_code == 504
        assert server.http.get("/health/ready").status_code == 200

        def refusal():
            reply = server.predict("price", [ROW], timeout_ms=50)
            return reply if reply.status_code == 503 else None

        busy = until(refusal)
        assert busy.json()["code"] == "busy" and int(busy.headers["retry-after"]) > 0
        barrier.unlink()
        assert first.result().status_code == 200
        until(lambda: server.predict("price", [ROW] * 3).status_code == 200)
        assert runs.read_text().split() == ["2", "3"]
        assert server.metric("demur_decisions_total") == 5


def test_a_server_that_is_warming_up_is_live_and_not_ready(repository, tmp_path):
    barrier = tmp_path / "barrier"
    port = free_port()
    barrier.touch()
    command = [
        *GATED,
        barrier,
        "serve",
        repository / "price",
        "--port",
        str(port),
        "--workers",
        "1",
    ]
    with (
        subprocess.Popen(command, env=environment()) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http,
    ):
        try:
            until(barrier.with_suffix(".runs").exists)
            assert http.get("/health/live").status_code == 200
            assert http.get("/health/ready").status_code == 503
            assert (
                http.post("/v1/models/price/predict", json={"instances": [ROW]}).status_code == 503
            )
            barrier.unlink()
            until(lambda: http.get("/health/ready").status_code == 200)
        finally:
            process.kill()


def test_no_worker_is_ready_until_all_are(repository):
    async def main():
        shared = SharedState(Roster(starting=True))
        service = Service(Settings(repository=repository), [repository / "price/1"], shared)
        await service.start()
        for name in (None, "price"):
            with pytest.raises(NotReadyError, match="Other workers"):
                await service.require_ready(name)
        shared.roster.note_started()
        await service.require_ready()

    asyncio.run(main())


def test_a_folder_that_may_not_be_read_is_passed_over(repository, tmp_path):
    command = DEMUR
    if os.geteuid() == 0:
        if not shutil.which("setpriv"):
            pytest.skip("needs setpriv, since root may read anything")
        command = ["setpriv", "--bounding-set=-dac_override,-dac_read_search", *DEMUR]
    root = shutil.copytree(repository / "price", tmp_path / "models/price").parent
    for folder in (root / "lost+found", root / "closed", root / "price/lost+found"):
        folder.mkdir(mode=0)
    with Server("serve", root, command=command) as server:
        assert server.http.get("/health/ready").status_code == 200
    assert "closed" in server.log and "lost+found" not in server.log


def test_each_error_is_counted_once_and_makes_no_label(repository):
    with Server(
        "serve", repository / "price", "--max-rows", 2, env={"DEMUR_API_KEY": "k"}
    ) as server:
        statuses = [server.predict("price", [ROW]).status_code]
        server.http.headers["authorization"] = "Bearer k"
        for reply in (
            server.predict("price", [ROW]),
            server.http.post("/v1/models/price/predict", content=b"{"),
            server.predict("made-up", [ROW]),
            server.http.get("/v1/models/price/predict"),
            server.predict("price", [ROW] * 3),
            server.predict("price", [[1]]),
            server.predict("price", [ROW], timeout_ms=1e-6),
        ):
            statuses.append(reply.status_code)
        scrape = server.http.get("/metrics").text
    assert statuses == [401, 200, 400, 404, 405, 413, 422, 504]
    counted = [
        (int(sample.labels["status"]), sample.value)
        for sample in samples(scrape, "demur_requests_total")
        if sample.value
    ]
    assert sorted(counted) == [(status, 1) for status in sorted(statuses)]
    assert "made-up" not in scrape


def test_limits_hold_after_decompression_and_on_nesting(server):
    def post(body, **headers):
        return server.http.post("/v1/models/price/predict", content=body, headers=headers)

    body = json.dumps({"instances": [ROW]}).encode()
    zipped = {"content-encoding": "gzip"}
    assert post(gzip.compress(body), **zipped).status_code == 200
    assert post(gzip.compress(body + b" " * 2**26), **zipped).status_code == 413
    assert post(gzip.compress(body)[:-9], **zipped).status_code == 400
    deep = post(b'{"instances": ' + b"[" * 100_000 + b"]" * 100_000 + b"}")
    assert deep.status_code == 413 and "deep" in deep.text


def test_logs_are_json_with_ids_and_without_values(repository):
    with Server("serve", repository / "price", "--access-log", command=DEMUR) as server:
        server.predict("price", [[0.123456, 0, 0]], id='a "quoted" id')
        refused = server.predict("price", [["secret", 0, 0]]).json()
    lines = [json.loads(line) for line in server.log.splitlines()]
    statuses = {line["id"]: line["status"] for line in lines if "id" in line}
    assert statuses == {'a "quoted" id': 200, refused["id"]: 422}
    assert "secret" not in server.log and "123456" not in server.log


def test_tls_with_client_certificates(repository, tmp_path):
    openssl = shutil.which("openssl") or pytest.skip("needs openssl")
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    new = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [openssl, *new.split(), "-out", cert, "-keyout", key], check=True, capture_output=True
    )
    model = repository / "price"
    assert "TLS files" in refusal("serve", model, "--tls-cert", key, "--tls-key", cert)
    with Server(
        "serve", model, "--tls-cert", cert, "--tls-key", key, "--tls-client-ca", cert, workers=2
    ) as server:
        url = f"{server.url}/v1/models/price/predict"
        context = ssl.create_default_context(cafile=cert)
        with pytest.raises(httpx.TransportError):
            httpx.post(url, json={"instances": [ROW]}, verify=context, trust_env=False)
        context.load_cert_chain(cert, key)
        assert (
            httpx.post(url, json={"instances": [ROW]}, verify=context, trust_env=False).status_code
            == 200
        )


def test_schemathesis_finds_no_server_error(repository, tmp_path):
    with Server("serve", repository, "--journal", f"sqlite:///{tmp_path}/j.db") as server:
        options = "--checks not_a_server_error --seed 0 -n 15 --phases examples,coverage,fuzzing"
        (tmp_path / "schemathesis.toml").write_text(
            # A deadline of a nanosecond is rightly 504.
            'checks.not_a_server_error.expected-statuses = ["2xx", "4xx", "504"]\n'
        )
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{server.url}/openapi.json",
        ]
        done = subprocess.run(
            [*command, *options.split()], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout[-4000:]
        assert server.metric("demur_requests_total") > 500
        assert server.metric("demur_requests_total", status="500") == 0
