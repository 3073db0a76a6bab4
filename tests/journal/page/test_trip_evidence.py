"""The overview shows what tripped the breaker, and what a reset would rest on."""

import pytest
from playwright.sync_api import expect

from support import rules
from support.journal import LocalJournal
from support.server import Server
from support.trading import STRONG, Market


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    root = tmp_path_factory.mktemp("trip")
    version = rules.with_edge(root / "desk", max_error=0.48)
    url = f"sqlite:///{root}/j.db"
    with LocalJournal(url) as journal, Server("serve", root / "desk", "--journal", url) as server:
        journal.promote(version)
        yield server, Market(journal)


def test_a_model_nears_a_trip_is_stopped_recovers_and_is_reset(browser, desk):
    server, market = desk
    card = browser.locator("#models .card")

    def look():
        browser.goto("about:blank")
        browser.goto(f"{server.url}/ui#overview")
        return server.http.get("/v1/overview").json()["models"][0]

    market.trade(40, STRONG)
    market.trade(15, -STRONG)
    nearest = look()["nearest_trip"]
    expect(card.get_by_role("meter")).to_have_js_property("value", nearest["nearness"])
    expect(card).to_contain_text(nearest["text"])
    chart = card.get_by_role("img", name="How often trades lose")
    expect(chart.locator(".day")).to_have_count(55)
    expect(chart.locator(".promise")).to_have_count(1)
    assert 0 < nearest["nearness"] < 1

    market.until_stopped()
    market.trade(30, -STRONG)
    trip = look()["trip"]
    evidence = card.locator(".trip")
    expect(evidence).to_contain_text(trip["text"])
    expect(evidence).to_contain_text("Its would-be trades still break the promise.")
    expect(chart.locator(".tripping-days")).to_have_count(1)
    expect(chart.locator(".stopped-days")).to_have_count(1)
    expect(card.get_by_role("meter")).to_have_count(0)

    market.trade(90, STRONG)
    look()
    kept = "Its would-be trades keep the promise again."
    expect(evidence).to_contain_text(kept)
    card.get_by_role("button", name="Reset the breaker").click()
    expect(browser.locator("#ask")).to_contain_text(kept)
    browser.fill("#ask-why", "The feed is mended")
    browser.click("#ask-do")
    expect(evidence).to_have_count(0)
    expect(card.locator(".events li").first).to_contain_text(kept)
    expect(card.locator(".events")).to_contain_text(trip["text"])
