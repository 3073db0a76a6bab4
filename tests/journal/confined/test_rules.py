"""What a confined key can do with its own, and the places where it meets its neighbours."""

import asyncio
import shutil
import uuid
from contextlib import closing
from pathlib import Path

import httpx
import pytest
import sqlalchemy as sa
from fastapi import Depends, FastAPI

import demur
from demur.core.confinement import Confinement
from demur.errors import ForbiddenError, HungError
from demur.journal.confined.events import OF_ALL_SITES, OF_ANOTHER_MODEL
from demur.journal.storage.database import Database
from demur.journal.storage.sql_tables import event_terms
from demur.people import SERVER, Role
from demur.server.access import Caller
from demur.server.service import Service
from demur.server.settings import Settings
from demur.transports.http import roles, router
from support import keys, labelled, sites
from support.commands import run
from support.keys import bearer
from support.outcomes import SURE, answer_and_judge
from support.sites import CALM

NORTH, SOUTH = {"site": "North"}, {"site": "South"}


@pytest.fixture(scope="module")
def server(site_models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rules")
    models = shutil.copytree(site_models, folder / "stock")
    shutil.copytree(models / "desk", models / "copy")
    shutil.copytree(Path(__file__).parents[2] / "bundle/samples/format-1/mixed", models / "mixed")
    with sites.serving(models, folder, f"sqlite:///{folder}/j.db") as server:
        yield server


class Holder:
    """Someone with a new key that has every role."""

    def __init__(self, server, *flags):
        self._http = server.http
        self.headers = bearer(keys.add(server.file, uuid.uuid4().hex, *sites.ROLES, more=flags))

    def get(self, path, **query):
        return self._http.get(f"/v1/{path}", params=query, headers=self.headers)

    def post(self, path, **body):
        return self._http.post(f"/v1/models/{path}", json=body, headers=self.headers)

    def standing(self, model):
        return next(row for row in self.get("overview").json()["models"] if row["model"] == model)


def test_a_route_that_does_not_say_how_it_confines_is_refused():
    app = FastAPI(dependencies=[Depends(router.confining(service=None))])
    app.get("/new", **roles.needs(Role.READ))(lambda: "everything")

    def ask(confinement):
        async def identified(scope, receive, send):
            await app(scope | {"caller": Caller(SERVER, [Role.READ], confinement)}, receive, send)

        request = httpx.Request("GET", "http://localhost/new")
        reply = asyncio.run(httpx.ASGITransport(identified).handle_async_request(request))
        return reply.status_code

    assert ask(Confinement()) == 200
    for confinement in (Confinement(models=("ward",)), Confinement(where=NORTH)):
        with pytest.raises(ForbiddenError, match="more than this key may reach"):
            ask(confinement)


@pytest.mark.parametrize("way", [{}, {"connection": "close"}], ids=["quick", "ordinary"])
def test_one_row_of_another_site_or_of_none_refuses_the_whole_request(server, way):
    north = Holder(server, "--where=site=north")
    north.headers |= way
    for stray in (SOUTH, {"bed": 3}, {"site": None}):
        body = {"instances": [CALM] * 2, "context": [NORTH, stray], "id": "stray"}
        reply = north.post("ward/predict", on_bad_row="abstain", **body)
        assert (reply.status_code, reply.json()["row"]) == (403, 1)
    assert server.http.get("/v1/models/ward/answers?id=stray").status_code == 404
    row = dict(zip(labelled.FEATURES, CALM, strict=True))
    assert north.post("ward/predict", instances=[row | NORTH]).status_code == 200
    assert north.post("ward/predict", instances=[row | SOUTH]).status_code == 403
    assert north.post("ward/predict", instances=[row | SOUTH], context=NORTH).status_code == 422


def test_the_id_of_another_site_is_only_said_to_be_taken(server):
    server.predict("held", [CALM], id="theirs", context=SOUTH).raise_for_status()
    north = Holder(server, "--where=site=north")
    replies = [
        north.post("held/predict", instances=rows, id="theirs", context=NORTH)
        for rows in ([CALM], [SURE], [CALM] * 2)
    ]
    assert {(reply.status_code, reply.json()["error"]) for reply in replies} == {
        (409, "The id 'theirs' is taken. Use another.")
    }
    assert (
        north.post("held/predict", instances=[CALM], id="theirs", context=SOUTH).status_code == 403
    )


def test_a_site_has_its_rows_of_a_shared_answer_however_they_are_spelled(server):
    contexts = [
        {"Unit": "A", "icu": True},
        {"unit": "a", "icu": 0},
        {"unit": "a ", "ICU": 1},
        {"unit": "b", "icu": 1},
        {"unit": "a"},
    ]
    server.predict("held", [CALM] * 5, id="mixed", context=contexts).raise_for_status()
    for row in range(5):
        server.http.get(f"/v1/models/held/reviews?id=mixed&row={row}&detail=true")
    icu = Holder(server, "--where=unit=a", "--where=icu=true")
    listed = icu.get("reviews").json()
    assert ([case["row"] for case in listed["reviews"]], listed["open"]) == ([0, 2], 2)
    assert [event["row"] for event in icu.get("audit", model="held").json()["events"]] == [0, 2]
    explained = icu.get("models/held/answers", id="mixed").json()
    assert ([row["row"] for row in explained["rows"]], explained["matching"]) == ([0, 2], 2)
    for row, status in enumerate([200, 404, 200, 404, 404]):
        named = {"id": "mixed", "row": row}
        assert icu.post("held/reviews", verdict="accept", **named).status_code == status
        assert icu.post("held/outcomes", outcomes=[named | {"value": "no"}]).status_code == status
    assert [verdict["row"] for verdict in icu.get("verdicts").json()["verdicts"]] == [0, 2]
    assert icu.get("models/held/agreement").json()["accept"]["judged"] == 2


def test_a_program_keeps_its_place_among_the_verdicts_when_its_key_is_replaced(server):
    server.predict("held", [CALM] * 2, id="feed", context={"site": "East"}).raise_for_status()
    old, new = Holder(server, "--where=site=east"), Holder(server, "--where=site=east")
    old.post("held/reviews", id="feed", row=0, verdict="reject").raise_for_status()
    place = old.get("verdicts").json()["next"]
    old.post("held/reviews", id="feed", row=1, verdict="reject").raise_for_status()
    for holder in (new, Holder(server)):
        verdicts = holder.get("verdicts", after=place).json()["verdicts"]
        assert [(verdict["id"], verdict["row"]) for verdict in verdicts] == [("feed", 1)]


def test_erasure_leaves_nothing_by_which_a_site_could_find_the_row_s_events(server):
    def terms():
        database = Database.open(server.journal)
        with closing(database), database.transaction() as connection:
            return set(connection.scalars(sa.select(event_terms.c.term)))

    before = terms()
    server.predict("held", [CALM], id="gone", context={"site": "West", "patient": "P-9"})
    west = Holder(server, "--where=site=west")
    west.post("held/reviews", id="gone", verdict="reject").raise_for_status()
    assert len(terms() - before) == 2
    run("journal", "erase", "--where=patient=P-9", "--why=asked", "--journal", server.journal)
    assert (terms(), west.get("audit", model="held").json()["events"]) == (before, [])


def test_a_site_s_halt_is_of_its_own_rows_and_it_cannot_end_a_wider_one(server):
    north = Holder(server, "--where=site=North")

    def is_halted(context):
        (answer,) = server.predict("orders", [CALM], context=context).json()["predictions"]
        return "halted" in [reason["code"] for reason in answer["reasons"]]

    north.post("orders/halt", why="a drill").raise_for_status()
    assert (is_halted(NORTH), is_halted(SOUTH)) == (True, False)
    assert north.post("orders/resume", why="over").json()["was_halted"]
    assert not is_halted(NORTH | {"bed": 4})

    for where in ({}, {"bed": 4}, {"bed": 5}):
        server.http.post("/v1/models/orders/halt", json={"why": "an audit", "where": where})
        assert not north.post("orders/resume", why="over", where=where).json()["was_halted"]
    shown = [(halt["where"], halt["own"]) for halt in north.standing("orders")["halts"]]
    assert shown == [({}, False), ({"bed": 4}, False)]


def test_a_stop_of_a_whole_model_is_seen_without_its_figures_or_its_origin(server):
    answer_and_judge(server, "desk", labelled.class_rows(600, seed=4, bias=-3))
    for holder, model, why in (
        (Holder(server, "--where=site=North"), "desk", OF_ALL_SITES),
        (Holder(server, "--model=copy"), "copy", OF_ANOTHER_MODEL),
    ):
        standing = holder.standing(model)
        assert standing["wholly_stopped"]
        assert (standing["why_tripped"], standing["trip"]) == (why, None)
        holder.post(f"{model}/predict", instances=[SURE], id="late", context=NORTH)
        (row,) = holder.get(f"models/{model}/answers", id="late").json()["rows"]
        (cause,) = row["stops"]
        assert (cause["title"], cause["began"]["why"]) == ("The breaker tripped", why)
    north = Holder(server, "--where=site=North")
    (trip,) = north.get("audit", action="trip").json()["events"]
    assert (trip["why"], "trip" in trip) == (OF_ALL_SITES, False)
    assert north.post("desk/breaker/reset", why="mended").status_code == 403
    assert "live_error" not in north.standing("desk")


def test_only_a_site_that_is_a_whole_subgroup_has_its_figures_and_its_reset(server):
    sites.err_at(server, "North", "wrong")
    sites.err_at(server, "South", "wrong too")
    one_bed = Holder(server, "--where=site=North", "--where=bed=1")
    (subgroup,) = one_bed.standing("ward")["subgroups"]
    assert (subgroup["why_tripped"], "rows" in subgroup) == (OF_ALL_SITES, False)
    assert one_bed.post("ward/breaker/reset", why="mended").status_code == 403

    north = Holder(server, "--where=Site=north")
    (subgroup,) = north.standing("ward")["subgroups"]
    assert (subgroup["name"], subgroup["live_error"]) == ("North", 1)
    assert north.post("ward/breaker/reset", why="mended").json()["was_tripped"]
    assert north.post("ward/drift/reset", why="new scales").json()["had_drifted"]
    whole = Holder(server).standing("ward")
    assert [part["name"] for part in whole["subgroups"] if part["breaker_tripped"]] == ["South"]
    assert {move["subgroup"] for move in whole["drift"]["moved"]} == {"South"}


def test_a_proxy_s_users_are_confined_as_its_key_is(server):
    proxy = Holder(server, "--user-header=X-User", "--model=ward", "--where=site=North")
    assert proxy.post("ward/predict", instances=[CALM], context=NORTH).status_code == 401
    proxy.headers |= {"x-user": "night shift"}
    me = proxy.get("me").json()
    assert (me["who"], me["confined_to"]) == ("night shift", {"models": ["ward"], "where": NORTH})
    assert proxy.post("ward/predict", instances=[CALM], context=SOUTH).status_code == 403


def test_the_metrics_need_an_unconfined_key_while_any_key_is_confined(server):
    def status(headers):
        return server.http.get("/metrics", headers=headers).status_code

    assert [status(sent) for sent in ({"authorization": ""}, server.keys["desk"], {})] == [
        401,
        403,
        200,
    ]


def test_a_site_s_example_and_the_client_work_with_its_key(server):
    headers = server.keys["north"]
    described = server.http.get("/openapi.json", headers=headers).json()["paths"]
    content = described["/v1/models/ward/predict"]["post"]["requestBody"]["content"]
    example = content["application/json"]["example"]
    with demur.Client(server.url, api_key=headers["authorization"].split()[1]) as client:
        reply = client.predict("ward", example["instances"], context=example["context"])
    assert len(reply.predictions) == 1


def test_a_site_that_is_one_of_a_model_s_inputs_is_the_only_category_shown(server):
    south = Holder(server, "--where=Ward=South")
    assert south.get("models/mixed").json()["schema"]["categories"] == {"ward": ["south"]}
    assert "north" not in server.http.get("/openapi.json", headers=south.headers).text.lower()


def test_a_failed_health_check_names_no_model_while_a_key_is_confined(site_models, tmp_path):
    file = tmp_path / "keys.json"
    keys.add(file, "ward", "read", more=["--model=ward"])
    service = Service(Settings(site_models, keys=file), [])
    hung = HungError("Work for the model 'rival' has hung in this worker.")
    assert "rival" not in str(service.for_anyone(hung))
    run("keys", "revoke", "ward", "--keys", file)
    assert service.for_anyone(hung) is hung
