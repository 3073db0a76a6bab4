"""The `demur` command."""

import errno
import io
import logging
import os
import sys
from collections import Counter
from importlib import metadata
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from demur.cli import (
    bench,
    calibrate,
    compare,
    compress,
    evaluate,
    explain,
    export,
    halt,
    inspect,
    journal,
    keys,
    limit,
    predict,
    promote,
    serve,
    thresholds,
    tour,
)
from demur.errors import DemurError, RequestError
from demur.flags import with_flags

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class _Command(TyperCommand):
    """A typer command that refuses repeated options, and words errors for a terminal."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuses a second value for an option that would keep only its last."""
        _, _, options_given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(options_given).items():
            repeats = option.multiple or getattr(option, "is_flag", False)
            if count > 1 and not repeats:
                raise RequestError(
                    f"{option.opts[0]} is given {count} times, and takes one value. Give it once."
                )
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        """Runs the command, and spells the options in any refusal as flags."""
        try:
            return super().invoke(ctx)
        except DemurError as error:
            error.args = (with_flags(str(error)),)
            raise


class _TerminalFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return with_flags(super().format(record))


app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    serve.demo,
    tour.tour,
    export.train,
    export.export,
    compress.compress,
    calibrate.calibrate,
    thresholds.thresholds,
    evaluate.evaluate,
    serve.serve,
    promote.promote,
    compare.compare,
    halt.halt,
    halt.resume,
    limit.limit,
    explain.explain,
    predict.predict,
    inspect.inspect,
    bench.bench,
):
    app.command(cls=_Command)(command)
for name, group in (("journal", journal.app), ("keys", keys.app)):
    for subcommand in group.registered_commands:
        subcommand.cls = _Command
    app.add_typer(group, name=name)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"demur {metadata.version('demur')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Serves deep ensembles, and knows when to hold back."""


def _log_to_terminal() -> None:
    logging.addLevelName(logging.WARNING, "warning")
    logging.addLevelName(logging.INFO, "note")
    handler = logging.StreamHandler()
    handler.setFormatter(_TerminalFormatter("%(levelname)s: %(message)s"))
    logging.basicConfig(handlers=[handler])
    for package in ("demur", "demur_export"):
        logging.getLogger(package).setLevel(logging.INFO)


def main() -> None:
    """Runs the command line. An error that the user can mend ends it with one line."""
    # numpy's own pool counts the host's cores, and its idle threads spin beside the members'.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack a name's letters
    _log_to_terminal()
    try:
        app(prog_name="demur")
    except DemurError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        if error.errno in _NO_ROOM:
            sys.exit(f"error: Can't write {error.filename or 'the output'}: {error.strerror}.")
        if error.filename is None:
            raise
        sys.exit(f"error: Can't use {error.filename}: {error.strerror}.")
