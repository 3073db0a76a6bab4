"""Text is never a shortcut, and no verdict is sent that wasn't chosen for the case on screen."""

import random

import pytest
from playwright.sync_api import expect

from support.desk import CONFIRM, MARKUP

# Notes which case was on the screen at the very moment of each key and click.
WATCH = """for (const kind of ["keydown", "click"]) addEventListener(kind, () => {
  const title = document.querySelector("#case h2");
  window.onScreen = title?.checkVisibility() ? Number(title.textContent.split(" ").pop()) : null;
}, true)"""
STEPS = {"choose": 9, "confirm": 9, "prose": 6, "key": 2, "click": 3, "network": 6, "colleague": 1}


def test_a_reviewer_clears_the_queue_by_keyboard_and_text_stays_text(desk):
    desk = desk("marked", 4, id=MARKUP, context={MARKUP: MARKUP})
    desk.types("j")
    desk.sees(1)
    expect(desk.page.locator("#case svg .mark")).to_have_count(4)
    desk.types("a", "Escape", CONFIRM, "k")
    desk.sees(0)
    desk.chooses("r", "a jar " + MARKUP, CONFIRM)
    desk.sees(1)
    desk.types("o", CONFIRM)
    desk.sees(2)
    desk.types("a", CONFIRM)
    desk.sees(3)
    desk.types("r", CONFIRM)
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


def test_a_note_after_override_leaves_the_class_alone(desk):
    desk = desk()
    desk.chooses("o", "biopsy shows carcinoma", CONFIRM)
    desk.sees(1)
    desk.chooses("o", "", "Tab")
    desk.types("benign is wrong", CONFIRM)
    desk.sees(2)
    assert desk.recorded() == {
        0: ("override", "malignant", "biopsy shows carcinoma"),
        1: ("override", "malignant", "benign is wrong"),
    }


def test_among_three_classes_only_the_reviewer_chooses(desk):
    desk = desk("three")
    desk.chooses("o", "cyst?", CONFIRM)
    expect(desk.page.get_by_label("Your answer")).to_be_focused()
    desk.types("", "ArrowDown", "ArrowDown")
    desk.types(" carcinoma", CONFIRM)
    desk.sees(1)
    assert desk.recorded() == {0: ("override", "malignant", "cyst? carcinoma")}


@pytest.mark.parametrize("start", ["r", "n", ""])
def test_a_note_may_have_several_lines(desk, start):
    desk, note = desk(), "History:\njust had surgery\n"
    desk.types(start + note)
    expect(desk.page.get_by_label("Note")).to_have_value(note)
    desk.types("", "Escape", "r", CONFIRM)
    desk.sees(1)
    assert desk.recorded() == {0: ("reject", None, note)}


def test_a_note_goes_on_after_a_click_elsewhere(desk):
    desk = desk()
    desk.chooses("r", "sample ")
    desk.page.locator("#case h2").click()
    desk.types("appears dry", CONFIRM)
    desk.sees(1)
    assert desk.recorded() == {0: ("reject", None, "sample appears dry")}


@pytest.mark.parametrize("keys", ["ar", "ar\n", "ajr"])
def test_a_second_verdict_key_never_sends_the_first_verdict(desk, keys):
    desk = desk()
    desk.chooses(keys[0], keys[1:], CONFIRM)
    expect(desk.page.locator("#outcome")).to_contain_text("a verdict's key went into the note")
    desk.types("", CONFIRM, "Escape", "r", CONFIRM)
    desk.sees(1)
    assert desk.recorded() == {0: ("reject", None, "")}


@pytest.mark.parametrize("calls_answered", [0, 1, 2], ids=["sending", "listing", "loading"])
def test_keys_typed_before_a_case_appears_do_nothing_to_it(desk, calls_answered):
    desk = desk()
    desk.slow = True
    desk.types("a", CONFIRM)
    for _ in range(calls_answered):
        desk.answer_one_call()
    desk.types("rb")
    desk.catch_up()
    desk.sees(1)
    desk.types("ad sample\n", CONFIRM)
    expect(desk.page.get_by_role("alert")).to_contain_text("keys are ignored")
    desk.types("", "Escape", "r", CONFIRM)
    desk.sees(2)
    assert desk.recorded() == {0: ("accept", "benign", ""), 1: ("reject", None, "")}


def test_after_a_failed_send_the_note_goes_on(desk):
    desk = desk()
    desk.slow = True
    desk.chooses("r", "bad ", CONFIRM)
    desk.answer_one_call(fail=True, method="POST")
    desk.catch_up()
    expect(desk.page.get_by_label("Note")).to_be_focused()
    desk.types("again", CONFIRM)
    desk.sees(1)
    assert desk.recorded() == {0: ("reject", None, "bad again")}


def test_random_prose_on_a_slow_server_records_only_what_was_chosen(desk):
    draw, desk, chosen = random.Random(0), desk(cases=13), {}
    words = ["a", "or", "just", "okay", "rare", "area", "no", "very", "benign", "Key:", "2.5"]
    values = {"accept": "benign", "override": "malignant", "reject": None}

    def prose():
        return "".join(draw.choice(words) + draw.choice(" \n") for _ in range(draw.randint(1, 3)))

    for row in range(12):
        verdict, note = draw.choice(list(values)), draw.choice(words[2:]) + " " + prose()
        chosen[row], desk.slow = (verdict, values[verdict], note), True
        desk.types("", "Escape")
        desk.chooses(verdict[0], note, CONFIRM)
        for _ in range(draw.randrange(3)):
            desk.answer_one_call()
        # The reviewer runs ahead, and the next case appears in mid-sentence.
        desk.types(draw.choice("aor") + prose(), *[CONFIRM] * draw.randrange(2))
        desk.catch_up()
        desk.sees(row + 1)
        desk.types(prose(), CONFIRM)
    assert desk.recorded() == chosen


def test_a_second_verdict_key_is_caught_after_a_draft_too(desk):
    desk = desk()
    desk.types("sample dry", "Escape")
    desk.chooses("a", "r", CONFIRM)
    desk.reads("#outcome", "a verdict's key went into the note")
    expect(desk.page.get_by_label("Note")).to_have_value("sample dry")
    assert desk.recorded() == {}


@pytest.mark.parametrize("note", ["ok, agree", "artefact, do not use", "reviewed", "a cyst"])
def test_the_first_letter_of_a_note_sends_no_verdict(desk, note):
    desk = desk()
    desk.types(note, CONFIRM, CONFIRM)
    desk.reads("#outcome", f"“{note[0]}” may have been the first letter of your note")
    assert desk.recorded() == {}
    desk.types("", "Escape", "r", CONFIRM)
    desk.sees(1)
    assert desk.recorded()[0][0] == "reject"


def test_a_hasty_choice_can_be_confirmed_by_the_button_that_names_it(desk):
    desk = desk()
    desk.types("obiopsy shows carcinoma")
    desk.click("Confirm override: malignant")
    desk.sees(1)
    assert desk.recorded() == {0: ("override", "malignant", "biopsy shows carcinoma")}


def test_a_change_of_mind_before_a_note_sends_nothing(desk):
    desk = desk()
    desk.chooses("a")
    desk.chooses("o", "malignant", CONFIRM)
    desk.reads("#outcome", "you may have meant override")
    desk.types("", "Escape", "a", "Backspace", CONFIRM)
    desk.reads("#outcome", "choose a verdict first")
    assert desk.recorded() == {}


@pytest.mark.parametrize("note", ["just a cyst", "jaundice", "very odd area"])
def test_the_first_letter_of_a_note_leads_to_no_other_case(desk, note):
    desk = desk()
    desk.types(note[0])
    if note[0] == "j":
        expect(desk.page.locator("#case h2:visible")).to_contain_text("row 1")
    desk.types(note[1:], CONFIRM)
    expect(desk.page.get_by_role("alert")).to_contain_text("keys are ignored")
    desk.sees(0)
    desk.click("Reject")
    desk.click("Confirm")
    desk.sees(1)
    assert list(desk.recorded()) == [0]


def test_a_search_or_a_name_is_no_shortcut(desk):
    desk = desk()
    for label in ("Reviewer", "Search by id or context"):
        desk.page.get_by_label(label, exact=True).click()
        desk.types("a jar or", CONFIRM)
        expect(desk.page.get_by_label(label, exact=True)).to_have_value("a jar or")
    desk.page.get_by_label("Reviewer", exact=True).fill("")
    desk.sees(0)
    assert desk.recorded() == {}


def test_random_keys_on_a_failing_network_send_only_what_was_chosen_on_screen(desk, clinic):
    seed = int(clinic.journal.startswith("sqlite"))  # so that each database meets other keys
    draw, desk = random.Random(seed), desk(cases=50)
    page, allowed, sent, chosen = desk.page, [], [], None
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
    page.on("request", note := lambda it: it.method == "POST" and sent.append(it.post_data_json))
    for _ in range(3000):
        if len(sent) >= 15:
            break
        (step,) = draw.choices(list(STEPS), list(STEPS.values()))
        if step == "choose":
            verdict = draw.choice(["accept", "override", "reject"])
            desk.types("", "Escape", verdict[0])
            chosen = (page.evaluate("onScreen"), verdict)
        elif step == "confirm":
            desk.types("", CONFIRM)
            allowed += [chosen] if chosen and chosen[0] == page.evaluate("onScreen") else []
        elif step == "prose":  # whose letters are mostly shortcuts
            desk.types("".join(draw.choice(words) + " " for _ in range(3)))
        elif step == "key":
            desk.types("", *draw.choice([["Escape", "j"], ["Escape", "k"], ["Escape"], ["End"]]))
        elif step == "click":
            page.locator("#cases a").nth(draw.randrange(5)).dispatch_event("click")
        elif step == "colleague":
            desk.colleague(page.evaluate("window.onScreen") or 0, "reject", reviewer="colleague")
            desk.refresh()
        elif desk.is_waiting:
            desk.answer_one_call(**draw.choice([{}, {}, {}, {"fail": True}, {"lose": True}]))
        else:
            desk.slow = draw.random() < 0.3
            desk.refresh()
        desk.pauses()
        if draw.random() < 0.15:
            desk.catch_up()
    desk.catch_up()
    page.remove_listener("request", note)
    assert len(sent) >= 15
    confirmed = iter(allowed)
    assert all((it["row"], it["verdict"]) in confirmed and "amend" not in it for it in sent)
