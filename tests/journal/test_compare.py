"""A challenger in the shadow, judged on outcomes."""

import itertools

import numpy as np
import pytest
import sqlalchemy as sa

import demur
from demur.engine.choices import ON_CPU
from demur.errors import DataError, NotFoundError
from demur.journal import drafts
from demur.journal.feedback import outcomes
from demur.journal.feedback.matching import Outcome
from demur.journal.shadows.answering import ShadowAnswerer
from demur.journal.storage import sql_tables
from demur.people import SERVER
from demur.pipeline.ensemble import Ensemble
from support import labelled, rules
from support import onnx_members as members
from support.commands import run, run_json
from support.journal import LocalJournal
from support.outcomes import send, standing
from support.server import Server, until

STRONG = 4 * rules.EDGE
_ids = map("r{}".format, itertools.count())


def trader(model, edge):
    rules.forecaster(model, edge)
    options = {"edge": rules.COST, "time_column": "date"}
    return demur.calibrate(model, rules.days(200, edge=edge), target="y", **options)


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """Version 2 knows the weaker feature alone, 4 knows both, and 6 has them the wrong way."""
    model = tmp_path_factory.mktemp("desk") / "desk"
    for edge in (STRONG * [0, 1, 0], STRONG, -STRONG):
        trader(model, edge)
    return model


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    """Version 2 has a high cut, 3 a lower one, and 4 flags everyone."""
    model = rules.screen(tmp_path_factory.mktemp("ward") / "ward")
    for cut in (0.6, 0.1, 1e-9):
        demur.calibrate(model, rules.patients(1500), target="y", positive="yes", threshold=cut)
    return model


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/j.db"


def live_through(journal, frame, keys=(), known=None):
    """Sends the rows as one request, and tells the outcomes of those that `known` chooses."""
    id = next(_ids)
    contexts = frame[list(keys)].to_dict("records") if keys else ()
    answers = journal.ask(frame[labelled.FEATURES].to_numpy(), contexts, id)
    given = [
        Outcome(id, value, row)
        for row, (value, prediction) in enumerate(zip(frame.y, answers.predictions, strict=True))
        if known is None or known(prediction)
    ]
    outcomes.record(journal.database, journal.version.model, given, SERVER)
    return id


def challenge(url, live, shadow, frame, **options):
    with LocalJournal(url) as journal:
        journal.promote(live)
        journal.shadow(shadow)
        live_through(journal, frame, **options)
    return run_json("compare", live.parent, "--journal", url)


def profits(version, frame, largest=np.inf):
    answers = rules.answers(version, frame[labelled.FEATURES])
    positions = np.clip([answer.position for answer in answers], -largest, largest)
    return positions * frame.y - abs(positions) * rules.COST


def test_the_better_trader_is_named_over_its_whole_life(desk, new_journal):
    url, frame = new_journal(), rules.days(60, seed=5, edge=STRONG)
    with LocalJournal(url) as journal:
        journal.promote(desk / "2")
        live_through(journal, rules.days(2, seed=4), ["date"])  # before the challenge
        key = journal.shadow(desk / "4")
        live_through(journal, frame[:190], ["date"])
        early = run_json("compare", desk, "--journal", url)
        assert (early["better"], early["interval"], early["groups"]) == ("unclear", None, 19)

        assert journal.shadow(desk / "4") == key  # to ask again starts no new test
        run("halt", "desk", "--why", "a drill", "--journal", url)  # what the gates chose counts
        live_through(journal, frame[190:], ["date"])
        journal.promote(desk / "4")
        journal.promote(desk / "2")
        live_through(journal, rules.days(2, seed=6), ["date"])  # after it

    report = run_json("compare", desk, "--journal", url)
    live, shadow = profits(desk / "2", frame), profits(desk / "4", frame)
    assert (report["better"], report["measure"]) == ("shadow", "profit")
    assert (report["rows"], report["rows_compared"], report["groups"]) == (600, 600, 60)
    assert report["live"]["total"] == pytest.approx(live.sum(), rel=1e-4)
    assert report["difference"] == pytest.approx((shadow - live).mean(), rel=1e-4)
    assert 0 < report["interval"][0] < report["difference"] and report["ended_at"]
    assert "better      shadow. Version 4 is better" in run("compare", desk, "--journal", url)

    run("limit", "desk", "--position", 0.2, "--why", "small", "--journal", url)
    capped = run_json("compare", desk, "--journal", url)["shadow"]["total"]
    assert capped == pytest.approx(profits(desk / "4", frame, 0.2).sum(), rel=1e-4)


def test_each_shadow_keeps_its_own_comparison(desk, url):
    frame = rules.days(40, seed=5, edge=STRONG)
    assert challenge(url, desk / "4", desk / "6", frame, keys=["date"])["better"] == "live"
    assert challenge(url, desk / "2", desk / "4", frame[:10])["better"] == "unclear"
    assert run_json("compare", desk / "6", "--journal", url)["better"] == "live"
    with pytest.raises(NotFoundError, match="no version 2 of 'desk' has run as a shadow"):
        run("compare", desk / "2", "--journal", url)


def test_rows_without_their_day_count_together_by_request(desk, url):
    report = challenge(url, desk / "4", desk / "6", rules.days(40, seed=5, edge=STRONG))
    assert (report["better"], report["groups"]) == ("unclear", 1)
    assert "by their request" in report["why"]


def test_a_shadow_without_an_edge_is_not_taken_to_make_nothing(desk, url):
    with pytest.raises(DataError, match="Version 3 has no edge"):
        challenge(url, desk / "2", desk / "3", rules.days(1))


def test_fewer_missed_cases_win_unless_they_come_from_flagging_everyone(ward, url):
    frame = rules.patients(2500, seed=3)
    report = challenge(url, ward / "2", ward / "3", frame)
    assert (report["better"], report["measure"]) == ("shadow", "missed-cases")
    assert report["live"]["trials"] == (frame.y == "yes").sum()
    report = challenge(url, ward / "2", ward / "4", frame)
    assert report["interval"][1] < 0 and report["better"] == "unclear"
    assert "errs less, but acts rightly on" in report["why"]


def test_repeated_rows_count_together_though_no_calibration_named_them(ward, url):
    patients = rules.patients(400, seed=3).rename_axis("patient").reset_index()
    copies = patients.loc[patients.index.repeat(8)]
    visits = copies.assign(c=copies.c + np.random.default_rng(0).normal(0, 0.01, len(copies)))

    def width(frame, **options):
        with LocalJournal(url) as journal:
            journal.promote(ward / "2")  # which ends the challenge before
        return np.ptp(challenge(url, ward / "2", ward / "3", frame, **options)["interval"])

    as_strangers = width(visits)
    assert width(visits, keys=["patient"]) > 2 * as_strangers
    assert width(copies) > 2 * as_strangers


@pytest.mark.parametrize("kind", ["flagged", "acted on", "at random"])
def test_outcomes_that_depend_on_the_live_answer_name_no_winner(ward, url, kind):
    random = np.random.default_rng(0)
    known = {
        "flagged": lambda answer: answer.label == "yes" or random.random() < 0.3,
        "acted on": lambda answer: answer.decision in ("trade", "reduce"),
        "at random": lambda answer: random.random() < 0.7,
    }
    report = challenge(url, ward / "2", ward / "3", rules.patients(2500, 3), known=known[kind])
    if kind == "at random":
        assert report["better"] == "shadow"
    else:
        assert (report["better"], report["interval"]) == ("unclear", None)
        assert "can't judge the two versions fairly" in report["why"]


def test_a_shadow_that_is_worse_at_one_site_is_said_to_be(tmp_path, url):
    def at_sites(count, seed):
        frame = labelled.class_rows(count, seed).assign(site=np.resize(["North", "South"], count))
        return frame.assign(c=abs(frame.c) * np.where(frame.site == "South", 1, 0.01))

    model = tmp_path / "m"
    live = demur.calibrate(labelled.classifier(model), at_sites(1000, 1), target="y", by="site")
    misled = [members.linear(np.array([[4.0], [-2], [12 + shift]]), [0.0]) for shift in (0, 0.1)]
    options = {"features": labelled.FEATURES, "classes": "no,yes"}
    members.bundle(misled, model, "logits", data=members.normal_rows(500, 3, 9), **options)
    report = challenge(url, live, model / "3", at_sites(1500, 2), keys=["site"])
    assert report["measure"] == "error-among-trades"
    by_site = {subgroup["name"]: subgroup["better"] for subgroup in report["subgroups"]}
    assert by_site["South"] == "live" != by_site["North"]
    assert report["notes"] == ["Version 3 is shown to be worse in 'South'."]


def test_numbers_without_a_tolerance_are_compared_on_the_size_of_their_errors(tmp_path, url):
    model = rules.forecaster(tmp_path / "m", edge=labelled.SIGNAL / 3)
    rules.forecaster(model, edge=labelled.SIGNAL)
    report = challenge(url, model / "1", model / "2", labelled.number_rows(300, 1))
    assert (report["better"], report["measure"]) == ("shadow", "mean-absolute-error")


def stored_predictions(journal):
    with journal.database.transaction() as connection:
        return list(connection.scalars(sa.select(sql_tables.shadow_answers.c.predictions)))


def test_the_shadows_answers_go_with_their_rows_even_while_it_works(desk, new_journal):
    url = new_journal()
    frame = rules.days(1).assign(client=list("AABBBBBBBC"))
    with LocalJournal(url) as journal:
        journal.promote(desk / "2")
        key = journal.shadow(desk / "4")
        answerer = ShadowAnswerer(journal.database, key, Ensemble(desk / "4", ON_CPU))
        live_through(journal, frame, ["date", "client"])
        under_way = answerer.next_slice()
        run("journal", "erase", "--where", "client=A", "--why", "asked", "--journal", url)
        assert not answerer.store(under_way) and stored_predictions(journal) == []

        answerer.catch_up()
        run("journal", "erase", "--where", "client=C", "--why", "asked", "--journal", url)
        (stored,) = stored_predictions(journal)
        assert stored.startswith(b"[null,null,{") and stored.endswith(b"},null]")
        assert run_json("compare", desk, "--journal", url)["rows_compared"] == 7

        live_through(journal, frame, ["date"])  # which the shadow never sees
        with journal.database.transaction() as connection:
            connection.execute(sql_tables.answers.update().values(time=0))
        run("journal", "prune", "--older-than", "1d", "--journal", url)
        assert stored_predictions(journal) == []
        assert run_json("compare", desk, "--journal", url)["rows_behind"] == 0


def test_the_shadow_waits_for_a_large_answer_that_began_earlier(desk, url):
    with LocalJournal(url) as journal:
        journal.promote(desk / "2")
        journal.shadow(desk / "4")
        live_through(journal, rules.days(1))
        draft = drafts.begin(journal.database, journal.version)
        live_through(journal, rules.days(1, seed=1))
        assert run_json("compare", desk, "--journal", url)["rows_behind"] == 10
        drafts.finish(drafts.discard(journal.database, draft))
        assert run_json("compare", desk, "--journal", url)["rows_behind"] == 0


def test_a_server_runs_one_shadow_for_all_its_workers_and_goes_on_after_a_restart(desk, url):
    frame = rules.days(40, seed=5, edge=STRONG)

    def send_days(server, rows):
        context = rows[["date"]].to_dict("records")
        reply = server.predict("desk", rows[labelled.FEATURES].values.tolist(), context=context)
        given = [{"id": reply.json()["id"], "row": row, "value": y} for row, y in enumerate(rows.y)]
        send(server, "desk", *given).raise_for_status()

    run("promote", desk / "4")
    run("promote", desk / "6", "--shadow")
    with Server("serve", desk.parent, "--journal", url, workers=2) as server:
        send_days(server, frame[:100])
        until(lambda: server.metric("demur_shadow_rows_total") == 100)
        same = {"decision": "trade", "candidate_decision": "trade"}
        both_trade = server.metric("demur_shadow_rows_total", **same)
        assert server.metric("demur_shadow_differing_total") >= both_trade > 50
        assert server.http.get("/v1/models/desk").json()["shadow"] == "6"
    with LocalJournal(url) as journal, journal.database.transaction() as connection:
        connection.execute(sql_tables.challenges.update().values(kept_at=0))  # to spare the wait
    with Server("serve", desk.parent, "--journal", url) as server:
        send_days(server, frame[100:])
        until(lambda: standing(server, "desk")["challenge"]["better"] == "live")
        shown = standing(server, "desk")["challenge"]
        assert (shown["rows_compared"], shown["rows_behind"]) == (400, 0)
        run("promote", desk / "4")
        assert standing(server, "desk")["challenge"] is None
