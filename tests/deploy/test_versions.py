"""What pyproject.toml allows can be installed, and works."""

import runpy
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

import demur
from support.server import Server, environment

ROOT = Path(__file__).parents[2]
FLOORS = runpy.run_path(str(Path(__file__).with_name("floors.py")))
BASE, EXTRAS = FLOORS["PROJECT"]["dependencies"], FLOORS["PROJECT"]["optional-dependencies"]
LINUX = {"sys_platform": "linux", "platform_machine": "x86_64"}
CLINIC = ROOT / "models/clinic"

# With so long an interval, another thread runs only where the GIL is given up on purpose.
_LOADS_BESIDE_A_THREAD = """
import sys, threading, time
from pathlib import Path
from demur.engine.fusion import fuse
from demur.engine.providers import Provider, open_session

graph, turns = fuse([Path(sys.argv[1]).read_bytes()] * 100), []
open_session(graph, Provider.CPU)
def count():
    while True:
        turns.append(time.sleep(0.001))
sys.setswitchinterval(1000)
threading.Thread(target=count, daemon=True).start()
turns.clear()
for _ in range(20):
    if not turns:
        open_session(graph, Provider.CPU)
print(len(turns))
"""


def needed(lines, **machine):
    requirements = map(Requirement, lines)
    return [
        requirement
        for requirement in requirements
        if not requirement.marker or requirement.marker.evaluate(machine)
    ]


@pytest.mark.parametrize("extra", [None, *EXTRAS])
def test_every_machine_gets_one_onnxruntime(extra):
    for system, processor, wheel in [
        ("linux", "x86_64", "onnxruntime-gpu"),
        ("linux", "aarch64", "onnxruntime-gpu"),
        ("win32", "AMD64", "onnxruntime-gpu"),
        ("win32", "ARM64", "onnxruntime"),
        ("darwin", "arm64", "onnxruntime"),
    ]:
        lines = BASE + EXTRAS.get(extra, [])
        requirements = needed(lines, sys_platform=system, platform_machine=processor)
        names = {requirement.name for requirement in requirements}
        assert names & {"onnxruntime", "onnxruntime-gpu"} == {wheel}, (system, processor)
        assert ("nvidia-cublas" in names) == (extra == "cuda" and wheel == "onnxruntime-gpu")


def test_the_images_pin_all_that_they_ask_for():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pairs = [line.split("==") for line in lines if not line.startswith("#")]
    pins = {canonicalize_name(name): version for name, version in pairs}
    asked = needed(BASE + EXTRAS["cuda"] + EXTRAS["grpc"] + EXTRAS["postgres"], **LINUX)
    for extra in ("cuda", "cudnn"):
        asked += needed(metadata.requires("onnxruntime-gpu"), extra=extra, **LINUX)
    for requirement in asked:
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier, requirement


@pytest.fixture(scope="module")
def oldest():
    """The Python that has the lowest versions."""
    python = Path(sys.prefix) / "floors/bin/python"
    if not python.exists():
        pytest.skip("needs the environment that `make test` builds in .venv/floors")
    return python


def output_of(*command):
    return subprocess.check_output(list(map(str, command)), text=True, env=environment())


def test_the_environment_has_the_floor_of_every_range(oldest):
    asked = needed(BASE + [line for name in FLOORS["EXTRAS"] for line in EXTRAS[name]])
    script = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"
    installed = output_of(
        oldest, "-c", script, *(requirement.name for requirement in asked)
    ).split()
    for requirement, version in zip(asked, installed, strict=True):
        floors = [
            Version(bound.version) for bound in requirement.specifier if bound.operator == ">="
        ]
        assert floors == [Version(version)], requirement


def test_the_lowest_versions_serve_with_a_journal(oldest, postgres, tmp_path):
    _, *lines = (CLINIC / "test.csv").read_text().splitlines()
    rows = [[float(cell) for cell in line.split(",")[:-1]] for line in lines]
    expected = demur.load(CLINIC, provider="cpu").predict(rows).to_dict()["predictions"]
    for journal in (f"sqlite:///{tmp_path}/journal.db", postgres.new_database()):
        options = ["--journal", journal, "--provider", "cpu", "--grpc-port", 0]
        with Server("serve", CLINIC, *options, command=[oldest, "-m", "demur"]) as server:
            reply = server.predict("clinic", rows).raise_for_status().json()
            for got, wanted in zip(reply["predictions"], expected, strict=True):
                assert (got["label"], got["decision"]) == (wanted["label"], wanted["decision"])
            outcome = {"id": reply["id"], "row": 0, "value": "benign"}
            server.http.post("/v1/models/clinic/outcomes", json={"outcomes": [outcome]})
            assert server.metric("demur_journal_rows") == len(rows)
            assert server.metric("demur_journal_outcomes") == 1
            # Large and small bodies have their own parsers, with their own exceptions.
            for some in (rows, rows[:1]):
                assert server.predict("clinic", some, id={}).status_code == 422
            for path in ("/docs", "/openapi.json", "/ui", "/v1/reviews", "/v2/models/clinic"):
                server.http.get(path).raise_for_status()


def test_the_lowest_versions_write_a_report(oldest, tmp_path):
    target = (CLINIC / "test.csv").read_text().partition("\n")[0].split(",")[-1]
    options = ["--target", target, "--report", tmp_path / "report.html"]
    output_of(oldest, "-m", "demur", "evaluate", CLINIC, CLINIC / "test.csv", *options)
    assert "<svg" in (tmp_path / "report.html").read_text()


def test_the_lowest_onnxruntime_lets_requests_run_while_a_model_loads(oldest):
    assert int(output_of(oldest, "-c", _LOADS_BESIDE_A_THREAD, CLINIC / "1/member_0.onnx")) > 0
