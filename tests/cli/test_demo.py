import json
import runpy
import shlex
import subprocess
import sys
import zipfile
from itertools import pairwise
from pathlib import Path

import pytest

import demur
from support.server import Server, until

ROOT = Path(__file__).parents[2]


def decisions_of_printed_requests(server):
    until(lambda: "models/clinic/predict" in server.log)
    lines = server.log.splitlines()
    decisions = []
    for comment, line in pairwise(lines):
        if line.startswith("curl "):
            _, url, _, body = shlex.split(line)
            decisions.append(
                server.http.post(url, content=body).json()["predictions"][0]["decision"]
            )
            assert comment.startswith(f"# {decisions[-1]}:")
    return set(decisions)


def test_the_wheel_serves_the_demo_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        assert "demur/py.typed" in wheel.namelist()
        assert any(name.startswith("demur/demo_models/market/") for name in wheel.namelist())
    with Server("demo", env={"PYTHONPATH": str(tmp_path / "site")}, cwd=tmp_path) as server:
        assert decisions_of_printed_requests(server) == {
            "trade",
            "reduce",
            "human-review",
            "abstain",
        }
    assert "no trading or medical advice" in server.log


def as_rounded(shown):
    """Returns the JSON with each number standing for any that rounds to about the same."""
    if isinstance(shown, dict):
        return {key: as_rounded(value) for key, value in shown.items()}
    if isinstance(shown, list):
        return [as_rounded(value) for value in shown]
    if isinstance(shown, float):
        return pytest.approx(shown, rel=0.002, abs=0.0006)
    return shown


def test_the_first_request_in_the_readme_gets_the_reply_that_it_shows():
    readme = (ROOT / "README.md").read_text()
    request = readme[readme.index("curl ") :].partition("```")[0]
    shown = json.loads(readme.partition("```json")[2].partition("```")[0])
    with Server("demo") as server:
        _, url, _, body = shlex.split(request.replace("\\\n", ""))
        path = url.partition(":8000")[2]
        reply = server.http.post(path, content=body).json()
        assert "demur tour" in server.http.get("/v1/me").json()["banner"]
        # The README also sends people to /docs, and the demo's journal is no real one.
        example = server.http.get("/openapi.json").json()["paths"][path]["post"]["requestBody"]
        body = example["content"]["application/json"]["example"]
        assert server.http.post(path, json=body).status_code == 200
    assert reply | {"id": "..."} == as_rounded(shown)


@pytest.mark.parametrize("name", ["market", "clinic"])
def test_each_example_script_makes_its_demo(tmp_path, monkeypatch, name):
    script = ROOT / "examples" / f"{name}.py"
    # In this process, since a new one takes seconds to import torch.
    monkeypatch.syspath_prepend(script.parent)
    monkeypatch.setattr(sys, "argv", [str(script), str(tmp_path)])
    runpy.run_path(str(script), run_name="__main__")
    rebuilt, shipped = (demur.load(root / name).metadata() for root in (tmp_path, ROOT / "models"))
    for field in ("schema", "members", "head", "classes", "gate_source", "version"):
        assert rebuilt[field] == shipped[field]
