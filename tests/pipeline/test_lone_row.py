"""The path for one row must give what the general path gives, for every head."""

from unittest import mock

import msgspec
import numpy as np
import pytest

from demur.bundle import store
from demur.core.records import Calibration
from demur.engine.choices import ON_CPU
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.predictor import Predictor
from demur.server.monitoring.counters import Counters
from demur.server.monitoring.metrics import RowMetrics
from demur.server.monitoring.series import families
from support import onnx_members as members

# Far rows overflow exp, make variances negative and make classes certain.
ROWS = members.normal_rows(300, 3) * np.geomspace(0.3, 3000, 300)[:, None]


def flat(value):
    if isinstance(value, dict | list):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return [leaf for key, part in parts for leaf in [key, *flat(part)]]
    return [value]


def counts(counters):
    return [sample.value for family in families(counters.blocks()) for sample in family.samples]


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
    quick, general = (Predictor(bundle, ensemble.engine) for _ in range(2))
    general._has_quick_path = False
    counters, decisions = (Counters.alone(), Counters.alone()), set()
    quick_metrics, general_metrics = (RowMetrics(counter, ensemble, True) for counter in counters)
    for row in ROWS[:, None]:
        batch = ensemble.input.from_flat(row)
        with mock.patch.object(quick, "judge", wraps=quick.judge) as fallback:
            quickly, generally = quick.answer(batch), general.answer(batch)
        (prediction,) = generally.answers.predictions
        assert fallback.called == (prediction.mean is None)
        expected = [
            pytest.approx(leaf, 1e-9, 1e-12) if type(leaf) is float else leaf
            for leaf in flat(msgspec.to_builtins([prediction]))
        ]
        assert flat(msgspec.to_builtins(quickly.answers.predictions)) == expected
        decisions.add(prediction.decision)
        quick_metrics.observe(quickly, 0.0)
        general_metrics.observe(generally, 0.0)
    assert len(decisions) >= 3
    assert counts(counters[0]) == pytest.approx(counts(counters[1]))


def test_an_invalid_row_counts_once_for_each_reason_that_it_is_given(tmp_path):
    ensemble = Ensemble(
        members.bundle(members.mlps(3, 6, 2), tmp_path / "m", "mean,logvar"), ON_CPU
    )
    counters = Counters.alone()
    answered = ensemble.answer(ensemble.input.from_flat(ROWS * 10))
    RowMetrics(counters, ensemble, True).observe(answered, 0.0)
    (family,) = (family for family in families(counters.blocks()) if family.name == "demur_reasons")
    invalid = sum(prediction.mean is None for prediction in answered.answers.predictions)
    counted = {sample.labels["reason"]: sample.value for sample in family.samples if sample.value}
    assert counted == {"invalid-output": invalid, "no-gate": len(ROWS)}
