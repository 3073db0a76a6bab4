"""A journal that is years old in seconds, and a meter of the work that its database does."""

import contextlib

import numpy as np
import sqlalchemy as sa

from demur.core.confinement import Confinement
from demur.journal import audit_search, halts, replay, versions
from demur.journal.audit import Action
from demur.journal.confined import status as confined_status
from demur.journal.feedback import drifts, outcomes, resets, status
from demur.journal.feedback.matching import Outcome
from demur.journal.removal import erase, prune
from demur.journal.reviews import cases, queue, verdicts
from demur.journal.storage import driver, sql_tables
from demur.journal.storage.database import Database
from demur.journal.times import Period
from demur.people import SERVER

from . import labelled, panels

_ROWS_READ = (
    "SELECT coalesce(sum(pg_stat_get_xact_tuples_returned(oid)), 0)::int8 FROM pg_class "
    "WHERE relnamespace = 'public'::regnamespace",
    (),
)
_STEPS_AT_ONCE = 10
_LONE_REQUESTS = 10


class Metered(Database):
    """Notes each transaction's work: SQLite's steps, or the rows that PostgreSQL read."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.work = []

    @contextlib.contextmanager
    def transaction_after(self, *opening, **options):
        if self.sqlite:
            ticks = []
            with super().transaction_after(**options) as (connection, _):
                raw = driver.driver_of(connection)
                raw.set_progress_handler(lambda: ticks.append(None), _STEPS_AT_ONCE)
                try:
                    yield connection, [driver.run(connection, *statement) for statement in opening]
                finally:
                    self.work.append(len(ticks) * _STEPS_AT_ONCE)
            return
        with super().transaction_after(_ROWS_READ, *opening, **options) as (connection, results):
            before, *opening_results = results
            try:
                yield connection, opening_results
            finally:
                self.work.append(driver.run(connection, *_ROWS_READ)[0][0] - before[0][0])

    def run_last(self, connection, statements):
        """Leaves the transaction open, so that its work can still be read."""
        self.run_together(connection, statements)


class Desk:
    """A model that is asked about the same symbols each day, and a quiet one beside it."""

    def __init__(self, journal, model, quiet, symbols):
        self.journal = journal
        self.database = journal.database
        self.symbols = symbols
        self.model = model
        self.name = model.parent.name
        self.quiet = quiet.parent.name
        journal.promote(quiet)
        journal.ask(np.zeros((1, 3)), ())
        journal.promote(model)

    def contexts(self, day):
        (date,) = panels.dates(1, day).tolist()
        return [
            {"desk": "A", "symbol": f"S{number}", "date": date} for number in range(self.symbols)
        ]

    def ask(self, day):
        """Most symbols come in one request, and some alone."""
        rows = labelled.class_rows(self.symbols)[labelled.FEATURES]
        contexts = self.contexts(day)
        for row in range(_LONE_REQUESTS):
            self.journal.ask(rows.to_numpy()[[row]], [contexts[row]], f"{day}-{row}")
        rest = slice(_LONE_REQUESTS, None)
        self.journal.ask(rows.to_numpy()[rest], contexts[rest], str(day))

    def tell(self, day, which=slice(None), order=iter):
        truths = labelled.class_rows(self.symbols).y[which]
        given = [
            Outcome(value=truth, where=dict(order(context.items())))
            for truth, context in zip(truths, self.contexts(day)[which], strict=True)
        ]
        assert outcomes.record(self.database, self.name, given, SERVER)["recorded"] == len(given)

    def amend(self, day):
        for value in ("yes", "no"):
            amendment = Outcome(str(day), value, row=0, amend=True, why="a correction")
            outcomes.record(self.database, self.name, [amendment], SERVER)

    def review(self):
        for case in queue.page(self.database, queue.CaseSearch(self.name, limit=self.symbols))[
            "reviews"
        ]:
            verdict = verdicts.Resolution(case["id"], "reject", case["row"])
            verdicts.resolve(self.database, self.name, verdict, SERVER)

    def begin(self, copies, months):
        """Lives one day, and copies all that the journal holds of it, under other dates."""
        self.ask(0)
        self.tell(0)
        self.amend(0)
        self.review()
        with self.database.transaction() as connection:
            times = sa.select(sa.func.max(sql_tables.answers.c.time))
            self.first_evening = connection.scalar(times) + 1e-6
            for statement in copying(connection, self.journal.version, copies, months):
                connection.exec_driver_sql(statement)

    def daily_work(self, day):
        """By name, all that is done with a journal in the course of a day."""
        database = self.database
        name = self.name
        version = self.journal.version
        one = self.contexts(day)[-1]
        today = {"date": self.contexts(day)[0]["date"]}
        site = Confinement(where={"desk": "A", "symbol": "S1"})
        no_site = Confinement(where={"desk": "B"})

        def search(**options):
            return lambda: queue.page(database, queue.CaseSearch(name, limit=5, **options))

        def trail(model, *actions, **options):
            search = audit_search.EventSearch(model, 5, actions, **options)
            return lambda: audit_search.page(database, search)

        def halt(model, where):
            halts.halt(database, model, where, SERVER, "a drill")
            halts.report(database, model, where)
            halts.resume(database, model, where, SERVER, "a drill")

        def one_case():
            case = queue.page(database, queue.CaseSearch(name, limit=1))["reviews"][0]
            cases.find(database, name, case["id"], case["row"])

        return {
            "predict": lambda: self.ask(day),
            "retry": lambda: self.ask(day),
            "a lone outcome": lambda: self.tell(day, slice(-1, None)),
            "outcomes": lambda: self.tell(day, slice(0, -1, 2)),
            "outcomes with the keys reversed": lambda: self.tell(day, slice(1, -1, 2), reversed),
            "an amendment by id": lambda: self.amend(day),
            "readiness": lambda: versions.probe(database, writing=True, key=version.key),
            "status": lambda: status.of_version(database, version),
            "overview": lambda: status.overview(database, [version], hours=24),
            "open cases": search(),
            "resolved cases": search(status="resolved", newest_first=True),
            "a symbol's cases": search(status="all", where=today | {"symbol": "S1"}),
            "a word's cases": search(status="all", text="A"),
            "one case": one_case,
            "verdicts": self.review,
            "new verdicts": lambda: verdicts.since(database, self.quiet, after=0, limit=5),
            "the whole trail": trail(None, newest_first=True),
            "a quiet model's trail": trail(self.quiet, newest_first=True),
            "a model's trips": trail(name, Action.TRIP),
            "a rare person's trail": trail(name, who="nobody", newest_first=True),
            "a person's halts": trail(None, Action.HALT, who="Server"),
            "the next hour's trail": trail(name, period=Period(since=self.first_evening + 3600)),
            "a site's trail": trail(name, confinement=site),
            "a site's new verdicts": lambda: verdicts.since(database, name, 0, 5, no_site),
            "a site's cases": search(status="all", confinement=no_site),
            "a site's overview": lambda: confined_status.overview(database, [version], 24, no_site),
            "last year's trail": trail(None, period=Period(before=1e9), newest_first=True),
            "all halts": trail(None, Action.HALT),
            "a halt": lambda: halt(name, {"symbol": "S1"}),
            "a misspelt halt of a quiet model": lambda: halt(self.quiet, {"symbl": "S1"}),
            "a reset": lambda: resets.reset(database, version, resets.ResetRequest(SERVER, "x")),
            "a reset of drift": lambda: drifts.reset(database, version, SERVER, "x"),
            "a promotion": lambda: self.journal.promote(self.model),
            "replay": lambda: replay.replay(database, self.model, str(day)),
            "erase": lambda: erase.erase(database, None, one, SERVER, "", dry_run=False),
            "erase nobody": lambda: erase.erase(database, None, {"symbol": "?"}, SERVER, "", False),
            "prune": lambda: prune.prune(database, self.first_evening, SERVER, "", dry_run=False),
        }


def copying(connection, version, copies, months):
    """Statements that copy a model's day so many times, and its version once for each month."""
    answers, events, amendments = (
        connection.exec_driver_sql(f"SELECT max(key) FROM {table}").scalar()
        for table in ("answers", "events", "amendments")
    )
    of_this_model = (
        f"answer IN (SELECT key FROM answers WHERE model = '{version.model}' AND key <= {answers})"
    )
    moved = {"answer": f"answer + n * {answers}"}
    text = "CAST({} AS BLOB)"
    if connection.dialect.name != "sqlite":
        text = "convert_to({}, 'UTF8')"

    def copy(table, which, count=copies, **changed):
        names = [f'"{name}"' for name in sql_tables.metadata.tables[table].c.keys()]  # noqa: SIM118
        values = ", ".join(changed.get(name.strip('"'), name) for name in names)
        numbers = f"copy(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copy WHERE n < {count})"
        day = f"day AS MATERIALIZED (SELECT * FROM {table} WHERE {which})"
        return (
            f"WITH RECURSIVE {numbers}, {day} "
            f"INSERT INTO {table} ({', '.join(names)}) SELECT {values} FROM copy CROSS JOIN day"
        )

    yield copy(
        "versions",
        f"key = {version.key}",
        months,
        key="key + n",
        version="CAST(100 + n AS TEXT)",
        reviews_open="0",
    )
    yield copy(
        "answers",
        f"model = '{version.model}'",
        key=f"key + n * {answers}",
        id=text.format("'copy ' || n || ' of ' || key"),
        time="(SELECT max(time) FROM day) + n * 1e-5",
    )
    other_date = "CASE WHEN name = 'date' THEN n ELSE term END"
    yield copy("contexts", of_this_model, term=other_date, **moved)
    is_date = "term IN (SELECT term FROM contexts WHERE name = 'date' AND answer <= {})"
    yield copy("case_terms", f"{of_this_model} AND NOT {is_date.format(answers)}", **moved)
    yield copy("outcomes", of_this_model, **moved)
    yield copy("amendments", of_this_model, key=f"key + n * {amendments}", **moved)
    yield copy("reviews", of_this_model, **moved)
    yield copy("events", "action IN ('verdict', 'amend-outcome')", key=f"key + n * {events}")
    yield copy("event_terms", of_this_model, event=f"event + n * {events}", **moved)
    yield copy("remarks", of_this_model, event=f"event + n * {events}", **moved)
    if connection.dialect.name != "sqlite":
        for table in ("versions", "answers", "events", "amendments"):
            yield f"SELECT setval('{table}_key_seq', (SELECT max(key) FROM {table}))"
