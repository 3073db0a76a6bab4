"""Signing in, the overview, halts and the audit trail."""

import pytest
from playwright.sync_api import expect

from support import keys
from support.commands import run
from support.desk import CONFIRM, MARKUP, assert_usable, case_of, expect_text
from support.outcomes import send
from support.server import Server

CALM = [0.5, 0.0, -1.5]


@pytest.fixture
def server(models, new_journal, tmp_path):
    file = tmp_path / "keys.json"
    roles = {"ward 1": ["review"], "chief": ["operate", "read"], "feed": ["predict"]}
    by_name = {name: keys.add(file, name, *held_roles) for name, held_roles in roles.items()}
    serve = ("serve", models / "gauge", "--journal", new_journal(), "--keys", file)
    with Server(*serve, env={"DEMUR_API_KEY": "sesame"}, workers=2) as server:
        server.http.headers["authorization"] = "Bearer sesame"
        server.predict("gauge", [[0.1, 0.2, -value / 10] for value in range(90)], id="batch")
        server.keys, server.file = by_name, file
        yield server


def sign_in(page, key):
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def test_a_reviewer_signs_in_overrides_a_number_and_learns_who_was_right(page, server):
    page.goto(server.url)
    sign_in(page, "wrong")
    expect(page.get_by_text("That key was refused.")).to_be_visible()
    assert_usable(page)
    sign_in(page, server.keys["feed"])
    expect_text(page, "#trouble", "none of the roles")
    page.get_by_role("button", name="Sign out").click()
    sign_in(page, server.keys["ward 1"])
    expect_text(page, "#case", "What stands out most is c")
    expect(page.get_by_label("Your name")).to_be_hidden()
    row = int(page.locator("#case h2").inner_text().split()[-1])
    page.get_by_role("button", name="Override").click()
    page.keyboard.type("2")
    page.keyboard.press("Tab")
    page.keyboard.type("1,5\n")
    page.keyboard.press(CONFIRM)
    page.get_by_label("Your y").fill("-2.5")
    assert_usable(page)
    page.get_by_role("button", name="Confirm").click()
    expect_text(page, "#message", "override recorded")
    case = case_of(server, "gauge", "batch", row)
    assert (case["value"], case["note"], case["reviewer"]) == (-2.5, "2", "ward 1")
    expect(page.get_by_text("No case is waiting.")).to_be_visible()
    send(server, "gauge", {"id": "batch", "row": row, "value": -2})
    page.keyboard.press("Alt+v")
    expect_text(
        page, "#models", "in 1 of the last 1 resolved cases (100.0%)", "the reviewer was right in 1"
    )
    expect(page.locator("#models").get_by_role("button", name="Halt")).to_have_count(0)
    expect_text(page, "#lacking", "can't halt, resume or reset", "the role operate")
    expect(page.get_by_role("link", name="Audit")).to_be_hidden()

    # The page's next refresh finds this out, so a click might no longer find its target.
    run("keys", "revoke", "ward 1", "--keys", server.file)
    expect(page.get_by_label("API key")).to_be_visible()
    assert "batch" not in page.inner_text("body")


def test_an_operator_sees_a_trip_resets_it_halts_and_resumes(page, server):
    def act(button, why, where=None):
        page.locator("#models").get_by_role("button", name=button).click()
        if where:
            page.get_by_label("Only the rows").fill(where)
        page.get_by_label("Reason, for the record").fill(why)
        page.keyboard.press("Enter")

    def reasons():
        contexts = [{"symbol": symbol, "desk": 7} for symbol in ("AMD", "GE")]
        predictions = server.predict("gauge", [CALM] * 2, context=contexts).json()["predictions"]
        return [[why["code"] for why in prediction["reasons"]] for prediction in predictions]

    send(server, "gauge", *({"id": "batch", "row": row, "value": 50} for row in range(20)))
    page.goto(f"{server.url}/ui")
    sign_in(page, server.keys["chief"])
    expect_text(page, "#stops", "gauge: Stopped by the breaker")
    expect(page.locator("#case")).to_be_visible()
    expect(page.get_by_role("button", name="Accept")).to_be_hidden()
    expect_text(page, "#lacking", "can't give a verdict. That needs the role review.")
    page.keyboard.press("Alt+a")
    expect_text(page, "#outcome", "That needs the role review.")
    page.get_by_role("link", name="Overview").click()
    expect_text(
        page, "#models", "100.0%", "Promised: at most 10.0%", "20 of 90", "Below the claim of 90.0%"
    )
    expect(page.locator("#stops")).to_be_visible()
    expect(page.locator("#models .answer.bad")).to_have_count(2)
    expect(page.locator("#models rect.trade")).to_have_count(1)
    expect(page.locator("#models circle.mark")).to_have_count(1)
    assert_usable(page)

    act("Reset the breaker", "a jar of " + MARKUP)
    expect_text(page, "#models", "breaker tripped on version 2", "chief reset the breaker", MARKUP)
    assert reasons() == [[], []]
    act("Halt", "earnings", "symbol")
    expect_text(page, "#ask-problem", "Write key=value")
    assert_usable(page)
    page.get_by_role("button", name="Cancel").click()
    act("Halt", "earnings", "symbol=AMD, desk=7")
    expect_text(page, "#models", "Halted for rows with symbol: AMD · desk: 7")
    assert reasons() == [["halted"], []]
    page.get_by_role("link", name="Audit").click()
    expect_text(page, "#stops", "by chief. earnings")
    expect_text(page, "#events", "chief halted rows with symbol: AMD", "Why: earnings", MARKUP)
    assert_usable(page)
    page.get_by_role("link", name="Overview").click()
    act("Resume", "over")
    expect_text(page, "#models", "chief resumed rows with")
    assert reasons() == [[], []]
    act("Halt", "drill")
    expect_text(page, "#models", "Halted for all rows")
    assert reasons() == [["halted"]] * 2
