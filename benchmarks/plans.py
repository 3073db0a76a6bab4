"""The work and plans of a day's queries, at ten million rows. Run: python -m benchmarks.plans"""

import argparse
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import sqlalchemy as sa
from benchmarks import harness, journals
from tests.support import history, labelled, panels
from tests.support.journal import LocalJournal

from demur.journal.storage import driver
from demur.journal.storage.database import Database

_SYMBOLS = 1000
_YOUNG_DAYS = 100
_MONTHS = 60
# The tables that grow with every day.
_LONG = "answers|contexts|outcomes|reviews|case_terms|events|remarks|amendments|own|other"
_WHOLE_TABLE = re.compile(rf"(SCAN|Seq Scan on) ({_LONG})\b")
_LITERAL = re.compile(r"x?'[^']*'|-?\b\d[\d.e+-]*|\$\d+(::\w+)?|NULL")
_REPEATED = re.compile(r"(\?|\([?, ]+\))(, \1)+")


@dataclass
class Day:
    work: dict[str, int] = field(default_factory=dict)
    plans: dict[str, str] = field(default_factory=dict)  # by task, and statement without values


def _trace(database: Database) -> list[str]:
    """Fills with SQLite's statements, or with PostgreSQL's statements and their plans."""
    traced: list[str] = []

    @sa.event.listens_for(database._engine, "connect")
    def listen(connection, _) -> None:
        if database.sqlite:
            connection.set_trace_callback(traced.append)
            return
        connection.add_notice_handler(lambda notice: traced.append(notice.message_primary))
        connection.execute(
            "LOAD 'auto_explain'; SET auto_explain.log_min_duration = 0; "
            "SET auto_explain.log_level = notice"
        )

    database.close()  # so that every connection is new
    return traced


def _with_plan(database: Database, entry: str) -> tuple[str, str]:
    if not database.sqlite:
        text = entry.partition("Query Text: ")[2]
        first_step = re.search(r"^.*\(cost=", text, re.MULTILINE)
        return text[: first_step.start()], text[first_step.start() :]
    with database.transaction() as connection:
        steps = driver.run(connection, f"EXPLAIN QUERY PLAN {entry}", ())
    return entry, "\n".join(dict.fromkeys(step[-1] for step in steps))


def a_day(url: str, bundles: tuple[Path, Path], age_days: int) -> Day:
    day = Day()
    with LocalJournal(url, history.Metered) as journal:
        database = journal.database
        desk = history.Desk(journal, *bundles, _SYMBOLS)
        desk.begin(age_days, _MONTHS)
        if not database.sqlite:
            with database.transaction() as connection:
                connection.exec_driver_sql("ANALYZE")  # as autovacuum would have by now
        database.identity = None  # SQLite's log is replaced once no connection is left
        traced = _trace(database)
        for name, do in desk.daily_work(day=1).items():
            database.work.clear()
            do()
            day.work[name] = sum(database.work)
            for entry in list(traced):
                if re.match(r"\s*(SELECT|WITH|INSERT|UPDATE|DELETE|duration)", entry):
                    statement, plan = _with_plan(database, entry)
                    statement = _REPEATED.sub(r"\1", _LITERAL.sub("?", " ".join(statement.split())))
                    day.plans.setdefault(f"{name}: {statement}", plan)
            traced.clear()
    return day


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=10_000)
    parser.add_argument("--plans", type=Path, help="A folder in which to write every plan.")
    journals.add_option(parser)
    options = parser.parse_args()
    for kind in options.database:
        with tempfile.TemporaryDirectory() as folder, journals.of_kind(kind) as new_journal:
            desk, quiet = Path(folder, "desk"), Path(folder, "quiet")
            bundles = panels.by_day(desk), labelled.ungated(quiet) / "1"
            young, old = (
                a_day(new_journal(), bundles, days) for days in (_YOUNG_DAYS, options.days)
            )
        header = ["Task", *(f"{days * _SYMBOLS:,} rows" for days in (_YOUNG_DAYS, options.days))]
        lines = [[name, f"{young.work[name]:,}", f"{old.work[name]:,}"] for name in old.work]
        print(f"{kind}\n\n{harness.table(header, lines)}\n")
        scans = {query: plan for query, plan in old.plans.items() if _WHOLE_TABLE.search(plan)}
        print(f"Of {len(old.plans):,} plans, {len(scans)} scan a table that grows.\n")
        print(_listed(scans))
        if options.plans:
            (options.plans / f"{kind}.txt").write_text(_listed(old.plans))


def _listed(plans: dict[str, str]) -> str:
    return "".join(f"{query}\n{plan}\n\n" for query, plan in plans.items())


if __name__ == "__main__":
    main()
