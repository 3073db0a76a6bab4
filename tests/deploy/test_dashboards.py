import json
import math
import re
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml

import demur
from support import labelled, rules
from support.commands import run
from support.outcomes import SURE, answer_and_judge
from support.outcomes import send as judge
from support.postgres import free_port
from support.server import TLS, Server, until

DEPLOY = Path(__file__).parents[2] / "deploy"
(GROUP,) = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"]
RULES = {rule["alert"]: rule for rule in GROUP["rules"]}
PANELS = json.loads((DEPLOY / "grafana/dashboards/demur.json").read_text())["panels"]

pytestmark = pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus")

# Each series, as it goes when all is well and when the alert should fire. A step is a minute.
ROWS = {'decisions_total{decision="trade"}': ["0+100x90"] * 2}
STORIES = {
    "DemurDisagreementHigh": ROWS | {
        'signal_count{signal="disagreement"}': ["0+100x90"] * 2,
        'signal_sum{signal="disagreement"}': ["0+0.015x90", "0+0.03x90"],
        "calibration_disagreement{}": ["0.0001+0x90"] * 2,
    },
    "DemurAbstainsMore": ROWS | {
        'decisions_total{decision="abstain"}': ["0+10x90", "0+20x90"],
        'calibration_decision_share{decision="abstain"}': ["0.05+0x90"] * 2,
    },
    "DemurInvalidOutputs": {'reasons_total{reason="invalid-output"}': ["3+0x90", "3+0x78 4+0x11"]},
    "DemurDrift": {"drift{}": ["0+0x90", "1+0x90"]},
    "DemurGpuModelOnCpu": {"gpu_passed_over{}": ["0+0x90", "1+0x90"]},
    "DemurBreakerTripped": {"breaker_tripped{}": ["0+0x90", "1+0x90"]},
    "DemurDrawdownNearLimit": {
        "drawdown{}": ["7+0x90", "8.5+0x90"],
        "drawdown_limit{}": ["10+0x90"] * 2,
        'stopped_by_limit{reason="drawdown"}': ["0+0x90"] * 2,
    },
    "DemurStoppedByLimit": {'stopped_by_limit{reason="drawdown"}': ["0+0x90", "1+0x90"]},
    "DemurHalted": {"halts{}": ["0+0x90", "2+0x90"]},
    "DemurErrorAbovePromise": {
        "live_error{}": ["0.105+0x90", "0.14+0x90"],
        "promised_error{}": ["0.1+0x90"] * 2,
        "journal_trades_judged{}": ["500+0x90"] * 2,
    },
    "DemurCoverageLow": {
        "live_coverage{}": ["0.88+0x90", "0.8+0x90"],
        "claimed_coverage{}": ["0.9+0x90"] * 2,
        "journal_outcomes{}": ["500+0x90"] * 2,
    },
    "DemurJournalDown": {"journal_up{}": ["1+0x90", "0+0x90"]},
    "DemurPromotionFailed": {"promotion_failed{}": ["0+0x90", "1+0x90"]},
    "DemurRequestsFail": {
        'requests_total{status="200"}': ["0+1000x90"] * 2,
        'requests_total{status="503"}': ["0+1x90", "0+50x90"],
    },
    "DemurDown": {'up{job="demur"}': ["1+0x90", "0+0x90"]},
}  # fmt: skip


def series_of(name, version=1):
    series = "demur_" + name.replace("{", f'{{model="m",version="{version}",')
    return name if name.startswith("up") else series


@pytest.fixture
def check(tmp_path):
    def with_promtool(alert, series, firing_at, step="1m"):
        """`firing_at` maps times to whether the alert fires then."""
        firing = f'count(ALERTS{{alertname="{alert}",alertstate="firing"}})'
        story = {
            "interval": step,
            "input_series": [{"series": name, "values": values} for name, values in series.items()],
            "promql_expr_test": [
                {
                    "expr": firing,
                    "eval_time": eval_time,
                    "exp_samples": [{"labels": "{}", "value": 1}] if fires else [],
                }
                for eval_time, fires in firing_at.items()
            ],
        }
        rules = [str(DEPLOY / "prometheus/alerts.yml")]
        tests = {"rule_files": rules, "evaluation_interval": step, "tests": [story]}
        (tmp_path / "test.yml").write_text(yaml.safe_dump(tests))
        subprocess.run(["promtool", "test", "rules", tmp_path / "test.yml"], check=True)

    return with_promtool


def test_each_alert_has_a_story_and_says_what_to_do():
    assert RULES.keys() == {*STORIES, "DemurOutcomesMissing"}
    assert all(rule["annotations"]["action"] for rule in RULES.values())


@pytest.mark.parametrize("alert", STORIES)
def test_each_alert_fires_on_trouble_alone(alert, check):
    for trouble in (False, True):
        series = {series_of(name): values[trouble] for name, values in STORIES[alert].items()}
        check(alert, series, {"80m": trouble})


def live(outcomes, trades="0+10x900", promise="0.1x900", version=1):
    series = {
        "journal_outcomes{}": outcomes,
        "journal_trades{}": trades,
        "promised_error{}": promise,
    }
    return {series_of(name, version): values for name, values in series.items()}


def promoted_after_20_hours(outcomes_before):
    first = live(f"{outcomes_before}x240", "0+10x240", "0.1x240")
    return first | live("_x240 0x660", "_x240 0+10x660", "_x240 0.1x660", version=2)


# A step is five minutes, and a day has 288.
SILENCES = {
    "outcomes come": (live("0+1x900"), {"25h": False, "50h": False}),
    "none ever comes": (live("0x900"), {"70m": False, "23h50m": False, "24h20m": True}),
    "they stop, and resume": (
        live("0+1x120 120x400 121+1x378"),
        {"33h50m": False, "34h20m": True, "44h": False},
    ),
    "they stop at a promotion": (
        promoted_after_20_hours("0+1"),
        {"22h": False, "43h50m": False, "44h20m": True},
    ),
    "none came before it either": (promoted_after_20_hours("0"), {"22h": False, "24h20m": True}),
    "trades resume after a weekend": (
        live("0+1x60 60x840", trades="0+10x60 600x600 600+10x240"),
        {"58h": False},
    ),
    "it has a limit and no promise": (
        live("0x900", promise="_x900") | {series_of("drawdown_limit{}"): "5x900"},
        {"23h50m": False, "24h20m": True},
    ),
    "the breaker has tripped": (
        live("7x900") | {series_of("breaker_tripped{}"): "1x900"},
        {"25h": False},
    ),
}


@pytest.mark.parametrize("story", SILENCES)
def test_outcomes_are_missing_after_a_day_and_no_sooner(story, check):
    check("DemurOutcomesMissing", *SILENCES[story], step="5m")


@pytest.mark.parametrize(("failures", "fires"), [(1, False), (50, True)])
def test_failures_that_reach_no_model_are_a_share_of_all_requests(failures, fires, check):
    series = {
        series_of('requests_total{status="200"}'): "0+1000x20",
        'demur_requests_total{status="503"}': f"0+{failures}x20",
    }
    check("DemurRequestsFail", series, {"15m": fires})


def test_the_breaker_panel_is_red_when_tripped_and_green_only_when_known_not_to_be():
    (panel,) = [panel for panel in PANELS if panel["title"] == "Breaker"]
    base, *steps = panel["fieldConfig"]["defaults"]["thresholds"]["steps"]
    assert {step["value"]: step["color"] for step in steps} == {0: "green", 1: "red"}
    assert base["color"] not in ("green", "red")


def test_single_figures_are_of_the_present_and_choose_their_colours():
    """By default Grafana shows a replaced version's last value, and turns red at 80."""
    figures = [panel for panel in PANELS if panel["type"] == "stat"]
    assert figures
    for panel in figures:
        assert all(target["instant"] for target in panel["targets"])
        look = panel["fieldConfig"]["defaults"]
        assert look["color"]["mode"] == "fixed" or look["thresholds"]["steps"]


@pytest.fixture
def server(tmp_path):
    model = labelled.regressor(tmp_path / "models/gauge")
    held = labelled.saved(
        labelled.number_rows(3000, seed=1).assign(site="a"), tmp_path / "held.csv"
    )
    promise = (held, "--target", "y", "--max-error", 0.1, "--tolerance", 2)
    run("calibrate", shutil.copytree(model, model.with_name("sites")), *promise, "--by", "site")
    run("calibrate", model, *promise)
    cuts = {"positive": "yes", "sensitivity": 0.9, "specificity": 0.9}
    ward = labelled.classifier(model.with_name("ward"))
    demur.calibrate(ward, labelled.class_rows(1000), target="y", **cuts)
    days = rules.days(300).assign(site="a")
    desk = rules.forecaster(model.with_name("desk"))
    demur.calibrate(desk, days, target="y", edge=rules.COST, time_column="date", by="site")
    run("promote", model / "2")
    run("promote", model / "1", "--shadow")
    with Server(
        "serve", model.parent, "--journal", f"sqlite:///{tmp_path}/j.db", workers=2
    ) as server:
        yield server


@pytest.fixture
def query(server, tmp_path):
    subprocess.run(
        ["promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml"], check=True
    )
    job = {"job_name": "demur", "static_configs": [{"targets": [f"127.0.0.1:{server.port}"]}]}
    config = tmp_path / "prometheus.yml"
    address = f"127.0.0.1:{free_port()}"
    config.write_text(
        yaml.safe_dump({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]})
    )
    flags = [f"--config.file={config}", f"--web.listen-address={address}"]

    def values(expression):
        try:
            reply = httpx.get(
                f"http://{address}/api/v1/query",
                params={"query": expression},
                trust_env=False,
                verify=TLS,
            )
        except httpx.TransportError:
            return []
        assert reply.status_code in (200, 503), reply.text
        results = reply.json()["data"]["result"] if reply.is_success else []
        numbers = [float(result["value"][1]) for result in results]
        return [number for number in numbers if math.isfinite(number)]

    with subprocess.Popen(
        ["prometheus", *flags, f"--storage.tsdb.path={tmp_path}/data"]
    ) as process:
        yield values
        process.terminate()


def test_every_panel_has_data_and_alerts_see_shifted_traffic(server, query):
    def send(seed, stretch):
        rows = labelled.number_rows(200, seed)
        reply = server.predict("gauge", (stretch * rows[labelled.FEATURES]).values.tolist()).json()
        outcomes = [{"id": reply["id"], "row": row, "value": y} for row, y in enumerate(rows.y)]
        server.http.post(
            "/v1/models/gauge/outcomes", json={"outcomes": outcomes}
        ).raise_for_status()

    def scraped():
        until(
            lambda: query("sum(demur_decisions_total)") == [server.metric("demur_decisions_total")]
        )
        return {alert for alert, rule in RULES.items() if query(rule["expr"])}

    scraped()
    for seed in range(5):
        send(seed, 1)
    assert scraped() == set()
    for seed in range(5, 15):
        send(seed, 4)
    shifted = {
        "DemurDisagreementHigh",
        "DemurAbstainsMore",
        "DemurCoverageLow",
        "DemurErrorAbovePromise",
        "DemurBreakerTripped",
        "DemurDrift",
    }
    assert scraped() == shifted

    assert PANELS[0]["title"].startswith("Disagreement")
    until(lambda: query("sum(demur_shadow_rows_total) > 0"))
    server.predict("sites", [SURE], id="a", context={"site": "a"})
    judge(server, "sites", {"id": "a", "value": 3.4}).raise_for_status()
    answer_and_judge(server, "ward", labelled.class_rows(20))
    limit = {"drawdown": 5, "why": "a drill"}
    server.http.post("/v1/models/desk/limits", json=limit).raise_for_status()
    until(lambda: query("demur_subgroup_live_error") and query("demur_drawdown_limit"))
    for panel in PANELS:
        for target in panel["targets"]:
            model = "sites" if "demur_subgroup" in target["expr"] else "gauge"
            model = "ward" if "sensitivity" in panel["title"] else model
            model = "desk" if re.search("profit|drawdown|limit", target["expr"]) else model
            expression = target["expr"].replace("$model", model).replace("$__rate_interval", "5m")
            assert query(expression), expression
