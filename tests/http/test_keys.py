"""Named keys and their roles, on every route and method."""

import json
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from fastapi import FastAPI

from demur.errors import DemurError
from demur.server.key_file import TRUSTED_SECONDS
from demur.server.service import Service
from demur.server.settings import Settings
from demur.transports.grpc.server import described_service
from demur.transports.http import roles
from demur.transports.http.app import create_app
from support import keys
from support.commands import run
from support.keys import bearer
from support.server import Server, demur, refusal

ROW = {"instances": [[0, 0, 0]]}
ROLES = {"predict", "outcomes", "review", "operate", "read"}
OPEN = None
# The first pattern that fits says who may call a route. A new route must be entered here.
ALLOWED = {
    r"GET (/v2)?/health/(live|ready)|GET /metrics|GET /|GET /ui/?": OPEN,
    r"(GET|HEAD) /(docs|openapi\.json|static-offline-docs/[\w.-]+)": OPEN,
    r"POST /v[12]/models/price(/versions/1)?/(predict|infer)": {"predict"},
    r"GET /v1/me|GET /v2|GET /v1/models|GET /v1/models/price(/versions/1)?": ROLES,
    r"GET /v2/models/price(/versions/1)?(/ready|/config)?": ROLES,
    r"POST /v2/repository/(index|models/price/(un)?load)": ROLES,
    r"GET /v1(/models/price)?/reviews": {"review", "read"},
    r"POST /v1/models/price/reviews": {"review"},
    r"GET /v1/verdicts": {"predict", "review", "read"},
    r"POST /v1/models/price/outcomes": {"outcomes"},
    r"POST /v1/models/price/(halt|resume|limits|breaker/reset|drift/reset)": {"operate"},
    r"GET /v1/(overview|models/price/agreement)": {"review", "operate", "read"},
    r"GET /v1/models/price/limits": {"review", "operate", "read"},
    r"GET /v1/models/price/answers": {"review", "read"},
    r"GET /v1/audit": {"read"},
}


@pytest.fixture(scope="module")
def server(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    file = folder / "keys.json"
    journal = f"sqlite:///{folder}/j.db"
    by_role = {role: keys.add(file, f"only {role}", role) for role in ROLES}
    options = ("--keys", file, "--journal", journal, "--grpc-port", 0)
    with Server("serve", repository, *options, env={"DEMUR_API_KEY": "all"}, workers=2) as server:
        server.file = file
        server.keys = by_role
        server.journal = journal
        yield server
    assert "Traceback" not in server.log
    assert not any(key in server.log for key in by_role.values())


def statuses(server, key):
    """From new connections and from a kept one, so that both workers and both paths are asked."""
    ways = [{"connection": "close"}] * 6 + [{}] * 2
    path = "/v1/models/price/predict"
    replies = [server.http.post(path, json=ROW, headers=bearer(key) | way) for way in ways]
    return {reply.status_code for reply in replies}


def test_every_route_admits_just_its_roles(server, repository):
    app = create_app(Service(Settings(repository, journal=server.journal), []))._app
    routes = {(method, route.path) for route in app.routes for method in route.methods}
    described = server.http.get("/openapi.json", headers=bearer("all")).json()["paths"]
    for path, operations in described.items():
        if "{" in path:
            routes |= {(method.upper(), path) for method in operations}
    assert len(routes) > 45
    for method, template in routes:
        path = template.format(name="price", version=1)
        route = f"{method} {path}"
        (allowed, *_) = [
            roles for pattern, roles in ALLOWED.items() if re.fullmatch(pattern, route)
        ]

        def status(key, method=method, path=path):
            headers = bearer(key) if key else {}
            return server.http.request(method, path, headers=headers).status_code

        assert status("all") not in (401, 403, 404, 405, 500), route
        if allowed is OPEN:
            assert status(None) in ((401,) if path == "/ui" else (200, 307)), route
            continue
        assert (status(None), status("wrong")) == (401, 401), route
        assert {role for role, key in server.keys.items() if status(key) != 403} == allowed, route


def test_an_app_with_a_route_that_declares_no_role_is_refused():
    app = FastAPI(openapi_url=None)
    app.get("/new")(lambda: None)
    with pytest.raises(TypeError, match="declares no role"):
        roles.open_paths(app)


def test_every_grpc_method_admits_just_its_roles(server):
    address = re.search(r"gRPC listens on (\S+?)\.\"", server.log)[1]
    service = described_service()
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:

        def code(method, key):
            try:
                call = channel.unary_unary(f"/{service.full_name}/{method}")
                call(b"", metadata=[*bearer(key).items()], timeout=60)
            except grpc.RpcError as error:
                return error.code().name
            return "OK"

        for method in (described.name for described in service.methods):
            is_open = method in ("ServerLive", "ServerReady")
            assert code(method, "wrong") == ("OK" if is_open else "UNAUTHENTICATED")
            codes = {role: code(method, server.keys[role]) for role in ROLES}
            refused = {role for role in ROLES if codes[role] == "PERMISSION_DENIED"}
            assert refused == (ROLES - {"predict"} if method == "ModelInfer" else set())


def test_a_caller_reads_its_verdicts_and_nobody_s_inputs(server):
    def status(query):
        path = f"/v1/models/price/reviews?{query}"
        return server.http.get(path, headers=bearer(server.keys["predict"])).status_code

    assert status("id=none") == 404
    assert status("id=none&detail=true") == 403
    assert status("search=x") == 403


def test_a_key_is_printed_alone_stored_hashed_and_revoked_without_a_restart(server):
    roles = ("--role", "predict", "--role", "read")
    (key,) = demur("keys", "add", "night desk", *roles, "--keys", server.file).stdout.splitlines()
    assert key.removeprefix("demur_") not in server.file.read_text()
    assert server.file.stat().st_mode & 0o077 == 0
    assert (statuses(server, key), statuses(server, server.keys["read"])) == ({200}, {403})
    me = server.http.get("/v1/me", headers=bearer(key)).json()
    assert me == {"who": "night desk", "via": "key", "roles": ["predict", "read"]}
    with pytest.raises(DemurError, match="already has a key"):
        keys.add(server.file, "Night Desk", "read")
    run("keys", "revoke", "night desk", "--keys", server.file)
    assert (statuses(server, key), statuses(server, server.keys["predict"])) == ({401}, {200})
    assert re.search(
        "night desk: predict read, .*REVOKED", run("keys", "list", "--keys", server.file)
    )
    assert statuses(server, keys.add(server.file, "night desk", "predict")) == {200}
    assert statuses(server, key) == {401}


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text('{"keys": [')])
def test_a_lost_or_damaged_file_admits_no_named_key(server, damage):
    stored = server.file.read_bytes()
    damage(server.file)
    time.sleep(TRUSTED_SECONDS)
    assert (statuses(server, server.keys["predict"]), statuses(server, "all")) == ({503}, {200})
    assert server.http.get("/health/ready").status_code == 503
    server.file.touch(0o600)
    server.file.write_bytes(stored)
    assert statuses(server, server.keys["predict"]) == {200}


def test_only_a_proxy_s_key_makes_a_header_count(server):
    proxy = keys.add(server.file, "gate", "predict", more=["--user-header", "X-User"])

    def who(key, *names):
        headers = [*bearer(key).items(), *(("x-user", name) for name in names)]
        return server.http.get("/v1/me", headers=headers).json().get("who")

    assert who(proxy, "pathología".encode()) == "pathología"
    assert who(server.keys["read"], b"chief") == "only read"
    assert who("all", b"chief") == "DEMUR_API_KEY"
    for names in ([], [b""], [b"a", b"b"], [b"\xff"], [b"x" * 201]):
        assert who(proxy, *names) is None
    assert statuses(server, proxy) == {401}


def test_commands_at_once_lose_no_change(tmp_path):
    file = tmp_path / "keys.json"
    keys.add(file, "leaver", "read")
    file.chmod(0o640)
    commands = [("add", f"key {number}", "--role", "read") for number in range(7)] + [
        ("revoke", "leaver")
    ]
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda command: demur("keys", *command, "--keys", file), commands)
        assert not any(result.returncode for result in results)
    entries = json.loads(file.read_text())["keys"]
    assert [bool(entry.get("revoked")) for entry in entries] == [True] + [False] * 7
    assert file.stat().st_mode & 0o777 == 0o640


def test_a_server_that_was_meant_to_have_keys_never_starts_open(repository, tmp_path):
    assert "Can't read the keys" in refusal("serve", repository, "--keys", tmp_path / "typo")
    assert "DEMUR_KEYS is empty" in refusal("serve", repository, env={"DEMUR_KEYS": ""})
    (tmp_path / "other").write_text("notes")
    assert "isn't a file that" in refusal(
        "keys", "add", "a", "--role=read", "--keys", tmp_path / "other"
    )
    assert (tmp_path / "other").read_text() == "notes"


def test_a_stored_file_of_format_1_still_admits_its_keys(repository, tmp_path):
    file = shutil.copy(Path(__file__).parent / "samples/keys-1.json", tmp_path)
    with Server("serve", repository, "--keys", file) as server:
        by_key = [statuses(server, f"demur_{name}") for name in ("desk", "leaver", "proxy")]
        assert by_key == [{200}, {401}, {401}]
        named = bearer("demur_proxy") | {"x-user": "ward 3"}
        assert server.http.get("/v1/me", headers=named).json()["who"] == "ward 3"


def test_a_stored_file_of_format_2_still_confines_its_keys(server):
    stored = server.file.read_bytes()
    server.file.write_bytes((Path(__file__).parent / "samples/keys-2.json").read_bytes())
    try:
        by_key = [statuses(server, f"demur_{name}") for name in ("desk", "price", "other", "north")]
    finally:
        server.file.write_bytes(stored)
    assert by_key == [{200}, {200}, {404}, {403}]


def test_only_a_file_with_a_confined_key_has_the_format_that_older_releases_refuse(tmp_path):
    file = Path(shutil.copy(Path(__file__).parent / "samples/keys-1.json", tmp_path))
    before = json.loads(file.read_text())["keys"]
    keys.add(file, "anywhere", "read")
    assert json.loads(file.read_text())["format_version"] == 1
    flags = ["--model=models/price", "--model=ward", "--where=site=North", "--where=ward=3"]
    keys.add(file, "ward 3", "read", more=flags)
    stored = json.loads(file.read_text())
    assert (stored["format_version"], stored["keys"][: len(before)]) == (2, before)
    confined = "confined to the models price, ward, and to rows with site=North and ward=3"
    assert f"ward 3: read, {confined}, added" in run("keys", "list", "--keys", file)


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["--model="], "--model is empty"),
        (["--where=site="], "Write KEY=VALUE"),
        (["--where=site= "], "Write KEY=VALUE"),
        (["--where=north"], "Write KEY=VALUE"),
        (["--where=site=north", "--where=Site=south"], "one key twice"),
    ],
)
def test_a_confinement_that_says_nothing_clear_makes_no_key(tmp_path, flags, problem):
    with pytest.raises(DemurError, match=problem):
        keys.add(tmp_path / "keys.json", "ward", "read", more=flags)
    assert not (tmp_path / "keys.json").exists()
