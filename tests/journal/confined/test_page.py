"""The page with a site's key, the search of the audit trail, and which readings it records."""

from datetime import date, timedelta

import pytest
from playwright.sync_api import expect

from support import sites
from support.browser import browser_page
from support.desk import assert_usable, expect_text
from support.sites import CALM


@pytest.fixture(scope="module")
def server(site_models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    with sites.serving(site_models, folder, f"sqlite:///{folder}/j.db") as server:
        yield server


@pytest.fixture(scope="module")
def page(server):
    with browser_page() as page:
        page.goto(f"{server.url}/ui")
        page.get_by_label("API key").fill(server.keys["north"]["authorization"].split()[1])
        page.keyboard.press("Enter")
        yield page


def refresh(page):
    with page.expect_response("**/v1/me"):
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def act(page, label, why):
    page.get_by_role("button", name=label, exact=True).last.click()
    page.get_by_label("Reason, for the record").fill(why)
    page.keyboard.press("Enter")


def readings(server):
    events = server.http.get("/v1/audit", params={"action": "read-case"}).json()["events"]
    return [(event["who"], event["id"]) for event in events]


def test_a_case_that_comes_to_an_idle_page_is_read_only_when_someone_opens_it(page, server):
    expect_text(page, "#confined", "the models ward, held, and to rows with site: North")
    expect_text(page, "#empty", "No case is waiting")
    for site in ("South", "North"):
        server.predict("held", [CALM], id=f"at {site}", context={"site": site}).raise_for_status()
    refresh(page)
    expect_text(page, "#empty", "There is a new case")
    expect(page.locator("#cases li")).to_have_count(1)
    expect(page.locator("#open-count")).to_have_text("1")
    assert readings(server) == []

    page.get_by_role("button", name="Open the first case").click()
    expect_text(page, "#evidence", "at North, row 0")
    refresh(page)
    page.get_by_role("button", name="Reject").click()
    page.get_by_role("button", name="Confirm").click()
    expect_text(page, "#message", "reject recorded")
    assert readings(server) == [("north", "at North")]


def test_a_site_sees_its_own_figures_and_ends_only_its_own_stops(page, server):
    for site in ("South", "North"):
        sites.err_at(server, site, f"wrong at {site}")
    server.http.post("/v1/models/held/halt", json={"why": "an audit"}).raise_for_status()
    page.get_by_role("link", name="Overview").click()
    ward, held = "article:has(h2:text('ward'))", "article:has(h2:text('held'))"
    expect_text(page, ward, "Stopped by the breaker for North", "150 of 150")
    expect_text(page, held, "Halted for all rows", "isn't for your site alone", "aren't shown")
    expect(page.get_by_role("button", name="Resume")).to_have_count(0)
    expect(page.locator("main")).not_to_contain_text("South")
    assert_usable(page)

    act(page, "Reset North", "the scales are mended")
    expect_text(page, ward, "Its state for North is: trading")
    act(page, "Halt", "a drill")
    expect_text(page, "#message", "Halted for rows with site: North")
    act(page, "Resume", "it is over")
    expect_text(page, "#message", "has ended")


def test_the_trail_is_searched_by_person_and_by_day_and_readings_do_not_drown_it(page, server):
    server.http.post("/v1/models/held/resume", json={"why": "it is over"}).raise_for_status()
    server.predict("held", [CALM], id="read", context={"site": "North"}).raise_for_status()
    server.http.get("/v1/models/held/reviews?id=read&detail=true").raise_for_status()
    server.http.post("/v1/models/held/halt", json={"why": "an audit"}).raise_for_status()
    page.get_by_role("link", name="Audit").click()
    expect_text(page, "#events", "centre halted all rows")
    expect(page.locator("#events")).not_to_contain_text("opened")

    page.get_by_label("Person").fill("CENTRE")
    page.get_by_label("Action").select_option("read-case")
    expect(page.locator("#events li")).to_have_count(1)
    expect_text(page, "#events", "centre opened read, row 0")

    def search(first_day, last_day):
        for label, days in (("From", first_day), ("To", last_day)):
            page.get_by_label(label, exact=True).fill(str(date.today() + timedelta(days)))
        page.get_by_role("button", name="Search").click()

    search(-9, -2)
    expect_text(page, "#events", "Nothing is on record")
    search(0, -2)
    expect_text(page, "#audit-searched", "Nothing was searched")
    search(-1, 0)
    expect_text(page, "#events", "centre opened")
    assert_usable(page)
