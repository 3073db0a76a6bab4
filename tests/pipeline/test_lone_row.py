"""The path for one row must give what the general path gives, for every head."""

import msgspec
import numpy as np
import pytest

from demur.bundle import store
from demur.bundle.manifest import Calibration
from demur.engine.choices import ON_CPU
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.lone_row import LoneRowPath
from demur.pipeline.predictions import Narrator
from demur.pipeline.predictor import Assessor
from demur.server.monitoring.counters import Ledger, families
from demur.server.monitoring.rows import RowMetrics
from support import onnx_members as members

# Far rows overflow exp, make variances negative and make classes certain.
ROWS = members.normal_rows(300, 3) * np.geomspace(0.3, 3000, 300)[:, None]


def flat(value):
    if isinstance(value, dict | list):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return [leaf for key, part in parts for leaf in [key, *flat(part)]]
    return [value]


def counts(ledger):
    return [sample.value for family in families(ledger.blocks()) for sample in family.samples]


@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize(
    ("head", "values"),
    [
        ("mean", 1),
        ("mean,logvar", 2),
        ("mean,variance", 2),
        ("mean,std", 2),
        ("logits", 1),
        ("logits", 4),
    ],
)
def test_one_row_alone_equals_the_general_path(tmp_path, head, values, calibrated):
    graphs = members.mlps(3, 6, values)
    for graph in graphs:
        graph.layers[-1][1][-1] += 5 * (head in ("mean,variance", "mean,std"))
    noise = {"noise_variance": 0.5} if head == "mean" else {}
    version = members.bundle(graphs, tmp_path / "m", head, data=members.normal_rows(99, 3), **noise)
    ensemble, bundle = Ensemble(version, ON_CPU), store.read(version)
    if calibrated:
        scores = (0.7,) * len(bundle.manifest.classes or "y")
        changes = {"temperature": 1.7, "variance_scale": None if head == "mean" else (1.02,)}
        changes["calibration"] = Calibration.model_construct(coverage=0.8, scores=scores)
        bundle = store.Bundle(bundle.manifest.model_copy(update=changes), bundle.files)
    assessor = Assessor(bundle, ensemble.engine)
    narrator, ledgers = Narrator(assessor), (Ledger(), Ledger())
    lone_metrics, general_metrics = (RowMetrics(ledger, ensemble, True) for ledger in ledgers)
    path, decisions = LoneRowPath(assessor, narrator), set()
    assert path.applies
    for row in ROWS[:, None]:
        assessment, lone = assessor.assess(row), path.answer(row)
        assert (lone is None) == (not assessment.valid[0])
        if lone:
            (general,) = narrator.predictions(assessment)
            got, expected = (flat(msgspec.to_builtins(it)) for it in (lone.prediction, general))
            assert got == [
                pytest.approx(it, 1e-9, 1e-12) if type(it) is float else it for it in expected
            ]
            decisions.add(general.decision)
            lone_metrics.observe(lone, 0.0)
            general_metrics.observe(assessment, 0.0)
    assert len(decisions) >= 3
    assert counts(ledgers[0]) == pytest.approx(counts(ledgers[1]))
