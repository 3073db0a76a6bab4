"""An answer of many rows is stored as columns, and reads back just as it would from JSON."""

import json
import math
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa
from msgspec import UNSET

from demur.bundle import repository
from demur.core.answers import Answers, Layout
from demur.core.reasons import Reasons
from demur.core.replies import DECISIONS, Reason
from demur.core.results import Field, Results, Stopped
from demur.engine.choices import ON_CPU
from demur.errors import ConflictError, NotFoundError
from demur.journal import answers, export, halts, replay, small_answers, stored_forms
from demur.journal.explain import explanation
from demur.journal.feedback import outcomes, status
from demur.journal.feedback.matching import Outcome
from demur.journal.removal.erase import erase
from demur.journal.removal.prune import prune
from demur.journal.reviews import cases, queue
from demur.journal.stops import Guard
from demur.journal.storage import sql_tables
from demur.journal.stored_forms import StoredInputs, StoredReply
from demur.journal.versions import Version
from demur.people import SERVER
from demur.pipeline.ensemble import Ensemble
from demur.server.journal_queue import weigh
from support import labelled
from support.entries import entry_of
from support.journal import LocalJournal

BUNDLES = Path(__file__).parents[1] / "bundle/samples"
ROWS = stored_forms.MANY_ROWS + 8
TEXTS = ["", 'a "quote"\\', "line\nbreak\0", "Ünï 字 🙂", "null", "[", "x" * 300]
NUMBERS = [math.nan, math.inf, -math.inf, -0.0, 5e-324, 1e308, 0.1]
FIELDS = {
    "aleatoric_variance": Field(float),
    "epistemic_variance": Field(float, (2,)),
    "total_variance": Field(float, (2,), names=TEXTS[:2]),
    "mean": Field(float, (len(TEXTS),), names=TEXTS),
    "interval": Field(float, (2, 2)),
    "quantiles": Field(float, (3, 2), names=["0.05", "0.5", "0.95"]),
    "label": Field(str),
    "label_set": Field(list, names=TEXTS),
    "labels": Field(bool, (len(TEXTS),), names=TEXTS),
    "direction": Field(int, stake="real"),
    "position": Field(float, stake="real"),
    "paper_position": Field(float, stake="paper"),
    "answered_by": Field(str),
}
LAYOUT = Layout("m", "1", 0.9, "conformal", FIELDS, tuple(FIELDS), {})


def is_json(stored):
    return stored[:1] in b"{["


def in_both_forms(monkeypatch, encode):
    with monkeypatch.context() as patched:
        patched.setattr(stored_forms, "MANY_ROWS", math.inf)
        as_json = encode()
    return as_json, encode()


def random_answers(random):
    """Numbers that aren't finite stand in intervals, in reasons and in rows that aren't valid."""
    count = int(random.integers(stored_forms.MANY_ROWS, 90))
    valid = random.random(count) < 0.8

    def one_of(choices):
        return choices[random.integers(len(choices))]

    def column(name, spec):
        shape = (count, *spec.shape)
        if spec.kind is list:
            return one_of([None, random.random((count, len(spec.names))) < 0.5])
        if spec.kind is str:
            return random.choice(np.array(TEXTS, object), shape)
        if spec.kind is not float:
            return random.integers(-1, 2, shape).astype(spec.kind)
        # In either type, and in either order in memory.
        numbers = random.normal(size=shape).astype(one_of(["f4", "f8", ">f8"]), one_of("CF"))
        if name == "interval":
            return np.where(random.random(shape) < 0.3, random.choice(NUMBERS, shape), numbers)
        if not spec.stake:
            numbers[~valid] = one_of(NUMBERS[:3])
        return numbers

    def reason():
        value, threshold = (one_of([None, *NUMBERS]) for _ in range(2))
        feature, target = (one_of([UNSET, *TEXTS]) for _ in range(2))
        return Reason(one_of(TEXTS), one_of(DECISIONS), value, threshold, feature, target)

    results = Results(
        fields=FIELDS,
        values={name: column(name, spec) for name, spec in FIELDS.items()},
        valid=valid,
        decisions=random.integers(4, size=count),
        sizes=random.random(count),
        reasons=Reasons.of_rows([reason() for _ in range(random.integers(3))] for _ in valid),
        gate_decisions=one_of([None, random.integers(4, size=count)]),
    )
    halted = random.choice(count, 5).tolist()
    return Answers(LAYOUT, results, id=one_of(TEXTS)).held_back(Stopped(halted=halted))


def assert_same_rows(as_json, as_columns):
    expected, read = StoredReply(as_json), StoredReply(as_columns)
    assert (read.row_count, read.removed) == (expected.row_count, expected.removed)
    assert list(read.predictions()) == list(expected.predictions())
    assert all(read.json(row) == expected.json(row) for row in expected.remaining())


def assert_same_retry(given, stored):
    retried = stored_forms.answers_of(stored, given.layout)
    assert retried.as_json() == given.as_json()
    assert list(retried.tensors()) == list(given.tensors())
    np.testing.assert_equal(retried.tensors(), given.tensors())


@pytest.mark.parametrize("seed", range(10))
def test_any_reply_reads_the_same_from_both_forms_as_its_rows_go(seed, monkeypatch):
    random = np.random.default_rng(seed)
    given = random_answers(random)
    as_json, as_columns = in_both_forms(monkeypatch, lambda: stored_forms.encode_reply(given))
    assert is_json(as_json) and not is_json(as_columns)
    assert_same_rows(as_json, as_columns)
    assert_same_retry(given, as_columns)
    gone = set()
    for some in np.split(random.permutation(given.row_count), [1, 20]):
        gone |= set(some.tolist())
        before = len(as_columns)
        as_json = stored_forms.reply_without(as_json, gone)
        as_columns = stored_forms.reply_without(as_columns, gone)
        assert_same_rows(as_json, as_columns)
        assert StoredReply(as_columns).removed == gone
        assert len(as_columns) < before
        sizes = given.results.sizes
        assert not any(sizes[row].tobytes() in as_columns for row in gone if sizes[row])
    assert b"halted" not in as_columns


@pytest.mark.parametrize("seed", range(6))
def test_any_rows_read_the_same_from_both_forms_as_they_go(seed, monkeypatch, models):
    random = np.random.default_rng(seed)
    kind = Ensemble(repository.current(models / "gauge"), ON_CPU).input
    rows = random.normal(size=(ROWS, kind.width)).astype(["f4", "f8"][seed % 2])
    rows[::3, 1] = random.choice(NUMBERS[:4], len(rows[::3]))
    batch = kind.from_flat(rows)
    batch.faults = dict.fromkeys(random.choice(ROWS, seed).tolist())
    as_json, as_columns = in_both_forms(
        monkeypatch, lambda: stored_forms.encode_inputs(kind, batch)
    )
    assert is_json(as_json) and len(as_columns) < rows.nbytes + 100
    assert stored_forms.are_same_inputs(as_json, as_columns)
    for some in np.split(random.permutation(ROWS), [1, 20]):
        assert list(StoredInputs(as_columns)) == json.loads(as_json)
        going = set(some.tolist())
        fewer = stored_forms.inputs_without(as_columns, going)
        assert stored_forms.are_same_inputs(as_json, fewer) == (going <= batch.faults.keys())
        assert not any(rows[row, 0].tobytes() in fewer for row in going)
        as_json, as_columns = stored_forms.inputs_without(as_json, going), fewer
    assert list(StoredInputs(as_columns)) == [[]] * ROWS


@pytest.mark.parametrize(
    "name",
    ["1/mixed", "1/regression", "2/cuts", "2/edge", "2/findings", "2/student", "3/quantiles"],
)
def test_every_kind_of_model_is_stored_and_counted_alike_in_both_forms(name, monkeypatch):
    model = BUNDLES / f"format-{name}"
    ensemble = Ensemble(repository.current(model), ON_CPU)
    instances = json.loads((model / "answers.json").read_text())["instances"]
    batch = ensemble.input.read([*(instances * ROWS)[:ROWS], "a bad row"], forgiving=True)
    cells = in_both_forms(monkeypatch, lambda: stored_forms.encode_inputs(ensemble.input, batch))
    assert list(StoredInputs(cells[1])) == json.loads(cells[0])

    detailed = ensemble.predict(batch, detail=True, with_gate_decisions=True)
    assert_same_retry(detailed, stored_forms.encode_reply(detailed))

    gated = ensemble.predict(batch, with_gate_decisions=True)
    by_column = Answers(gated.layout, gated.results).held_back(Stopped(stale=[1], halted=[2]))
    by_row = Answers(gated.layout, shared=None, rendered=by_column.results.predictions())
    version = Version.unregistered(ensemble)
    for count in (answers.totals_of, answers.stops_in):
        assert count(version, [by_column]) == count(version, [by_row])
    assert version.cases_among(by_column) == version.cases_among(by_row)
    assert by_column.labels() == by_row.labels()
    stored = stored_forms.encode_reply(by_column)
    assert not is_json(stored) and by_column.rendered is None
    assert_same_rows(by_row.as_json(), stored)
    assert_same_retry(by_column, stored)


def test_columns_name_their_own_fields_and_decisions():
    given = random_answers(np.random.default_rng(0))
    stored = msgspec.msgpack.decode(stored_forms.encode_reply(given))
    mean = stored["fields"]["mean"]
    assert (mean["kind"], mean["shape"], mean["names"]) == ("float", [len(TEXTS)], TEXTS)
    stored["decision_names"].reverse()
    read = stored_forms.answers_of(msgspec.msgpack.encode(stored), LAYOUT)
    assert read.results.decisions.tolist() == (3 - given.results.decisions).tolist()


# In a journal

PATIENTS = labelled.class_rows(ROWS, seed=3)
VALUES = PATIENTS[labelled.FEATURES].to_numpy()
CONTEXTS = [{"patient": f"P{row}"} for row in range(ROWS)]


def stored_parts(journal):
    with journal.database.transaction() as connection:
        query = sa.select(*sql_tables.answers.c["inputs", "reply", "signals"])
        return connection.execute(query).one()


def life_of_an_answer(journal, model, folder):
    """Yields what each reader makes of one answer, as things happen to it."""
    database, name = journal.database, model.name

    def everything():
        export.export(database, name, None, False, folder / "all.csv")
        yield pd.read_csv(folder / "all.csv").drop(columns="time").to_csv()
        (folder / "all.csv").unlink()
        question = explanation.Question(name, "visit")
        for row in explanation.of_answer(database, question).rows:
            yield row.row, row.prediction
        assert replay.replay(database, model, "visit")["differences"] == []
        for case in queue.page(database, queue.CaseSearch(name, limit=ROWS))["reviews"]:
            yield case["prediction"], cases.find(database, name, "visit", case["row"]).cells
        totals = status.of_version(database, journal.version)
        yield [totals[name] for name in ("rows", "trades", "reviews_open", "live_error")]

    halts.halt(database, name, CONTEXTS[2], SERVER, "before the answer")
    yield journal.ask(VALUES, CONTEXTS, "visit").as_json()
    yield is_json(stored_parts(journal).inputs), is_json(stored_parts(journal).reply)
    halts.halt(database, name, CONTEXTS[3], SERVER, "before the retry")
    yield journal.ask(VALUES, CONTEXTS, "visit").as_json()
    assert isinstance(journal.ask(VALUES + 1e-9, CONTEXTS, "visit"), ConflictError)
    journal.tell("visit", PATIENTS.y[:9])
    yield from everything()

    mean = StoredReply(stored_parts(journal).reply).prediction(10).mean["yes"]
    traces = [
        (np.float64(number).tobytes(), repr(float(number)).encode())
        for number in (*VALUES[10], mean)
    ]

    def found():
        stored = b"".join(stored_parts(journal))
        return [raw in stored or text in stored for raw, text in traces]

    assert all(found())
    erase(database, name, CONTEXTS[10], SERVER, "", dry_run=False)
    assert not any(found())
    assert isinstance(journal.ask(VALUES, CONTEXTS, "visit"), ConflictError)
    with pytest.raises(NotFoundError, match="erased or pruned"):
        outcomes.record(database, name, [Outcome("visit", "yes", 10)], SERVER)
    outcomes.record(database, name, [Outcome("visit", "yes", 11)], SERVER)
    yield from everything()

    prune(database, 4e9, SERVER, "", dry_run=False)
    assert 0 < len(StoredReply(stored_parts(journal).reply).remaining()) < ROWS - 1
    yield from everything()


def test_every_reader_makes_the_same_of_both_forms(emptied_journal, models, tmp_path, monkeypatch):
    def live():
        with LocalJournal(emptied_journal()) as journal:
            journal.promote(repository.current(models / "sorter"))
            return list(life_of_an_answer(journal, models / "sorter", tmp_path))

    as_json, as_columns = in_both_forms(monkeypatch, live)
    assert (as_json.pop(1), as_columns.pop(1)) == ((True, True), (False, False))
    assert as_columns == as_json


def test_an_answer_that_an_earlier_release_stored_can_be_retried(
    emptied_journal, models, monkeypatch
):
    with LocalJournal(emptied_journal()) as journal:
        journal.promote(repository.current(models / "sorter"))
        first, again = in_both_forms(monkeypatch, lambda: journal.ask(VALUES, (), "visit"))
        assert again.as_json() == first.as_json()


def test_storing_many_rows_renders_no_predictions(emptied_journal, models):
    with LocalJournal(emptied_journal()) as journal:
        journal.promote(repository.current(models / "sorter"))
        halts.halt(journal.database, "sorter", CONTEXTS[2], SERVER, "a drill")
        entry = entry_of(journal.ensemble, VALUES, CONTEXTS)
        gated = entry.answers
        weigh(journal.version, entry, answers.MOST_BYTES)
        stored = small_answers.store(journal.database, Guard(journal.version), [entry])
    assert (gated.rendered, stored.to_send[0].rendered) == (None, None)
    assert (sum(stored.decisions), stored.stops) == (ROWS, {"halted": 1})
