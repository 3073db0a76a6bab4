"""Empty journals in either database, for the benchmarks that measure both."""

import argparse
import contextlib
import tempfile
from collections.abc import Callable, Iterator

from tests.support.postgres import Postgres

NAMES = {"sqlite": "SQLite", "postgres": "PostgreSQL"}


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--database", nargs="+", choices=NAMES, default=list(NAMES))


@contextlib.contextmanager
def of_kind(kind: str) -> Iterator[Callable[[], str]]:
    """Yields a function that gives the URL of a new journal. All are deleted at the end."""
    if kind == "postgres":
        with Postgres() as postgres:
            yield postgres.new_database
    else:
        with tempfile.TemporaryDirectory() as folder:
            yield lambda: f"sqlite:///{tempfile.mkdtemp(dir=folder)}/journal.db"
