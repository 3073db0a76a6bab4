import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from support import clients
from support import onnx_members as members
from support.server import Server

KEY = "sesame"
ROWS = [[0.5, -1.0, 0.25], [40.0, 2.0, 0.0]]
TENSOR = {"name": "x", "datatype": "FP32", "shape": [2, 3], "data": ROWS}


@pytest.fixture(scope="module")
def guarded(repository, tmp_path_factory):
    root = shutil.copytree(repository, tmp_path_factory.mktemp("v2") / "models")
    shutil.copytree(Path(__file__).parents[1] / "bundle/samples/format-1/mixed", root / "mixed")
    shutil.copytree(Path(__file__).parents[1] / "bundle/samples/format-2/sites", root / "sites")
    with Server("serve", root, "--grpc-port", 0, env={"DEMUR_API_KEY": KEY}, workers=2) as server:
        server.http.headers["authorization"] = f"Bearer {KEY}"
        server.grpc = re.search(r"gRPC listens on (\S+?)\.\"", server.log)[1]
        yield server
    assert "Traceback" not in server.log


def assert_same(tensors, reply):
    predictions = reply.json()["predictions"]
    for field in {"decision", "label"} & predictions[0].keys():
        assert tensors[field] == [prediction[field] for prediction in predictions]
    numeric_fields = {"mean", "epistemic_variance", "total_variance", "size", "interval"}
    for field in numeric_fields & predictions[0].keys():
        values = [prediction[field] for prediction in predictions]
        values = [list(value.values()) if isinstance(value, dict) else value for value in values]
        np.testing.assert_allclose(tensors[field], np.ravel(values), rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("transport", ["http", "grpc"])
@pytest.mark.parametrize(
    ("model", "inputs", "rows"),
    [
        ("price", {"x": ["FP32", ROWS]}, ROWS),
        (
            "mixed",
            {"ward": ["BYTES", ["north", "east"]], "dose": ["FP64", [1.2, 0]]},
            [[1.2, "north"], [0, "east"]],
        ),
    ],
)
def test_tritonclient_gets_the_answers_of_v1(guarded, transport, model, inputs, rows):
    address = guarded.grpc if transport == "grpc" else f"127.0.0.1:{guarded.port}"
    got = clients.ask("triton", transport, address, model, inputs, KEY)
    for tensors in got["answers"]:
        assert_same(tensors, guarded.predict(model, rows))
    statuses = {
        "http": ["404", "401", "504"],
        "grpc": ["NOT_FOUND", "UNAUTHENTICATED", "DEADLINE_EXCEEDED"],
    }
    assert [status.split(".")[-1] for status, _ in got["refusals"]] == statuses[transport]
    assert "no model 'absent'" in got["refusals"][0][1]
    config = got["config"]
    kinds = {
        tensor["name"]: (tensor["data_type"], *map(int, tensor["dims"]))
        for tensor in config["input"]
    }
    assert config["max_batch_size"] == 10_000
    assert kinds in (
        {"x": ("TYPE_FP32", 3)},
        {"dose": ("TYPE_FP32", 1), "ward": ("TYPE_STRING", 1)},
    )
    assert {tensor["name"] for tensor in config["output"]} == got["answers"][0].keys()


def test_kserve_gets_the_answers_of_v1(guarded):
    answers = clients.ask("kserve", guarded.url, guarded.grpc, "ward", ROWS, KEY)
    assert len(answers) == 3
    for tensors in answers:
        assert_same(tensors, guarded.predict("ward", ROWS))


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"shape": [3, 2]}, 422),
        ({"shape": [3, 3]}, 422),
        ({"shape": [-2, -3]}, 422),
        ({"shape": [0, 3], "data": []}, 422),
        ({"shape": []}, 422),
        ({"shape": [10**9, 3]}, 413),
        ({"datatype": "FP8"}, 422),
        ({"datatype": "INT32"}, 422),
        ({"data": [1, 2, 3, 4, 5, "6"]}, 422),
        ({"data": [1, 2, 3, 4, 5, True]}, 422),
        ({"data": None, "parameters": {"binary_data_size": 24}}, 422),
    ],
)
def test_a_wrong_tensor_is_refused(server, change, status):
    assert server.http.post("/v2/models/price/infer", json={"inputs": [TENSOR]}).status_code == 200
    reply = server.http.post("/v2/models/price/infer", json={"inputs": [TENSOR | change]})
    assert reply.status_code == status and reply.json()["error"]


def test_a_sequence_model_takes_a_tensor_of_its_own_shape(server):
    (described,) = server.http.get("/v2/models/lstm").json()["inputs"]
    rows = members.normal_rows(2, int(np.prod(described["shape"][1:]))).reshape(
        2, *described["shape"][1:]
    )
    body = {
        "inputs": [described | {"shape": rows.shape, "data": rows.ravel().tolist()}],
        "outputs": [{"name": "mean"}],
    }
    (mean,) = server.http.post("/v2/models/lstm/infer", json=body).json()["outputs"]
    predictions = server.predict("lstm", rows.tolist()).json()["predictions"]
    expected = [prediction["mean"] for prediction in predictions]
    assert mean["data"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_tritonclient_sends_context_as_a_parameter(guarded, transport):
    address = guarded.grpc if transport == "grpc" else f"127.0.0.1:{guarded.port}"
    inputs = {"x": ["FP32", [[0.5, 0, -1.5]] * 2]}
    context = '[{"site": "North"}, {"site": 7}]'
    got = clients.ask("triton", transport, address, "sites", inputs, KEY, context)["answers"]
    assert got[0]["decision"] == ["human-review"] * 2
    assert got[-1]["decision"] == ["trade", "human-review"]
