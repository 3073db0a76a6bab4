"""Starts `demur` as a fork of a process that has done the imports, most of a start's cost.

It is a real process, with its own signals, files and exit status. Only how the interpreter starts
and ends is left out.
"""

import contextlib
import gc
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        *("alembic.command", "sqlalchemy.dialects.postgresql", "sqlalchemy.dialects.sqlite"),
        *("fastapi", "fastapi_offline", "pydantic.v1", "typer", "uvicorn"),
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


class Forked:
    """As much of subprocess.Popen as the tests use. Its output is appended to two files."""

    def __init__(self, arguments, env, stdout, stderr):
        self._process = _context.Process(target=_main, args=(arguments, env, stdout, stderr))
        self._process.start()
        self.pid = self._process.pid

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


def _main(arguments, env, stdout, stderr):
    gc.freeze()  # a collection would copy every page that holds an imported object
    for descriptor, path in ((1, stdout), (2, stderr)):
        with path.open("ab") as file:
            os.dup2(file.fileno(), descriptor)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["demur", *arguments]
    runpy.run_module("demur", run_name="__main__")
