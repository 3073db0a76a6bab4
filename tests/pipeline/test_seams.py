"""What the architecture page promises: a rule stands once, and an addition touches one place."""

from typing import ClassVar

import numpy as np
import pytest

import demur
from demur.engine.choices import ON_CPU
from demur.journal import registration, small_answers
from demur.journal.feedback import outcomes, status
from demur.journal.stops import Guard
from demur.journal.storage.database import Database
from demur.people import SERVER
from demur.pipeline.ensemble import Ensemble
from demur.rules.likeliest_class import LikeliestClassRule
from demur.server.monitoring.counters import Counters
from demur.server.monitoring.metrics import RowMetrics
from demur.server.monitoring.series import families
from demur.signals import SIGNALS
from demur.signals.signal import Signal
from support import labelled
from support.commands import run
from support.entries import entry_of


def live_error(version, frame, tmp_path):
    ensemble, rows = Ensemble(version, ON_CPU), frame[labelled.FEATURES].to_numpy()
    database = Database.open(f"sqlite:///{tmp_path}/journal.db", create=True)
    known = registration.register(database, ensemble, True, False, False)
    small_answers.store(database, Guard(known), [entry_of(ensemble, rows, id="a")])
    given = [outcomes.Outcome("a", truth, row) for row, truth in enumerate(frame.y)]
    outcomes.record(database, "m", given, SERVER)
    found = status.of_version(database, known)["live_error"]
    database.close()
    return found


def test_one_label_rule_drives_the_reply_the_promise_the_report_and_the_breaker(
    tmp_path, monkeypatch
):
    model, frame = labelled.classifier(tmp_path / "m"), labelled.class_rows(900)
    usual = demur.evaluate(model, frame, target="y")["ensemble"]["accuracy"]
    monkeypatch.setattr(LikeliestClassRule, "answers", lambda _, mean, *__: mean.argmin(axis=-1))
    with pytest.raises(demur.DemurError, match="No trade region"):
        demur.calibrate(model, frame, target="y", max_error=0.3)
    found = demur.evaluate(model, frame, target="y")
    assert found["ensemble"]["accuracy"] == pytest.approx(1 - usual)
    for count in (1, 2):
        reply = demur.load(model).predict([[3, 0, 0]] * count)
        assert {row.label for row in reply.predictions} == {"no"}
    assert live_error(model / "1", frame, tmp_path) == pytest.approx(
        found["all_rows"]["decisions"]["trade"]["error"]
    )


class Largest(Signal):
    name = "largest"
    briefly = "a large value"
    meaning = "how large a row's values are"
    shares: ClassVar = {"abstain": 0.9}
    shares_under_promise: ClassVar = {"abstain": 0.99}

    def measure(self, batch, estimate):
        return abs(self.input.flat(batch)).max(axis=1, keepdims=True)


def test_a_new_signal_reaches_the_gate_the_reply_the_metrics_and_the_report(tmp_path, monkeypatch):
    model, frame = labelled.regressor(tmp_path / "m"), labelled.number_rows(1000)
    monkeypatch.setitem(SIGNALS, Largest.name, Largest)
    promised = demur.calibrate(model, frame, target="y", max_error=0.3, tolerance=2)
    assert "largest" in demur.load(promised).metadata()["gate"]
    version = demur.calibrate(model, frame, target="y", drop="promise")
    ensemble, counters = Ensemble(version, ON_CPU), Counters.alone()
    answered = ensemble.answer(ensemble.input.from_flat(frame[labelled.FEATURES].to_numpy()))
    RowMetrics(counters, ensemble, True).observe(answered, 0.0)
    samples = [sample for family in families(counters.blocks()) for sample in family.samples]
    assert [sample.value for sample in samples if sample.labels.get("reason") == "largest"] == [
        pytest.approx(100, abs=2)
    ]
    assert any(sample.labels.get("signal") == "largest" for sample in samples)
    (far,) = demur.load(version).predict([[0, -9, 0]], detail=True).predictions
    assert (far.reasons[-1].code, far.reasons[-1].value, far.signals["largest"]) == (
        "largest",
        9,
        9,
    )
    data = labelled.saved(frame, tmp_path / "rows.csv")
    assert run("predict", version, data, "--detail").partition("\n")[0].endswith(",largest")
    report = tmp_path / "report.html"
    found = demur.evaluate(version, frame, target="y", shifted=frame * 5, report=report)
    assert "values are (<i>largest</i>)." in report.read_text()
    assert found["shifted"]["auroc"]["largest"] > 0.95
    assert found["risk_coverage"][-1]["signal"] == "largest"


class Spread(Largest):
    name = "spread"
    of_outputs = True

    def measure(self, batch, estimate):
        return np.ptp(estimate.members, axis=0)


def test_a_new_signal_needs_no_more_code_to_keep_the_quick_path(tmp_path, monkeypatch):
    model, frame = labelled.regressor(tmp_path / "m"), labelled.number_rows(1000)
    monkeypatch.setitem(SIGNALS, Spread.name, Spread)
    ensemble = Ensemble(demur.calibrate(model, frame, target="y"), ON_CPU)
    rows = frame[labelled.FEATURES].to_numpy()[:20]
    together = ensemble.answer(ensemble.input.from_flat(rows)).signals
    monkeypatch.setattr(ensemble, "judge", None)
    alone = [ensemble.answer(ensemble.input.from_flat(row)).signals[0] for row in rows[:, None]]
    np.testing.assert_allclose(alone, together, rtol=1e-3)


def test_a_signal_of_the_wrong_shape_is_named(tmp_path, monkeypatch):
    model = labelled.classifier(tmp_path / "m")
    monkeypatch.setitem(SIGNALS, Spread.name, Spread)
    with pytest.raises(TypeError, match=r"spread gave the shape \(\d+, \d\), and not \(\d+, 1\)"):
        demur.load(model)
