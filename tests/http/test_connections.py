"""Clients and connections of every ordinary kind."""

import json
import select
import shutil
import socket
import subprocess

import pytest

from support.server import raw_request, read_reply

BODY = b'{"id": "a", "instances": [[0, 0, 0]]}'
PATHS = ["price", "price/versions/1"]  # straight from the socket, and through the app
OFFER = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
JAVA = """
import java.net.URI;
import java.net.http.*;

class Ask {
    public static void main(String[] arguments) throws Exception {
        var client = HttpClient.newHttpClient();
        for (int at = 1; at < arguments.length; at++) {
            var request = HttpRequest.newBuilder(URI.create(arguments[at]))
                .POST(HttpRequest.BodyPublishers.ofString(arguments[0])).build();
            System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
        }
    }
}
"""


@pytest.mark.parametrize("client", ["java", "curl"])
def test_clients_that_offer_http2_are_answered(server, tmp_path, client):
    if not shutil.which("javac" if client == "java" else client):
        pytest.skip(f"needs {client}")
    (tmp_path / "Ask.java").write_text(JAVA)
    options = {
        "java": ["Ask.java"],
        "curl": ["-sq", "--noproxy", "*", "--http2", "-w", "\\n", "-d"],
    }
    urls = [f"{server.url}/v1/models/{path}/predict" for path in PATHS * 2]
    output = subprocess.check_output([client, *options[client], BODY, *urls], cwd=tmp_path)
    assert [json.loads(line)["version"] for line in output.splitlines()] == ["2", "1"] * 2


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("headers", ["", OFFER])
@pytest.mark.parametrize("padding", [0, 400_000])
def test_a_half_closed_caller_gets_all_its_replies(server, path, headers, padding):
    with server.connect() as connection:
        connection.sendall(raw_request(path, BODY + b" " * padding, None, headers) * 2)
        connection.shutdown(socket.SHUT_WR)
        file = connection.makefile("rb")
        assert [read_reply(file)[0], read_reply(file)[0], file.read()] == [200, 200, b""]


@pytest.mark.parametrize(
    "start",
    [
        b"GET /",
        b"GET /health/live HTTP/1.1\r\nX: ",
        b"POST /v1/models/price/predict HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX: ",
    ],
    ids=["address", "header", "trailer"],
)
def test_an_endless_head_is_refused_before_its_end(server, start):
    with server.connect() as connection:
        connection.sendall(start)
        for _ in range(19):
            readable, _, _ = select.select([connection], [], [], 0.1)
            if readable:
                break
            connection.sendall(b"a" * 33_000)
        status, body = read_reply(connection.makefile("rb"))
    assert (status, json.loads(body)["code"]) == (413, "too-large")


def test_the_limit_on_headers_holds_however_they_arrive(server):
    for size, status in ((60_000, 200), (66_000, 413)):
        assert server.http.get("/health/live", headers={"x": "a" * size}).status_code == status


@pytest.mark.parametrize("path", PATHS)
def test_what_follows_a_request_cannot_take_its_reply(server, path):
    with server.connect() as connection:
        connection.sendall(raw_request(path, BODY) + b"CONNECT x:1 HTTP/1.1\r\n\r\n")
        assert read_reply(connection.makefile("rb"))[0] == 200
