"""manifest.json keeps its flat keys, while each head and rule has typed settings in memory."""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

from demur.bundle.manifest import Manifest
from demur.bundle.manifest_file import parse_manifest, read_manifest
from demur.errors import BundleError
from demur.heads.classes import ClassSettings
from demur.rules.cuts import CutsSettings

SAMPLES = Path(__file__).with_name("samples")
STORED = sorted(SAMPLES.rglob("manifest.json"))
WITH_CUTS = SAMPLES / "format-2/cuts/2"
WITH_EDGE = SAMPLES / "format-2/edge/2"
# Of all their fingerprints, as they were when each was stored. Journals and rollouts store those.
FINGERPRINTS = "78db9ceb9a4c6c93d495267fbffe4f7c81eea72e1565f58aeae7bebeb7dbbb57"


def test_every_stored_bundle_keeps_its_fingerprint():
    fingerprints = "".join(read_manifest(path.parent).fingerprint for path in STORED)
    assert hashlib.sha256(fingerprints.encode()).hexdigest() == FINGERPRINTS


@pytest.mark.parametrize("path", STORED, ids=lambda path: str(path.parent.relative_to(SAMPLES)))
def test_a_manifest_is_written_with_the_keys_that_it_was_read_from(path):
    manifest = read_manifest(path.parent)
    written = manifest.model_dump_json()
    assert json.loads(written).keys() >= json.loads(path.read_text()).keys()
    assert "rule" not in json.loads(written)
    assert Manifest.model_validate_json(written) == manifest


def test_each_kind_has_its_own_settings():
    manifest = read_manifest(WITH_CUTS)
    assert isinstance(manifest.head_settings, ClassSettings)
    assert isinstance(manifest.rule_settings, CutsSettings)
    assert manifest.rule_settings.positive in manifest.head_settings.classes


@pytest.mark.parametrize(
    ("version", "change", "words"),
    [
        (WITH_CUTS, {"colour": "red"}, "wrong at colour"),
        (WITH_CUTS, {"head": "mean,mode"}, "head is 'mean,mode', and must be one of"),
        (WITH_CUTS, {"rule": "toss"}, "rule is 'toss', and must be one of"),
        (WITH_CUTS, {"temperature": -1}, "wrong at temperature"),
        (WITH_CUTS, {"noise_variance": [1]}, "wrong at noise_variance"),
        (WITH_CUTS, {"positive": "neither"}, "one of two classes"),
        (WITH_CUTS, {"positive": None}, "wrong at cuts"),
        (WITH_CUTS, {"positive": None, "cuts": None, "edge": 0}, "doesn't go with the head"),
        (WITH_EDGE, {"classes": ["up", "down"]}, "wrong at classes"),
        (WITH_EDGE, {"head_settings": {"name": "other"}}, "wrong at the top"),
    ],
)
def test_a_key_that_is_unknown_or_not_the_kinds_own_is_refused(version, change, words):
    path = version / "manifest.json"
    edited = json.dumps(json.loads(path.read_text()) | change).encode()
    with pytest.raises(BundleError, match=words):
        parse_manifest(edited, path)


def test_the_kinds_import_nothing_that_only_their_fitting_needs():
    script = "import sys, demur.bundle.manifest; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"scipy", "demur.files", "demur.holdout", "demur.calibration"} & set(imported)
