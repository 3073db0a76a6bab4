import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import demur
from demur.errors import DemurError
from support.commands import run

ROW = [0.5, -1.0, 0.25]


def resolve(server, id, verdict, model="held", headers=None, **more):
    body = {"id": id, "verdict": verdict, **more}
    return server.http.post(f"/v1/models/{model}/reviews", json=body, headers=headers)


def waiting(server, **query):
    return server.http.get("/v1/reviews", params=query).json()


def test_only_held_rows_queue_and_pages_miss_none(server):
    rows = [[value / 10, 0, 0] for value in range(-90, 90)]
    reply = server.predict("sorter", rows).json()
    decisions = [prediction["decision"] for prediction in reply["predictions"]]
    held = [
        (reply["id"], row) for row, decision in enumerate(decisions) if decision == "human-review"
    ]
    assert len(held) > 4 and {"trade", "abstain"} <= set(decisions)
    page = {"next": "0-0"}
    listed = []
    while page["next"]:
        page = waiting(server, model="sorter", limit=4, after=page["next"])
        listed += [(case["id"], case["row"]) for case in page["reviews"]]
        assert page["open"] == len(held)
    assert listed == held
    traded = resolve(server, reply["id"], "accept", "sorter", row=decisions.index("trade"))
    assert traded.status_code == 404


@pytest.mark.parametrize(
    ("verdict", "given", "value"),
    [("accept", None, "yes"), ("override", "NO", "no"), ("reject", None, None)],
)
def test_the_caller_fetches_the_verdict(server, verdict, given, value):
    id = f"a/b?{verdict}"
    note = "'; DROP TABLE reviews; \x00 é"
    with demur.Client(server.url) as client:
        client.predict("held", [ROW], id=id)
        assert (client.review("held", id)["status"], client.review("held", id)["verdict"]) == (
            "open",
            None,
        )
        assert resolve(server, id, verdict, value=given, note=note, reviewer="desk 2").is_success
        case = client.review("held", id, 0)
    assert [case[field] for field in ("status", "verdict", "value", "note")] == [
        "resolved",
        verdict,
        value,
        note,
    ]
    assert id not in {case["id"] for case in waiting(server)["reviews"]}


def test_of_racing_reviewers_exactly_one_wins(server):
    server.predict("held", [ROW], id="contested")
    before = waiting(server)["open"]
    with ThreadPoolExecutor(12) as pool:
        replies = list(
            pool.map(
                lambda number: resolve(server, "contested", "reject", reviewer=str(number)),
                range(12),
            )
        )
    statuses = [reply.status_code for reply in replies]
    assert sorted(statuses) == [200] + [409] * 11
    case = server.http.get("/v1/models/held/reviews", params={"id": "contested"}).json()
    assert case["reviewer"] == str(statuses.index(200))
    assert waiting(server)["open"] == before - 1


@pytest.mark.parametrize(
    ("verdict", "more", "status"),
    [
        ("approve", {}, 422),
        ("override", {}, 422),
        ("override", {"value": "perhaps"}, 422),
        ("accept", {"value": "no"}, 422),
        ("accept", {"note": "x" * 10_001}, 422),
        ("accept", {"row": 1}, 404),
        ("accept", {"headers": {"sec-fetch-site": "cross-site"}}, 403),
        ("accept", {"headers": {"origin": "http://elsewhere.example"}}, 403),
    ],
)
def test_a_bad_verdict_leaves_the_case_open(server, verdict, more, status):
    id = server.predict("held", [ROW]).json()["id"]
    assert resolve(server, id, verdict, **more).status_code == status
    assert resolve(server, id, "accept").is_success


def test_a_case_shows_each_member_and_the_unusual_feature(server):
    rows = [[0.1, 0.2, -value / 10] for value in range(30, 90)]
    reply = server.predict("gauge", rows).json()
    row = [prediction["decision"] for prediction in reply["predictions"]].index("human-review")
    query = {"id": reply["id"], "row": row, "detail": True}
    case = server.http.get("/v1/models/gauge/reviews", params=query).json()
    assert case["inputs"] == dict(zip("abc", rows[row], strict=True))
    assert sum(member["mean"] for member in case["members"]) / 4 == pytest.approx(
        case["prediction"]["mean"], abs=1e-5
    )
    (unusual,) = case["unusual"]
    assert unusual["feature"] == "c"
    assert unusual["deviations"] == pytest.approx(rows[row][2], rel=0.15)


def test_the_backlog_counts_every_version(server):
    rows = [[value / 10, 0, 0] for value in range(-90, 90)]
    before = server.metric("demur_reviews_open", model="sorter")
    server.http.post("/v1/models/sorter/versions/1/predict", json={"instances": rows})
    assert (
        server.metric("demur_reviews_open", model="sorter")
        == waiting(server, model="sorter")["open"]
        > before
    )


def test_prune_takes_old_answers_and_keeps_open_cases(server, tmp_path):
    for id in ("old open", "old resolved"):
        server.predict("held", [ROW], id=id)
    resolve(server, "old resolved", "accept")
    prune = ["journal", "prune", "--journal", server.journal, "--older-than"]
    assert run(*prune, "1d").startswith("Deleted 0 ")
    with pytest.raises(DemurError, match="90d"):
        run(*prune, "90")
    time.sleep(1.1)
    assert not run(*prune, "1s", "--dry-run").startswith("Would delete 0 ")
    assert server.predict("held", [[0, 0, 0]], id="old resolved").status_code == 409
    run(*prune, "1s")
    run("journal", "export", "held", "--out", tmp_path / "left.csv", "--journal", server.journal)
    left = set(pd.read_csv(tmp_path / "left.csv").id)
    assert "old open" in left
    assert left == {case["id"] for case in waiting(server, model="held")["reviews"]}
