"""Runs the real `demur` command, as a server or to its end."""

import contextlib
import os
import re
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from .forked import Forked, children_of  # relative, because a benchmark imports this file too

DEMUR = [sys.executable, "-m", "demur"]
PATIENCE_S = 60
# For `verify`. Each httpx client would otherwise spend 40 ms loading every authority's certificate.
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def environment(extra=None):
    kept = {name: value for name, value in os.environ.items() if not name.startswith("DEMUR_")}
    return kept | (extra or {})


def afresh(*arguments, env=None):
    """As `demur`, in a new interpreter."""
    return subprocess.run(
        [*DEMUR, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=environment(env),
        timeout=4 * PATIENCE_S,
    )


def demur(*arguments, env=None):
    """Runs the command to its end, in a process that is forked to save time."""
    with tempfile.TemporaryDirectory() as folder:
        out, err = Path(folder, "out"), Path(folder, "err")
        process = Forked(list(map(str, arguments)), environment(env), out, err)
        try:
            status = process.wait(4 * PATIENCE_S)
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, status, out.read_text(), err.read_text())


def refusal(*arguments, env=None, start=demur):
    """The one line with which the command fails."""
    done = start(*arguments, env=env)
    assert done.returncode != 0, done.stdout
    assert "Traceback" not in done.stderr
    assert done.stdout == ""
    return done.stderr.strip().splitlines()[-1]


def until(condition, patience_s=PATIENCE_S):
    start = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - start
        assert waited < patience_s, "it never happened"
        # Asking often would take the processor from what is awaited.
        time.sleep(min(0.02 + waited / 20, 0.5))
    return result


class Server:
    """A context manager. The server picks its own port, so that tests can't collide.

    It is forked, unless it has a `command`. Give `command=DEMUR` for new interpreters, where the
    test is about how the server or a worker starts or ends, or `env` is for Python itself.
    """

    def __init__(self, *arguments, env=None, command=None, workers=1, cwd=None):
        self._directory = tempfile.TemporaryDirectory()
        self._log = Path(self._directory.name) / "log"
        self._log.touch()
        arguments = list(map(str, arguments))
        env = environment({"DEMUR_PORT": "0", "DEMUR_WORKERS": str(workers)} | (env or {}))
        if command or cwd:
            command = [*map(str, command or DEMUR), *arguments]
            with self._log.open("w") as log:
                self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=cwd, env=env)
        else:
            self.process = Forked(arguments, env, self._log, self._log)

    def __enter__(self):
        try:
            self.url = until(self._announced)[1]
        except BaseException:
            self.process.kill()
            self.process.wait(PATIENCE_S)
            self._directory.cleanup()
            raise
        self.port = int(self.url.rpartition(":")[2])
        self.http = httpx.Client(base_url=self.url, timeout=PATIENCE_S, trust_env=False, verify=TLS)
        return self

    def __exit__(self, *exception):
        self.http.close()
        self.process.terminate()
        self.process.wait(PATIENCE_S)
        self._final = self.log
        self._directory.cleanup()

    @property
    def log(self):
        return self._log.read_text() if self._log.exists() else self._final

    def _announced(self):
        assert self.process.poll() is None, self.log
        return re.search(r" at (https?://\S+) with", self.log)

    def predict(self, model, rows, **options):
        return self.http.post(f"/v1/models/{model}/predict", json={"instances": rows, **options})

    def workers(self):
        """Their process ids. A lone worker is the server's own process."""
        if isinstance(self.process, Forked):
            pids = self.process.workers()
        else:
            pids = _spawned_by(self.process.pid)
        return pids or [self.process.pid]

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE_S)

    def metric(self, name, **labels):
        """Summed over the series that have these labels, on a connection of its own."""
        text = self.http.get("/metrics", headers={"connection": "close"}).text
        return sum(sample.value for sample in samples(text, name, **labels))


def _spawned_by(parent):
    pids = []
    for pid in children_of(parent):
        with contextlib.suppress(OSError):  # it has just died
            if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes():
                pids.append(pid)
    return pids


def samples(text, name, **labels):
    return [
        sample
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    ]


def raw_request(model, body, length=None, headers="", host="localhost"):
    size = len(body) if length is None else length
    head = f"POST /v1/models/{model}/predict HTTP/1.1\r\nHost: {host}\r\n"
    return f"{head}Content-Length: {size}\r\n{headers}\r\n".encode() + body


def read_reply(file):
    """The status and body of the next reply in a socket's file. It must come whole."""

    def next_line():
        line = file.readline()
        if not line.endswith(b"\r\n"):
            raise ConnectionError("the connection closed before the reply's head had come")
        return line.lower()

    status = int(next_line().split()[1])
    length = 0
    for line in iter(next_line, b"\r\n"):
        if line.startswith(b"content-length:"):
            length = int(line.partition(b":")[2])
    body = file.read(length)
    if len(body) < length:
        raise ConnectionError("the connection closed before the reply's body had come")
    return status, body
