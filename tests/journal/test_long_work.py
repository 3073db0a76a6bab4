"""Long work writes in slices, comes to the same end as in one piece, and survives interruption."""

import contextlib
import shutil
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa

import demur
from demur.core.maths import pieces_of_evidence
from demur.errors import ConflictError, DataError, JournalError, NotFoundError, RequestError
from demur.journal import states
from demur.journal.feedback import changes, evidence, outcome_file, outcomes
from demur.journal.feedback.matching import Outcome
from demur.journal.models import open_cases
from demur.journal.removal import erase, prune, rows
from demur.journal.storage import disk_space, write_lock
from demur.journal.storage.database import Database
from demur.people import SERVER
from support import labelled
from support.commands import run
from support.journal import LocalJournal
from support.server import PATIENCE_S

SITES, ROWS = 4, 240
FAR_AHEAD = 1e11
OF_ROWS = ("answers", "contexts", "outcomes", "reviews", "case_terms")


def visits(count, seed):
    """Each patient has three rows, at one site."""
    patient = np.arange(count) // 3
    return labelled.class_rows(count, seed).assign(patient=patient, site=patient % SITES)


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    model = labelled.classifier(tmp_path_factory.mktemp("long-work") / "ward")
    options = {"max_error": 0.15, "by": "site", "group_column": "patient"}
    return demur.calibrate(model, visits(8000, 1), target="y", **options)


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    monkeypatch.setattr(changes, "_MOST_OUTCOMES", 50)
    monkeypatch.setattr(changes, "_MOST_TESTS", 2)
    monkeypatch.setattr(rows, "MOST_AT_ONCE", 250)


@contextlib.contextmanager
def asked(url, ward):
    """A journal with one answer, and the outcomes of its rows."""
    frame = visits(ROWS, 2)
    contexts = frame[["patient", "site"]].assign(unit="A").to_dict("records")
    with LocalJournal(url) as journal:
        journal.promote(ward)
        journal.ask(frame[labelled.FEATURES].to_numpy(), contexts, "all")
        yield journal, [Outcome("all", truth, row) for row, truth in enumerate(frame.y)]


@contextlib.contextmanager
def before_each_slice(do):
    """Calls it with each slice's number."""
    real = Database.slice
    numbers = iter(range(10**6))

    def watched(self):
        do(next(numbers))
        return real(self)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Database, "slice", watched)
        yield


def failing_at(when):
    def fail(number):
        if number == when:
            raise JournalError("The journal is unavailable.")

    return before_each_slice(fail)


def counts(journal, *tables):
    with journal.database.transaction() as connection:
        count = sa.select(sa.func.count())
        return [connection.scalar(count.select_from(sa.table(name))) for name in tables]


def learnt(journal):
    """By subgroup, its counts and live error. By scope, its pieces of evidence in order."""
    with journal.database.transaction() as connection:
        _, *parts = states.read(connection, journal.version.key).values()
        by_scope = evidence.read(connection, "ward")
    pieces = {
        scope: [
            (name, piece.trials, piece.errors, piece.expected)
            for name, piece in so_far.claims[""].bets[0].pieces.items()
        ]
        for scope, so_far in by_scope.items()
    }
    return [(state.outcomes, state.trades_judged, state.watch.error) for state in parts], pieces


def record(journal, given):
    return outcomes.record(journal.database, "ward", given, SERVER)


def test_slices_are_small_and_teach_what_one_transaction_would(new_journal, ward, monkeypatch):
    # So that a patient could be let go midway.
    monkeypatch.setattr(pieces_of_evidence, "KEPT_PIECES", 5)
    with asked(new_journal(), ward) as (journal, given):
        seen = []

        def look(_):
            seen.append([judged for judged, *_ in learnt(journal)[0]])

        with before_each_slice(look):
            record(journal, given)
        look(None)
        in_slices = learnt(journal)
    added = np.diff(seen, axis=0)
    assert added.sum() == ROWS
    assert added.sum(axis=1).max() <= 50 and np.count_nonzero(added, axis=1).max() == 2

    monkeypatch.setattr(changes, "_MOST_OUTCOMES", ROWS)
    monkeypatch.setattr(changes, "_MOST_TESTS", SITES)
    with asked(new_journal(), ward) as (journal, given):
        record(journal, given)
        assert learnt(journal) == in_slices
    assert [len(pieces) for pieces in in_slices[1].values()] == [5] * SITES


def test_a_fault_in_the_last_outcome_writes_none_and_a_retry_finishes_a_failure(new_journal, ward):
    with asked(new_journal(), ward) as (journal, given):
        with pytest.raises(ConflictError):
            record(journal, [*given, *(Outcome("all", value, 0) for value in ("yes", "no"))])
        assert counts(journal, "outcomes") == [0]
        with failing_at(2), pytest.raises(JournalError, match="By then 100 outcomes were recorded"):
            record(journal, given)
        assert record(journal, given) == {"recorded": ROWS - 100, "repeated": 100}
        retried = learnt(journal)
    with asked(new_journal(), ward) as (journal, given):
        record(journal, given)
        assert learnt(journal) == retried


def test_what_others_do_between_the_check_and_the_writing_is_heeded(new_journal, ward):
    with asked(new_journal(), ward) as (journal, given):

        def first(do):
            return before_each_slice(lambda number: number or do())

        with first(lambda: record(journal, given[:5])):
            assert record(journal, given[:10]) == {"recorded": 5, "repeated": 5}
        with (
            first(lambda: record(journal, [Outcome("all", "no", 10)])),
            pytest.raises(ConflictError),
        ):
            record(journal, [Outcome("all", "yes", 10)])
        erasure = (journal.database, None, {"patient": 10}, SERVER, "", False)
        with first(lambda: erase.erase(*erasure)), pytest.raises(NotFoundError, match="erased"):
            record(journal, given[30:31])
        assert counts(journal, "outcomes") == [11]
        assert sum(judged for judged, *_ in learnt(journal)[0]) == 11


def test_a_file_is_checked_across_its_parts_and_counts_in_turn(ward, tmp_path, monkeypatch):
    monkeypatch.setattr(outcome_file, "_ROWS_AT_ONCE", 70)
    monkeypatch.setattr(outcome_file, "_RECORDED_AT_ONCE", 70)
    file = tmp_path / "outcomes.csv"
    options = outcome_file.OutcomeFileOptions(SERVER)
    with asked(f"sqlite:///{tmp_path}/file.db", ward) as (journal, given):
        lines = [
            {"id": outcome.id, "row": outcome.row, "value": outcome.value} for outcome in given
        ]
        contrary = lines[0] | {"value": "no" if given[0].value == "yes" else "yes"}
        pd.DataFrame([*lines, contrary]).to_csv(file, index=False)
        with pytest.raises(DataError, match=r"line 242.*named twice.*Nothing was recorded"):
            outcome_file.record_file(journal.database, "ward", file, options)
        assert counts(journal, "outcomes") == [0]
        pd.DataFrame(lines[::-1]).to_csv(file, index=False)
        outcome_file.record_file(journal.database, "ward", file, options)
        from_file = learnt(journal)
    with asked(f"sqlite:///{tmp_path}/request.db", ward) as (journal, given):
        record(journal, given)
        assert learnt(journal) == from_file


@pytest.mark.parametrize("way", ["erase", "prune"])
def test_removal_takes_few_records_at_once_and_a_second_run_finishes_it(new_journal, ward, way):
    with asked(new_journal(), ward) as (journal, given):
        record(journal, given)
        database = journal.database
        left = []
        (cases,) = counts(journal, "reviews")
        assert cases

        def remove():
            if way == "erase":
                return erase.erase(database, None, {"unit": "A"}, SERVER, "", dry_run=False)
            return prune.prune(database, FAR_AHEAD, SERVER, "", dry_run=False)

        with failing_at(3), pytest.raises(JournalError):
            remove()
        with before_each_slice(lambda _: left.append(sum(counts(journal, *OF_ROWS)))):
            remove()
        at_once = -np.diff([*left, sum(counts(journal, *OF_ROWS))])
        assert at_once.max() <= rows.MOST_AT_ONCE < at_once.sum()
        kept = cases if way == "prune" else 0
        assert counts(journal, *OF_ROWS[:4]) == [bool(kept), 3 * kept, kept, kept]
        with database.transaction() as connection:
            assert open_cases(connection, "ward") == kept


def test_outcomes_are_checked_while_another_holds_the_lock(ward, tmp_path):
    with (
        asked(f"sqlite:///{tmp_path}/j.db", ward) as (journal, given),
        contextlib.closing(sqlite3.connect(tmp_path / "j.db")) as other,
    ):
        other.execute("BEGIN IMMEDIATE")
        given.append(Outcome(value="yes", where={"patient": 1, "unit": "A"}))
        with pytest.raises(RequestError, match="3 rows have"):
            record(journal, given)
        assert len(outcomes.check(journal.database, "ward", given[:-1], seen={})) == ROWS


def test_pruning_does_not_keep_writers_waiting_for_a_backup(ward, tmp_path, monkeypatch):
    monkeypatch.setattr(write_lock, "LOCK_SECONDS", 10 * PATIENCE_S)
    with (
        asked(f"sqlite:///{tmp_path}/j.db", ward) as (journal, _),
        ThreadPoolExecutor() as pool,
        contextlib.closing(sqlite3.connect(tmp_path / "j.db")) as backup,
    ):
        backup.executescript("BEGIN; SELECT count(*) FROM answers")
        pruning = pool.submit(prune.prune, journal.database, FAR_AHEAD, SERVER, "", dry_run=False)
        assert pruning.result(PATIENCE_S).rows


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", tmp_path]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("it needs the right to mount a file system")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def fill(disk):
    with pytest.raises(OSError, match="No space"), (disk / "other").open("wb", 0) as other:
        while True:
            other.write(bytes(2**16))


@pytest.mark.parametrize("is_serving", [True, False])
def test_pruning_frees_a_full_disk(small_disk, models, monkeypatch, is_serving):
    monkeypatch.setattr(disk_space, "_LOOK_SECONDS", 0)
    monkeypatch.setattr(rows, "MOST_AT_ONCE", 1500)
    url = f"sqlite:///{small_disk}/j.db"
    sure = np.tile([3.0, -1, 0], (2000, 1))
    journal = LocalJournal(url)
    journal.promote(models / "sorter/2")
    with pytest.raises(JournalError, match="full"):
        while True:
            journal.ask(sure, ())
    if not is_serving:
        journal.database.close()
    fill(small_disk)
    with contextlib.closing(journal.database):
        run("journal", "prune", "--older-than", "0s", "--journal", url)
        assert shutil.disk_usage(small_disk).free > 16 * 2**20
        if is_serving:
            assert len(journal.ask(sure, ()).predictions) == len(sure)


def test_pruning_frees_a_disk_that_another_program_filled_beside_a_long_log(
    small_disk, models, monkeypatch
):
    monkeypatch.setattr(disk_space, "_LOOK_SECONDS", 0)
    monkeypatch.setattr(disk_space, "_ROOM_BYTES", 0)
    url = f"sqlite:///{small_disk}/j.db"
    sure = np.tile([3.0, -1, 0], (2000, 1))
    with LocalJournal(url) as journal:
        journal.promote(models / "sorter/2")
        for _ in range(8):
            journal.ask(sure, ())
        assert (small_disk / "j.db-wal").stat().st_size > 10 * (small_disk / "j.db").stat().st_size
        fill(small_disk)
        assert run("journal", "prune", "--older-than", "0s", "--journal", url).startswith(
            "Deleted 8"
        )


def test_a_row_that_one_request_names_twice_is_not_said_to_have_an_outcome(ward, tmp_path):
    with asked(f"sqlite:///{tmp_path}/j.db", ward) as (journal, _):
        both = [Outcome("all", "yes", 0), Outcome("all", "no", 0)]
        with pytest.raises(ConflictError, match="is named twice"):
            outcomes.record(journal.database, "ward", both, SERVER)
        assert outcomes.record(journal.database, "ward", both[1:], SERVER)["recorded"] == 1
