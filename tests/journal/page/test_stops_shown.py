"""The overview says what is stopped, and what each of its buttons really did."""

import re

import pytest
from playwright.sync_api import expect

from support import panels
from support.commands import run
from support.desk import expect_text
from support.outcomes import send, standing
from support.server import Server

CALM = [0.5, 0.0, -1.5]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("stops")
    panels.by_site(root / "sites")
    with Server("serve", root / "sites", "--journal", f"sqlite:///{root}/j.db") as server:
        server.predict("sites", [CALM], context={"site": "North", "ward": 7}).raise_for_status()
        server.model = root / "sites"
        yield server


@pytest.fixture
def page(browser, server):
    """It stays as it was loaded until it acts, as it does between two refreshes."""
    browser.add_init_script("window.setInterval = () => 0")
    yield browser
    browser.goto("about:blank")
    for halt in standing(server, "sites")["halts"]:
        post(server, "resume", where=halt["where"])
    post(server, "breaker/reset")


def post(server, action, why="a drill", **body):
    server.http.post(f"/v1/models/sites/{action}", json={"why": why, **body}).raise_for_status()


def trip_south(server):
    id = server.predict("sites", [CALM] * 40, context={"site": "South"}).json()["id"]
    send(server, "sites", *({"id": id, "row": row, "value": 50} for row in range(40)))


def open_overview(page, server):
    page.goto("about:blank")
    page.goto(f"{server.url}/ui#overview")


def expect_state(page, subgroup, state):
    cell = page.locator(f"tr:has-text('{subgroup}') td").nth(1)
    expect(cell).to_have_text(re.compile(f"^{state}(, drifted)?$"))


def ask(page, button, where=None):
    """Gives the button that will do it."""
    page.locator("#models").get_by_role("button", name=button).click()
    page.get_by_label("Reason, for the record").fill("for a test")
    if where:
        page.get_by_label("Only the rows").fill(where)
    return page.locator("#ask-do")


def test_subgroups_and_the_banner_show_halts_and_stops(page, server):
    def shows(north, south):
        open_overview(page, server)
        for name, state in (("North", north), ("South", south)):
            expect_state(page, name, state)

    post(server, "halt", where={"Site": "north"})
    shows("halted", "trading")
    expect(page.locator("#stops")).to_be_visible()
    post(server, "halt", where={"ward": 7})
    shows("halted", "trading, except for halted rows")
    post(server, "resume", where={"site": "North"})
    trip_south(server)
    post(server, "halt")
    shows("halted", "halted and stopped")
    expect_text(page, "#stops", "Halted for all rows", "Stopped by the breaker for South")


def test_the_subgroups_of_a_wholly_stopped_model_are_stopped(page, server):
    overview = server.http.get("/v1/overview").json()
    stop = {"wholly_stopped": True, "tripped_at": "2030-01-01T00:00:00Z", "why_tripped": "Errors."}
    overview["models"][0] |= stop
    page.route("**/v1/overview*", lambda call: call.fulfill(json=overview), times=1)
    open_overview(page, server)
    expect_state(page, "North", "stopped")


def test_a_misspelt_halt_says_that_nothing_is_affected_also_after_a_reload(page, server):
    nothing = "Nothing is affected so far: no row has had 'Nroth' for 'site'."
    open_overview(page, server)
    ask(page, "Halt", "site=Nroth").click()
    expect_text(page, "#message", nothing)
    expect(page.locator("#message")).to_be_in_viewport()
    open_overview(page, server)
    expect_text(page, "#stops", nothing)
    expect_state(page, "North", "trading")


def test_ending_what_a_colleague_has_ended_says_that_nothing_was_affected(page, server):
    trip_south(server)
    post(server, "halt")
    open_overview(page, server)
    for button, action, why in (
        ("Reset South", "breaker/reset", "South wasn't stopped"),
        ("Resume", "resume", "that halt had already ended"),
    ):
        confirm = ask(page, button)
        post(server, action)
        confirm.click()
        expect_text(page, "#message", f"Nothing was affected: {why}.")


def test_a_resume_ends_no_halt_that_came_after_the_page_was_loaded(page, server):
    post(server, "halt", "the feed is late")
    open_overview(page, server)
    confirm = ask(page, "Resume")
    post(server, "halt", "the feed is wrong")
    confirm.click()
    expect_text(page, "#message", "Nothing was resumed")
    expect_text(page, "#stops", "the feed is wrong")
    assert [halt["why"] for halt in standing(server, "sites")["halts"]] == ["the feed is wrong"]


def test_a_double_click_acts_once(page, server):
    def hold_posts(call):
        if call.request.method == "POST":
            held.append(call)
        else:
            call.fallback()

    held = []
    trip_south(server)
    open_overview(page, server)
    page.route("**/v1/models/**", hold_posts)
    for sent, (button, done) in enumerate(
        (("Halt", "Halted for all rows"), ("Resume", "has ended"), ("Reset South", "is reset"))
    ):
        ask(page, button).dblclick()
        while len(held) == sent:
            page.wait_for_timeout(5)
        held[sent].fallback()
        expect_text(page, "#message", done)
    page.unroute("**/v1/models/**")
    assert len(held) == 3


def test_a_silent_trial_is_plain_to_see(page, server):
    run("promote", server.model, "--silent")
    try:
        open_overview(page, server)
        expect_text(page, "#models", "It is in a silent trial.", "version 2 for a silent trial")
        expect_state(page, "North", "silent")
    finally:
        run("promote", server.model)
    open_overview(page, server)
    expect_state(page, "North", "trading")
