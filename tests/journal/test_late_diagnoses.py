"""The order in which diagnoses come neither stops a sound model nor clears a broken one."""

import pytest

from demur.core.maths.betting import Bet, Lag, Piece, Terms
from demur.journal import drafts, large_answers, small_answers, states
from demur.journal.feedback import status
from demur.journal.stops import Guard
from support import labelled, ward
from support.entries import entry_of
from support.journal import LocalJournal


@pytest.fixture(scope="module")
def version(tmp_path_factory):
    return ward.model(tmp_path_factory.mktemp("late") / "ward")


@pytest.fixture
def journal(version, tmp_path):
    with LocalJournal(f"sqlite:///{tmp_path}/journal.db") as journal:
        journal.promote(version)
        yield journal


def standing(journal):
    return status.summaries(journal.database)[0]


@pytest.mark.parametrize(
    "order", [ward.flagged_first, ward.others_every_tenth_day, ward.others_only_if_ill]
)
def test_a_sound_model_runs_on_and_one_that_misses_cases_is_stopped(journal, order):
    patients = ward.Ward(journal, order)
    assert patients.days_to_a_stop(12) is None
    assert patients.days_to_a_stop(20, missed=0.7)
    assert standing(journal)["trip"]["of_class"] == "yes"


def test_false_flags_stop_a_model_whose_other_diagnoses_never_come(journal):
    patients = ward.Ward(journal, ward.others_only_if_ill)
    assert patients.days_to_a_stop(5, flagged=0.5)
    assert standing(journal)["trip"]["of_class"] == "no"


def test_flagged_patients_alone_never_show_that_cases_are_found_again(journal):
    assert ward.Ward(journal, ward.together).days_to_a_stop(5, missed=0.9)
    patients = ward.Ward(journal, ward.flagged_first, seed=1, patients_a_day=400)
    for _ in range(4):
        patients.live_a_day(missed=0.5)
    claims = {claim["of_class"]: claim for claim in standing(journal)["recovery"]["claims"]}
    assert claims["yes"]["rows"] > 100, "which would otherwise be ample"
    assert (claims["yes"]["errors"], claims["yes"]["shows"]) == (0, "too-early")


def test_a_row_is_counted_once_however_it_is_stored_or_retried(journal):
    rows = labelled.class_rows(50)[labelled.FEATURES].to_numpy(float)
    guard = Guard(journal.version)
    for _ in range(2):
        small = [entry_of(journal.ensemble, rows, id="small") for _ in range(2)]
        small_answers.store(journal.database, guard, small)
        large = entry_of(journal.ensemble, rows, id="large")
        drafts.result_of(large_answers.store(journal.database, guard, large))
    with journal.database.transaction() as connection:
        arrivals = states.read(connection, journal.version.key)[0].watch.arrivals
    counts = [*arrivals.traded.values(), *arrivals.reduced.values(), arrivals.held]
    assert sum(count.rows for count in counts) == 100


def test_a_stake_pays_for_a_lag_that_grew_and_gains_nothing_from_one_that_shrank():
    def evidence(lag, right_rows=0):
        pieces = [Piece(1, 1, lag=(5.0, 5.0))] * 30 + [Piece(1, 0)] * right_rows
        bet = Bet([Terms(0.1)], {str(key): piece for key, piece in enumerate(pieces)}, lag=lag)
        return bet.course(now=0).evidence[-1]

    level = evidence(Lag(5, 5))
    assert evidence(Lag(-50, 0)) == level
    assert evidence(Lag(12, -50)) == pytest.approx(evidence(Lag(5, 5), right_rows=7), rel=1e-6)
    assert evidence(Lag(12, 5)) < level / 2
