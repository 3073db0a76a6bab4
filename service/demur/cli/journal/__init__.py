"""`demur journal`."""

from typer import Typer

from demur.cli.journal import records, removal, status

app = Typer(help="Read and keep a journal.", no_args_is_help=True, rich_markup_mode=None)
for command in (
    status.status,
    records.outcomes,
    records.export,
    records.replay,
    records.reset,
    removal.prune,
    removal.erase,
    removal.compact,
):
    app.command()(command)
