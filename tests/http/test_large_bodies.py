"""A body's size changes neither its meaning nor what its neighbours get."""

import contextlib
import json
import os
import select
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from demur.errors import UnreadableError
from demur.transports.http import large_json
from support.server import Server, raw_request, read_reply, until

V1 = "/v1/models/price/predict"
V2 = "/v2/models/price/infer"
ROWS = np.random.default_rng(0).normal(size=(10_000, 3)).tolist()
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

texts = st.text('"\\[]{},:a', max_size=6)
values = st.recursive(
    texts | st.integers(0, 9),
    lambda inner: st.lists(inner) | st.dictionaries(texts, inner),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def roomy(repository, tmp_path_factory):
    journal = f"sqlite:///{tmp_path_factory.mktemp('journal')}/j.db"
    with Server("serve", repository / "price", "--journal", journal) as server:
        yield server
    assert "Traceback" not in server.log


def tensor(data, shape, name="x"):
    return {"name": name, "datatype": "FP64", "shape": shape, "data": data}


@given(st.lists(values, max_size=8), values, st.integers(1, 30))
def test_an_array_is_whole_wherever_the_chunks_end(items, other, chunk):
    body = json.dumps({"before": other, "rows": items, "after": [other]}).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(large_json, "_CHUNK", chunk)
        split = large_json.LargeJson(body, "rows", 2, room=10_000)
    rest = json.loads(split.envelope)
    assert [item for part in split.parts(rest.pop("rows")) for item in json.loads(part)] == items
    assert rest == {"before": other, "after": [other]}


def test_a_comma_too_many_is_not_lost_between_parts():
    split = large_json.LargeJson(b'{"rows": [1, 2,]}', "rows", 2)
    with pytest.raises(UnreadableError):
        list(split.parts(json.loads(split.envelope)["rows"]))


def test_every_form_of_many_rows_gets_the_answers_of_few(roomy):
    def means(path, body):
        reply = roomy.http.post(path, json=body).raise_for_status().json()
        if path == V1:
            return [prediction["mean"] for prediction in reply["predictions"]]
        return reply["outputs"][0]["data"]

    few = []
    for start in range(0, 10_000, 500):
        few += means(V1, {"instances": ROWS[start : start + 500]})
    columns = zip("abc", np.transpose(ROWS).tolist(), strict=True)
    for path, body in [
        (V1, {"instances": ROWS}),
        (V1, {"instances": [dict(zip("abc", row, strict=True)) for row in ROWS]}),
        (V2, {"inputs": [tensor(ROWS, [10_000, 3])]}),
        (V2, {"inputs": [tensor(np.ravel(ROWS).tolist(), [10_000, 3])]}),
        (V2, {"inputs": [tensor(data, [10_000], name) for name, data in columns]}),
    ]:
        assert means(path, body) == pytest.approx(few, abs=1e-5)


def test_contexts_and_outcomes_that_are_read_in_parts_keep_their_rows(roomy):
    def tell(given):
        return roomy.http.post("/v1/models/price/outcomes", json={"outcomes": given})

    contexts = [{"order": f"{row} at 09:30 ".ljust(190, "x")} for row in range(1500)]
    body = {"id": "orders", "context": contexts, "instances": ROWS[:1500]}
    assert roomy.http.post(V1, json=body).status_code == 200
    told = [
        {"id": "orders", "row": row, "where": where, "value": 0}
        for row, where in enumerate(contexts)
    ]
    assert tell(told).json()["recorded"] == 1500
    assert tell([*told, {"valu": 0}]).json()["row"] == 1500
    twice = json.dumps(body).replace('{"order": "1300 ', '{"order": 1, "order": "1300 ')
    assert roomy.http.post(V1, content=twice).json()["row"] == 1300
    contexts[1400] = {"order": []}
    assert roomy.http.post(V1, json=body).json()["row"] == 1400


@pytest.mark.parametrize(
    "wrong", ['[0, "1", 0]', "[0, NaN, 0]", '{"a": 0, "b": 0, "c": 0, "b": 1}']
)
def test_a_wrong_value_far_into_a_body_has_its_row(roomy, wrong):
    body = f'{{"instances": {json.dumps(ROWS[:9000])[:-1]}, {wrong}]}}'
    error = roomy.http.post(V1, content=body).json()
    assert (error["row"], error["feature"]) == (9000, "b") and "9000" in error["error"]


@pytest.mark.parametrize("padding", [0, 5000, 400_000])
@pytest.mark.parametrize(
    ("path", "body"),
    [
        (V1, '{"id": "a", "instances": [[0, 0, 0]], "id": "b"}'),
        (V1, '{"id": "a", "instances": [[0, 0, 0]], "\\u0069d": "\\u003a"}'),
        (V2, f'{{"id": "a", "inputs": [{json.dumps(tensor([0, 0, 0], [1, 3]))}], "id": "b"}}'),
        (V2, f'{{"inputs": [{json.dumps(tensor([0, 0, 0], [1, 3]))[:-1]}, "data": [1, 1, 1]}}]}}'),
        ("/v1/models/price/outcomes", '{"outcomes": [{"id": "a", "value": 1, "value": 2}]}'),
        ("/v1/models/price/reviews", '{"id": "a", "verdict": "reject", "verdict": "accept"}'),
    ],
    ids=range(6),
)
def test_a_repeated_key_is_refused_on_every_path(roomy, path, body, padding):
    reply = roomy.http.post(path, content=body + " " * padding)
    assert reply.status_code == 422 and "twice" in reply.text


@pytest.mark.parametrize(
    ("start", "filling"),
    [
        ('{"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 3], "data": [', "[],"),
        ('{"inputs": [{"name": "x", "datatype": "FP32", "data": [', "0.5,"),
        ('{"inputs": [], "parameters": {', '"a":1,'),
    ],
)
def test_v2_refuses_too_many_values_before_they_have_arrived(roomy, start, filling):
    request = raw_request("price", (start + filling * 40_000).encode(), 30_000_000)
    with roomy.connect() as connection:
        connection.sendall(request.replace(V1.encode(), V2.encode()))
        assert read_reply(connection.makefile("rb"))[0] == 413


def test_a_body_of_empty_lists_is_refused_unparsed(roomy):
    body = '{"outcomes": [{"id": "a", "value": [' + "[]," * 500_000 + "[]]}]}"
    assert roomy.http.post("/v1/models/price/outcomes", content=body).status_code == 413


@linux
@pytest.mark.parametrize("path", ["price", "price/versions/2"])
def test_time_spent_waiting_in_the_socket_counts_against_the_deadline(roomy, path):
    request = raw_request(path, b'{"instances": [[0, 0, 0]], "timeout_ms": 200}')
    with roomy.connect() as connection:
        os.kill(roomy.process.pid, signal.SIGSTOP)
        try:
            until(lambda: ") T " in Path(f"/proc/{roomy.process.pid}/stat").read_text())
            connection.sendall(request)
            time.sleep(0.3)
        finally:
            os.kill(roomy.process.pid, signal.SIGCONT)
        assert read_reply(connection.makefile("rb"))[0] == 504


def test_stalled_uploads_make_way_for_others(server):
    with contextlib.ExitStack() as stack:
        stalled = [stack.enter_context(server.connect()) for _ in range(3)]
        for connection in stalled:
            connection.sendall(raw_request("price", b" " * (2**20 - 1), 2**20))
        body = json.dumps({"instances": ROWS[:1000]}) + " " * 600_000

        def one_gave_way():
            # Until the server has read all that they sent, it can't tell who has stalled.
            is_answered = server.http.post(V1, content=body).status_code == 200
            return is_answered and select.select(stalled, [], [], 0)[0]

        assert read_reply(until(one_gave_way)[0].makefile("rb"))[0] == 503


def test_requests_for_detail_fill_the_queue_by_their_real_cost(repository):
    body = json.dumps({"instances": [[0, 0, 0]] * 10_000, "detail": True}).encode()
    with Server("serve", repository / "price", "--max-queue-ms", 400) as server:

        def status(connection):
            with connection:
                connection.sendall(raw_request("price", body))
                return read_reply(connection.makefile("rb"))[0]

        with ThreadPoolExecutor(8) as pool:
            assert set(pool.map(status, [server.connect() for _ in range(8)])) == {200, 503}
