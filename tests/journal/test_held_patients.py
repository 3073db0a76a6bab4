"""Under a promise of sensitivity, every patient who is held back reaches a person."""

import shutil
from pathlib import Path

import pytest

import demur
from support import labelled, rules
from support.commands import run
from support.outcomes import send, standing

STRANGE, CLEAR, BAD = [0, 0, 50], [-1, 1, 0], [0, None, 0]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("held")
    rules.with_cuts(root / "ward")
    cut = {"positive": "yes", "threshold": 0.2}
    demur.calibrate(labelled.classifier(root / "cut"), labelled.class_rows(500), target="y", **cut)
    gaps = shutil.copytree(
        Path(__file__).parents[1] / "bundle/samples/format-1/mixed", root / "gaps"
    )
    gate = root / "gate.toml"
    gate.write_text("[risk]\nhuman-review = 0\n")
    run("thresholds", gaps, "--gate", gate, "--why=every row goes to a person")
    run("promote", gaps / "3", "--drop-promise", "--why=as above")
    return root


def waiting(server, model):
    listed = server.http.get("/v1/reviews", params={"model": model}).json()
    assert listed["open"] == len(listed["reviews"])
    return [(case["id"], case["row"]) for case in listed["reviews"]]


def test_a_row_that_abstains_opens_a_case_whatever_the_reason(server):
    reply = server.predict("ward", [STRANGE, CLEAR, BAD], id="a", on_bad_row="abstain").json()
    assert [prediction["decision"] for prediction in reply["predictions"]] == [
        "abstain",
        "trade",
        "abstain",
    ]
    run("halt", "ward", "--why=a drill", "--journal", server.journal)
    server.predict("ward", [CLEAR], id="b")
    server.predict("ward", [CLEAR], id="b")
    assert waiting(server, "ward") == [("a", 0), ("a", 2), ("b", 0)]

    path = "/v1/models/ward/reviews"
    bad = {"id": "a", "row": 2}
    assert server.http.get(path, params=bad | {"detail": True}).json()["inputs"] == {}
    assert server.http.post(path, json=bad | {"verdict": "accept"}).status_code == 422
    server.http.post(path, json=bad | {"verdict": "override", "value": "yes"}).raise_for_status()
    assert len(waiting(server, "ward")) == 2
    send(server, "ward", *({"id": "a", "row": row, "value": "yes"} for row in range(3)))
    assert standing(server, "ward")["live_sensitivity"] == pytest.approx(2 / 3)
    agreement = server.http.get("/v1/models/ward/agreement").json()
    assert (agreement["override"]["cases"], agreement["override"]["judged"]) == (1, 0)


def test_a_row_that_nobody_was_shown_is_not_counted_as_found(server):
    reply = server.predict("cut", [STRANGE, [1.2, -1, 0]], id="a").json()
    assert [prediction["decision"] for prediction in reply["predictions"]] == ["abstain", "trade"]
    send(server, "cut", *({"id": "a", "row": row, "value": "yes"} for row in range(2)))
    assert (waiting(server, "cut"), standing(server, "cut")["live_sensitivity"]) == ([], 0.5)


def test_a_case_whose_row_has_a_missing_value_opens(server):
    for id, row in enumerate([[None, "north"], [None, "south"]]):
        server.predict("gaps", [row], id=str(id)).raise_for_status()
        case = server.http.get(f"/v1/models/gaps/reviews?id={id}&detail=true").json()
        assert case["inputs"] == {"dose": None, "ward": row[1]}
        assert case["members"] and case["warning"] is None
        assert {"feature": "dose", "value": None}.items() <= case["unusual"][0].items()


def test_a_page_from_another_site_opens_no_case(server):
    before = waiting(server, "ward")
    body = {"instances": [STRANGE]}
    headers = {"origin": "https://elsewhere.example"}
    assert (
        server.http.post("/v1/models/ward/predict", json=body, headers=headers).status_code == 403
    )
    assert waiting(server, "ward") == before


def test_a_retry_that_is_held_back_opens_one_case(server):
    context = {"bed": 7}
    before = waiting(server, "ward")
    server.http.post("/v1/models/ward/resume", json={"why": "The drill is over"})
    server.predict("ward", [CLEAR], id="lost", context=context)
    assert waiting(server, "ward") == before
    run("halt", "ward", "--where=bed=7", "--why=a loose sensor", "--journal", server.journal)
    for _ in range(2):
        server.predict("ward", [CLEAR], id="lost", context=context).raise_for_status()
    assert waiting(server, "ward") == [*before, ("lost", 0)]
    case = server.http.get("/v1/models/ward/reviews?id=lost&detail=true").json()
    assert "asked again" in case["warning"]
