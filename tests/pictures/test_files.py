import csv
import io
import shutil

import pandas as pd
import pytest
from PIL import Image

import demur
from demur.export import export
from demur_export.inputs import encoded
from support import pictures
from support.commands import run


@pytest.fixture(scope="module")
def held(tmp_path_factory):
    return pictures.folder(tmp_path_factory.mktemp("held"), 60, 1)


def lines(text):
    return list(csv.DictReader(io.StringIO(text)))


def listing(held):
    return [
        (path.relative_to(held).as_posix(), path.parent.name)
        for path in sorted(held.glob("*/*.png"))
    ]


def test_a_folder_and_any_table_of_its_paths_give_the_same_evidence(cells, held):
    found = demur.evaluate(cells, held)
    assert found["ensemble"]["accuracy"] == 1 and list(found["by_class"]) == ["blue", "red"]
    odd = [f"{kind};7;{path.replace('/', chr(92))}" for path, kind in listing(held)]
    (held / "odd.csv").write_text("\n".join(["Cells in March", "", "Kind;Ward;Scan", *odd]))
    frame = pd.DataFrame([(held / a, b) for a, b in listing(held)], columns=["path", "kind"])
    for data in (held / "odd.csv", frame):
        assert demur.evaluate(cells, data, target="kind")["ensemble"] == found["ensemble"]


def test_a_frame_of_paths_carries_its_subgroups(cells, held, tmp_path):
    model = shutil.copytree(cells.parent, tmp_path / "cells")
    frame = pd.DataFrame([(str(held / a), b) for a, b in listing(held)], columns=["path", "kind"])
    by_site = demur.load(demur.calibrate(model, frame.assign(site="a"), target="kind", by="site"))
    for site, trades in (("a", True), ("b", False)):
        predictions = by_site.predict(frame.assign(site=site)).predictions
        assert any(row.decision == "trade" for row in predictions) == trades


def test_a_folder_calibrates_and_its_training_pictures_are_recognised(cells, held, tmp_path):
    model = shutil.copytree(cells.parent, tmp_path / "cells")
    run("calibrate", model, held, "--max-error", "0.2")
    dark = tmp_path / "dark"
    dark.mkdir()
    for at, (_, image) in enumerate(pictures.cells(10, 2)):
        image.point(lambda level: level // 2).save(dark / f"{at}.JPG")
    report = tmp_path / "report.html"
    found = demur.evaluate(model, cells.parents[2] / "train", shifted=dark, report=report)
    assert found["model"]["promise"] and found["shifted"]["decisions"]["abstain"] == 1
    assert "100% of train is rows that this bundle was exported" in report.read_text()


def test_a_few_odd_calibration_pictures_do_not_let_spoilt_ones_trade(cells, tmp_path):
    model, held = shutil.copytree(cells.parent, tmp_path / "cells"), tmp_path / "held"
    for path in sorted(pictures.folder(held, 400, 4).glob("*/*"))[::33]:
        Image.open(path).point(lambda level: level // 2).save(path)
    promised = demur.load(demur.calibrate(model, held, max_error=0.1))
    dim = [image.point(lambda level: level * 3 // 4) for _, image in pictures.cells(20, 5)]
    assert {row.decision for row in promised.predict(dim).predictions} == {"human-review"}


def test_predict_names_each_file_and_a_broken_one_stops_it_or_abstains(cells, tmp_path, caplog):
    pictures.folder(tmp_path, 2, 3)
    (tmp_path / "red/._001.png").write_bytes(b"left by a Mac")
    (tmp_path / "red/scan.tiff").touch()
    answers = lines(run("predict", cells, tmp_path))
    assert [(line["file"], line["label"]) for line in answers] == listing(tmp_path)[::2]
    assert "'red/scan.tiff'" in caplog.text
    assert lines(run("predict", cells, tmp_path / "red/001.png"))[0]["label"] == "red"
    (tmp_path / "blue/cut.png").write_bytes((tmp_path / "blue/000.png").read_bytes()[:200])
    with pytest.raises(demur.DemurError, match=r"'blue/cut\.png' is damaged"):
        run("predict", cells, tmp_path)
    answers = lines(run("predict", cells, tmp_path, "--on-bad-row", "abstain"))
    assert [line["reasons"] == "invalid-row (image)" for line in answers] == [False, True, False]


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("scan,kind\nblue/000.png,blue\ngone.png,red", r"line 3: 'gone\.png' is no file"),
        ("scan,mask,kind\nblue/000.png,red/001.png,blue", "several columns of pictures"),
        ("blue/000.png,kind\nred/001.png,red", "Add a header"),
        ("size,kind\n3,blue", "no column with paths"),
    ],
)
def test_a_table_that_does_not_show_its_pictures_is_refused(cells, held, text, why):
    (held / "t.csv").write_text(text)
    with pytest.raises(demur.DemurError, match=why):
        demur.evaluate(cells, held / "t.csv", target="kind")


def test_of_too_many_training_pictures_each_class_gives_its_share(
    held, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(encoded, "_MOST_DECODED_VALUES", 20 * 3 * 32 * 32)
    caplog.set_level("INFO")
    options = {"image": 32, "pixel_mean": 0.7, "pixel_std": 0.2}
    version = export(pictures.members(2), tmp_path / "m", head="logits", data=held, **options)
    assert demur.load(version).metadata()["provenance"]["data"]["rows"] == 20
    assert "accuracy is 100.0% (always guessing the commonest class: 50.0%)" in caplog.text
    assert "only the pictures' statistics" in caplog.text
