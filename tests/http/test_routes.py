import json

import numpy as np
import pytest

from support import onnx_members as members
from support.server import samples


@pytest.mark.parametrize(
    ("path", "version", "seed"), [("price", "2", 0), ("price/versions/1", "1", 1)]
)
def test_a_reply_has_the_numbers_of_its_version(server, path, version, seed):
    rows = members.normal_rows(5, 3, seed=9)
    reply = server.predict(path, rows.tolist(), id="order: 7").json()
    predictions = reply.pop("predictions")
    assert reply == {
        "id": "order: 7",
        "model": "price",
        "version": version,
        "coverage": 0.9,
        "interval_method": "gaussian",
    }
    got = [[p["mean"], p["aleatoric_variance"], p["epistemic_variance"]] for p in predictions]
    expected = members.gaussian_reference(members.mlps(3, 8, 2, seed=seed), rows)
    np.testing.assert_allclose(np.transpose(got), expected, rtol=1e-4, atol=1e-6)


def test_fields_by_task_and_with_detail(server):
    def fields(model, **options):
        return (
            server.predict(model, [{"a": 0, "b": 0, "c": 0}], **options)
            .json()["predictions"][0]
            .keys()
        )

    shared = {"mean", "aleatoric_variance", "epistemic_variance", "total_variance"}
    shared |= {"decision", "size", "reasons"}
    detail = {"members", "signals", "imputed"}
    assert fields("price") == shared | {"interval"}
    assert fields("ward") == shared | {"label", "label_set", "entropy", "mutual_information"}
    assert fields("price", detail=True) - fields("price") == detail | {"covariance"}
    assert fields("ward", detail=True) - fields("ward") == detail | {
        "kl_disagreement",
        "variation_ratio",
    }


def test_replies_get_different_ids(server):
    assert len({server.predict("price", [[0, 0, 0]]).json()["id"] for _ in range(20)}) == 20


def test_a_nan_from_one_member_stops_only_its_row(server):
    response = server.predict("root", [[4], [-1], [9]], detail=True)
    strict = json.loads(response.text, parse_constant=pytest.fail)
    first, broken, last = strict["predictions"]
    assert (first["mean"], first["decision"], last["mean"]) == (3, "trade", 4.5)
    assert (broken["decision"], broken["size"]) == ("abstain", 0)
    assert [reason["code"] for reason in broken["reasons"]] == ["invalid-output"]
    assert broken["mean"] is broken["total_variance"] is broken["interval"] is None


def test_models_describe_themselves(server):
    listed = server.http.get("/v1/models").json()["models"]
    assert [model["name"] for model in listed] == ["lookup", "lstm", "price", "root", "ward"]
    price = server.http.get("/v1/models/price").json()
    assert price["schema"]["features"] == ["a", "b", "c"]
    assert (price["method"], price["promise"], price["versions"]) == ("ensemble", None, ["1", "2"])
    assert f"price version 2: 5 members, provider {price['provider']}" in server.log


def test_health(server):
    assert server.http.get("/health/live").json() == {"live": True}
    assert server.http.get("/health/ready").json() == {"live": True, "ready": True}


def test_metrics_count_rows_signals_and_requests(server):
    def counts():
        ward = {"model": "ward", "version": "1"}
        return np.array(
            [
                server.metric("demur_decisions_total", **ward),
                server.metric("demur_decisions_total", decision="abstain", **ward),
                server.metric("demur_signal_count", signal="disagreement", **ward),
                server.metric("demur_request_duration_seconds_count", **ward),
                server.metric("demur_signal_sum", signal="novelty", **ward),
            ]
        )

    before = counts()
    rows = server.predict("ward", [[0, 0, 0], [90, 0, 0], [0, 90, 0]], detail=True).json()[
        "predictions"
    ]
    abstained = sum(row["decision"] == "abstain" for row in rows)
    novelty = sum(row["signals"]["novelty"] for row in rows)
    assert abstained >= 2
    assert counts() - before == pytest.approx([3, abstained, 3, 1, novelty])


def test_a_signal_falls_in_the_right_buckets(server):
    def buckets():
        text = server.http.get("/metrics").text
        risk_buckets = samples(
            text, "demur_signal_bucket", model="price", version="2", signal="risk"
        )
        return {float(sample.labels["le"]): sample.value for sample in risk_buckets}

    before = buckets()
    risk = server.predict("price", [[0, 0, 0]], detail=True).json()["predictions"][0]["signals"][
        "risk"
    ]
    added = {edge: count - before[edge] for edge, count in buckets().items()}
    assert added == {edge: int(risk <= edge) for edge in before}
    assert 0 < sum(added.values()) < len(added) - 1
