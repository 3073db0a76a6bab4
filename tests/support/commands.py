"""Runs a `demur` command in this process, which spares a second of imports each time."""

import contextlib
import io
import json

import typer

from demur.cli.main import app

# Calling `app` would build every command anew each time.
_COMMANDS = typer.main.get_command(app)


def run(*arguments):
    """Its standard output. A refusal raises DemurError."""
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")) as output:
        _COMMANDS(list(map(str, arguments)), standalone_mode=False)
    output.seek(0)
    return output.read()


def run_json(*arguments):
    return json.loads(run(*arguments, "--json"))
