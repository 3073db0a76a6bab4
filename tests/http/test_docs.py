"""/docs, as a program and as a person in a browser meet it."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from support import rules
from support.browser import browser_page
from support.server import Server

ROOT = Path(__file__).parents[2]
KEY = {"DEMUR_API_KEY": "sesame"}
MODELS = {
    "clinic": ROOT / "models/clinic",
    "market": ROOT / "models/market",
    "mixed": ROOT / "tests/bundle/samples/format-1/mixed",
    "sites": ROOT / "tests/bundle/samples/format-2/sites",
}


def served(folder, *names):
    for name in names:
        shutil.copytree(MODELS[name], folder / "models" / name)
        # Its promotion would be the first event of the audit trail.
        (folder / "models" / name / "rollout.json").unlink(missing_ok=True)
    return Server("serve", folder / "models", "--journal", f"sqlite:///{folder}/j.db", env=KEY)


def shape(value):
    if isinstance(value, dict):
        return {
            key: shape(it) for key, it in value.items() if key not in ("gate_decision", "reviews")
        }
    return [shape(value[0])] if isinstance(value, list) and value else None


@pytest.mark.parametrize("name", MODELS)
def test_every_example_works_and_is_answered_as_shown(tmp_path, name):
    with served(tmp_path, name) as server:
        server.http.headers["authorization"] = "Bearer sesame"
        for path, operations in server.http.get("/openapi.json").json()["paths"].items():
            for method, it in operations.items():
                blanks = {
                    own["name"]: own["example"]
                    for own in it.get("parameters", ())
                    if own["in"] == "path"
                }
                body = (
                    it.get("requestBody")
                    and it["requestBody"]["content"]["application/json"]["example"]
                )
                reply = server.http.request(method, path.format(**blanks), json=body)
                assert reply.status_code == 200, (path, reply.text)
                shown = it["responses"]["200"]["content"]
                if path != "/metrics":
                    assert shape(shown["application/json"]["example"]) == shape(reply.json()), path


def test_every_field_of_a_request_and_a_prediction_is_described(tmp_path):
    rules.with_edge(tmp_path / "desk")
    with Server("serve", tmp_path / "desk") as server:
        spec = server.http.get("/openapi.json").json()
        assert "://" not in server.http.get("/docs").text
    for name, schema in spec["components"]["schemas"].items():
        assert all(it.get("description") for it in schema["properties"].values()), name


def test_the_page_asks_for_the_key_and_then_leads_to_a_resolved_case(tmp_path):
    with served(tmp_path, "clinic") as server, browser_page() as page:
        assert "clinic/" not in (keyless := server.http.get("/openapi.json").text)
        assert "radius" not in keyless
        page.goto(f"{server.url}/docs")

        def authorize(key):
            page.locator(".auth-wrapper button").first.click()
            page.locator(".auth-container input").fill(key)
            page.locator(".auth-container button.authorize").click()

        authorize("sesam")
        expect(page.get_by_role("alert")).to_have_text("The API key is wrong.")
        authorize("sesame")
        expect(page.get_by_text("Predict with clinic")).to_be_visible(timeout=30_000)
        page.locator(".auth-container button.btn-done").click()
        for summary, said in (
            ("Predict with one version", "human-review"),
            ("Resolve a case", "resolved"),
        ):
            block = page.locator(".opblock", has_text=summary).first
            block.locator(".opblock-summary-control").click()
            block.get_by_role("button", name="Execute").click()
            live = block.locator(".live-responses-table tbody")
            expect(live.locator(".response-col_status")).to_have_text("200", timeout=30_000)
            expect(live).to_contain_text(said)
