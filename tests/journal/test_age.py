"""What a day costs doesn't depend on the journal's age. Work is counted, and never timed."""

from urllib.parse import quote

import numpy as np
import psycopg
import pytest

from demur.errors import DemurError
from demur.journal import context_search, versions
from demur.journal.feedback import outcomes
from demur.journal.feedback.matching import Outcome
from demur.journal.removal import prune
from demur.journal.storage import sql_tables
from demur.people import SERVER
from support import history, labelled, panels
from support.journal import LocalJournal

SYMBOLS, MONTHS = 60, 40


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    root = tmp_path_factory.mktemp("age")
    return panels.by_day(root / "desk"), labelled.ungated(root / "quiet") / "1"


def work_of_a_day(url, bundles, days):
    with LocalJournal(url, history.Metered) as journal:
        if not journal.database.sqlite:
            # Plans would change whenever autovacuum happened to come by.
            with journal.database.transaction() as connection:
                for table in sql_tables.metadata.tables:
                    connection.exec_driver_sql(
                        f"ALTER TABLE {table} SET (autovacuum_enabled = off)"
                    )
        desk = history.Desk(journal, *bundles, SYMBOLS)
        work = {}
        desk.begin(days, MONTHS)
        for name, do in desk.daily_work(day=1).items():
            journal.database.work.clear()
            do()
            work[name] = sum(journal.database.work)
    return work


def test_no_daily_work_grows_with_the_rows_answers_cases_or_events(new_journal, bundles):
    young, old = (work_of_a_day(new_journal(), bundles, days) for days in (100, 300))
    assert sum(young.values()) > 0
    grown = {name: (young[name], old[name]) for name in old if old[name] > 1.2 * young[name] + 100}
    assert grown == {}


def test_pruning_reads_each_old_answer_once(bundles, tmp_path, monkeypatch):
    monkeypatch.setattr(prune, "_AT_ONCE", 10)
    with LocalJournal(f"sqlite:///{tmp_path}/j.db", history.Metered) as journal:
        history.Desk(journal, *bundles, SYMBOLS).begin(copies=20, months=1)
        work = journal.database.work
        work.clear()
        assert prune.prune(journal.database, 1e11, SERVER, "", dry_run=True).answers > 200
    half = len(work) // 2
    assert sum(work[half:]) < 1.1 * sum(work[:half])


def test_postgres_neither_compiles_a_lookup_nor_starts_workers_for_it(postgres):
    """It does both once a table is large, which these settings stand for."""
    url = postgres.new_database()
    explain = "EXPLAIN SELECT count(*) FROM contexts"
    eager = [
        "jit_above_cost",
        "parallel_setup_cost",
        "parallel_tuple_cost",
        "min_parallel_table_scan_size",
    ]
    url += "?options=" + quote(" ".join(f"-c {setting}=0" for setting in eager))
    with LocalJournal(url) as journal, journal.database.transaction() as connection:
        plan = " ".join(connection.exec_driver_sql(explain).scalars())
    with psycopg.connect(url) as connection:
        assert "Gather" in str(connection.execute(explain).fetchall())
    assert "Gather" not in plan and "JIT" not in plan


def test_a_days_work_reads_no_manifest_of_an_earlier_version(bundles, tmp_path):
    with LocalJournal(f"sqlite:///{tmp_path}/j.db") as journal:
        desk = history.Desk(journal, *bundles, SYMBOLS)
        desk.begin(copies=1, months=MONTHS)
        with journal.database.transaction() as connection:
            connection.exec_driver_sql("UPDATE versions SET manifest = x'00' WHERE key > 2")
            with pytest.raises(ValueError, match="Manifest"):
                versions.versions_of(connection, "desk")
        for name, do in desk.daily_work(day=1).items():
            if name != "erase":  # which asks each version how it groups its rows
                do()


def test_rows_are_found_as_by_reading_them_all(new_journal, bundles):
    """Days come again and out of order, so that terms overlap in every way."""
    random = np.random.default_rng(0)

    def context(keys):
        return {key: int(random.integers(12 if key == "symbol" else 4)) for key in keys}

    with LocalJournal(new_journal()) as journal:
        journal.promote(bundles[1])
        sent = {}
        for answer in range(1, 31):
            day = {"day": answer // 4 + int(random.integers(3))}
            contexts = [day | context(["symbol", "site"][: random.integers(3)]) for _ in range(20)]
            journal.ask(np.zeros((20, 3)), contexts)
            sent |= {(answer, row): row_context for row, row_context in enumerate(contexts)}
        searches = [
            context_search.ContextSearch(
                context(random.permutation(["day", "symbol", "site"])[:keys]), answer
            )
            for keys in (1, 2, 3)
            for answer in (None, None, None, 2, 9) * 10
        ]
        with journal.database.transaction() as connection:
            results = context_search.find(connection, "quiet", searches, most=1000)
        for search, places in zip(searches, results, strict=True):
            holding = [
                place
                for place, row_context in sent.items()
                if row_context.items() >= search.where.items()
            ]
            assert sorted(places) == [
                place for place in holding if search.answer in (None, place[0])
            ]
        assert {0, 1, 2} <= set(map(len, results))

        def tell(**named):
            return outcomes.record(
                journal.database, "quiet", [Outcome(value="no", **named)], SERVER
            )

        count = sum(row_context["day"] == 3 for row_context in sent.values())
        with pytest.raises(DemurError, match=f"^{count} rows have the context"):
            tell(where={"day": 3})
        journal.ask(np.zeros((2, 3)), [{"day": 3, "site": "a"}, {"day": 3}], id="twice")
        assert tell(id="twice", row=1, where={"DAY": "3"})["recorded"] == 1
        for row in (1, -1, 2**70):
            with pytest.raises(DemurError, match="has no row"):
                tell(id="twice", row=row, where={"site": "a"})
