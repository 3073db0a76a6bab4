"""A person asks the page why an order was refused."""

import uuid

import pytest
from playwright.sync_api import expect

from support.commands import run
from support.desk import MARKUP, assert_usable, expect_text


@pytest.mark.parametrize("new_journal", ["sqlite"], indirect=True)
def test_an_id_leads_to_each_row_and_a_case_leads_back_to_its_own(desk, clinic):
    page = desk().page
    id = f"{uuid.uuid4().hex} &?"
    symbols = [{"symbol": f"S{row}"} for row in range(60)]
    halt = ("two", "--where=symbol=S55", "--journal", clinic.journal)
    run("halt", *halt, f"--why={MARKUP}", "--who=risk desk")
    clinic.predict("two", [[-1, 0, 0]] * 60, id=id, context=symbols).raise_for_status()
    run("resume", *halt, "--why=All clear")

    def readings():
        events = clinic.http.get("/v1/audit?action=read-case").json()["events"]
        return sum(event.get("id") == id for event in events)

    page.get_by_role("link", name="Answers").click()
    for typed, shown in (("unknown", "No model has an answer"), (id, "These are 50 of 60 rows.")):
        page.get_by_label("Id of the request").fill(typed)
        page.keyboard.press("Enter")
        expect_text(page, "#explained", shown)
    page.get_by_role("link", name="Next rows").click()
    expect(page.locator("#explained summary").first).to_contain_text("Row 50")

    page.get_by_label("Only rows with").fill("symbol=S55")
    page.keyboard.press("Enter")
    expect(page.locator("#explained summary")).to_have_count(1)
    before = readings()
    page.reload()
    expect_text(page, "#explained", "symbol=S55, by risk desk", MARKUP, "All clear", "disagreement")
    page.set_viewport_size({"width": 375, "height": 720})
    assert_usable(page)
    with page.expect_response("**/v1/me"):
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    assert readings() == before + 1

    page.get_by_role("link", name="All rows of this answer").click()
    page.locator("#explained summary", has_text="Row 3 ·").click()
    page.get_by_role("link", name="Open the case").click()
    expect(page.get_by_role("heading", name=f"{id}, row 3", exact=True)).to_be_visible()
    page.get_by_role("link", name="All its signals").click()
    expect(page.locator("#explained summary")).to_have_text(["Row 3 · symbol: S3 · human-review"])
