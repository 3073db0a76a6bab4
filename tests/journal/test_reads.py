"""Opening a case's details goes on record, before anything of them is sent."""

import uuid
from contextlib import closing

import pytest

from demur.errors import NotFoundError
from demur.journal import reads
from demur.journal.storage.database import Database
from demur.people import SERVER
from support.commands import run
from support.outcomes import SURE
from support.server import Server

CASES = "/v1/models/held/reviews"


@pytest.fixture(scope="module")
def server(models, new_journal):
    url = new_journal()
    with Server("serve", models / "held", "--journal", url) as server:
        server.journal = url
        yield server


def new_cases(server, *patients):
    id = uuid.uuid4().hex
    contexts = [{"patient": patient} for patient in patients]
    server.predict("held", [SURE] * len(patients), id=id, context=contexts).raise_for_status()
    return id


def latest_reads(server):
    query = {"action": "read-case", "order": "newest"}
    return server.http.get("/v1/audit", params=query).json()["events"]


def erase(server, patient):
    run(
        "journal", "erase", f"--where=patient={patient}", "--why=asked", "--journal", server.journal
    )


def test_only_the_details_are_a_reading_and_its_id_goes_with_the_row(server):
    id = new_cases(server, "P-1", "P-2")
    before = latest_reads(server)
    server.http.get("/v1/reviews", params={"search": id}).raise_for_status()
    server.http.get(CASES, params={"id": id, "row": 1}).raise_for_status()
    server.http.post(CASES, json={"id": id, "row": 1, "verdict": "reject"}).raise_for_status()
    assert server.http.get(CASES, params={"id": id, "row": 2, "detail": True}).status_code == 404
    assert latest_reads(server) == before

    assert server.http.get(CASES, params={"id": id, "row": 1, "detail": True}).json()["inputs"]
    event, *earlier = latest_reads(server)
    assert earlier == before
    assert (event["who"], event["model"], event["id"], event["row"]) == ("anonymous", "held", id, 1)

    erase(server, "P-2")
    event = latest_reads(server)[0]
    assert event["redacted"]
    assert id not in str(event)


def test_a_reading_of_many_rows_is_one_event_and_a_removed_row_leaves_none(server):
    id = new_cases(server, "P-3", "P-4")
    before = latest_reads(server)
    with closing(Database.open(server.journal)) as database:
        reads.record(database, SERVER, "held", id, [0, 1])
        erase(server, "P-3")
        with pytest.raises(NotFoundError):
            reads.record(database, SERVER, "held", id, [0])
    event, *earlier = latest_reads(server)
    assert (event["id"], event["row"], earlier) == (id, None, before)
    erase(server, "P-4")
    assert id not in str(latest_reads(server))


def test_no_details_are_sent_when_the_reading_cannot_be_recorded(server):
    id = new_cases(server, "P-5")
    with closing(Database.open(server.journal)) as database:

        def rename(old, new):
            with database.transaction() as connection:
                connection.exec_driver_sql(f"ALTER TABLE {old} RENAME TO {new}")

        rename("remarks", "out_of_reach")
        try:
            reply = server.http.get(CASES, params={"id": id, "detail": True})
        finally:
            rename("out_of_reach", "remarks")
    assert reply.status_code == 503
    assert "inputs" not in reply.text
