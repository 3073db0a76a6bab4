"""Drift names the input that moved and the site that it comes from, and nothing else."""

import json
import logging
import re

import numpy as np
import pytest
from scipy.signal import lfilter
from torch.nn import Linear

import demur
from demur.bundle import store
from demur.bundle.manifest import USUAL_INPUTS_FILE
from demur.journal.feedback import drifts, status
from demur.journal.removal import erase
from demur.people import SERVER
from demur.pipeline.drift.whole import DriftTests
from support import labelled, panels
from support.journal import LocalJournal
from support.training import briefly


def rows(count, seed):
    """In `c` they differ from the training rows, as the calibration rows do."""
    frame = labelled.class_rows(count, seed)
    return frame.assign(c=frame.c + 1.5)


@pytest.fixture(scope="module")
def version(tmp_path_factory):
    model = labelled.classifier(tmp_path_factory.mktemp("drift") / "m")
    return demur.calibrate(model, rows(600, seed=1), target="y")


@pytest.fixture
def journal(tmp_path):
    with LocalJournal(f"sqlite:///{tmp_path}/j.db") as journal:
        yield journal


def send(journal, frame, contexts=(), at_once=50):
    """Gives the status of the drift afterwards."""
    ensemble = journal.ensemble
    tests = DriftTests(ensemble, ensemble.manifest.fits, ensemble.usual_inputs)
    whole = ensemble.input.from_flat(
        np.array(frame)[:, : ensemble.input.width].astype(float), contexts
    )
    for start in range(0, whole.row_count, at_once):
        batch = whole.take(slice(start, start + at_once))
        seen = [(ensemble.assess(batch).matrix, batch)]
        drifts.observe(journal.database, journal.version, tests, seen)
    return status.of_version(journal.database, journal.version)["drift"]


def named(drift):
    return [(move["input"], move["direction"]) for move in drift["moved"] if move["input"]]


def test_an_input_that_no_signal_shows_is_named_with_how_far_it_moved(journal, version, caplog):
    journal.promote(version)
    assert not send(journal, rows(1000, seed=2), at_once=500)["shown"]
    moved = rows(150, seed=3)
    with caplog.at_level(logging.WARNING):
        # As far from the training rows as before, and the members make next to nothing of it.
        drift = send(journal, moved.assign(c=-moved.c), at_once=5)
    (move,) = drift["moved"]
    assert (move["input"], move["direction"], drift["shown"]) == ("c", "lower", True)
    assert 1000 < move["after_rows"] < 1030
    share, count, cut = re.search(r"(\d+)% of (\d+) .* below (\S+),", move["text"]).groups()
    assert int(share) == pytest.approx(100 * np.mean(-moved.c < float(cut)), abs=5)
    assert int(count) == pytest.approx(150, abs=10)
    assert caplog.text.count("the input 'c' is lower") == 1
    assert drifts.reset(journal.database, journal.version, SERVER, "mended")
    assert not send(journal, rows(50, seed=4))["shown"]


def test_a_return_to_normal_is_no_move_and_one_past_it_is(journal, version):
    journal.promote(version)
    burst = rows(2000, seed=2)
    assert named(send(journal, burst.assign(c=burst.c + 3), at_once=500)) == [("c", "higher")]
    assert named(send(journal, rows(600, seed=3), at_once=200)) == [("c", "higher")]
    lower = rows(600, seed=4)
    assert ("c", "lower") in named(send(journal, lower.assign(c=lower.c - 3), at_once=200))


def test_the_site_behind_a_move_is_named_and_a_patient_never_is(journal, version):
    journal.promote(version)
    frame = rows(600, seed=5)
    sites = np.resize(["North", "South", "East"], len(frame))
    contexts = [{"Site": site, "patient": f"P-{site}"} for site in sites.tolist()]
    spoilt = frame.assign(b=frame.b + 20 * (sites == "South"), c=frame.c + 2)
    drift = send(journal, spoilt, contexts)
    by_input = {move["input"]: move["sites"] for move in drift["moved"] if move["input"]}
    assert by_input == {"b": [{"site": "South"}], "c": []}
    assert "P-" not in json.dumps(drift)
    journal.ask(np.zeros((1, 3)), contexts[1:2])
    erase.erase(journal.database, None, {"site": "south"}, SERVER, "closed", dry_run=False)
    assert "South" not in json.dumps(send(journal, frame[:1]))


def test_an_earlier_bundle_names_a_far_move_and_not_its_training_rows(journal, version, tmp_path):
    bundle = store.read(version)
    files = {name: data for name, data in bundle.files.items() if name != USUAL_INPUTS_FILE}
    journal.promote(store.write(store.Bundle(bundle.manifest, files), tmp_path / "m", store.read))
    assert not send(journal, rows(2000, seed=6), at_once=1000)["shown"]
    frame = rows(50, seed=7)
    drift = send(journal, frame.assign(a=frame.a - 10))
    assert named(drift) == [("a", "lower")]
    assert "Calibrate it again" in drift["advice"]


def test_an_input_that_wanders_in_time_is_no_drift_until_it_leaps(journal, tmp_path):
    frame = labelled.class_rows(4000, seed=8).assign(date=panels.dates(4000))
    frame["c"] = lfilter([0.14], [1, -0.99], frame.c)
    model = labelled.classifier(tmp_path / "m")
    journal.promote(demur.calibrate(model, frame[:1000], target="y", time_column="date"))
    assert named(send(journal, frame[1000:], at_once=200)) == []
    assert named(send(journal, frame[:40].assign(c=100))) == [("c", "higher")]


def test_the_report_names_gaps_and_categories(tmp_path):
    def patients(count, seed):
        frame = labelled.number_rows(count, seed)
        kinds = np.random.default_rng(seed).choice(["planned", "urgent"], count)
        return frame.assign(kind=kinds, b=frame.b.mask(frame.index % 10 == 0))

    with briefly():
        trained = demur.export.train(
            patients(200, 1), tmp_path / "m", target="y", members=2, model=Linear
        )
    version = demur.calibrate(trained, patients(400, 2), target="y")
    shifted = patients(100, 3).assign(kind="urgent", b=np.nan)
    drift = demur.evaluate(version, patients(200, 4), target="y", shifted=shifted)["shifted"][
        "drift"
    ]
    assert sorted(named(drift)) == [("b", "more often missing"), ("kind", "more often 'urgent'")]
