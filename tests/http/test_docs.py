"""/docs, as a program and as a person in a browser meet it."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest
from playwright.sync_api import expect

from support import keys, rules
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


def served(folder, *names, options=()):
    for name in names:
        shutil.copytree(MODELS[name], folder / "models" / name)
        # Its promotion would be the first event of the audit trail.
        (folder / "models" / name / "rollout.json").unlink(missing_ok=True)
    journal = f"sqlite:///{folder}/j.db"
    return Server("serve", folder / "models", "--journal", journal, *options, env=KEY)


def shape(value):
    if isinstance(value, dict):
        return {
            key: shape(item)
            for key, item in value.items()
            # The last three change as the examples are sent.
            if key not in ("gate_decision", "reviews", "history", "nearest_trip")
        }
    return [shape(value[0])] if isinstance(value, list) and value else None


def examples(server):
    """Each operation with the request that Execute sends."""
    for path, operations in server.http.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            parameters = operation.get("parameters", ())
            blanks = {
                parameter["name"]: parameter["example"]
                for parameter in parameters
                if parameter["in"] == "path"
            }
            query = [
                f"{parameter['name']}={parameter['example']}"
                for parameter in parameters
                if parameter["in"] == "query" and parameter["required"]
            ]
            content = operation.get("requestBody", {}).get("content")
            body = content["application/json"]["example"] if content else None
            yield operation, method, "?".join([path.format(**blanks), *query]), body


def stored(folder):
    with contextlib.closing(sqlite3.connect(folder / "j.db")) as connection:
        return list(connection.iterdump())


@pytest.mark.parametrize("name", MODELS)
def test_every_example_changes_nothing_until_edited_and_is_then_answered_as_shown(tmp_path, name):
    with served(tmp_path, name) as server:
        server.http.headers["authorization"] = "Bearer sesame"
        for operation, method, path, body in examples(server):
            if body:
                server.http.get("/v1/overview")  # which waits for the test for drift to catch up
                before = stored(tmp_path)
                refused = server.http.request(method, path, json=body)
                assert refused.status_code == 422 and "from /docs" in refused.text, path
                assert stored(tmp_path) == before, path
                del body[next(iter(body))]
            reply = server.http.request(method, path, json=body)
            assert reply.status_code == 200, (path, reply.text)
            shown = operation["responses"]["200"]["content"]
            if path != "/metrics":
                assert shape(shown["application/json"]["example"]) == shape(reply.json()), path


def test_predictions_run_as_they_stand_where_no_journal_keeps_them(server):
    requests = [(path, body) for _, _, path, body in examples(server) if body]
    assert len(requests) > 4
    for path, body in requests:
        assert server.http.post(path, json=body).status_code == 200, path


def test_a_key_is_shown_no_reply_of_a_route_that_it_may_not_call(tmp_path):
    file = tmp_path / "keys.json"
    by_role = {role: keys.add(file, role, role) for role in ("predict", "outcomes", "read")}
    with served(tmp_path, "market", options=("--keys", file)) as server:

        def document(role):
            return server.http.get("/openapi.json", headers=keys.bearer(by_role[role])).json()

        before = {role: document(role) for role in by_role}
        server.http.headers["authorization"] = "Bearer sesame"
        server.predict("market", [[0] * 6] * 7).raise_for_status()
        for role in by_role:
            shown = [spec["paths"]["/v1/overview"] for spec in (before[role], document(role))]
            assert (shown[0] != shown[1]) == (role == "read")
            assert ("live_error" in json.dumps(shown)) == (role == "read")


def test_every_field_of_a_request_and_a_prediction_is_described(tmp_path):
    rules.with_edge(tmp_path / "desk")
    with Server("serve", tmp_path / "desk") as server:
        spec = server.http.get("/openapi.json").json()
        assert "://" not in server.http.get("/docs").text
    for name, schema in spec["components"]["schemas"].items():
        assert all(field.get("description") for field in schema["properties"].values()), name


def test_the_page_asks_for_the_key_and_then_leads_to_a_resolved_case(tmp_path):
    with served(tmp_path, "clinic") as server, browser_page() as page:
        keyless = server.http.get("/openapi.json").text
        assert "clinic/" not in keyless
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
        for summary, expected in (
            ("Predict with one version", "human-review"),
            ("Resolve a case", "resolved"),
        ):
            # The examples must name the same answer after a reload.
            page.goto("about:blank")
            page.goto(f"{server.url}/docs")
            authorize("sesame")
            page.locator(".auth-container button.btn-done").click()
            block = page.locator(".opblock", has_text=summary).first
            block.locator(".opblock-summary-control").click()
            live, body = block.locator(".live-responses-table tbody"), block.locator("textarea")
            block.get_by_role("button", name="Execute").click()
            expect(live).to_contain_text("Nothing was done", timeout=30_000)
            brace, _guard, *rest = body.input_value().splitlines()
            body.fill("\n".join([brace, *rest]))
            block.get_by_role("button", name="Execute").click()
            expect(live.locator(".response-col_status")).to_have_text("200", timeout=30_000)
            expect(live).to_contain_text(expected)
