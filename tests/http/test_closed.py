"""A server is closed by default: to other machines, to other sites, and to misspelt queries."""

import json
import re
import socket

import pytest

from demur.errors import DemurError
from demur.server.access import Access
from demur.server.settings import Settings
from demur.transports.processes import launch
from support import keys
from support.commands import run
from support.server import Server, raw_request, read_reply

ROW = {"instances": [[0, 0, 0]]}


@pytest.fixture(scope="module")
def server(repository, tmp_path_factory):
    """On loopback, --no-keys opens nothing further."""
    folder = tmp_path_factory.mktemp("closed")
    (folder / "models").mkdir()
    (folder / "models/price").symlink_to(repository / "price")
    journal = f"sqlite:///{folder}/j.db"
    with Server("serve", folder / "models", "--journal", journal, "--no-keys") as server:
        yield server
    assert "Traceback" not in server.log


@pytest.fixture(scope="module")
def routes(server):
    described = server.http.get("/openapi.json").json()["paths"]
    api_routes = [
        (method, path.format(name="price", version=1))
        for path, operations in described.items()
        for method in operations
    ]
    assert len(api_routes) > 30
    pages = ("/", "/ui", "/ui/", "/docs", "/openapi.json", "/static-offline-docs/favicon.png")
    return [*api_routes, *(("get", page) for page in pages)]


def test_an_unknown_query_key_is_refused_on_every_route(server, routes):
    for method, path in routes:
        reply = server.http.request(method, f"{path}?verison=1", json=ROW)
        assert reply.status_code == 422, (method, path)
        assert "'verison' is unknown to this route" in reply.json()["error"], (method, path)
    assert server.metric("demur_journal_rows") == 0
    assert "'status'" in server.http.get("/v1/reviews?stauts=all").json()["error"]


def test_a_query_key_that_takes_one_value_may_come_once(server):
    twice = server.http.post("/v1/models/price/breaker/reset?version=1&version=2")
    assert twice.status_code == 422 and "'version' is given 2 times" in twice.json()["error"]
    for path in (
        "/v1/reviews?where=site=a&where=ward=b&status=all&",
        "/v1/audit?action=halt&action=resume",
        "/metrics?",
    ):
        assert server.http.get(path).status_code == 200, path


def test_a_keyless_server_on_loopback_refuses_a_foreign_host_on_every_route(server, routes):
    for method, path in [*routes, ("get", "/nowhere")]:
        reply = server.http.request(method, path, json=ROW, headers={"host": "rebound.test"})
        assert reply.status_code == 403, (method, path)
    assert re.search(r"'rebound.test'.*DEMUR_API_KEY.*proxy", reply.json()["error"])


def test_the_quick_path_tells_loopback_from_names_that_resemble_it(server):
    loopback = [
        "localhost",
        "LocalHost:9",
        "localhost.",
        "127.0.0.1:8000",
        "127.0.0.2",
        "[::1]:8000",
    ]
    foreign = ["localhost.test", "127.0.0.1.test", "localhost:1@a.test", "0.0.0.0", "demur", "[::]"]
    body = json.dumps(ROW).encode()
    with server.connect() as connection, connection.makefile("rb") as replies:
        for host in loopback + foreign:
            connection.sendall(raw_request("price", body, host=host))
            assert read_reply(replies)[0] == (200 if host in loopback else 403), host
        # A load balancer's probe may name no host, which no browser does.
        connection.sendall(b"GET /health/live HTTP/1.0\r\n\r\n")
        assert read_reply(replies)[0] == 200


@pytest.mark.parametrize("command", ["serve", "demo"])
@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "ward.test"])
def test_beyond_loopback_a_server_without_a_key_does_not_start(command, host, monkeypatch):
    monkeypatch.delenv("DEMUR_API_KEY", raising=False)
    monkeypatch.setenv("DEMUR_NO_KEYS", "0")
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("It listened."))
    with pytest.raises(DemurError, match=r"DEMUR_API_KEY.*--keys.*--no-keys"):
        run(command, "--host", host, "--grpc-port", 0)


def test_either_kind_of_key_or_the_waiver_lets_it_start_and_answer_to_any_name(
    tmp_path, monkeypatch
):
    started: list[Settings] = []
    monkeypatch.setattr(launch, "serve", started.append)
    file = tmp_path / "keys.json"
    keys.add(file, "desk", "predict")
    run("serve", "--host", "0.0.0.0", "--no-keys")
    for name, value in {"DEMUR_KEYS": file, "DEMUR_API_KEY": "a", "DEMUR_NO_KEYS": 1}.items():
        with monkeypatch.context() as variables:
            variables.setenv(name, str(value))
            run("serve", "--host", "0.0.0.0")
    run("serve", "--keys", file)  # as behind a proxy on the same machine
    assert len(started) == 5
    for settings in started:
        Access(settings).require_host(lambda _: [b"demur.ward.test"])
