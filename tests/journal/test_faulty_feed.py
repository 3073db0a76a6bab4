"""No export or calibration teaches a model a faulty feed, and none hides a real change."""

import numpy as np
import pandas as pd
import pytest

import demur
from support import labelled
from support import onnx_members as members
from support.commands import run
from support.journal import LocalJournal
from support.labelled import FEATURES


@pytest.fixture
def journal(models, tmp_path):
    url = f"sqlite:///{tmp_path}/journal.db"
    with LocalJournal(url) as journal:
        journal.url = url
        journal.promote(models / "sorter/2")
        yield journal


def live(journal, rows):
    journal.tell(journal.ask(rows[FEATURES].to_numpy(), []).id, rows.y)


def exported(journal, out, *options):
    run(
        "journal",
        "export",
        "sorter",
        "--labelled",
        "--out",
        out,
        "--journal",
        journal.url,
        *options,
    )
    return pd.read_csv(out)


def in_wrong_units(rows):
    return rows.assign(c=20 + 3 * rows.c)


def trades_after_retraining(model, training_rows, rows):
    graphs = [members.linear(factor * labelled.SIGNAL[:, None], [0.0]) for factor in (0.9, 1.1)]
    options = {"classes": "no,yes", "features": FEATURES}
    members.bundle(graphs, model, "logits", data=training_rows[FEATURES], **options)
    demur.calibrate(model, labelled.class_rows(1000, seed=9), target="y")
    return (demur.load(model).predict_frame(rows).decision == "trade").sum()


def test_a_faulty_spell_is_left_out_and_its_like_never_trades(journal, tmp_path, caplog):
    live(journal, labelled.class_rows(400, seed=2))
    live(journal, in_wrong_units(labelled.class_rows(150, seed=3)))
    live(journal, labelled.class_rows(400, seed=4))
    sifted = exported(journal, tmp_path / "sifted.csv")
    assert "most often in 'c'" in caplog.text
    assert 795 <= len(sifted) <= 800 and sifted.c.max() < 5
    with pytest.raises(demur.DemurError, match="left out a spell of novel rows"):
        demur.calibrate(labelled.classifier(tmp_path / "new"), tmp_path / "sifted.csv", target="y")

    with pytest.raises(demur.DemurError, match=r"In at least 150 of .* came in spells: 150 from"):
        demur.calibrate(labelled.classifier(tmp_path / "sorter"), journal=journal.url)

    whole = exported(journal, tmp_path / "whole.csv", "--keep-novel")
    assert len(whole) == 950 and "demur_label_source" not in whole
    faulty = in_wrong_units(labelled.class_rows(100, seed=5))
    assert trades_after_retraining(tmp_path / "a", sifted, faulty) == 0
    assert trades_after_retraining(tmp_path / "b", whole, faulty) > 0


def test_one_faulty_site_among_many_is_left_out(journal, tmp_path):
    rows = labelled.class_rows(1000, seed=2)
    rows[::25] = in_wrong_units(rows[::25])
    live(journal, rows)
    assert exported(journal, tmp_path / "rows.csv").c.max() < 5


def test_the_few_novel_rows_of_a_sound_feed_stay_and_can_calibrate(journal, tmp_path):
    rows = labelled.class_rows(1000, seed=2)
    rows.loc[::200, "c"] = 30
    live(journal, rows)
    kept = exported(journal, tmp_path / "rows.csv")
    assert np.allclose(kept.c, rows.c) and "demur_label_source" not in kept
