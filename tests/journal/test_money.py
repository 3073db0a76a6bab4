"""Live profit and drawdown, and the limit on the drawdown."""

import itertools
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

import demur
from demur.errors import ConflictError, JournalError, RequestError
from demur.journal import audit_search, halts, profit_books
from demur.journal.feedback import changes, deliveries, outcome_file, outcomes, resets, status
from demur.journal.feedback.matching import Outcome
from demur.journal.removal import erase, prune
from demur.journal.storage import sql_tables
from demur.journal.storage.database import Database
from demur.people import SERVER
from support import book, labelled, rules
from support.book import TradingJournal, contexts_on, profit_of
from support.commands import run


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return book.desk_model(tmp_path_factory.mktemp("money") / "desk")


@pytest.fixture
def url(emptied_journal):
    return emptied_journal()


@pytest.fixture
def journal(model, url):
    with TradingJournal(url) as journal:
        journal.promote(model / "2")
        yield journal


@pytest.fixture
def small_slices(monkeypatch):
    monkeypatch.setattr(changes, "_MOST_OUTCOMES", 1)


def assert_money(journal, **expected):
    assert {name: journal.money[name] for name in expected} == pytest.approx(expected, abs=1e-9)


def reset(journal, **options):
    return resets.reset(
        journal.database, journal.version, resets.ResetRequest(SERVER, "", **options)
    )


def amended(outcome, value):
    return replace(outcome, value=value, amend=True, why="a slip")


def test_profit_runs_on_through_versions_by_model_and_by_subgroup(journal, model):
    journal.report(journal.trade(0, [5, 1, 0]))
    journal.promote(model / "4")
    second_day = journal.trade(1, [-3, 2, -1])
    journal.report(second_day)
    assert journal.report(second_day)["repeated"] == 3
    journal.promote(model / "2")
    journal.report(journal.trade(2, [1]))
    assert_money(journal, profit=5, peak=6, drawdown=1, max_drawdown=2, positions=7, gate_profit=5)
    subgroups = status.of_version(journal.database, journal.version)["subgroups"]
    by_name = {subgroup["name"]: subgroup["money"] for subgroup in subgroups}
    figures = [(by_name[name]["profit"], by_name[name]["drawdown"]) for name in book.SECTORS]
    assert np.array(figures) == pytest.approx(np.array([(3, 2), (3, 0), (-1, 1)]))


def test_what_was_not_sent_counts_only_as_what_the_gate_would_have_made(journal, url):
    rows, contexts = book.strong_rows(1, 0), contexts_on(0, 1)
    chosen = journal.ask(rows, contexts).predictions[0].position
    journal.limit(position=chosen / 4)
    journal.report([Outcome(journal.ask(rows, contexts).id, 2.0)])
    halts.halt(journal.database, "desk", {}, SERVER, "a drill")
    journal.report([Outcome(journal.ask(rows, contexts).id, 2.0)])
    whole = profit_of(chosen, 2.0)
    assert_money(journal, profit=whole / 4, positions=1, gate_profit=2 * whole, gate_positions=2)
    assert f"would be  {2 * whole:g} on the gate's 2" in run("journal", "status", "--journal", url)
    journal.ask(book.strong_rows(3, 9), book.contexts_on(9, 3))
    assert "awaited   4 rows have no outcome" in run("limit", "desk", "--journal", url)


def test_a_paper_run_makes_no_profit_and_shows_what_it_would_have_made(url, tmp_path):
    options = {"target": "y", "edge": rules.COST, "time_column": "date"}
    noise = rules.days(100, edge=0 * rules.EDGE)
    on_paper = demur.calibrate(rules.forecaster(tmp_path / "paper"), noise, **options)
    with TradingJournal(url) as journal:
        journal.promote(on_paper)
        answers = journal.ask(book.strong_rows(1, 0), contexts_on(0, 1))
        journal.report([Outcome(answers.id, 2.0)])
        would_be = profit_of(answers.predictions[0].paper_position, 2.0)
        assert would_be > 0
        assert_money(journal, profit=0, positions=0, gate_profit=would_be)


def test_a_correction_takes_away_a_false_peak_and_stops_nothing(journal):
    journal.limit(drawdown=3)
    given = journal.trade(0, [1, 1])
    journal.report([replace(given[0], value=3.4e38), given[1]])
    journal.report(journal.trade(1, [-1]))
    journal.report([amended(given[0], given[0].value)])
    assert_money(journal, profit=1, peak=2, max_drawdown=1, positions=3)
    assert journal.reasons() == []


@pytest.mark.usefixtures("small_slices")
def test_neither_the_order_nor_the_slices_of_one_day_make_a_peak_or_a_stop(journal):
    journal.limit(drawdown=3)
    for day, profits in enumerate([(-9, 0, 10), (10, 0, -9)]):
        # A request for each row, so that they are written in this order.
        journal.report([outcome for profit in profits for outcome in journal.trade(day, [profit])])
    assert_money(journal, profit=2, peak=2, max_drawdown=0)
    assert journal.reasons() == []


@pytest.mark.usefixtures("small_slices")
def test_another_request_sees_nothing_of_a_day_that_is_half_written(journal):
    journal.limit(drawdown=3)
    loss, gain, other = journal.trade(0, [-9, 10, 1])
    with deliveries.delivering(journal.database, "desk") as delivery:
        outcomes.record_part(delivery, [loss], SERVER)
        journal.report([other])
        outcomes.record_part(delivery, [gain], SERVER)
    assert_money(journal, profit=2, max_drawdown=0)
    assert journal.reasons() == []


@pytest.mark.parametrize("sent_again", [True, False])
def test_what_a_crash_left_unsettled_is_counted_once(journal, monkeypatch, sent_again):
    journal.limit(drawdown=3)
    loss, other = journal.trade(0, [-9, 1])
    outcomes.record_part(deliveries.Delivery(journal.database, "desk"), [loss], SERVER)
    if not sent_again:
        monkeypatch.setattr(deliveries, "_SILENT_SECONDS", -1)
    journal.report([loss, other] if sent_again else [other])
    assert_money(journal, profit=-8, positions=2)
    assert journal.reasons() == ["drawdown"]


@pytest.mark.usefixtures("small_slices")
def test_outcomes_that_were_written_before_an_error_count(journal, monkeypatch):
    given = journal.trade(0, [-9]) + journal.trade(1, [1])
    write, calls = outcomes._Writer.write, itertools.count()

    def failing(writer, part):
        if next(calls):
            raise JournalError("The journal is unavailable.")
        write(writer, part)

    monkeypatch.setattr(outcomes._Writer, "write", failing)
    with pytest.raises(JournalError, match="1 outcomes were recorded"):
        journal.report(given)
    assert_money(journal, profit=-9)


@pytest.mark.parametrize("dated", [True, False])
def test_a_file_of_many_days_shows_the_fall_between_them(
    journal, url, tmp_path, monkeypatch, dated
):
    monkeypatch.setattr(outcome_file, "_RECORDED_AT_ONCE", 3)
    journal.limit(drawdown=6)
    days = [(9, -4), (-9, 6), (8, -12), (20, 1)]
    given = [one for day, profits in enumerate(days) for one in journal.trade(day, profits, dated)]
    lines = [f"{outcome.id},{outcome.row},{outcome.value!r}\n" for outcome in reversed(given)]
    (tmp_path / "days.csv").write_text("".join(["id,row,value\n", *lines]))
    run("journal", "outcomes", "desk", tmp_path / "days.csv", "--journal", url)
    assert_money(journal, profit=19, drawdown=0, max_drawdown=7)
    assert journal.reasons() == ["drawdown"]


def test_a_late_outcome_counts_on_its_own_day(journal):
    journal.limit(drawdown=5)
    late, *_ = first = journal.trade(0, [-4, 4])
    journal.report(first[1:] + journal.trade(1, [6]) + journal.trade(2, [-2]))
    journal.report([late])
    assert_money(journal, profit=4, peak=6, max_drawdown=2)
    assert journal.reasons() == []


def test_rows_with_no_time_count_together_only_if_they_are_told_together(journal):
    gain, loss = journal.trade(0, [10, -6], dated=False)
    journal.report([gain])
    journal.report([loss])
    assert_money(journal, profit=4, drawdown=6)
    journal.report([amended(loss, rules.COST)])
    assert_money(journal, profit=10, max_drawdown=0)


def test_only_a_reset_ends_the_stop_and_the_peak_then_starts_afresh(journal, model):
    journal.limit(drawdown=5)
    days = [journal.trade(day, [profit]) for day, profit in enumerate([10, -5.5, -3, -2.5])]
    journal.report(days[0])
    assert not reset(journal)
    journal.report(days[1])
    journal.promote(model / "4")
    journal.limit(drawdown=None)
    assert not reset(journal, subgroup="oil")
    with pytest.raises(ConflictError, match="drawdown stopped the model"):
        reset(journal, tripped_at="2001-01-01T00:00:00.000Z")
    journal.limit(drawdown=5)
    assert journal.reasons() == ["drawdown"]

    seen = status.of_version(journal.database, journal.version)["limits"]["stopped_at"]
    assert reset(journal, tripped_at=seen)
    assert_money(journal, profit=4.5, peak=4.5, drawdown=0, max_drawdown=5.5)
    # These were open during the stop, and their losses are new.
    journal.report(days[3])
    assert journal.reasons() == []
    journal.report(days[2])
    assert journal.reasons() == ["drawdown"]
    latest = audit_search.EventSearch("desk", 3, newest_first=True)
    events = audit_search.page(journal.database, latest)["events"]
    assert [event["action"] for event in events] == ["drawdown", "reset", "limit"]


def test_a_new_limit_stops_for_the_present_drawdown_and_not_for_a_past_one(journal):
    for day, profit in enumerate([10, -8, 9, -3]):
        journal.report(journal.trade(day, [profit]))
    journal.limit(drawdown=5)
    journal.report(journal.trade(4, [-1]))
    assert journal.reasons() == []
    journal.limit(drawdown=3.5)
    assert journal.reasons() == ["drawdown"]


def test_a_version_with_no_edge_takes_no_limit_and_escapes_none(journal, model):
    journal.limit(position=1.0)
    journal.promote(model / "3")
    assert journal.reasons() == ["needs-edge"]
    with pytest.raises(RequestError, match="desk/3 has no edge"):
        journal.limit(drawdown=1.0)
    journal.limit(position=None)
    assert journal.reasons() == []


def test_erasure_and_pruning_leave_the_totals(journal):
    for day, profits in enumerate([(5, 1), (-3, 1)]):
        journal.report(journal.trade(day, profits))
    before = journal.money
    erased = erase.erase(journal.database, "desk", {"sector": "banks"}, SERVER, "asked", False)
    assert erased.rows == {"desk": 2}
    assert prune.prune(journal.database, time.time() + 1, SERVER, "old", False).answers == 2
    assert journal.money == before


def test_an_upgraded_journal_says_since_when_it_counts_and_corrects_only_that(journal):
    old, open_still = journal.trade(0, [7, 2])
    journal.report([old])
    # As the upgrade leaves it.
    with journal.database.transaction() as connection:
        blank = {"since": time.time(), "figures": b"{}", "book": b"{}"}
        connection.execute(sql_tables.profit_books.update().values(blank))
    journal.report([amended(old, 0.0), open_still])
    assert_money(journal, profit=2, positions=1, max_drawdown=0)
    assert journal.money["since"]


def test_an_upgrade_notes_the_models_that_already_had_outcomes(tmp_path):
    sample = Path(__file__).parent / "samples/format-4/journal.sql"
    with closing(sqlite3.connect(tmp_path / "j.db")) as connection:
        connection.executescript(sample.read_text())
    before = time.time()
    with (
        closing(Database.open(f"sqlite:///{tmp_path}/j.db")) as database,
        database.transaction() as connection,
    ):
        assert profit_books.counted_since(connection, "sites") >= before
        assert profit_books.counted_since(connection, "new") is None


def deepest_fall(by_day):
    sums = np.cumsum([0, *(by_day[day] for day in sorted(by_day))])
    return (np.maximum.accumulate(sums) - sums).max()


class Run:
    """A desk whose signal has died, with outcomes that come late, shuffled and in batches."""

    def __init__(self, journal, seed):
        self.journal = journal
        self.random = np.random.default_rng(seed)
        self.latest = seed % 4  # in days, that an outcome may be
        self.waiting = []  # of (the day when it is due, its row's day, the outcome, its profit)
        self.true, self.known = {}, {}
        self.losses_to_come = 0.0  # when the last position was sent

    def trade(self, day):
        """Says whether the model still answers."""
        rows = rules.days(1, seed=self.random.integers(2**30), edge=-2 * rules.EDGE)
        answers = self.journal.ask(rows[labelled.FEATURES].values, contexts_on(day, len(rows)))
        if any(prediction.has_reason("drawdown") for prediction in answers.predictions):
            assert not any(prediction.position for prediction in answers.predictions)
            return False
        for row, (prediction, value) in enumerate(zip(answers.predictions, rows.y, strict=True)):
            profit = profit_of(prediction.position, value)
            self.true[day] = self.true.get(day, 0) + profit
            due = day + self.random.integers(self.latest + 1)
            self.waiting.append((due, day, Outcome(answers.id, value, row), profit))
        self.losses_to_come = -sum(min(profit, 0) for *_, profit in self.waiting)
        return True

    def deliver(self, today):
        """Returns the deepest fall that the outcomes known after any of its requests showed."""
        due = [entry for entry in self.waiting if entry[0] <= today]
        self.waiting = [entry for entry in self.waiting if entry[0] > today]
        falls = [0.0]
        for batch in np.array_split(self.random.permutation(len(due)), self.random.integers(1, 3)):
            self.journal.report([due[index][2] for index in batch])
            for _, day, _, profit in (due[index] for index in batch):
                self.known[day] = self.known.get(day, 0) + profit
            falls.append(deepest_fall(self.known))
        return max(falls)


@pytest.mark.parametrize("seed", range(8))
def test_a_drawdown_passes_its_limit_by_no_more_than_the_losses_still_to_come(
    journal, model, url, seed
):
    limit = 2.0
    journal.limit(drawdown=limit)
    life, shown = Run(journal, seed), 0.0
    for day in itertools.count():
        if life.random.random() < 0.2:  # a restart
            journal.database.close()
            journal.database = Database.open(url)
        if life.random.random() < 0.3:
            journal.promote(model / life.random.choice(["2", "4"]))
        still_trades = life.trade(day)
        assert still_trades == (shown < limit)
        if not still_trades:
            break
        shown = max(shown, life.deliver(day))
    life.deliver(day + life.latest)
    assert deepest_fall(life.true) < limit + life.losses_to_come
    assert_money(journal, profit=sum(life.true.values()), max_drawdown=deepest_fall(life.true))
