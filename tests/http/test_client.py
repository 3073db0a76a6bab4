import asyncio
import inspect
import json
import socket

import numpy as np
import pandas as pd
import pytest

import demur
from demur.core.instances import as_instances

ROWS = np.random.default_rng(0).normal(size=(40, 3))
FRAME = pd.DataFrame(ROWS, columns=["a", "b", "c"])
TEXT_LENGTH = "inference-header-content-length"


@pytest.fixture
def client(server):
    with demur.Client(server.url) as opened:
        yield opened


@pytest.mark.parametrize("model", ["price", "ward"])
def test_the_client_gives_what_load_gives(client, repository, model):
    rows = np.array([[0.0, 1, 2], [50, 0, 0]])
    reply = client.predict(model, rows, detail=True, id="a")
    assert (
        reply.predictions == demur.load(repository / model).predict(rows, detail=True).predictions
    )
    assert (reply.id, reply.predictions[1].reasons[-1].feature) == ("a", "a")


def test_versions_metadata_and_readiness(client):
    assert client.predict("price", [[0, 0, 0]], version=1).version == "1"
    assert client.metadata("ward")["classes"] == ["x", "y", "z"]
    assert len(client.models()) == 5
    assert client.ready()


def test_a_refusal_keeps_its_status_row_and_feature(client):
    with pytest.raises(demur.DemurError) as caught:
        client.predict("price", [[0, 0, 0], [0, 0, np.inf]])
    error = caught.value
    assert (error.status, error.code, error.row, error.feature) == (422, "invalid-row", 1, "c")


def test_arguments_of_the_wrong_kind_are_refused_in_pythons_terms(client):
    with pytest.raises(demur.DemurError, match="name comes first, and not a list"):
        client.predict([[0, 1, 2]], "price")
    outcome = {"id": "a", "value": 1}
    for outcomes in (outcome, pd.DataFrame([outcome])):
        with pytest.raises(demur.DemurError, match="takes a list"):
            client.record_outcomes("price", outcomes)


def test_a_silent_server_times_out_and_a_dead_one_is_unreachable():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = demur.Client(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.05)
        with pytest.raises(demur.DemurError) as late:
            client.predict("price", [[0, 0, 0]])
    with pytest.raises(demur.DemurError) as gone:
        client.predict("price", [[0, 0, 0]])
    assert (late.value.code, gone.value.code, client.ready()) == ("deadline", "unreachable", False)


def test_the_async_client_has_the_same_methods_and_answers(client, server):
    def methods(kind):
        names = (name for name in dir(kind) if not name.startswith("_"))
        return {name: inspect.signature(getattr(kind, name)).parameters for name in names}

    async def main():
        async with demur.AsyncClient(server.url) as async_client:
            with pytest.raises(demur.DemurError) as refused:
                await async_client.predict("nobody", ROWS)
            assert refused.value.code == "not-found" and await async_client.ready()
            return await asyncio.gather(
                *(async_client.predict("price", ROWS, id=id) for id in "abc")
            )

    assert methods(demur.AsyncClient) == methods(demur.Client)
    expected = [prediction.mean for prediction in client.predict("price", ROWS).predictions]
    for id, reply in zip("abc", asyncio.run(main()), strict=True):
        assert reply.id == id
        assert [prediction.mean for prediction in reply.predictions] == pytest.approx(expected)


def test_the_async_client_fails_as_the_other_does():
    async def code(port):
        async with demur.AsyncClient(f"http://127.0.0.1:{port}", timeout=0.05) as client:
            with pytest.raises(demur.DemurError) as caught:
                await client.predict("price", ROWS)
        return caught.value.code

    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        assert asyncio.run(code(port)) == "deadline"
    assert asyncio.run(code(port)) == "unreachable"


def spoilt(rows, value):
    rows = rows.copy()
    rows[4, 1] = value
    return rows


def watched(client):
    """Whether each request that it sends is binary."""
    sent = []
    hooks = client._http.event_hooks["request"]
    hooks.append(lambda request: sent.append(TEXT_LENGTH in request.headers))
    return sent


@pytest.mark.parametrize("on_bad_row", ["refuse", "abstain"])
@pytest.mark.parametrize(
    ("model", "rows"),
    [
        ("price", ROWS),
        ("price", np.asfortranarray(ROWS.astype(">f4"))),
        ("price", spoilt(ROWS, np.nan)),
        ("price", spoilt(ROWS, 1e300)),
        ("price", ROWS.reshape(30, 4)),
        ("price", ROWS.ravel()),
        ("price", np.zeros((1001, 3))),
        ("ward", FRAME[["c", "a", "b"]].astype({"a": "int16", "b": "Float32"})),
        ("ward", FRAME.assign(d=1.0)),
        ("ward", FRAME.drop(columns="a")),
        ("lookup", np.arange(80) % 12),
    ],
)
def test_binary_rows_get_what_json_rows_get(client, model, rows, on_bad_row):
    def outcome(rows):
        try:
            return client.predict(model, rows, id="a", detail=True, on_bad_row=on_bad_row)
        except demur.DemurError as error:
            return error.status, error.code, error.row, error.feature

    sent = watched(client)
    assert outcome(rows) == outcome(as_instances(rows))
    assert sent == [True, False]


@pytest.mark.parametrize(
    "rows",
    [
        FRAME.astype({"a": "int64"}).astype({"a": "Int64"}),
        np.ma.masked_array(ROWS),
        FRAME.astype(object),
    ],
)
def test_what_an_array_of_numbers_could_misstate_goes_as_json(client, rows):
    sent = watched(client)
    assert len(client.predict("price", rows).predictions) == len(ROWS)
    assert sent == [False]


def test_binary_rows_that_are_refused_are_not_sent_again(client):
    sent = watched(client)
    hooks = client._http.event_hooks["request"]
    hooks.append(lambda request: request.headers.pop(TEXT_LENGTH, None))
    with pytest.raises(demur.DemurError) as refusal:
        client.predict("price", ROWS)
    assert refusal.value.status == 400
    assert sent == [True]


@pytest.mark.parametrize("connection", ["keep-alive", "close"])
@pytest.mark.parametrize(
    ("described", "size", "status"),
    [
        ([{"datatype": "FP32", "shape": [2, 3]}], 24, 200),
        ([{"datatype": "FP32", "shape": [2, 3]}], 23, 422),
        ([{"datatype": "FP32", "shape": [2, 3]}], 25, 422),
        ([{"datatype": "FP32", "shape": [-2, -3]}], 24, 422),
        ([{"datatype": "FP32", "shape": [1, 2**30]}], 24, 422),
        ([{"datatype": "FP32", "shape": [1, 3]}] * 2, 24, 422),
        ([{"datatype": "FP32", "shape": [2], "name": "a"}] * 3, 24, 422),
        (
            [{"datatype": "FP32", "shape": [ord(name) - 96], "name": name} for name in "abc"],
            24,
            422,
        ),
        ([{"datatype": "BYTES", "shape": [2, 3]}], 24, 422),
        ([[1, 2, 3]], 0, 422),
        ([], 0, 422),
    ],
)
def test_binary_rows_must_fit_their_description(server, described, size, status, connection):
    text = json.dumps({"instances": described}).encode()
    headers = {TEXT_LENGTH: str(len(text)), "connection": connection}
    reply = server.http.post(
        "/v1/models/price/predict", content=text + bytes(size), headers=headers
    )
    assert reply.status_code == status, reply.text
