"""PostgreSQL as people really run it."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from demur.journal.storage.database import Database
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


def test_a_urls_own_options_hold_beside_the_timeouts(postgres):
    url = f"{postgres.new_database()}?options=-c%20statement_timeout%3D7s"
    database, names = Database.open(url, create=True), ("statement_timeout", "lock_timeout")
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
