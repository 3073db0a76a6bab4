import datetime
import json

import pytest

from demur.errors import DemurError
from support import labelled
from support.commands import run, run_json


def calibrate(model, frame, *options):
    data = labelled.saved(frame, model.parent / "held.csv")
    run("calibrate", model, data, "--target", "y", *options)


def test_a_version_tells_when_it_was_made(tmp_path):
    manifest = labelled.classifier(tmp_path / "m") / "1/manifest.json"
    content = json.loads(manifest.read_text())
    content["provenance"]["created"] = "2001-01-01T00:00:00+00:00"
    manifest.write_text(json.dumps(content))
    before = datetime.datetime.now(datetime.UTC).replace(microsecond=0)
    calibrate(tmp_path / "m", labelled.class_rows(100))
    created = run_json("inspect", tmp_path / "m")["provenance"]["created"]
    assert datetime.datetime.fromisoformat(created) >= before


@pytest.mark.parametrize(
    "twice", [["--by", "a", "--by", "b"], ["--coverage", 0.8, "--coverage=0.7"]]
)
def test_an_option_that_takes_one_value_is_refused_twice(tmp_path, twice):
    with pytest.raises(DemurError, match=f"{twice[0]} is given 2 times"):
        calibrate(labelled.classifier(tmp_path / "m"), labelled.class_rows(200), *twice)
