"""What the page tells, filters by and asks for can be seen, and what was typed isn't lost."""

import pytest
from playwright.sync_api import expect

from support.desk import CONFIRM, assert_usable, case_of, expect_text

# None of this depends on the database, so it runs once, at a phone's width.
pytestmark = pytest.mark.parametrize("new_journal", ["sqlite"], indirect=True)


@pytest.fixture
def phone(page):
    page.set_viewport_size({"width": 375, "height": 600})


def test_a_search_is_shown_while_it_holds_and_escape_ends_it(desk):
    beds = [{"bed": bed, "ref": f"a={bed}", "chip": 2**63 + bed} for bed in (7, 8, 9)]
    desk = desk(context=beds)
    page, box = desk.page, desk.page.get_by_label("Search by id or context")
    desk.reads("#context", f"chip: {2**63 + 7} ")
    for text, end in (("a=8", "Escape"), (f"{desk.id}, row 1", "End the search")):
        box.fill(text)
        desk.presses("Enter")
        desk.sees(1)
        box.fill("not yet sent")
        desk.reads("#searched", f"Only cases that match “{text}”")
        desk.presses(end) if end == "Escape" else desk.click(end)
        expect(page.locator("#cases a")).to_have_count(3)
        expect(page.locator("#searched")).to_be_hidden()
        expect(box).to_have_value("")


def test_messages_are_in_sight_wherever_the_page_is_scrolled_to(desk, phone):
    desk = desk()
    page = desk.page
    desk.presses(CONFIRM)
    desk.reads("#outcome", "choose a verdict first")
    expect(page.locator("#outcome")).to_be_in_viewport(ratio=0.9)
    page.locator("#send").scroll_into_view_if_needed()
    desk.slow = True
    desk.refresh()
    desk.answer_one_call(fail=True)
    desk.reads("#trouble", "may be out of date")
    expect(page.locator("#trouble")).to_be_in_viewport(ratio=0.9)
    assert page.evaluate("scrollY") > 200


def test_the_reason_for_an_amendment_outlives_a_reload_until_it_is_sent(desk):
    desk = desk()
    page, reason = desk.page, desk.page.get_by_label("Reason for the amendment")
    desk.colleague(0, "reject")
    desk.refresh()
    desk.click("Amend this verdict")
    desk.types("a second stain")
    page.reload()
    expect(reason).to_be_visible()
    expect(reason).to_have_value("a second stain")
    desk.chooses("accept", "", CONFIRM)
    desk.reads("#verdicts", "Amended because: a second stain")
    page.reload()
    expect(page.get_by_role("button", name="Amend this verdict")).to_be_visible()


def test_with_no_key_a_verdict_and_a_halt_each_need_a_name(desk, phone):
    desk = desk()
    page, name = desk.page, desk.page.get_by_label("Your name")
    name.fill("")
    desk.chooses("reject", "", CONFIRM)
    expect(name).to_be_focused()
    assert desk.recorded() == {}
    desk.types("Östra ward", CONFIRM)
    desk.sees(1)
    assert case_of(desk.server, "two", desk.id)["reviewer"] == "Östra ward"

    name.fill(" ")
    page.get_by_role("link", name="Overview").click()
    page.get_by_text("What are a halt, a stop").click()
    expect_text(page, "#stop-words", "A person holds a model back", "A person resets it")
    card = page.locator("article", has_text="two, version")
    card.get_by_role("button", name="Halt").click()
    expect_text(page, "#ask-about", "until a person resumes it")
    desk.types("a drill", "Enter")
    expect(page.get_by_label("Who you are")).to_be_focused()
    assert_usable(page)
    desk.types("night\u00a0shift", "Enter")
    desk.reads("#stops", "by night shift (name not verified). a drill")
    expect(page.locator("#message")).to_be_in_viewport()
    card.get_by_role("button", name="Resume").click()
    expect_text(page, "#ask-about", "no stop that Demur made itself")
    desk.types("over", "Enter")
    desk.reads("#message", "has ended")
    events = desk.server.http.get("/v1/audit?action=halt&action=resume").json()["events"]
    assert [(event["who"], event["via"]) for event in events] == [("night shift", "no-key")] * 2


def test_the_overview_leads_to_what_is_held_back_and_a_refresh_leaves_its_folds_open(desk, phone):
    desk = desk(context={"ward": 7})
    page, post = desk.page, desk.server.http.post
    halts = {"two": {"why": "a drill", "where": {"ward": 7}}, "three": {"why": "a drill"}}
    desk.presses("Alt+v")
    glance = page.get_by_role("group", name="All models")
    expect(glance.locator(".badge")).to_have_text(["live"] * 3)
    expect(glance).to_contain_text("no breaker watches it")
    glance.get_by_role("link", name="two").press("Enter")
    expect(page.get_by_role("heading", name="two, version 1")).to_be_focused()
    card = page.locator("article", has_text="two, version")
    card.get_by_text("Recent decisions").press("Enter")
    card.get_by_label("Period").focus()
    with page.expect_request("**/overview?hours=24"):
        desk.presses("ArrowDown")

    for model, halt in halts.items():
        post(f"/v1/models/{model}/halt", json=halt).raise_for_status()
    desk.refresh()
    expect(glance.locator(".badge")).to_have_text(["live", "halted", "partly halted"])
    expect(card.locator(".badge")).to_have_text("partly halted")
    expect(card.get_by_label("Period")).to_be_focused()
    expect(card.get_by_label("Period")).to_have_value("24")
    assert_usable(page)
    for model, halt in halts.items():
        post(f"/v1/models/{model}/resume", json=halt).raise_for_status()
