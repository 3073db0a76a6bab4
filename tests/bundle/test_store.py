import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import demur
from demur.bundle import store
from support import onnx_members as members
from support.comparison import assert_holds

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture
def version(tmp_path):
    data = members.normal_rows(50, 3)
    return members.bundle(members.mlps(3, 4, 2), tmp_path / "m", "mean,logvar", data=data)


def edit_manifest(version, **changes):
    path = version / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("name", ["member_1.onnx", "novelty.npz", "replay.npz"])
@pytest.mark.parametrize("harm", ["truncate", "swap", "delete"])
def test_a_damaged_file_is_refused_by_name(version, name, harm):
    path = version / name
    if harm == "delete":
        path.unlink()
    elif harm == "swap":
        shutil.copy(version / "member_0.onnx", path)
    else:
        path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(demur.DemurError, match=name):
        demur.load(version)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"head": "mean,std"}, "stored rows"),
        ({"format_version": 99}, "upgrade Demur"),
        ({"surprise": 1}, "surprise"),
        ({"gate": {"risk": {"reduce": 2, "abstain": 1}}}, "out of order"),
        ({"members": [{"file": "../x.onnx", "source": ""}] * 2}, "members.0.file"),
    ],
)
def test_a_manifest_that_changes_the_meaning_is_refused(version, changes, words):
    edit_manifest(version, **changes)
    with pytest.raises(demur.DemurError, match=words):
        demur.load(version)


def test_writers_at_once_each_get_their_own_version(version):
    bundle = store.read(version)
    with ThreadPoolExecutor(6) as pool:
        written = list(
            pool.map(lambda _: store.write(bundle, version.parent, store.read), range(11))
        )
    assert sorted(int(path.name) for path in written) == list(range(2, 13))
    assert demur.load(version.parent).metadata()["version"] == "12"


def test_a_failed_check_leaves_nothing_behind(version):
    before = sorted(version.parents[1].rglob("*"))
    with pytest.raises(ZeroDivisionError):
        store.write(store.read(version), version.parent, lambda _: 1 / 0)
    assert sorted(version.parents[1].rglob("*")) == before


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("*/*")), ids=lambda sample: sample.name)
def test_a_stored_sample_of_each_format_still_gives_its_answers(sample):
    """Never regenerate these: they stand for what users have on their disks."""
    stored = json.loads((sample / "answers.json").read_text())
    reply = demur.load(sample).predict(stored["instances"]).to_dict()
    assert_holds(reply["predictions"], stored["predictions"])


def test_a_row_that_was_stored_as_invalid_for_its_rounding_still_loads(tmp_path):
    graphs = [members.constant(-1e-7, 1), members.constant(0.25, 0.75)]
    bundle = store.read(members.bundle(graphs, tmp_path / "m", "probabilities"))
    stored = bundle.arrays("replay.npz")
    stored["probabilities"][0] = float("nan")
    earlier = store.Bundle(bundle.manifest, {**bundle.files, "replay.npz": store.pack(stored)})
    written = store.write(earlier, tmp_path / "m", demur.load)
    assert demur.load(written).predict([[0]]).predictions[0].label == "1"
