"""Profit, limits and the stop by a drawdown, on the overview."""

import pytest
from playwright.sync_api import expect

from support import book
from support.book import TradingJournal
from support.desk import assert_usable, expect_text
from support.server import Server


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return book.desk_model(tmp_path_factory.mktemp("money") / "desk")


def confirm(page, button, **limits):
    page.locator("#models").get_by_role("button", name=button).click()
    for name, text in limits.items():
        page.locator(f"#limit-{name}").fill(text)
    page.get_by_label("Reason, for the record").fill("The desk's mandate")
    page.get_by_label("Who you are").fill("risk")
    page.locator("#ask-do").click()


def test_an_operator_sets_limits_sees_the_drawdown_stop_the_model_and_resets_it(
    page, model, new_journal
):
    url = new_journal()
    with Server("serve", model, "--journal", url) as server, TradingJournal(url) as journal:
        journal.promote(model / "4")
        for day, profits in enumerate([(2, 1, 0), (3, 0, 1), (-4, 1, 0)]):
            journal.report(journal.trade(day, profits))
        page.goto(f"{server.url}/ui#overview")
        expect_text(page, "#models", "on 9 positions", "From a peak of 7", "Neither its positions")
        expect(page.get_by_role("img", name="Profit over time")).to_contain_text("2020-01-03")
        expect(page.get_by_role("row", name="banks").get_by_role("cell").last).to_have_text("4")

        confirm(page, "Change the limits", position="0,1", drawdown="2")
        expect_text(page, "#ask-problem", "a number above 0")
        assert_usable(page)
        page.locator("#limit-position").fill("0.1")
        page.locator("#ask-do").click()
        expect_text(page, "#message", "0.1 on the position and 2 on the drawdown")
        expect_text(page, "#stops", "Profit fell by 3 from its peak")
        expect(page.get_by_role("row", name="oil")).to_contain_text("stopped")
        assert journal.reasons() == ["drawdown"]

        confirm(page, "Reset the drawdown")
        expect_text(page, "#models", "0 of 2", "ended the stop by the drawdown, at a profit of 4")
        expect(page.locator("#stops")).to_be_empty()
        journal.report(journal.trade(3, [1]))
        journal.limit(drawdown=5)  # a colleague's change, which the page may not have shown yet
        confirm(page, "Change the limits", position="")
        expect_text(page, "#message", "Its limits are now 5 on the drawdown.")
        expect_text(page, "#models", "It would have made", "The dashed line")
        assert_usable(page)
