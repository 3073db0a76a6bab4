"""Large answers are stored by slices, and nothing that happens between two of them does harm."""

import functools
import itertools
from dataclasses import replace

import numpy as np
import pytest
import sqlalchemy as sa

from demur.errors import BusyError, ConflictError, DemurError, LimitError, NotFoundError
from demur.journal import (
    drafts,
    halts,
    indexing,
    large_answers,
    recent_rows,
    small_answers,
    stored_answers,
    stored_forms,
)
from demur.journal.feedback import outcomes
from demur.journal.feedback.matching import Outcome
from demur.journal.removal.erase import erase
from demur.journal.removal.prune import prune
from demur.journal.reviews import queue
from demur.journal.stops import Guard
from demur.journal.storage import sql_tables
from demur.people import SERVER
from support import panels, rules
from support.entries import entry_of
from support.journal import LocalJournal
from support.outcomes import SURE

SLICE, ROWS = 200, 60
UNSURE = [0.0, 0.0, 0.0]
OF_A_DRAFT = ("drafts", "contexts", "case_terms")


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    root = tmp_path_factory.mktemp("large")
    return {"days": panels.by_day(root / "days"), "ward": rules.with_cuts(root / "ward")}


@pytest.fixture
def journal(emptied_journal, bundles, monkeypatch):
    """With small slices, so that a few rows make a large answer."""
    for module in (indexing, drafts, large_answers):
        monkeypatch.setattr(module, "SLICE_ROWS", SLICE)
    monkeypatch.setattr(recent_rows, "SLICE_SIGHTINGS", 20)
    with LocalJournal(emptied_journal()) as journal:
        journal.promote(bundles["days"])
        yield journal


def answer_of(journal, id="large", date="2024-03-04", name="Qx7 Lee"):
    """Every second row is one that `days` holds for a person."""
    rows = np.array([SURE, UNSURE] * (ROWS // 2))
    rows += np.random.default_rng(0).normal(0, 0.001, rows.shape)
    contexts = [{"date": date, "name": f"{name} {row}", "row": row} for row in range(ROWS)]
    return entry_of(journal.ensemble, rows, contexts, id, sighted=True)


def steps_of(journal, **options):
    answer = answer_of(journal, **options)
    return large_answers.store(journal.database, Guard(journal.version), answer)


def result_of(steps, between=lambda: None):
    while True:
        try:
            next(steps)
        except StopIteration as end:
            (sent,) = end.value.to_send
            return sent if isinstance(sent, DemurError) else sent.reply()
        between()


def nearly_stored(journal):
    steps = steps_of(journal)
    while not count(journal, "case_terms"):
        next(steps)
    assert not count(journal, "answers")
    return steps


def count(journal, table):
    with journal.database.transaction() as connection:
        return connection.exec_driver_sql(f"SELECT count(*) FROM {table}").scalar()


def content(journal):
    """All but times, keys and the order in which rows are remembered."""
    free = ("time", "seen_at", "turn", "key", "answer", "version_key")
    by_table = {}
    with journal.database.transaction() as connection:
        for name in ("answers", "contexts", "reviews", "case_terms", "versions", "recent_rows"):
            columns = [
                column for column in sql_tables.metadata.tables[name].c if column.name not in free
            ]
            by_table[name] = sorted(connection.execute(sa.select(*columns)), key=repr)
    return by_table


def cases(journal, text=""):
    page = queue.page(journal.database, queue.CaseSearch(None, ROWS, text=text))
    assert page["next"] is None
    return [case["row"] for case in page["reviews"]]


def decisions(reply):
    return {prediction.decision for prediction in reply.predictions}


def halt(journal, **where):
    halts.halt(journal.database, journal.version.model, where, SERVER, "a drill")


def test_slices_store_just_what_one_transaction_would(journal, emptied_journal, bundles):
    days = ("2024-03-04", "2024-03-05")
    replies = [result_of(steps_of(journal, id=day, date=day)) for day in days]
    assert list(map(decisions, replies)) == [{"trade", "human-review"}, {"abstain"}]  # as stale
    assert not count(journal, "drafts")
    by_slices = content(journal)
    emptied_journal()
    journal.promote(bundles["days"])
    group = [answer_of(journal, id=day, date=day) for day in days]
    to_send = small_answers.store(journal.database, Guard(journal.version), group).to_send
    assert [sent.reply() for sent in to_send] == replies
    assert content(journal) == by_slices


def test_no_step_writes_more_than_a_slice_and_none_shows_half_an_answer(journal):
    written = [0]

    def look():
        written.append(count(journal, "contexts") + count(journal, "case_terms"))
        assert not queue.page(journal.database, queue.CaseSearch(None, 1, text="lee"))["next"]
        with pytest.raises(NotFoundError):
            outcomes.record(journal.database, "days", [outcome], SERVER)

    outcome = Outcome(value="yes", where={"row": 0})
    result_of(steps_of(journal), look)
    assert max(np.diff(written)) == SLICE < written[-1] / 2
    assert cases(journal, "lee") == list(range(1, ROWS, 2))
    assert outcomes.record(journal.database, "days", [outcome], SERVER)["recorded"] == 1


def test_a_halt_between_slices_holds_and_leaves_no_trace_of_the_cases(journal):
    steps = nearly_stored(journal)
    halt(journal)
    assert decisions(result_of(steps)) == {"abstain"}
    assert count(journal, "reviews") == count(journal, "case_terms") == 0


def test_a_resume_between_slices_opens_the_cases_that_the_halt_had_spared(journal):
    halt(journal, row=1)
    steps = nearly_stored(journal)
    halts.resume(journal.database, "days", {"row": 1}, SERVER, "done")
    assert decisions(result_of(steps)) == {"trade", "human-review"}
    assert cases(journal, "lee") == list(range(1, ROWS, 2))


def test_halts_that_never_stop_changing_end_in_a_refusal(journal):
    numbers = itertools.count()
    with pytest.raises(BusyError, match="kept changing"):
        result_of(steps_of(journal), lambda: halt(journal, other=next(numbers)))
    assert not any(count(journal, table) for table in ("answers", *OF_A_DRAFT))


def test_what_a_crash_leaves_is_no_answer_and_is_swept(journal, monkeypatch):
    nearly_stored(journal)
    pruning = functools.partial(prune, journal.database, 0, SERVER, "", dry_run=False)
    pruning()
    assert count(journal, "drafts") == 1, "its server may yet be alive"
    assert decisions(result_of(steps_of(journal))) == {"trade", "human-review"}
    assert cases(journal, "lee") == list(range(1, ROWS, 2))
    monkeypatch.setattr(drafts, "_SILENT_SECONDS", -1)
    pruning()
    assert (count(journal, "drafts"), count(journal, "contexts")) == (0, 3 * ROWS)


def test_a_swept_draft_leaves_a_frozen_feed_known(journal, monkeypatch):
    nearly_stored(journal)
    monkeypatch.setattr(drafts, "_SILENT_SECONDS", -1)
    assert decisions(result_of(steps_of(journal, date="2024-03-05"))) == {"abstain"}
    assert count(journal, "drafts") == 0


def test_an_erasure_between_slices_leaves_nothing_and_the_request_is_refused(journal):
    journal.ask(np.array([SURE]), [{"name": "another"}])
    steps = steps_of(journal)
    while not count(journal, "case_terms"):
        next(steps)
    erase(journal.database, None, {"name": "Qx7 Lee 1"}, SERVER, "asked", dry_run=False)
    with pytest.raises(BusyError, match="erased"):
        result_of(steps)
    left = [count(journal, table) for table in (*OF_A_DRAFT, "recent_rows")]
    assert left == [0, 1, 0, 0]


def test_a_retry_gets_the_same_answer_even_while_the_first_is_being_stored(journal):
    overtaken = nearly_stored(journal)
    first = result_of(steps_of(journal))
    assert result_of(overtaken) == first
    stored = content(journal)
    assert result_of(steps_of(journal)) == first
    assert isinstance(result_of(steps_of(journal, name="another")), ConflictError)
    assert content(journal) == stored
    assert (count(journal, "drafts"), count(journal, "contexts")) == (0, 3 * ROWS)


def test_a_retry_leaves_no_hash_that_erasure_would_miss(journal):
    for _ in range(2):
        small_answers.store(journal.database, Guard(journal.version), [answer_of(journal)])
    erase(journal.database, None, {"date": "2024-03-04"}, SERVER, "asked", dry_run=False)
    assert count(journal, "recent_rows") == 0


def test_a_halted_retry_opens_its_cases_by_slices_and_none_for_an_erased_row(journal, bundles):
    def look():
        written.append(count(journal, "case_terms"))
        if len(written) == 4:
            erase(journal.database, None, {"row": last}, SERVER, "asked", dry_run=False)

    journal.promote(bundles["ward"])
    result_of(steps_of(journal))
    last = max(set(range(ROWS)).difference(cases(journal)))
    halt(journal)
    written = [count(journal, "case_terms")]
    assert decisions(result_of(steps_of(journal), look)) == {"abstain"}
    assert max(np.diff(written)) <= SLICE < written[-1] - written[0]
    assert cases(journal, "lee") == [row for row in range(ROWS) if row != last]


def test_a_requests_own_slices_push_out_none_of_the_rows_that_it_repeats(journal):
    manifest = journal.version.manifest
    repeats = manifest.repeats.model_copy(update={"among": ROWS})
    calibration = manifest.calibration.model_copy(update={"repeats": repeats})
    manifest = manifest.model_copy(update={"calibration": calibration})
    guard = Guard(replace(journal.version, manifest=manifest))
    first = answer_of(journal).sightings
    # Remembered in the reverse of the order in which slices ask about them.
    for sighting in sorted(first, reverse=True):
        guard.stopped(journal.database, (), ROWS, [sighting])
    later = answer_of(journal, date="2024-03-05").sightings
    assert len(guard.stopped(journal.database, (), ROWS, later).stale) == ROWS


def test_the_bound_on_an_answers_rows_covers_what_is_written(journal):
    answer = answer_of(journal, name="a b c d e f g")
    most = indexing.rows_to_write(journal.version, answer)
    small_answers.store(journal.database, Guard(journal.version), [answer])
    tables = ("answers", "contexts", "reviews", "case_terms", "recent_rows")
    assert most / 3 < sum(count(journal, table) for table in tables) <= most


def test_rows_that_are_too_large_to_store_are_refused(journal):
    kind = journal.ensemble.input
    with pytest.raises(LimitError, match="in parts"):
        stored_forms.encode_inputs(kind, kind.from_flat(np.ones((100, 3))), most_bytes=1000)


@pytest.mark.parametrize("newest_first", [False, True])
def test_a_page_of_large_cases_ends_early_and_the_next_goes_on(journal, monkeypatch, newest_first):
    def page(after=None):
        search = queue.CaseSearch("days", 1000, after, newest_first=newest_first)
        return queue.page(journal.database, search)

    for id in "abc":
        result_of(steps_of(journal, id=id))
    whole = page()["reviews"]
    monkeypatch.setattr(queue, "_PAGE_BYTES", 5000)
    monkeypatch.setattr(stored_answers, "_BYTES_AT_ONCE", 1)
    pages = [page()]
    while after := pages[-1]["next"]:
        pages.append(page(tuple(map(int, after.split("-")))))
    assert len(pages) > 3 and len(whole) == 3 * ROWS // 2
    assert [case for one in pages for case in one["reviews"]] == whole


def test_a_fault_in_reading_a_large_answer_lets_the_next_reader_in(journal, monkeypatch):
    result_of(steps_of(journal))
    monkeypatch.setattr(stored_answers, "_BYTES_AT_ONCE", 1)
    with (
        journal.database.transaction() as connection,
        stored_answers.with_id(connection, "days", "large"),
    ):
        assert stored_answers._CARRYING_A_LARGE_ONE.locked()
    with pytest.raises(NotFoundError, match="has no row"):
        outcomes.record(journal.database, "days", [Outcome("large", "no", ROWS)], SERVER)
    assert not stored_answers._CARRYING_A_LARGE_ONE.locked()
