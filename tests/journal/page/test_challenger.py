"""A challenger on the overview, and beside one answer."""

import pytest
from playwright.sync_api import expect

import demur
from support import labelled, rules
from support.commands import run
from support.desk import assert_usable, expect_text
from support.outcomes import send
from support.server import Server


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Version 3 has a lower cut than version 2."""
    model = rules.screen(tmp_path_factory.mktemp("challenger") / "ward")
    patients = rules.patients(1500).assign(site=["<b>North</b>", "South"] * 750)
    for cut in (0.6, 0.1):
        demur.calibrate(model, patients, target="y", positive="yes", threshold=cut, by="site")
    return model


def test_the_overview_follows_a_challenge_to_its_winner(page, model, new_journal):
    url, patients = new_journal(), rules.patients(1200, seed=3)
    run("promote", model / "2")
    with Server("serve", model, "--journal", url) as server:
        run("promote", model / "3", "--shadow")
        page.goto(f"{server.url}/ui#overview")
        expect_text(page, "#models", "A challenger: version 3", "No winner so far.")

        rows = patients[labelled.FEATURES].values.tolist()
        server.predict("ward", rows, id="round", context={"site": "<b>North</b>"})
        outcomes = [{"id": "round", "row": row, "value": y} for row, y in enumerate(patients.y)]
        send(server, "ward", *outcomes).raise_for_status()
        run("compare", model, "--journal", url)  # which spares the wait for the server's own
        page.reload()
        expect_text(page, "#models", "The challenger is better.", "Missed cases of 'yes'")
        ill = f"of {(patients.y == 'yes').sum()})"
        expect(page.get_by_role("row", name="Challenger, version 3")).to_contain_text(ill)
        page.get_by_text("By subgroup").click()
        by_subgroup = page.get_by_role("group", name="The two versions of ward by subgroup")
        expect(by_subgroup).to_contain_text("<b>North</b>")
        assert_usable(page)

        page.goto(f"{server.url}/ui#answers?model=ward&id=round&row=0")
        expect_text(page, "#explained", "In the shadow, version 3 said")
        run("promote", model / "3")
        page.goto(f"{server.url}/ui#overview")
        expect_text(page, "#models", "ward, version 3")
        expect(page.locator("#models")).not_to_contain_text("A challenger")
