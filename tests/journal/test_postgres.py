"""PostgreSQL as people really run it."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psycopg
import pytest

from demur.errors import JournalError
from demur.journal import small_answers, versions
from demur.journal.stops import Guard
from demur.journal.storage.database import Database
from support import rules
from support.commands import run, run_json
from support.entries import entry_of
from support.journal import LocalJournal
from support.outcomes import SURE, send, standing
from support.postgres import POOLER
from support.server import DEMUR, Server, until


def test_a_pooler_and_a_stricter_default_isolation_lose_no_request(models, postgres):
    if not POOLER:
        pytest.skip("needs pgbouncer")
    url = postgres.new_database()
    with psycopg.connect(url, autocommit=True) as connection:
        name = connection.info.dbname
        connection.execute(
            f"ALTER DATABASE {name} SET default_transaction_isolation = serializable"
        )

    def answer_and_tell(_):
        id = server.predict("sorter", [SURE]).raise_for_status().json()["id"]
        send(server, "sorter", {"id": id, "value": "yes"}).raise_for_status()

    with (
        postgres.pooled(url) as pooled,
        Server("serve", models / "sorter", "--journal", pooled, workers=2) as server,
        ThreadPoolExecutor(8) as pool,
    ):
        list(pool.map(answer_and_tell, range(100)))
        assert standing(server, "sorter")["outcomes"] == 100


def scalar(journal, query):
    with journal.database.transaction() as connection:
        return connection.exec_driver_sql(query).scalar()


def is_anyone_waiting(journal):
    return scalar(
        journal,
        "SELECT count(*) FROM pg_stat_activity "
        "WHERE datname = current_database() AND wait_event_type = 'Lock'",
    )


def test_a_group_that_loses_an_id_to_another_version_is_stored_once(models, postgres):
    class Slow(Database):
        def run_last(self, connection, statements):
            self.run_together(connection, statements)
            has_inserted.set()
            until(lambda: is_anyone_waiting(second))

    has_inserted = threading.Event()
    url, rows = postgres.new_database(), np.array([SURE])
    with (
        LocalJournal(url, Slow) as first,
        LocalJournal(url) as second,
        ThreadPoolExecutor() as pool,
    ):
        first.promote(models / "sorter/1")
        second.promote(models / "sorter/2")
        winning = pool.submit(first.ask, rows, (), id="both")
        assert has_inserted.wait(30)
        group = [entry_of(second.ensemble, rows, id=id) for id in ("own", "both")]
        own, both = small_answers.store(second.database, Guard(second.version), group).to_send
        assert (own.reply().version, both.reply()) == ("2", winning.result().reply())
        assert scalar(second, 'SELECT array_agg("rows") FROM versions') == [1, 1]


def test_the_search_for_an_id_keeps_no_plan_from_when_the_journal_was_small(models, postgres):
    with LocalJournal(postgres.new_database()) as journal:
        journal.promote(models / "sorter/2")
        journal.ask(np.array([SURE]), (), id="first")
        prepared = scalar(journal, "SELECT string_agg(statement, ';') FROM pg_prepared_statements")
    assert "INTO answers" in prepared
    assert "FROM answers" not in prepared


def test_a_connection_goes_on_after_a_statement_fails_among_others(postgres):
    fine, dividing, later = ("SELECT ?::text", ["é"]), "SELECT 6 / ?::int", ("SELECT 3", [])
    with contextlib.closing(Database.open(postgres.new_database(), create=True)) as database:
        with (
            pytest.raises(JournalError, match="unavailable: division by zero"),
            database.transaction_after(fine, (dividing, [0]), later),
        ):
            pass
        with database.transaction_after(fine, (dividing, [3]), later) as (_, results):
            assert results == [[("é",)], [(2,)], [(3,)]]


def test_a_retry_that_opens_an_older_versions_case_does_not_deadlock(postgres, tmp_path):
    url = postgres.new_database()
    patient = np.array([[-1.0, 1.0, 0.0]])
    with LocalJournal(url) as journal, ThreadPoolExecutor(1) as pool:
        journal.promote(rules.with_cuts(tmp_path / "ward"))
        older = journal.version
        journal.ask(patient, (), id="lost")
        run("thresholds", tmp_path / "ward", "--set=novelty.abstain=99", "--why=a newer version")
        journal.promote(tmp_path / "ward/3")
        run("halt", "ward", "--why=a drill", "--journal", url)
        with journal.database.transaction() as connection:  # in the order of a batch of outcomes
            versions.lock(connection, older.key)
            retry = pool.submit(journal.ask, patient, (), id="lost")
            until(lambda: is_anyone_waiting(journal))
            versions.lock(connection, journal.version.key)
        assert retry.result().predictions[0].decision == "abstain"
    status = run_json("journal", "status", "--journal", url)
    assert [version["reviews_open"] for version in status["versions"]] == [1, 0]


def test_a_urls_own_options_hold_beside_the_timeouts(postgres):
    url = f"{postgres.new_database()}?options=-c%20statement_timeout%3D7s"
    database = Database.open(url, create=True)
    names = ("statement_timeout", "lock_timeout")
    with contextlib.closing(database), database.transaction() as connection:
        shown = [connection.exec_driver_sql(f"SHOW {name}").scalar() for name in names]
    assert shown == ["7s", "5s"]


def settled(server):
    """Otherwise the test for drift might be the one to take the frozen connection."""
    assert server.metric("demur_drift") == 0


def test_frozen_backends_are_dropped_and_do_not_hold_up_the_end(models, postgres):
    url = postgres.new_database()
    with Server("serve", models / "sorter", "--journal", url, command=DEMUR) as server:
        id = server.predict("sorter", [SURE]).json()["id"]
        settled(server)
        with postgres.frozen(url):
            refused = send(server, "sorter", {"id": id, "value": "yes"})
            assert refused.json()["code"] == "journal-unavailable"
            until(lambda: server.predict("sorter", [SURE]).status_code == 200)
            settled(server)
            with postgres.frozen(url):
                assert server.http.get("/health/ready").status_code == 503
                server.process.terminate()
                assert server.process.wait(25) == 0
