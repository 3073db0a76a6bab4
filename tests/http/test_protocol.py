"""The direct path and uvicorn's must be one server to a caller, however the bytes arrive."""

import json
import random
import time
from itertools import pairwise

import numpy as np
import pytest

from support.server import raw_request, read_reply

HEALTH = b"GET /health/live HTTP/1.1\r\nHost: localhost\r\n\r\n"


def request(name, rows="[[0, 0, 0]]", headers=""):
    return raw_request("price", f'{{"id": "{name}", "instances": {rows}}}'.encode(), None, headers)


@pytest.mark.parametrize("seed", range(12))
def test_pipelined_requests_cut_anywhere_are_answered_in_order(server, seed):
    chance = random.Random(seed)
    kinds = [chance.choice(["good", "good", "bad", "health", "unusual"]) for _ in range(12)]
    raws = {
        "good": request,
        "bad": lambda name: request(name, "[[0]]"),
        "health": lambda _: HEALTH,
        "unusual": lambda name: request(name, headers="X-Twice: 1\r\nX-Twice: 2\r\n"),
    }
    parts = [raws[kind](index) for index, kind in enumerate(kinds)]
    stream = b"".join(parts)
    starts = np.cumsum([len(part) for part in parts]).tolist()
    cuts = sorted(
        {0, len(stream), *chance.sample(starts, 6), *chance.sample(range(len(stream)), 4)}
    )
    with server.connect() as connection:
        for start, stop in pairwise(cuts):
            connection.sendall(stream[start:stop])
            time.sleep(0.002)
        file = connection.makefile("rb")
        for index, kind in enumerate(kinds):
            status, body = read_reply(file)
            assert status == (422 if kind == "bad" else 200)
            if kind not in ("bad", "health"):
                assert json.loads(body)["id"] == str(index)


def test_a_body_that_looks_like_a_request_is_only_a_body(server):
    inner = request("inner")
    with server.connect() as connection:
        connection.sendall(raw_request("price/versions/1", b"", len(inner)))
        time.sleep(0.02)
        connection.sendall(inner)
        assert read_reply(connection.makefile("rb"))[0] == 400


def test_two_lengths_are_refused(server):
    with server.connect() as connection:
        connection.sendall(request("a", headers="Content-Length: 3\r\n"))
        assert read_reply(connection.makefile("rb"))[0] == 400


def test_connection_close_is_honoured(server):
    with server.connect() as connection:
        connection.sendall(request("a", headers="Connection: close\r\n"))
        file = connection.makefile("rb")
        assert (read_reply(file)[0], file.read()) == (200, b"")


def test_chunked_and_plain_bodies_get_the_same_bytes(server):
    body = json.dumps({"id": "a", "instances": [[1, 2, 3], [40, 0, 0]]}).encode()
    path = "/v1/models/price/predict"
    plain = server.http.post(path, content=body)
    chunked = server.http.post(path, content=iter([body]))
    assert (plain.content, plain.headers) == (chunked.content, chunked.headers)
