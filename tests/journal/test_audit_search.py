"""The audit trail is searched by person and by date."""

from datetime import datetime
from unittest import mock

import pandas as pd
import pytest

from demur.errors import DemurError
from demur.journal import audit
from demur.journal.audit import Action, Event
from demur.journal.storage.database import Database
from demur.people import Person, Via
from support.commands import run
from support.server import Server

# In the order of their commits. The fourth came from a server whose clock was behind, and those of
# the server's own start, which come first, are years ahead.
EVENTS = [
    ("2024-01-30T23:59:59.999", "Ward 1", Action.HALT, "held"),
    ("2024-01-31T00:00:00", "ward 1", Action.RESUME, "held"),
    ("2024-02-01T00:00:30", "Åse's desk", Action.HALT, "sorter"),
    ("2024-01-31T23:59:59.999", "ward 12", Action.HALT, "held"),
    ("2025-06-01T12:00:00", "ward 1", Action.PRUNE, None),
]


@pytest.fixture(scope="module")
def server(models, new_journal):
    url = new_journal()
    with Server("serve", models, "--journal", url) as server:
        server.journal = url
        yield server


@pytest.fixture(scope="module")
def trail(server):
    database = Database.open(server.journal)
    for number, (time, who, action, model) in enumerate(EVENTS):
        event = Event(Person(who, Via.KEY), action, model, {"why": str(number)})
        seconds = datetime.fromisoformat(f"{time}Z").timestamp()
        with mock.patch.object(audit, "time", mock.Mock(time=lambda seconds=seconds: seconds)):
            audit.record(database, event)
    database.close()
    return lambda **query: server.http.get("/v1/audit", params=query)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"who": " WARD 1"}, "014"),
        ({"who": "åse's desk"}, "2"),
        ({"who": "ward"}, ""),
        ({"who": "ward 1", "model": "sorter"}, "4"),
        ({"who": "ward 1", "action": "resume"}, "1"),
        ({"since": "2024-01-31", "until": "2024-01-31"}, "13"),
        ({"since": "2024-02-01", "until": "2025-12-31"}, "24"),
        ({"until": "2024-01-30T23:59:59.999Z"}, "0"),
        ({"since": "2024-01-31T01:00:00+01:00", "who": "ward 1", "model": "held"}, "14"),
        ({"until": "1999-01-01"}, ""),
    ],
)
def test_a_search_finds_just_its_events_in_either_order_and_page_by_page(trail, query, expected):
    for order, step in (("oldest", 1), ("newest", -1)):
        found, after = "", {}
        while after is not None:
            page = trail(order=order, limit=1, **query, **after).json()
            found += "".join(event["why"] for event in page["events"])
            after = page["next"] and {"after": page["next"]}
        assert found == expected[::step]


def test_a_period_that_is_unclear_is_refused(trail):
    for query in ({"since": "01/02/2024"}, {"since": "2024-02-01", "until": "2024-01-31"}):
        assert trail(**query).status_code == 422


def test_the_export_is_searched_alike(trail, server, tmp_path):
    export = ("journal", "export", "--out", tmp_path / "audit.csv", "--journal", server.journal)
    run(*export, "--audit", "--who=ward 1", "--since=2024-01-31", "--until=2024-12-31")
    assert list(pd.read_csv(tmp_path / "audit.csv").action) == ["resume"]
    with pytest.raises(DemurError, match="add --audit"):
        run(*export, "held", "--who=ward 1")
