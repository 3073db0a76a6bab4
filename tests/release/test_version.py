"""The version stands in pyproject.toml, and everything else derives from it."""

import re
import tomllib
from importlib import metadata
from pathlib import Path

import demur
from release.surface import printed
from support.server import Server

ROOT = Path(__file__).parents[2]
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


def test_the_package_and_the_command_report_the_version():
    assert metadata.version("demur") == VERSION, "Install the package again."
    assert demur.__version__ == VERSION
    assert printed("--version") == f"demur {VERSION}\n"


def test_the_server_reports_the_version():
    with Server("serve", ROOT / "models") as server:
        assert server.http.get("/openapi.json").json()["info"]["version"] == VERSION
        assert server.http.get("/v2").json()["version"] == VERSION


def test_image_tags_name_a_build_target_and_no_version_that_could_go_stale():
    manifests = "\n".join(path.read_text() for path in (ROOT / "deploy").rglob("*.yaml"))
    tags = set(re.findall(r"(?:image: demur:|newTag: )([\w.-]+)", manifests))
    targets = set(re.findall(r"(?m)^FROM runtime AS (\w+)", (ROOT / "Dockerfile").read_text()))
    assert tags == targets
