"""Where the tour plays: a temporary folder, a server of its own, the terminal and the page."""

import contextlib
import io
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import httpx
import typer

from demur.errors import DemurError

JOURNAL = "sqlite:///journal.db"

_HOST = "127.0.0.1"
_BANNER = Path("banner.txt")
_LOG = Path("server.log")
_PATIENCE_S = 120
_WIDTH = 88


class Stage:
    """Tells the tour's steps, and runs their commands in the open."""

    def __init__(self, run_command: Callable[[list[str]], None], port: int, pauses: bool) -> None:
        self.url = f"http://{_HOST}:{port}"
        self._run_command = run_command
        self._port = port
        self._pauses = pauses
        self._server: subprocess.Popen[bytes] | None = None
        self._heading = ""
        # Not through any proxy that the environment names.
        self._http = httpx.Client(base_url=self.url, timeout=_PATIENCE_S, trust_env=False)

    def begin(self, heading: str, text: str) -> None:
        """Opens a step, in the terminal and on the page."""
        self._heading = heading
        typer.secho(f"\n{heading}", bold=True)
        self.say(text)
        self._show_on_page(text)

    def end(self, text: str, page: str, prompt: str = "Press Enter for the next step.") -> None:
        """Says what to look at on a `page` of the server, and gives the time to do so."""
        self._show_on_page(f"{text} {prompt.replace('Enter', 'Enter in the terminal')}")
        print()
        self.say(text)
        print(f"{self.url}/ui#{page}", flush=True)
        if self._pauses:
            typer.secho(prompt, dim=True)
            sys.stdin.readline()

    def say(self, text: str) -> None:
        print(textwrap.fill(text, _WIDTH, break_on_hyphens=False), flush=True)

    def _show_on_page(self, text: str) -> None:
        draft = _BANNER.with_suffix(".new")
        draft.write_text(f"Simulated data. {self._heading}\n{text}", encoding="utf-8")
        draft.replace(_BANNER)

    def run(self, line: str, only: tuple[str, ...] = (), start: str = "") -> None:
        """Prints a `demur` command as a person would type it, and runs it.

        Of a long output, it shows `only` the lines that begin with one of these words, or those
        from the line `start` on.
        """
        typer.secho(f"\n$ demur {line}", fg="cyan")
        lines = self.output_of(line).splitlines()
        shown = lines[lines.index(start) :] if start else lines
        if only:
            shown = [printed for printed in shown if printed.startswith(only)]
        print("\n".join(shown), flush=True)
        if len(shown) < len(lines):
            typer.secho(f"({len(lines) - len(shown)} lines left out)", dim=True)

    def output_of(self, line: str) -> str:
        """Runs a `demur` command, and shows nothing of it."""
        arguments = []
        for word in shlex.split(line):
            arguments += sorted(map(str, Path().glob(word))) if "*" in word else [word]
        with contextlib.redirect_stdout(io.StringIO()) as output:
            self._run_command(arguments)
        return output.getvalue()

    def serve(self) -> None:
        line = f"serve models --journal {JOURNAL} --port {self._port} --banner {_BANNER}"
        typer.secho(f"\n$ demur {line} &", fg="cyan")
        command = [sys.executable, "-m", "demur", *line.split()]
        small = {"DEMUR_WORKERS": "1", "DEMUR_PROVIDER": "cpu"}
        with _LOG.open("w") as log:
            self._server = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=os.environ | small
            )
        # From its log, since whatever answers on the port could be another server.
        deadline = time.monotonic() + _PATIENCE_S
        while f"Ready at {self.url}" not in (logged := _LOG.read_text(errors="replace")):
            if self._server.poll() is not None or time.monotonic() > deadline:
                raise DemurError(f"The tour's server didn't start. {logged.strip()}")
            time.sleep(0.05)

    def call(self, path: str, body: object = None) -> Any:
        """Gets a route of the server, or posts a body to it, and returns the reply."""
        try:
            reply = self._http.request("GET" if body is None else "POST", f"/v1/{path}", json=body)
        except httpx.HTTPError as error:
            raise DemurError(f"The tour's server can't be reached: {error}") from error
        if reply.is_error:
            raise DemurError(f"The tour's server refused /v1/{path}: {reply.text}")
        return reply.json()

    def close(self) -> None:
        self._http.close()
        if self._server:
            self._server.terminate()
            self._server.wait()


@contextlib.contextmanager
def staged(run_command: Callable[[list[str]], None], port: int, pauses: bool) -> Iterator[Stage]:
    """Gives a stage, and leaves nothing of it behind, however the tour ends."""
    # They would lead the commands to the user's own journal, models or keys.
    for name in [name for name in os.environ if name.startswith("DEMUR_")]:
        del os.environ[name]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    with (
        tempfile.TemporaryDirectory(prefix="demur-tour-") as folder,
        contextlib.chdir(folder),
        contextlib.closing(Stage(run_command, port or _free_port(), pauses)) as stage,
    ):
        yield stage


def _free_port() -> int:
    with socket.create_server((_HOST, 0)) as probe:
        return int(probe.getsockname()[1])
