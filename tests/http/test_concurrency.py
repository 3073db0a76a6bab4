import json
from contextlib import ExitStack

import numpy as np
import pytest

import demur
from support import onnx_members as members
from support.server import Server, raw_request, read_reply


def at_once(server, requests, hang_up=lambda index: False):
    """All requests are whole within a moment, so that they share batches."""
    with ExitStack() as stack:
        connections = [stack.enter_context(server.connect()) for _ in requests]
        raws = [raw_request(model, json.dumps(body).encode()) for model, body in requests]
        for part in (slice(-1), slice(-1, None)):
            for connection, raw in zip(connections, raws, strict=True):
                connection.sendall(raw[part])
        for index, connection in enumerate(connections):
            if hang_up(index):
                connection.close()
        still_open = [connection for connection in connections if connection.fileno() >= 0]
        replies = [read_reply(connection.makefile("rb")) for connection in still_open]
    return [(status, json.loads(body)) for status, body in replies]


@pytest.mark.parametrize(("fanout", "workers"), [("fused", 1), ("threads", 1), ("auto", 2)])
def test_200_requests_to_two_models_each_equal_their_unbatched_answer(repository, fanout, workers):
    requests = [
        (
            ("price", "ward")[index % 2],
            {
                "instances": members.normal_rows(1 + index * 7 % 23, 3, index).tolist(),
                "id": str(index),
                "detail": index % 5 == 0,
            },
        )
        for index in range(200)
    ]
    with Server("serve", repository, "--fanout", fanout, workers=workers) as server:
        replies = at_once(server, requests)
    models = {name: demur.load(repository / name) for name in ("price", "ward")}
    for (name, body), (status, reply) in zip(requests, replies, strict=True):
        assert (status, reply["id"], reply["model"]) == (200, body["id"], name)
        alone = models[name].predict(body["instances"], detail=body["detail"]).to_dict()
        for got, expected in zip(reply["predictions"], alone["predictions"], strict=True):
            assert got.keys() == expected.keys()
            assert got["decision"] == expected["decision"]
            for field in ("mean", "epistemic_variance"):
                assert got[field] == pytest.approx(expected[field], rel=1e-4, abs=1e-6)


def test_one_bad_request_among_seven_good_ones_fails_alone(server):
    rows = [[[0, 0, 0], [index, 1e39 if index == 3 else 0, 0]] for index in range(8)]
    replies = at_once(server, [("price", {"instances": instances}) for instances in rows])
    assert [status for status, _ in replies] == [200] * 3 + [422] + [200] * 4
    assert replies[3][1]["row"] == 1


def test_callers_that_hang_up_harm_nobody(server):
    request = ("price", {"instances": np.zeros((200, 3)).tolist(), "detail": True})
    replies = at_once(server, [request] * 40, hang_up=lambda index: index % 2)
    assert [status for status, _ in replies] == [200] * 20
    assert server.predict("price", [[0, 0, 0]]).status_code == 200
