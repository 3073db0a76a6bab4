"""A confined key learns nothing of another site or model, on any route.

Two servers are asked the same. On one, the key is alone. On the other, neighbours keep sending rows
and outcomes, resolving cases, halting and tripping. Every reply must be the same, but for times.
"""

import itertools
import json
import re
import struct
from typing import NamedTuple

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass

from demur.server.service import Service
from demur.server.settings import Settings
from demur.transports.grpc.server import described_service
from demur.transports.http.app import create_app
from support import grpc_calls, sites
from support.sites import CALM

OWN_MODELS = {"north": ("ward", "held"), "desk": ("desk", "orders")}
# Words that only the neighbours use, or that name them in a bundle.
THEIRS = {"north": "south|wild|tiny|rival|desk|secret", "desk": "south|rival|\\bward|secret"}
# The routes that never serve such a key. Each of the others must do so at least once.
_NEVER = r"GET /metrics|POST /v2/repository/models/\{name\}/(un)?load"
REFUSED = {"north": _NEVER + r"|(GET|POST) /v1/models/\{name\}/limits", "desk": _NEVER}
_VARYING = re.compile(r'20\d\d-\d\d-\d\dT[\d:.]+Z|\b\d{16}\b|(?<="id": )"[0-9a-f]{32}"')


class Reply(NamedTuple):
    request: str  # its method and path
    sent: str
    status: object
    text: str


def meddle(server, turn):
    """Does all that neighbours can do, at another site of each model, and in another model."""

    def post(model, action, **body):
        server.http.post(f"/v1/models/{model}/{action}", json=body).raise_for_status()

    id = f"secret-{turn}"
    for model, site in (("ward", "South"), ("held", "South"), ("rival", "North")):
        value = 1 if model == "ward" else "yes"
        # One patient has been at both sites, and one row names no site.
        contexts = [{"site": site, "patient": "P-1"}, {"site": site, "secret": id}, {"bed": id}]
        post(model, "predict", instances=[[9, 9, 9]] * 3, id=id, context=contexts)
        post(model, "predict", instances=[CALM], id=f"lone-{id}", context={"site": site})
        post(model, "outcomes", outcomes=[{"id": id, "row": 0, "value": value}])
        amended = {"value": 2 if model == "ward" else "no", "amend": True, "why": id}
        post(model, "outcomes", outcomes=[{"id": id, "row": 0, **amended}])
        for where in ({"site": site, "secret": id}, {"bed": id}, {"site": site, "patient": "P-1"}):
            post(model, "halt", why=id, where=where)
        post(model, "resume", why=id, where={"site": site, "patient": "P-1"})
        query = {"id": id, "row": 0}
        server.http.get(f"/v1/models/{model}/answers", params=query).raise_for_status()
        if model != "ward":
            post(model, "reviews", id=id, row=0, verdict="accept", note=id)
    sites.err_at(server, "South", f"wrong-{id}")
    if turn % 2:
        post("ward", "breaker/reset?subgroup=South", why=id)


class Visit:
    """All that one key can ask of one server."""

    def __init__(self, server, name, is_shared):
        self._server = server
        self._name = name
        self._is_shared = is_shared
        self._site = {"site": "North"}
        self.replies = []

    def make(self):
        stages = (
            (self._predict,),
            (self._review, self._tell, self._stop),
            (self._look, self._grpc),
        )
        for turn, steps in enumerate(stages):
            if self._is_shared:
                meddle(self._server, turn)
            for step, model in itertools.product(steps, OWN_MODELS[self._name]):
                step(f"/v1/models/{model}", model)
        self._look_around()
        return self.replies

    def _ask(self, method, path, body=None, headers=None, **query):
        headers = self._server.keys[self._name] | (headers or {})
        reply = self._server.http.request(method, path, json=body, params=query, headers=headers)
        sent = f"{path} {body} {query}"
        self.replies.append(Reply(f"{method} {path}", sent, reply.status_code, reply.text))
        return reply.json() if reply.text.startswith("{") else None

    def _get(self, path, **query):
        return self._ask("GET", path, **query)

    def _post(self, path, **body):
        return self._ask("POST", path, body)

    def _pages(self, path, **query):
        page = self._get(path, limit=2, **query)
        while page.get("more", page["next"]):
            page = self._get(path, limit=2, after=page["next"], **query)

    def _predict(self, path, model):
        version = self._get(path)["version"]
        spellings = ({"site": "North"}, {"Site": " north"}, {"site": "NORTH"}, self._site)
        contexts = [site | {"patient": f"P-{row}"} for row, site in enumerate(spellings)]
        for _ in ("first", "retry"):
            self._post(f"{path}/predict", instances=[CALM] * 4, id="own", context=contexts)
        self._post(f"{path}/predict", instances=[CALM], id="own", context=self._site)
        tensor = {"name": "x", "shape": [1, 3], "datatype": "FP32", "data": CALM}
        for number, prefix in enumerate((path, f"{path}/versions/{version}")):
            for index, context in enumerate((self._site, {"site": "East"}, {})):
                id = f"lone-{number}-{index}"
                self._post(f"{prefix}/predict", instances=[CALM], id=id, context=context)
                body = {"inputs": [tensor], "id": f"v2-{id}", "parameters": {"context": context}}
                self._post(f"{prefix.replace('v1', 'v2')}/infer", **body)

    def _review(self, path, model):
        for id, row in itertools.product(("own", "secret-0", "lone-secret-0"), (None, 0, 1, 7)):
            named = {"id": id} if row is None else {"id": id, "row": row}
            self._get(f"{path}/reviews", **named)
            self._get(f"{path}/reviews", detail=True, **named)
            self._get(f"{path}/answers", **named)
            self._post(f"{path}/reviews", verdict="reject", **named)
        self._post(f"{path}/reviews", id="own", row=0, verdict="accept", amend=True, why="seen")
        self._get(f"{path}/answers", id="secret-0", where="patient=P-1")

    def _tell(self, path, model):
        value = 1 if model == "ward" else "yes"
        for named in (
            {"id": "own", "row": 0},
            {"id": "own"},
            {"id": "lone-0-0"},
            {"where": {"patient": "P-1"}},
            {"where": {"site": "north"}},
            {"where": {"patient": "nobody"}},
            {"where": {"site": "South", "patient": "P-1"}},
            {"where": {"bed": "secret-0"}},
            {"id": "secret-0"},
            {"id": "lone-secret-0"},
            {"id": "secret-0", "row": 1},
            {"id": "secret-0", "where": {"patient": "P-1"}},
            {"id": "secret-0", "row": 0, "where": {"patient": "P-1"}},
        ):
            self._post(f"{path}/outcomes", outcomes=[named | {"value": value}])
        other = {"value": 3 if model == "ward" else "no", "amend": True, "why": "again"}
        self._post(f"{path}/outcomes", outcomes=[{"id": "own", "row": 0, **other}])

    def _stop(self, path, model):
        for where in ({}, {"patient": "P-1"}, {"bed": "secret-0"}, {"site": "South"}):
            self._post(f"{path}/halt", why="a drill", where=where)
            self._get("/v1/overview")
            self._post(f"{path}/resume", why="over", where=where)
        if model == "ward":
            sites.err_at(self._server, "North", "wrong", self._server.keys[self._name])
        self._post(f"{path}/predict", instances=[CALM], id="late", context=self._site)
        self._get(f"{path}/answers", id="late")
        self._get("/v1/overview")
        for subgroup in ("South", "Nowhere", "north"):
            self._ask("POST", f"{path}/breaker/reset", {"why": "mended"}, subgroup=subgroup)
        for action in ("breaker/reset", "drift/reset", "limits"):
            self._post(f"{path}/{action}", why="mended")

    def _look(self, path, model):
        version = self._get(path)["version"]
        for query in ({"search": "P-1"}, {"search": "secret-0"}, {"where": "site=South"}):
            self._pages(f"{path}/reviews", status="all", **query)
        self._pages("/v1/audit", model=model, order="newest")
        for name in (model, "rival"):
            for end in ("", f"/versions/{version}", "/agreement", "/limits"):
                self._get(f"/v1/models/{name}{end}")
            for one, end in itertools.product(
                ("", f"/versions/{version}"), ("", "/config", "/ready")
            ):
                self._get(f"/v2/models/{name}{one}{end}")
            for action in ("load", "unload"):
                self._post(f"/v2/repository/models/{name}/{action}")

    def _look_around(self):
        for order, status in itertools.product(("oldest", "newest"), ("open", "all")):
            self._pages("/v1/reviews", order=order, status=status)
        self._pages("/v1/verdicts")
        for query in ({}, {"who": "centre"}, {"who": self._name.upper()}, {"since": "2020-01-01"}):
            self._get("/v1/audit", **query)
        self._get("/v1/audit", after=3)
        for route in ("/v1/reviews", "/v1/verdicts", "/v1/audit"):
            self._get(route, model="rival")
        for action in ("predict", "halt", "resume", "outcomes", "reviews", "breaker/reset"):
            self._post(f"/v1/models/rival/{action}", instances=[CALM], context=self._site)
        self._post("/v2/repository/index")
        for route in (
            "/v1/me",
            "/v1/models",
            "/v1/overview",
            "/v2",
            "/metrics",
            "/",
            "/ui/",
            "/ui",
        ):
            self._get(route)
        for root, probe in itertools.product(("", "/v2"), ("live", "ready")):
            self._get(f"{root}/health/{probe}")
        files = ("swagger-ui.css", "swagger-ui-bundle.js", "favicon.png")
        for route in (
            "/docs",
            "/openapi.json",
            *(f"/static-offline-docs/{file}" for file in files),
        ):
            self._ask("HEAD", route)
        self._get("/openapi.json")

    def _grpc(self, path, model):
        service = described_service()
        port = re.search(r"gRPC listens on \S+?:(\d+)\.", self._server.log)[1]
        metadata = [*self._server.keys[self._name].items()]
        with grpc_calls.channel(port) as channel:
            for method, name in itertools.product(service.methods, (model, "rival")):
                call = channel.unary_unary(f"/{service.full_name}/{method.name}")
                for fields in _grpc_requests(method, name):
                    sent = GetMessageClass(method.input_type)(**fields).SerializeToString()
                    try:
                        reply = call(sent, metadata=metadata, timeout=60)
                        status, text = (
                            200,
                            str(GetMessageClass(method.output_type).FromString(reply)),
                        )
                    except grpc.RpcError as error:
                        status, text = error.code().name, error.details()
                    self.replies.append(Reply(f"gRPC {method.name}", str(fields), status, text))


def _grpc_requests(method, model):
    if method.name != "ModelInfer":
        return [{"name": model} if "name" in method.input_type.fields_by_name else {}]
    return [
        {
            "model_name": model,
            "id": f"grpc-{number}",
            "inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 3]}],
            "raw_input_contents": [struct.pack("<3f", *CALM)],
            "parameters": {"context": {"string_param": json.dumps(context)}},
        }
        for number, context in enumerate(({"site": "north"}, {"site": "East"}, {}))
    ]


def comparable(reply, name):
    """Takes out what differs from one run to the next."""
    text = _VARYING.sub("?", reply.text)
    if reply.status != 200 or not text.startswith("{") or name != "desk":
        return reply.request, reply.status, text
    if reply.request == "GET /openapi.json":  # whose examples are searched for against the clock
        return reply.request, reply.status, sorted(json.loads(reply.text)["paths"])
    content = json.loads(reply.text)
    for model in content.get("models", [content]):
        model.pop("chosen", None)  # timings
        periods = [period["decisions"] for period in model.pop("periods", [])]
        model["decided"] = sum(sum(decisions.values()) for decisions in periods)
    return reply.request, reply.status, _VARYING.sub("?", json.dumps(content))


# Only a site's searches have queries of their own, which each database must answer alike.
@pytest.fixture(
    scope="module",
    params=[("north", "sqlite"), ("north", "postgres"), ("desk", "sqlite")],
    ids="-".join,
)
def visits(request, site_models, tmp_path_factory):
    """A key's name, its replies when it is alone, and those when it has neighbours."""
    name, database = request.param
    replies = []
    for without in (["rival"], []):
        folder = tmp_path_factory.mktemp("world")
        journal = f"sqlite:///{folder}/journal.db"
        if database == "postgres":
            journal = request.getfixturevalue("postgres").new_database()
        with sites.serving(site_models, folder, journal, without) as server:
            replies.append(Visit(server, name, is_shared=not without).make())
    return name, *replies


def test_every_reply_is_the_same_with_neighbours_as_without(visits):
    name, *worlds = visits
    for alone, shared in zip(*worlds, strict=True):
        assert comparable(shared, name) == comparable(alone, name), shared.sent


def test_no_reply_names_a_neighbour_that_the_key_did_not_name_itself(visits):
    name, _, shared = visits
    said = ""
    for reply in shared:
        if reply.request == "GET /ui":  # which holds no data
            continue
        # What a key has halted comes back in later replies.
        said += reply.sent if reply.request.endswith("/halt") and reply.status == 200 else ""
        for word in set(re.findall(THEIRS[name], reply.text.lower())):
            assert word in (reply.sent + said).lower(), reply


def test_every_route_and_method_is_visited(visits, site_models, tmp_path):
    """A new route must be added to `Visit`, or to REFUSED as well if it serves no such key."""
    settings = Settings(site_models, journal=f"sqlite:///{tmp_path}/j.db")
    app = create_app(Service(settings, []))._app
    name, _, shared = visits
    routes = {f"{method} {route.path}" for route in app.routes for method in route.methods}
    routes -= {route for route in routes if f"HEAD{route.removeprefix('GET')}" in routes}
    described = next(reply for reply in shared if reply.request == "GET /openapi.json")
    for path, operations in json.loads(described.text)["paths"].items():
        routes |= {f"{method.upper()} {path}" for method in operations if "{" in path}
    routes |= {f"gRPC {method.name}" for method in described_service().methods}
    assert len(routes) > 50
    for route in routes:
        pattern = re.sub(r"\{\w+\}", "[^/]+", route)
        statuses = {reply.status for reply in shared if re.fullmatch(pattern, reply.request)}
        assert statuses, f"{route} isn't visited"
        assert 500 not in statuses, route
        assert statuses.isdisjoint({200, 307}) == bool(re.fullmatch(REFUSED[name], route)), route
