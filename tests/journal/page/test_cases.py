"""A reviewer's everyday jobs, also when the network fails and when a colleague is faster."""

import uuid

import pytest
from playwright.sync_api import expect

from support import rules
from support.commands import run
from support.desk import CONFIRM, MARKUP, NEXT, PREVIOUS, assert_usable, case_of, shorten_patience
from support.server import Server

# For what neither the database nor the width of the screen has a part in.
once = pytest.mark.parametrize("new_journal", ["sqlite"], indirect=True)


def search(desk, text):
    desk.page.get_by_label("Search by id or context").fill(text)
    desk.page.keyboard.press("Enter")


def test_a_case_is_found_by_id_or_context_and_linked_to_open_or_resolved(desk):
    patients = [{"patient": f"P-{uuid.uuid4().hex}", "bed": bed} for bed in (7, 8, 9)]
    desk = desk(id=f"{uuid.uuid4().hex}&#?/é" * 4, context=patients)
    page = desk.page
    desk.reads("#context", f"bed: 7 · patient: {patients[0]['patient']}")
    expect(page.locator("#cases a").first).to_contain_text(desk.id)
    assert_usable(page)
    desk.colleague(2, "override", value="malignant", note="two\nlines", reviewer="ward 2")
    for text, row in (
        (patients[1]["patient"].lower(), 1),
        ("bed = 9", 2),
        ("bed: 8", 1),
        (desk.id, 0),
    ):
        search(desk, text)
        desk.sees(row)
        expect(page.locator("#cases a")).to_have_count(3 if text == desk.id else 1)
        expect(page.get_by_label("Search by id or context")).to_be_focused()
    search(desk, "nobody")
    desk.reads("#empty", "No case matches")
    search(desk, "9")
    desk.sees(2)
    link = page.get_by_role("link", name="Link to this case").get_attribute("href")
    page.goto("about:blank")
    page.goto(f"{desk.server.url}/ui/{link}")
    desk.sees(2)
    desk.reads("#verdicts", "override, as malignant, by ward 2 (name not verified)")
    expect(page.get_by_role("button", name="Accept")).to_be_hidden()
    assert_usable(page)
    page.goto(f"{desk.server.url}/ui#case?model=two&id=none&row=0")
    desk.reads("#empty", "This case can't be shown. The journal has no answer")


def test_the_1110th_case_is_within_reach(desk):
    batch = uuid.uuid4().hex
    desk = desk(cases=1110, context={"batch": batch})
    for listed in (50, 100, 200, 400, 800):
        expect(desk.page.locator("#cases a")).to_have_count(listed)
        desk.click("Show more")
    expect(desk.page.locator("#cases a")).to_have_count(1110)
    desk.page.locator("#cases a").last.click()
    desk.sees(1109)
    desk.presses(PREVIOUS)
    desk.sees(1108)

    run(
        "journal",
        "erase",
        f"--where=batch={batch}",
        "--no-compact",
        "--journal",
        desk.server.journal,
    )
    desk.refresh()
    desk.reads("#empty", "This case can't be shown")
    assert batch not in desk.page.inner_text("body")


@once
def test_a_draft_outlives_a_move_and_a_reload_and_a_choice_does_not(desk):
    desk = desk()
    note = desk.page.get_by_label("Note")
    desk.presses(NEXT)
    desk.sees(1)
    desk.chooses("reject", "waiting for the lab", PREVIOUS)
    desk.sees(0)
    expect(note).to_have_value("")
    desk.presses(NEXT)
    desk.sees(1)
    desk.chooses("accept")
    desk.page.reload()
    desk.sees(1)
    expect(note).to_have_value("waiting for the lab")
    desk.presses(CONFIRM)
    desk.reads("#outcome", "choose a verdict first")
    desk.chooses("reject", "'s word", CONFIRM)
    desk.sees(2)
    assert desk.recorded() == {1: ("reject", None, "waiting for the lab's word")}


@pytest.mark.parametrize("noticed", ["on sending", "by the refresh"])
def test_a_lost_race_keeps_the_draft_shows_the_other_verdict_and_can_be_amended(desk, noticed):
    desk = desk()
    desk.chooses("override", "my own view")
    desk.colleague(0, "reject", note=f"Too little tissue.\n{MARKUP}", reviewer=MARKUP)
    desk.presses(CONFIRM) if noticed == "on sending" else desk.refresh()
    desk.reads("#outcome", f"already resolved by {MARKUP}")
    desk.reads("#verdicts", f"Too little tissue.\n{MARKUP}")
    expect(desk.page.get_by_label("Note")).to_have_value("my own view")
    desk.presses(CONFIRM, "Alt+o", CONFIRM)
    desk.click("Amend this verdict")
    desk.click("Override")
    desk.presses(CONFIRM)
    expect(desk.page.get_by_label("Reason for the amendment")).to_be_focused()
    assert case_of(desk.server, "two", desk.id)["revision"] == 1
    desk.types("a rare stain", CONFIRM)
    desk.reads("#verdicts", "Amended because: a rare stain")
    desk.reads("#verdicts", "Replaced: reject")
    assert desk.recorded() == {0: ("override", "malignant", "my own view")}


@pytest.mark.parametrize("fault", ["fail", "lose"])
def test_a_failed_send_says_so_beside_the_button_and_a_retry_records_it_once(desk, fault):
    desk = desk()
    desk.slow = True
    desk.chooses("reject", "bad sample", CONFIRM)
    desk.answer_one_call(method="POST", **{fault: True})
    desk.reads("#outcome", "It is safe to confirm again")
    for selector in (desk.page.locator("#outcome"), desk.page.locator("#send")):
        expect(selector).to_be_in_viewport()
    desk.presses(CONFIRM)
    desk.catch_up()
    desk.reads("#message", "row 0: reject recorded")
    desk.sees(1)
    for selector in ("#message", "#case h2"):
        expect(desk.page.locator(selector)).to_be_in_viewport()
    assert desk.recorded() == {0: ("reject", None, "bad sample")}


def reject_the_second_case_on_a_slow_network(desk):
    desk.presses(NEXT)
    desk.sees(1)
    desk.slow = True
    desk.chooses("reject", "", CONFIRM)


@once
def test_the_next_case_follows_also_when_a_refresh_overtakes_the_reply_to_a_verdict(desk):
    desk = desk()
    reject_the_second_case_on_a_slow_network(desk)
    verdict = desk.take_call("POST")
    reply = verdict.fetch()
    desk.catch_up()
    desk.refresh()
    expect(desk.page.locator("#cases a")).to_have_count(2)
    verdict.fulfill(response=reply)
    desk.sees(2)


@once
def test_the_next_case_follows_also_when_a_refresh_overtakes_the_new_list(desk):
    desk = desk()
    reject_the_second_case_on_a_slow_network(desk)
    desk.answer_one_call(method="POST")
    desk.reads("#message", "reject recorded")
    desk.refresh()
    desk.catch_up()
    desk.sees(2)


def test_a_hung_server_gets_a_message_that_outlasts_the_refresh(desk):
    desk = desk()
    shorten_patience(desk.page)
    desk.slow = True
    desk.chooses("accept", "", CONFIRM)
    desk.reads("#outcome", "Sending")
    desk.refresh()
    desk.reads("#outcome", "didn't answer in time")
    desk.reads("#trouble", "may be out of date")
    assert_usable(desk.page)
    while desk.waiting:
        desk.answer_one_call(fail=True)
    desk.catch_up()
    desk.refresh()
    expect(desk.page.locator("#trouble")).to_be_empty()
    desk.reads("#outcome", "It is safe to confirm again")


def test_the_focus_outlives_a_refresh_and_a_filter(desk):
    desk = desk()
    page, second = desk.page, desk.page.locator("#cases a", has_text="row 1")
    for count, place in enumerate((second, page.get_by_label("Note")), 4):
        place.focus()
        desk.server.predict("two", [[-1, 0, 0]])
        desk.refresh()
        expect(page.locator("#cases a")).to_have_count(count)
        expect(page.locator("#open-count")).to_have_text(str(count))
        expect(place).to_be_focused()
    page.get_by_label("First").focus()
    desk.presses("ArrowDown")
    expect(page.locator("#case h2")).not_to_contain_text(desk.id)
    expect(page.get_by_label("First")).to_be_focused()


def test_every_figure_of_a_reason_comes_with_its_meaning(page, new_journal, tmp_path):
    gate = {
        signal: {"human-review": limit}
        for signal, limit in (("novelty", 3), ("disagreement", 1e-5))
    }
    rules.with_cuts(tmp_path / "screen", gate=gate | {"risk": {"reduce": 0.2}}, word=rules.WORDS)
    with Server("serve", tmp_path / "screen", "--journal", new_journal()) as server:
        rows = [[step / 50, 0, 4.5] for step in range(100)]
        predictions = server.predict("screen", rows, id="a").json()["predictions"]
        row = [len(prediction["reasons"]) for prediction in predictions].index(4)
        page.goto(f"{server.url}/ui#case?model=screen&id=a&row={row}")
        values = {reason["code"]: reason["value"] for reason in predictions[row]["reasons"]}
        chance, risk, novelty = (values[code] for code in ("between-cuts", "risk", "novelty"))
        for text in (
            f"The chance of “yes” is {chance:.1%}. That is too high to rule it out",
            f"the chance that “yes” is wrong at {risk:.1%}. The limit is 20.0%.",
            "This alone would have meant “take care”",
            "Their chances of “yes” run from",
            f"is {novelty / 3:.1f} times the limit. What stands out most is c, at 4.5,",
        ):
            expect(page.locator("#evidence")).to_contain_text(text)
        page.get_by_text("All 3 inputs").click()
        lines = page.locator("#evidence .unbroken").evaluate_all(
            "all => all.map(it => it.getClientRects().length)"
        )
        assert set(lines) == {1}
        assert_usable(page)


def abstaining(desk, reasons, prediction=None, **fields):
    """Shows the desk's cases again, as rows that abstained for these reasons."""

    def rewrite(call):
        reply = call.fetch().json()
        for case in reply.get("reviews", [reply]):
            held = [{"decision": "abstain"} | reason for reason in reasons]
            case["prediction"] |= {"decision": "abstain", "reasons": held, **(prediction or {})}
            case |= fields
        call.fulfill(json=reply)

    desk.page.route("**/reviews?*", rewrite)
    desk.page.reload()
    desk.sees(0)


@once
def test_a_row_that_abstained_says_why_in_words(desk):
    desk = desk()
    unseen = {"code": "novelty", "value": None, "threshold": 3, "feature": "a"}
    abstaining(desk, [{"code": "breaker"}, {"code": "halted"}, {"code": "stale"}, unseen])
    desk.reads("#cases", "model stopped, halted, repeats an earlier row")
    for words in ("had stopped", "had halted", "frozen feed", "far beyond", "not to act"):
        desk.reads("#evidence", words)
    expect(desk.page.get_by_role("button", name="Accept")).to_be_visible()


@once
def test_a_row_that_was_held_only_on_a_retry_says_so(desk):
    desk = desk()
    abstaining(desk, [], {"decision": "trade"})
    desk.reads("#cases", "held on a retry")
    desk.reads("#evidence li", "A halt or a stop")


@once
def test_a_faulty_row_has_no_answer_to_accept(desk):
    desk = desk()
    numbers = ("mean", "aleatoric_variance", "epistemic_variance", "total_variance", "entropy")
    blank = dict.fromkeys([*numbers, "label", "label_set", "mutual_information"])
    faulty = [{"code": "invalid-row", "feature": "b"}]
    unchosen = {"control": "choice", "names": ["benign", "malignant"], "chosen": []}
    details = {"inputs": {}, "members": None, "unusual": None, "answer": None, "override": unchosen}
    abstaining(desk, faulty, blank, **details)
    desk.reads("#cases", "faulty row")
    for words in ("It gave no answer.", "The row was faulty in b", "inputs weren't kept"):
        desk.reads("#evidence", words)
    expect(desk.page.get_by_role("button", name="Accept")).to_be_hidden()
    desk.chooses("accept", "", CONFIRM)
    desk.chooses("override", "", CONFIRM)
    answer = desk.page.get_by_label("Your answer")
    expect(answer.locator("option")).to_have_text(["Choose a class", "benign", "malignant"])
    assert desk.recorded() == {}
    answer.select_option("benign")
    desk.presses(CONFIRM)
    desk.sees(1)
    assert desk.recorded() == {0: ("override", "benign", "")}
