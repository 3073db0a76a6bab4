"""Text is never a shortcut, and no verdict is sent that wasn't chosen for the case on screen."""

import random

import pytest
from playwright.sync_api import expect

from support.desk import CONFIRM, MARKUP, NEXT, PREVIOUS

# Notes which case was on the screen at the very moment of each key and click.
WATCH = """for (const kind of ["keydown", "click"]) addEventListener(kind, () => {
  const title = document.querySelector("#case h2");
  window.onScreen = title?.checkVisibility() ? Number(title.textContent.split(" ").pop()) : null;
}, true)"""
STEPS = {"choose": 9, "confirm": 9, "prose": 6, "key": 2, "click": 3, "network": 6, "colleague": 1}

# What a key does depends on neither the database nor the screen, so only the first test has both.
once = pytest.mark.parametrize("new_journal", ["sqlite"], indirect=True)


def test_a_reviewer_clears_the_queue_by_keyboard_and_text_stays_text(desk):
    desk = desk("marked", 4, id=MARKUP, context={MARKUP: MARKUP})
    desk.presses(NEXT)
    desk.sees(1)
    expect(desk.page.locator("#case svg .mark")).to_have_count(4)
    desk.chooses("accept", "", "Escape", CONFIRM, PREVIOUS)
    desk.sees(0)
    desk.chooses("reject", "a jar " + MARKUP, CONFIRM)
    desk.sees(1)
    desk.chooses("override", "", CONFIRM)
    desk.sees(2)
    desk.chooses("accept", "", CONFIRM)
    desk.sees(3)
    desk.chooses("reject", "", CONFIRM)
    expect(desk.page.get_by_text("No case is waiting.")).to_be_visible()
    desk.page.get_by_role("link", name="Audit").click()
    desk.reads("#events", "Why: a jar " + MARKUP)
    assert desk.page.locator("img, b").count() == 0
    assert desk.recorded() == {
        0: ("reject", None, "a jar " + MARKUP),
        1: ("override", "yes", ""),
        2: ("accept", "<b>no</b>", ""),
        3: ("reject", None, ""),
    }


@once
def test_a_note_after_override_leaves_the_class_alone(desk):
    desk = desk()
    desk.chooses("override", "biopsy shows carcinoma", CONFIRM)
    desk.sees(1)
    desk.chooses("override", "", "Tab")
    desk.types("benign is wrong", CONFIRM)
    desk.sees(2)
    assert desk.recorded() == {
        0: ("override", "malignant", "biopsy shows carcinoma"),
        1: ("override", "malignant", "benign is wrong"),
    }


@once
def test_among_three_classes_only_the_reviewer_chooses(desk):
    desk = desk("three")
    desk.chooses("override", "cyst?", CONFIRM)
    expect(desk.page.get_by_label("Your answer")).to_be_focused()
    desk.presses("ArrowDown", "ArrowDown")
    desk.types(" carcinoma", CONFIRM)
    desk.sees(1)
    assert desk.recorded() == {0: ("override", "malignant", "cyst? carcinoma")}


@once
def test_text_typed_straight_into_a_case_is_the_whole_note_and_no_verdict(desk):
    desk = desk()
    note = ""
    for text in ("atypical", " or\n", "just", " a", "rare", "very", "know", "no", "Ok", "2"):
        desk.types(text, CONFIRM, "Escape")
        note += text
    expect(desk.page.get_by_label("Note")).to_have_value(note)
    desk.reads("#outcome", "choose a verdict first")
    assert desk.recorded() == {}
    desk.chooses("reject", "", CONFIRM)
    desk.sees(1)
    assert desk.recorded() == {0: ("reject", None, note)}


@once
def test_the_last_choice_counts_and_a_double_click_sends_it_once(desk):
    desk = desk()
    desk.chooses("accept", "on second thoughts")
    desk.chooses("override", " a carcinoma")
    desk.slow = True
    desk.page.get_by_role("button", name="Confirm override: malignant").dblclick()
    desk.answer_one_call(method="POST")
    desk.reads("#message", "override recorded")
    assert "POST" not in desk.waiting
    desk.catch_up()
    assert desk.recorded() == {0: ("override", "malignant", "on second thoughts a carcinoma")}


@once
def test_on_a_mac_a_letter_typed_with_option_is_no_verdict(desk):
    desk = desk()
    mac = desk.page.context.new_cdp_session(desk.page)
    mac.send("Emulation.setUserAgentOverride", {"userAgent": "Chromium", "platform": "MacIntel"})
    desk.page.reload()
    desk.sees(0)
    desk.presses("Alt+a", CONFIRM)
    desk.reads("#outcome", "choose a verdict first")
    desk.presses("Control+Alt+r", CONFIRM)
    desk.sees(1)
    mac.send("Emulation.setUserAgentOverride", {"userAgent": "", "platform": ""})
    assert desk.recorded() == {0: ("reject", None, "")}


@once
def test_a_note_goes_on_after_a_click_elsewhere(desk):
    desk = desk()
    desk.chooses("reject", "sample ")
    desk.page.locator("#case h2").click()
    desk.types("appears dry", CONFIRM)
    desk.sees(1)
    assert desk.recorded() == {0: ("reject", None, "sample appears dry")}


@pytest.mark.parametrize("calls_answered", [0, 1, 2], ids=["sending", "listing", "loading"])
@once
def test_a_choice_made_before_a_case_appears_is_none_for_it(desk, calls_answered):
    desk = desk()
    desk.slow = True
    desk.chooses("accept", "", CONFIRM)
    for _ in range(calls_answered):
        desk.answer_one_call()
    desk.chooses("reject", "b")
    desk.catch_up()
    desk.sees(1)
    desk.types("ad sample\n", CONFIRM)
    desk.reads("#outcome", "choose a verdict first")
    assert desk.recorded() == {0: ("accept", "benign", "")}


@once
def test_after_a_failed_send_the_note_goes_on(desk):
    desk = desk()
    desk.slow = True
    desk.chooses("reject", "bad ", CONFIRM)
    desk.answer_one_call(fail=True, method="POST")
    desk.catch_up()
    expect(desk.page.get_by_label("Note")).to_be_focused()
    desk.types("again", CONFIRM)
    desk.sees(1)
    assert desk.recorded() == {0: ("reject", None, "bad again")}


@once
def test_a_search_or_a_name_is_no_shortcut(desk):
    desk = desk()
    for label in ("Your name", "Search by id or context"):
        desk.page.get_by_label(label, exact=True).fill("")
        desk.types("a jar or", CONFIRM)
        expect(desk.page.get_by_label(label, exact=True)).to_have_value("a jar or")
    desk.sees(0)
    assert desk.recorded() == {}


@once
def test_random_keys_on_a_failing_network_send_only_what_was_chosen_on_screen(desk, clinic):
    seed = int(clinic.journal.startswith("sqlite"))  # so that each database meets other keys
    draw = random.Random(seed)
    desk = desk(cases=50)
    page = desk.page
    allowed = []
    sent = []
    chosen = None
    words = [
        "a",
        "or",
        "just",
        "jar",
        "known",
        "okay",
        "rare",
        "no",
        "very",
        "r",
        "Key:",
        "2.5",
        "é",
    ]
    page.evaluate(WATCH)

    def note(request):
        if request.method == "POST":
            sent.append(request.post_data_json)

    page.on("request", note)
    for _ in range(3000):
        if len(sent) >= 15:
            break
        (step,) = draw.choices(list(STEPS), list(STEPS.values()))
        if step == "choose":
            verdict = draw.choice(["accept", "override", "reject"])
            desk.chooses(verdict)
            chosen = (page.evaluate("onScreen"), verdict)
        elif step == "confirm":
            desk.presses(CONFIRM)
            allowed += [chosen] if chosen and chosen[0] == page.evaluate("onScreen") else []
        elif step == "prose":  # whose letters are mostly those of shortcuts
            desk.types("".join(draw.choice(words) + " " for _ in range(3)))
        elif step == "key":
            desk.presses(draw.choice([NEXT, PREVIOUS, "Escape", "End"]))
        elif step == "click":
            page.locator("#cases a").nth(draw.randrange(5)).dispatch_event("click")
        elif step == "colleague":
            desk.colleague(page.evaluate("window.onScreen") or 0, "reject", reviewer="colleague")
            desk.refresh()
        elif desk.waiting:
            desk.answer_one_call(**draw.choice([{}, {}, {}, {"fail": True}, {"lose": True}]))
        else:
            desk.slow = draw.random() < 0.3
            desk.refresh()
        if draw.random() < 0.15:
            desk.catch_up()
    desk.catch_up()
    page.remove_listener("request", note)
    assert len(sent) >= 15
    confirmed = iter(allowed)
    assert all((body["row"], body["verdict"]) in confirmed and "amend" not in body for body in sent)
