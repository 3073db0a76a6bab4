"""Starts `demur` as a fork of a process that has done the imports, most of a start's cost.

It is a real process, with its own signals, files and exit status. Only how the interpreter starts
and ends is left out. A server's workers are forked likewise, and so are its siblings.
"""

import contextlib
import functools
import gc
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
from dataclasses import dataclass
from multiprocessing import forkserver
from pathlib import Path

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        *("alembic.command", "sqlalchemy.dialects.postgresql", "sqlalchemy.dialects.sqlite"),
        *("fastapi", "fastapi_offline", "pydantic.v1", "typer", "uvicorn", "uvloop"),
        *("msgspec", "onnx", "onnxruntime", "prometheus_client", "psycopg", "scipy.special"),
        *(
            "demur.cli.main",
            "demur.transports.processes.launch",
            "demur.transports.processes.worker",
        ),
        *("demur.transports.http.journal", "demur.server.recorder"),
        __name__,
    ]
)


@dataclass(frozen=True)
class _Surroundings:
    """What a new process would inherit, and a fork of the fork server doesn't."""

    env: dict[str, str]
    stdout: Path
    stderr: Path

    def enter(self):
        gc.freeze()  # a collection would copy every page that holds an imported object
        for descriptor, path in ((1, self.stdout), (2, self.stderr)):
            with path.open("ab") as file:
                os.dup2(file.fileno(), descriptor)
        os.environ.clear()
        os.environ.update(self.env)


class Forked:
    """As much of subprocess.Popen as the tests use. Its output is appended to two files."""

    def __init__(self, arguments, env, stdout, stderr):
        surroundings = _Surroundings(env, stdout, stderr)
        self._process = _context.Process(target=_run_command, args=(surroundings, arguments))
        self._process.start()
        self.pid = self._process.pid
        self._stdout = stdout

    def workers(self):
        """The ids of the other forks that write to its output."""
        pids = []
        for pid in children_of(forkserver._forkserver._forkserver_pid):
            with contextlib.suppress(OSError):  # it has just died
                if pid != self.pid and self._stdout.samefile(f"/proc/{pid}/fd/1"):
                    pids.append(pid)
        return pids

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("demur", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):  # it has just died
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def children_of(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def _run_command(surroundings, arguments):
    surroundings.enter()
    # This process can reach the fork server that it came from, but would start one of its own.
    forkserver._forkserver.ensure_running = lambda: None
    spawning = multiprocessing.get_context("spawn")
    spawning.Process = functools.partial(_worker_process, surroundings)
    sys.argv = ["demur", *arguments]
    runpy.run_module("demur", run_name="__main__")


def _worker_process(surroundings, target, args):
    """As with a spawned process, it gets only what is pickled for it."""
    return _context.Process(target=_run_worker, args=(surroundings, target, args))


def _run_worker(surroundings, target, args):
    surroundings.enter()
    target(*args)
