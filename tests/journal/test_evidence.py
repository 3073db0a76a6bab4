"""The breaker's evidence runs on through promotions, within one bound on false trips."""

import numpy as np
import pytest

import demur
from demur.journal.feedback import evidence
from support import labelled, panels
from support.journal import LocalJournal
from support.outcomes import SURE


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    """Each has members of its own."""
    model = tmp_path_factory.mktemp("evidence") / "m"
    days = panels.day_rows(300)

    def retrained(seed, rows=days, **options):
        labelled.classifier(model, seed=seed)
        return demur.calibrate(model, rows, target="y", **{"max_error": 0.1} | options)

    return {
        "monthly": [retrained(seed, time_column="date") for seed in range(3)],
        "lenient": retrained(3, time_column="date", max_error=0.3),
        "by row": retrained(4, days.drop(columns=["date", "symbol"])),
        "by class": retrained(5, time_column="date", max_miss={"yes": 0.2}),
    }


@pytest.fixture
def journal(new_journal):
    with LocalJournal(new_journal()) as opened:
        yield opened


def trade_a_day(journal, day, errors, count=20):
    """Says whether the model is stopped afterwards."""
    rows = SURE + np.random.default_rng([day, count, errors]).normal(0, 0.01, (count, 3))
    id = journal.ask(rows, [{"date": str(panels.dates(1, day)[0])}] * count).id
    journal.tell(id, ["no" if row < errors else "yes" for row in range(count)])
    return journal.is_stopped()


def days_to_trip(journal, schedule, errors):
    for day in range(60):
        if day in schedule:
            journal.promote(schedule[day])
        if trade_a_day(journal, day, errors):
            return day + 1
    return None


def test_promotions_do_not_put_off_a_trip(versions, new_journal):
    first, second, third = versions["monthly"]
    readings = []
    for schedule in ({0: first}, {0: first, 4: second, 8: third, 12: first, 16: second}):
        with LocalJournal(new_journal()) as journal:
            readings.append(days_to_trip(journal, schedule, errors=6))
    assert readings[0] == readings[1] > 8, "each version has only four days"


def test_every_version_that_erred_is_stopped_and_one_that_did_not_may_return(versions, journal):
    good, bad, worse = versions["monthly"]
    for day, (version, errors) in enumerate([(good, 0), (bad, 20), (bad, 20), (bad, 20)]):
        journal.promote(version)
        assert not trade_a_day(journal, day, errors)
    journal.promote(worse)
    assert any(trade_a_day(journal, day, errors=20) for day in (4, 5, 6))
    journal.promote(good)
    assert not journal.is_stopped()
    journal.promote(bad)
    assert journal.is_stopped()


def test_each_trade_is_judged_by_its_own_promise(versions, journal):
    journal.promote(versions["lenient"])
    assert not any(trade_a_day(journal, day, errors=6) for day in range(25))
    journal.promote(versions["monthly"][0])
    assert not trade_a_day(journal, 25, errors=2), "30% kept the promise of its time"
    assert any(trade_a_day(journal, day, errors=6) for day in range(26, 56))


def test_a_day_that_two_versions_answer_is_one_piece_with_both_promises(versions, journal):
    for version, count in ((versions["monthly"][0], 5), (versions["lenient"], 15)):
        journal.promote(version)
        trade_a_day(journal, 0, errors=1, count=count)
    with journal.database.transaction() as connection:
        (bet,) = evidence.read(connection, "m")[0].claims[""].bets
    (piece,) = bet.pieces.values()
    allowed = piece.trials * bet.terms[piece.terms].promised + piece.leeway
    assert (piece.trials, piece.errors, allowed) == (20, 2, pytest.approx(0.5 + 4.5))


def test_evidence_outlives_a_change_in_how_rows_are_grouped(versions, journal):
    journal.promote(versions["monthly"][0])
    assert not any(trade_a_day(journal, day, errors=20) for day in range(4))
    journal.promote(versions["by row"])
    # Three wrong rows on their own are no proof of anything.
    assert trade_a_day(journal, 4, errors=3, count=3)


def test_a_new_kind_of_promise_takes_its_stake_from_what_is_left(versions, journal):
    def stakes():
        with journal.database.transaction() as connection:
            return evidence.read_stakes(connection, "m").by_test.values()

    journal.promote(versions["by row"])
    trade_a_day(journal, 0, errors=0, count=1000)
    (before,) = stakes()
    assert (before.share, before.unspent) == (1, pytest.approx(5 / 6))
    journal.promote(versions["by class"])
    trade_a_day(journal, 1, errors=0)
    left = [stake.share * stake.unspent for stake in stakes()]
    assert len(left) == 2 and 0.82 < sum(left) < 5 / 6
