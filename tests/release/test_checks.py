"""Keeps the ways of running the checks in step, since .ci/run doesn't run them all."""

import re
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
MAKEFILE = (ROOT / "Makefile").read_text().replace("\\\n", "")


def test_every_test_that_make_quick_names_exists():
    paths = re.search(r"(?m)^QUICK_TESTS = (.+)$", MAKEFILE)[1].split()
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_pre_commit_runs_the_tools_of_make_lint():
    (repository,) = yaml.safe_load((ROOT / ".pre-commit-config.yaml").read_text())["repos"]
    entries = "\n".join(hook["entry"] for hook in repository["hooks"])
    recipe = re.search(r"(?m)^lint:.*\n((?:\t.*\n)+)", MAKEFILE)[1]
    tool = r"([\w-]+(?: check| format)?)"
    linters = set(re.findall(rf"\$\(BIN\)/{tool}", recipe))
    assert len(linters) > 1
    assert set(re.findall(rf"\.venv/bin/{tool}", entries)) == linters
