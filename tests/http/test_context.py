"""`context` and `on_bad_row` mean the same on every edge."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import demur
from demur.errors import DemurError
from support import labelled, panels
from support.commands import run
from support.server import Server, until

CALM = [0.5, 0.0, -1.5]
SITES, DECISIONS = [{"site": "North"}, {"site": "new"}], ["trade", "human-review"]


@pytest.fixture(scope="module")
def version(tmp_path_factory):
    return panels.by_site(tmp_path_factory.mktemp("edges") / "sites")


@pytest.fixture(scope="module")
def server(version):
    with Server("serve", version.parent, "--max-rows", 5000) as server:
        yield server


def decided(response):
    predictions = response.raise_for_status().json()["predictions"]
    return [prediction["decision"] for prediction in predictions]


def infer(server, rows, **parameters):
    tensor = {"name": "x", "shape": [len(rows), 3], "datatype": "FP32", "data": rows}
    return server.http.post(
        "/v2/models/sites/infer", json={"inputs": [tensor], "parameters": parameters}
    )


def output(response, name):
    return next(tensor["data"] for tensor in response.json()["outputs"] if tensor["name"] == name)


@pytest.mark.parametrize("pairs", [1, 2500], ids=["small", "large"])
def test_context_reaches_the_gate_by_every_way_in(server, pairs):
    rows = [CALM] * 2 * pairs
    expected = DECISIONS * pairs
    context = [site | {"note": "a, b, " * 15, "n": 1} for site in SITES * pairs]
    assert decided(server.predict("sites", rows, context=context)) == expected
    assert decided(server.predict("sites", rows, context=SITES[0])) == ["trade"] * 2 * pairs
    assert output(infer(server, rows, context=json.dumps(context)), "decision") == expected
    frame = pd.DataFrame(rows, columns=labelled.FEATURES).assign(site=["North", "new"] * pairs)
    more = pd.DataFrame({"day": pd.to_datetime(["2020-03-02", None] * pairs), "n": np.int32(1)})
    with demur.Client(server.url) as client:
        reply = client.predict("sites", frame, context=more)
    assert [prediction.decision for prediction in reply.predictions] == expected


def test_a_context_may_repeat_its_row_but_not_contradict_it(server):
    rows = [dict(zip(labelled.FEATURES, CALM, strict=True)) | site for site in SITES]
    assert decided(server.predict("sites", rows, context=SITES)) == DECISIONS
    assert decided(server.predict("sites", rows[:1], context={"SITE": "north"})) == ["trade"]
    refusal = server.predict("sites", rows, context=SITES[::-1])
    assert refusal.status_code == 422 and "in the order of the rows" in refusal.text


def test_a_tensor_for_each_column_may_hold_the_context(server):
    tensors = [
        {"name": name, "shape": [2], "datatype": "FP32", "data": [value] * 2}
        for name, value in zip(labelled.FEATURES, CALM, strict=True)
    ]
    tensors.append({"name": "site", "shape": [2], "datatype": "BYTES", "data": ["North", "new"]})
    response = server.http.post("/v2/models/sites/infer", json={"inputs": tensors})
    assert output(response, "decision") == DECISIONS


@pytest.mark.parametrize(
    "context",
    [
        [{}],
        [{}, 1],
        "North",
        {"site": ["North"]},
        {"site": "x" * 201},
        {"site": "\ud800"},
        {"site": float("inf")},
        {"a\nb": 1},
        {"site": 1, "Site": 2},
        dict.fromkeys(map(str, range(17)), 1),
    ],
    ids=ascii,
)
def test_a_context_past_its_limits_is_refused(server, version, context):
    body = json.dumps({"instances": [CALM] * 2, "context": context})
    assert server.http.post("/v1/models/sites/predict", content=body).status_code == 422
    assert infer(server, [CALM] * 2, context=json.dumps(context)).status_code in (400, 422)
    with pytest.raises(DemurError, match="context"):
        demur.load(version).predict([CALM] * 2, context=context)


def test_a_repeated_key_and_too_many_rows_are_still_refused(server):
    body = '{"instances": [[0, 0, 0]], "context": {"site": "North", "site": "new"}}'
    assert "twice" in server.http.post("/v1/models/sites/predict", content=body).json()["error"]
    body = json.dumps({"context": SITES[0], "instances": [CALM] * 40_000})
    assert server.http.post("/v1/models/sites/predict", content=body).status_code == 413


FAULTY = {"[1, null, 0]": "b", '[1, 0, "x"]': "c", "[1e39, 0, 0]": "a", "[1]": None, "7": None}
FAULTY |= {'{"a": 1, "b": 1}': "c", "[NaN, 0, 0]": "a"}


@settings(max_examples=25)
@given(st.lists(st.sampled_from([*FAULTY, "[0.5, 0, -1.5]", "[1, 0, 2]"]), min_size=1, max_size=9))
def test_bad_rows_abstain_and_the_others_get_their_own_answers(server, version, texts):
    rows = list(map(json.loads, texts))
    model = demur.load(version)
    context = [SITES[row % 2] for row in range(len(rows))]
    body = json.dumps({"instances": rows, "context": context, "on_bad_row": "abstain"})
    served = server.http.post("/v1/models/sites/predict", content=body).json()["predictions"]
    local = model.predict(rows, context=context, on_bad_row="abstain").to_dict()["predictions"]
    for text, row, row_context, *answers in zip(texts, rows, context, served, local, strict=True):
        for answer in answers:
            if text in FAULTY:
                (why,) = answer["reasons"]
                assert (answer["decision"], answer["mean"], answer["interval"]) == (
                    "abstain",
                    None,
                    None,
                )
                assert (why["code"], why.get("feature")) == ("invalid-row", FAULTY[text])
            else:
                (alone,) = model.predict([row], context=row_context).predictions
                assert (answer["decision"], answer["mean"]) == (
                    alone.decision,
                    pytest.approx(alone.mean),
                )


def test_bad_rows_in_a_large_request_and_in_tensors_are_counted(server):
    before = server.metric("demur_reasons_total", reason="invalid-row")
    rows = [[0.5 + 1e-13, 1e-13 / 3, -1.5 - 1e-13]] * 4999 + [[0, None, 0]]
    assert server.predict("sites", rows).json()["row"] == 4999
    options = {"context": SITES[0], "on_bad_row": "abstain"}
    expected = ["trade"] * 4999 + ["abstain"]
    assert decided(server.predict("sites", rows, **options)) == expected
    assert output(infer(server, rows, **options), "decision") == expected
    assert server.metric("demur_reasons_total", reason="invalid-row") == before + 2
    assert server.predict("sites", [CALM], on_bad_row="skip").status_code == 422
    assert infer(server, [CALM], on_bad_row="skip").status_code == 422


def test_bad_rows_of_a_file_abstain_only_when_asked_to(version, tmp_path):
    file = tmp_path / "rows.csv"
    file.write_text("a;b;c;site\n0,5;0;-1,5;North\n1;#DIV/0!;0;North\n1;0;;North\n0,5;0;-1,5;x\n")
    with pytest.raises(DemurError, match="line 3"):
        run("predict", version, file)
    printed = run("predict", version, file, "--on-bad-row", "abstain", "--detail")
    reasons = pd.read_csv(io.StringIO(printed), keep_default_na=False).reasons.tolist()
    assert reasons == ["", "invalid-row (b)", "invalid-row (c)", "no-promise"]
    assert len({line.count(",") for line in printed.splitlines()}) == 1


def test_a_shadow_gets_the_context(server, version):
    run("promote", version.with_name("1"), "--drop-promise", "--why=a trial")
    run("promote", version, "--shadow")
    server.predict("sites", [CALM] * 2, context=SITES)
    until(lambda: server.metric("demur_shadow_rows_total") == 2)
    run("promote", version)
    assert server.metric("demur_shadow_rows_total", candidate_decision="trade") == 1
