import re
import shutil
import signal
import subprocess
import sys

import pytest

from support.server import DEMUR, Server, afresh, environment, refusal

NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "DEMUR_PORT": "0"}


@pytest.mark.parametrize(("provider", "workers"), [("cuda", 1), ("cuda", 2), ("tensorrt", 1)])
def test_a_named_provider_that_cannot_load_stops_start_up(repository, provider, workers):
    line = refusal("serve", repository, "--provider", provider, "--workers", workers, env=NO_GPU)
    assert re.match(
        f"error: The provider {provider} can't load .*: .*(driver|onnxruntime-gpu)", line
    )


def test_a_damaged_bundle_is_never_served(repository, tmp_path):
    shutil.copytree(repository / "ward", tmp_path / "ward")
    (tmp_path / "ward/1/member_2.onnx").write_bytes(b"")
    line = refusal("serve", tmp_path, env=NO_GPU, start=afresh)
    assert "member_2.onnx doesn't match its hash" in line
    shutil.copytree(repository / "price", tmp_path / "price")
    with Server("serve", tmp_path) as server:
        for response in (server.http.get("/health/ready"), server.predict("ward", [[0, 0, 0]])):
            assert response.status_code == 503
            assert "member_2.onnx" in response.json()["error"]
        assert server.predict("price", [[0, 0, 0]]).status_code == 200


def test_mistakes_in_starting_are_named(repository, server, tmp_path):
    assert "holds no models" in refusal("serve", tmp_path, start=afresh)
    assert "Choose another --port" in refusal("serve", repository, "--port", server.port)
    assert "DEMUR_API_KEY is empty" in refusal("serve", repository, env={"DEMUR_API_KEY": ""})


def test_the_api_key_guards_all_but_health_and_metrics(repository):
    with Server("serve", repository, env={"DEMUR_API_KEY": "sesame"}) as server:
        for path in ("/health/live", "/health/ready", "/metrics"):
            assert server.http.get(path).status_code == 200
        for header, status in [
            ("", 401),
            ("Bearer sesame", 200),
            ("Bearer sesam", 401),
            ("sesame", 401),
        ]:
            server.http.headers["authorization"] = header
            for _ in range(2):
                assert server.predict("price", [[0, 0, 0]]).status_code == status
            for path in ("/v1/models", "/v1/models/price"):
                assert server.http.get(path).status_code == status
    assert "sesame" not in server.log


@pytest.mark.parametrize("workers", [1, 2])
def test_an_interrupt_ends_the_server_quietly(repository, workers):
    with Server("serve", repository, workers=workers, command=DEMUR) as server:
        server.predict("price", [[0, 0, 0]])
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(60) == 0
    assert "Traceback" not in server.log


@pytest.mark.skipif(not shutil.which("strace"), reason="needs the program strace")
def test_the_server_connects_to_nothing(repository, tmp_path):
    trace = tmp_path / "trace"
    traced = ["strace", "-I1", "-f", "-e", "trace=connect,bind,sendto", "-o", trace]
    # strace leaves its program running when it is stopped itself.
    command = [*traced, "setpriv", "--pdeathsig", "TERM", *DEMUR]
    with Server("serve", repository, command=command) as server:
        assert server.predict("price", [[0, 0, 0]]).status_code == 200
    addressed = [line for line in trace.read_text().splitlines() if "AF_INET" in line]
    assert addressed
    assert all("bind(" in line and ("127.0.0.1" in line or '"::1"' in line) for line in addressed)


def test_telemetry_is_off_before_the_runtime_loads_and_torch_never_does(repository):
    script = """
import os, sys

class Watch:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            print(os.environ["ORT_DISABLE_TELEMETRY"], flush=True)
            os.environ["ORT_DISABLE_TELEMETRY"] = "1"

sys.meta_path.insert(0, Watch())
import demur, demur.cli.main, demur.transports.processes.launch
demur.load(sys.argv[1]).predict([[0, 0, 0]])
print("torch" in sys.modules)
"""
    command = [sys.executable, "-c", script, repository / "price"]
    printed = subprocess.check_output(command, env=environment({"ORT_DISABLE_TELEMETRY": "0"}))
    assert printed.split() == [b"1", b"False"]
