"""The breaker, the live figures and the review page follow a model's cuts or its edge."""

import numpy as np
import pytest
from playwright.sync_api import expect

import demur
from demur.core.maths.betting import Bet, Piece, Terms
from support import labelled, rules
from support.browser import browser_page
from support.commands import run
from support.outcomes import answer_and_judge, send, standing
from support.server import Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("rules")
    rules.with_cuts(root / "models/ward", word=rules.WORDS)
    wary = {"disagreement": {"reduce": 0}}  # so that no row trades
    rules.with_cuts(root / "models/wary", gate=wary, word=rules.WORDS)
    rules.with_edge(root / "models/desk", max_error=0.48)
    url = f"sqlite:///{root}/j.db"
    with Server("serve", root / "models", "--journal", url) as server:
        server.journal = url
        server.models = root / "models"
        yield server


@pytest.mark.parametrize("model", ["ward", "wary"])
def test_missed_cases_trip_the_breaker_though_few_rows_are_wrong(server, model):
    frame = rules.patients(3000, seed=5)
    answer_and_judge(server, model, frame)
    state = standing(server, model)
    figures = demur.evaluate(server.models / model, frame, target="y")["diagnosis"]["figures"]
    assert not state["breaker_tripped"]
    assert state["live_sensitivity"] == pytest.approx(1 - figures["missed"]["value"])
    assert server.metric("demur_live_sensitivity", model=model) == state["live_sensitivity"]
    answer_and_judge(
        server, model, rules.patients(3000, seed=6).assign(y=rules.patients(3000, seed=7).y)
    )
    why = standing(server, model)["why_tripped"]
    assert why == "Outcomes show that more than 20% of 'yes' rows are acted on as another class."


def test_a_correction_moves_a_row_to_the_other_class(server):
    before = standing(server, "ward")["live_sensitivity"]
    server.predict("ward", [[-1, 1, 0], [2, -1, 0]], id="swap")
    send(server, "ward", {"id": "swap", "row": 0, "value": "yes"}).raise_for_status()
    assert standing(server, "ward")["live_sensitivity"] < (before or 1)
    send(server, "ward", {"id": "swap", "row": 0, "value": "no", "amend": True, "why": "A slip"})
    assert standing(server, "ward")["live_sensitivity"] == pytest.approx(before)


def test_an_edge_that_ends_is_stopped_with_no_position_left(server):
    def trade(frame):
        context = frame[["date", "cost"]].to_dict("records")
        reply = server.predict(
            "desk", frame[labelled.FEATURES].values.tolist(), context=context
        ).json()
        send(
            server,
            "desk",
            *({"id": reply["id"], "row": row, "value": y} for row, y in enumerate(frame.y)),
        )
        return reply

    frame = rules.days(700, 1).assign(cost=np.resize([0, 0.15], 7000))
    reply = trade(frame[:1000])
    state = standing(server, "desk")
    evaluated = demur.evaluate(server.models / "desk", frame[:1000], target="y")
    assert not state["breaker_tripped"] and state["live_error"] == pytest.approx(
        evaluated["all_rows"]["decisions"]["trade"]["error"]
    )
    # With no edge, the higher cost makes about 55% of the trades lose.
    trade(frame.assign(y=rules.days(700, 2, 0 * rules.EDGE).y, cost=0.15)[1000:])
    why = standing(server, "desk")["why_tripped"]
    assert why.endswith(("48% of trades lose.", "the positions lose money after costs."))
    (prediction,) = server.predict("desk", [[1, -1, 0]]).json()["predictions"]
    assert (
        prediction["gate_decision"],
        prediction["decision"],
        prediction["direction"],
        prediction["position"],
    ) == (
        "trade",
        "abstain",
        0,
        0,
    )
    assert "No difference" in run(
        "journal", "replay", server.models / "desk", reply["id"], "--journal", server.journal
    )
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 3], "data": [1, -1, 0]}
    outputs = server.http.post("/v2/models/desk/infer", json={"inputs": [tensor]}).json()["outputs"]
    assert {output["name"]: output["data"] for output in outputs}["position"] == [0]


@pytest.mark.parametrize(("rate", "fewest", "most"), [(0.48, 0, 5), (0.54, 90, 100)])
def test_the_bets_on_a_thin_edge_are_valid_and_notice_a_small_rise(rate, fewest, most):
    random = np.random.default_rng(0)
    terms = Terms(0.48, thin=True)
    trips = 0
    for _ in range(100):
        pieces = {
            str(number): Piece(1, int(is_wrong))
            for number, is_wrong in enumerate(random.random(2500) < rate)
        }
        trips += Bet([terms], pieces).evidence() >= 20
    assert fewest <= trips <= most


def test_the_page_speaks_in_the_bundles_words(tmp_path):
    version = rules.with_cuts(tmp_path / "ward", word=rules.WORDS)
    frame = rules.patients(300, 1)
    held = frame[
        [
            rules.codes(prediction) == ["between-cuts"]
            for prediction in rules.answers(version, frame)
        ]
    ]
    with Server("serve", tmp_path / "ward", "--journal", f"sqlite:///{tmp_path}/j.db") as server:
        answer_and_judge(server, "ward", held)
        answer_and_judge(server, "ward", frame)
        with browser_page() as page:
            page.goto(f"{server.url}/ui")
            expect(page.locator("#case")).to_contain_text("too low to rule it in", timeout=30_000)
            text = page.inner_text("body")
            page.get_by_role("button", name="Overview").or_(
                page.get_by_role("link", name="Overview")
            ).click()
            expect(page.locator("#models")).to_contain_text(
                "Promised: at least 80.0%", timeout=30_000
            )
            text += page.text_content("#models")
    assert "trad" not in text.lower() and all(word in text for word in rules.WORDS.values())


def test_a_subgroup_that_never_trades_has_no_live_sensitivity(tmp_path):
    frame = rules.patients(3060).assign(site=["large"] * 3000 + ["small"] * 60)
    model = rules.screen(tmp_path / "m")
    url = f"sqlite:///{tmp_path}/j.db"
    demur.calibrate(model, frame, target="y", positive="yes", sensitivity=0.8, by="site")
    with Server("serve", model, "--journal", url) as server:
        for site in ("large", "small"):
            server.predict("m", [[-1, 1, 0]], id=site, context={"site": site})
            send(server, "m", {"id": site, "value": "yes"}).raise_for_status()
        state = standing(server, "m")
    assert [figures["live_sensitivity"] for figures in (state, *state["subgroups"])] == [0, 0, None]
    assert "sensitivity 0.0%, specificity none" in run("journal", "status", "--journal", url)
