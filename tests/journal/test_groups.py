"""The breaker and the test for drift, on rows that come by the day and by the site."""

import shutil

import numpy as np
import pytest

import demur
from support import labelled, panels
from support.browser import browser_page
from support.commands import run, run_json
from support.outcomes import SURE, send, standing
from support.server import Server, samples, until

CALM = [0.5, 0.0, -1.5]  # its mean is 1


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    root = tmp_path_factory.mktemp("groups")
    panels.by_day(root / "days")
    panels.by_site(root / "sites")
    return root


@pytest.fixture
def models(stock, tmp_path):
    return shutil.copytree(stock, tmp_path / "models")


def serve(models, journal=None, **options):
    return Server(
        "serve", models, "--journal", journal or f"sqlite:///{models.parent}/j.db", **options
    )


def ask_days(server, wrong, first=0, dated=True):
    """`wrong` is (days, 20). Gives each row's outcome."""
    outcomes = []
    for date, wrong_that_day in zip(panels.dates(len(wrong), first), wrong, strict=True):
        fresh = SURE + np.random.default_rng(list(date.encode())).normal(0, 0.01, (20, 3))
        server.predict("days", fresh.tolist(), id=date, context={"date": date} if dated else None)
        outcomes += [
            {"id": date, "row": row, "value": "no" if is_wrong else "yes"}
            for row, is_wrong in enumerate(wrong_that_day)
        ]
    return outcomes


def tripped(server, outcomes, at_once=10_000):
    for start in range(0, len(outcomes), at_once):
        send(server, "days", *outcomes[start : start + at_once]).raise_for_status()
    return standing(server, "days")["breaker_tripped"]


@pytest.mark.parametrize("dated", [True, False], ids=["by date", "by request"])
def test_a_terrible_day_is_one_piece_of_evidence_however_it_comes(models, dated):
    wrong = np.zeros((40, 20), bool)
    wrong[[0, 12, 24]] = True
    with serve(models) as server:
        outcomes = ask_days(server, wrong, dated=dated)
        assert not tripped(server, outcomes[:20], at_once=1)
        assert not tripped(server, outcomes[20::2] + outcomes[21::2], at_once=130)
        assert standing(server, "days")["live_error"] == pytest.approx(0.075)
        assert tripped(server, ask_days(server, np.ones((5, 20)), 40, dated))
    assert server.log.count("lack the context") == (not dated)


def test_a_day_that_was_asked_about_row_by_row_is_still_one(models):
    with serve(models) as server:
        for row in range(40):
            server.predict("days", [SURE], context={"date": "2020-01-01", "row": row})
            assert not tripped(server, [{"where": {"row": row}, "value": "no"}])


def test_errors_that_are_reported_first_wait_for_the_rest_of_their_day(models, new_journal):
    wrong = np.tile(np.arange(20) < 2, (60, 1))
    with serve(models, new_journal()) as server:
        outcomes = sorted(ask_days(server, wrong), key=lambda outcome: outcome["value"])
        assert not tripped(server, outcomes, at_once=120)
        assert tripped(server, ask_days(server, np.tile(np.arange(20) < 6, (25, 1)), 60))


def test_amendments_change_the_evidence_both_ways(models):
    def amended(outcomes, value):
        return [outcome | {"value": value, "amend": True, "why": "Checked"} for outcome in outcomes]

    with serve(models) as server:
        first, second, third = (ask_days(server, np.ones((3, 20)), day) for day in (0, 3, 6))
        assert not tripped(server, first)
        assert not tripped(server, amended(first, "yes"))
        assert not tripped(server, second)
        assert not tripped(server, amended(third, "yes"))
        assert tripped(server, amended(first, "no"))
        assert tripped(server, amended(first + second, "yes")), "only a person ends a stop"


def decisions(server, model="sites"):
    context = [{"site": site} for site in ("North", "South")]
    reply = server.predict(model, [CALM] * 2, context=context).json()
    return [prediction["decision"] for prediction in reply["predictions"]]


def spoil(server, site):
    id = server.predict("sites", [CALM] * 30, context={"site": site}).json()["id"]
    send(server, "sites", *({"id": id, "row": row, "value": 9} for row in range(30)))


def test_one_bad_site_stops_alone_until_a_person_says_otherwise(models, new_journal):
    url = new_journal()
    model = models / "sites"
    with serve(model, url, workers=2) as server:
        spoil(server, "south")
        spoil(server, "Wild")
        assert decisions(server) == ["trade", "abstain"]
        held = server.predict("sites", [CALM], id="held", context={"site": "South"}).json()
        assert held["predictions"][0]["reasons"][0]["code"] == "breaker"
        assert run_json("journal", "replay", model, "held", "--journal", url)["differences"] == []
        figures = {
            subgroup["name"]: subgroup for subgroup in standing(server, "sites")["subgroups"]
        }
        assert [figures[site]["live_error"] for site in panels.SITES] == [None, 1, None, None]
        assert [figures[site]["rows"] for site in panels.SITES] == [1, 32, 30, 0]
        assert server.metric("demur_breaker_tripped") == 1
        assert server.metric("demur_subgroup_breaker_tripped", subgroup="North") == 0
        assert "in the subgroup 'South'" in run("journal", "status", "--journal", url)

    options = {"target": "y", "max_error": 0.11, "tolerance": 2.5}
    demur.calibrate(model, panels.site_rows(2000), by="site", **options)
    demur.calibrate(model, panels.site_rows(2000).query("site == 'North'"), drop="by", **options)
    with serve(model, url) as server:
        assert decisions(server, "sites/versions/4") == ["abstain"] * 2, "it can't tell them apart"
        run("promote", model / "3")
        assert decisions(server) == ["trade", "abstain"]
        run("promote", model / "2")
        spoil(server, "North")
        run("journal", "reset", "sites", "--version", 2, "--subgroup", "SOUTH", "--journal", url)
        assert decisions(server) == ["abstain", "trade"]
        assert server.http.post("/v1/models/sites/breaker/reset?subgroup=x").status_code == 404
        assert server.http.post("/v1/models/sites/breaker/reset?site=South").status_code == 422
        printed = run(
            "journal", "reset", "sites", "--version", 2, "--subgroup", "South", "--journal", url
        )
        assert "hasn't tripped in 'South'" in printed
        assert decisions(server) == ["abstain", "trade"]
        assert server.http.post("/v1/models/sites/breaker/reset").json()["was_tripped"]
        assert decisions(server) == ["trade", "trade"]


def test_a_new_version_takes_over_only_the_stopped_site(models):
    with serve(models) as server:
        spoil(server, "South")
    options = {"target": "y", "max_error": 0.11, "tolerance": 2.5, "by": "site"}
    demur.calibrate(models / "sites", panels.site_rows(2000), **options)
    with serve(models) as server:
        assert decisions(server) == ["trade", "abstain"]


def ask_sites(server, site, seed, shift=0.0, **options):
    rows = labelled.number_rows(40, seed)[labelled.FEATURES].to_numpy() + np.array([0, 0, shift])
    return server.predict("sites", rows.tolist(), context={"site": site}, **options)


def test_drift_shows_by_site_without_outcomes_and_stops_nothing(models, new_journal):
    url = new_journal()
    with serve(models, url, workers=2) as server:
        for seed in range(1, 6):
            ask_sites(server, "North", seed)
            ask_sites(server, f"made up {seed}", seed + 10)
        for _ in range(20):
            server.predict("sites", [[3, 3, 3]], id="retried", context={"site": "North"})
        ask_sites(server, "South", 6, shift=-2.5)
        until(lambda: standing(server, "sites")["drift"]["rows"] == 441)
    with serve(models, url) as server:
        text = server.http.get("/metrics").text
        assert [sample.value for sample in samples(text, "demur_drift")] == [0, 1]
        moved = [sample.labels for sample in samples(text, "demur_drift_moved")]
        assert {labels["subgroup"] for labels in moved} == {"South"} and "made up" not in text
        assert ("risk", "lower") in [(labels["signal"], labels["direction"]) for labels in moved]
        assert decisions(server) == ["trade", "trade"]
        (labels,) = [sample.labels for sample in samples(text, "demur_drift_input_moved")]
        assert (labels["input"], labels["subgroup"]) == ("c", "South")
        status = run("journal", "status", "--journal", url)
        assert "SHOWN: risk is lower in 'South'" in status
        assert "SHOWN: the input 'c' is lower in 'South'" in status
        ask_sites(server, "Tiny", 7)
        assert "'Tiny', for lack of" in standing(server, "sites")["drift"]["caveat"]
        spoil(server, "North")
        assert server.metric("demur_drift") == 1
        run("journal", "reset", "sites", "--drift", "--journal", url)
        assert (server.metric("demur_drift"), decisions(server)) == (0, ["abstain", "trade"])


def test_the_page_shows_context_subgroups_and_drift(models):
    with serve(models / "sites") as server, browser_page() as page:
        server.predict("sites", [CALM], context={"patient": "<img src=x onerror=alert(1)>"})
        spoil(server, "South")
        page.goto(f"{server.url}/ui")
        assert page.inner_text("#context") == "patient: <img src=x onerror=alert(1)>"
        assert "names none that the model was tested for" in page.inner_text("#evidence")
        page.goto(f"{server.url}/ui#overview")
        assert "stopped, drifted" in page.inner_text("tr:has-text('South')")
        assert "risk is lower in 'South'" in page.inner_text("#models")
        assert "the input 'c' is lower in 'South'" in page.inner_text("#models")
        for button in ("Reset South", "Clear the warning"):
            control = page.locator("#models").get_by_role("button", name=button)
            control.click()
            page.keyboard.type("The feed is mended.\n")
            control.wait_for(state="detached")
        assert "No drift" in page.inner_text("#models")
        assert decisions(server) == ["trade", "trade"]
