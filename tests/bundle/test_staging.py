"""A writer that is killed, or finds the disk full, leaves nothing behind."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from demur import staging
from support.commands import run

CLINIC = Path(__file__).parents[2] / "models/clinic"

_WAITING_WRITER = """
import pathlib, sys
from demur import staging
with staging.workspace(pathlib.Path(sys.argv[1])) as folder:
    (folder / "draft").write_text("half")
    print(folder.name, flush=True)
    sys.stdin.read()
    staging.publish(folder / "draft", folder.parent / "whole")
"""

# A limit on the size of files makes each write fail as on a full disk.
_WITHOUT_ROOM = """
import resource, sys
from demur.cli.main import main
resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))
for command in sys.argv[1:]:
    sys.argv = ["demur", *command.split()]
    try:
        main()
    except SystemExit as end:
        print("ENDED", end.code)
"""

WRITERS = [
    "calibrate models/clinic/1 test.csv --target diagnosis",
    "predict models/clinic/1 test.csv --out answers.csv",
    "predict models/clinic/1 test.csv --out answers.parquet",
    "promote models/clinic/1",
    "keys add ann --role read --keys keys.json",
]


def waiting_writer(folder):
    command = [sys.executable, "-c", _WAITING_WRITER, folder]
    writer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert (folder / writer.stdout.readline().strip() / "draft").exists()
    return writer


def files_in(folder):
    """The file of keys has a lock that stays."""
    return {path for path in folder.rglob("*") if path.name != ".keys.json.lock"}


@pytest.fixture
def desk(tmp_path, monkeypatch):
    shutil.copytree(CLINIC / "1", tmp_path / "models/clinic/1")
    shutil.copy(CLINIC / "test.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_sigterm_removes_the_draft_and_still_ends_the_writer(tmp_path):
    with waiting_writer(tmp_path) as writer:
        writer.terminate()
        assert writer.wait() == -signal.SIGTERM
    assert not files_in(tmp_path)


def test_the_next_writer_removes_a_dead_ones_draft_and_nothing_else(tmp_path):
    others = {".demur-draft-notes", ".demur-draft-notes.lock", f".clinic-{'0' * 32}"}
    for name in others:
        (tmp_path / name).touch()
    with waiting_writer(tmp_path) as live, waiting_writer(tmp_path) as dead:
        dead.kill()
        dead.wait()
        staging.write_file(tmp_path / "next", b"")
        live.stdin.close()
        assert live.wait() == 0
    assert {path.name for path in tmp_path.iterdir()} == {*others, "next", "whole"}


def test_a_writer_spares_another_in_its_own_process(tmp_path):
    with staging.workspace(tmp_path) as folder:
        staging.write_file(tmp_path / "next", b"")
        assert folder.exists()


@pytest.mark.parametrize("command", WRITERS)
def test_every_writer_syncs_and_clears_up_after_the_dead(desk, command, monkeypatch):
    parent = desk / {"calibrate": "models", "promote": "models/clinic"}.get(command.split()[0], "")
    before, synced, fsync = files_in(desk), set(), os.fsync
    dead = parent / f".demur-draft-{'0' * 32}"
    dead.mkdir()
    dead.with_suffix(".lock").touch()

    def noted(descriptor):
        synced.add(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", noted)
    run(*command.split())
    written = files_in(desk) - before
    assert written and not any(path.name.startswith(".") for path in written)
    assert {entry.stat().st_ino for path in written for entry in (path, path.parent)} <= synced


def test_a_full_disk_is_an_error_and_leaves_nothing(desk):
    before, commands = files_in(desk), [*WRITERS, "predict models/clinic/1 test.csv"]
    script = [sys.executable, "-B", "-c", _WITHOUT_ROOM, *commands]
    printed = subprocess.check_output(script, stderr=subprocess.STDOUT)
    endings = [line for line in printed.decode().splitlines() if line.startswith("ENDED")]
    assert len(endings) == len(commands)
    assert all("error: Can't write" in line and "too large" in line for line in endings), endings
    assert files_in(desk) == before
