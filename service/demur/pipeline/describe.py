"""What a loaded model says about itself, for GET /v1/models/NAME and `demur inspect`."""

import math
from dataclasses import asdict
from typing import Any

from demur.core.batch import Batch
from demur.engine.engine import placement
from demur.pipeline.ensemble import Ensemble

_FOR_DRIFT: Any = {"usual": True, "subgroups": {"__all__": {"usual"}}}


def describe(ensemble: Ensemble) -> dict[str, Any]:
    """Returns a model's description, as JSON holds it."""
    manifest, engine, head = ensemble.manifest, ensemble.engine, ensemble.head
    fitted = manifest.calibration
    # Every model has the same keys. Those that aren't its own head's or rule's stay empty.
    common = {
        "name": ensemble.name,
        "version": ensemble.version,
        "sha256": ensemble.sha256,
        "task": head.task,
        "method": manifest.method,
        "head": head.name,
        "members": len(manifest.members),
        "student": manifest.student and manifest.student.model_dump(mode="json"),
        "schema": manifest.input_schema.model_dump(mode="json"),
        "targets": manifest.targets,
        "classes": None,
        "levels": None,
        "noise_variance": None,
        "noise_varies": False,
        "positive": None,
        "cuts": None,
        "edge": None,
        "words": manifest.words,
        "intended_use": manifest.intended_use,
        "signals": list(ensemble.signals),
        "gate": manifest.gate,
        "gate_source": manifest.gate_source,
        "change": manifest.change and manifest.change.model_dump(mode="json"),
        "coverage": head.coverage,
        "interval_method": head.interval_method,
        "temperature": None,
        "class_offsets": None,
        "variance_scale": None,
        "calibration": fitted and fitted.model_dump(mode="json", exclude=_FOR_DRIFT),
        "context": manifest.context_columns,
        "promise": manifest.promise and manifest.promise.model_dump(mode="json"),
        "provider": engine.provider.value,
        "nodes": placement(engine),
        "fanout": engine.fanout.value,
        "chosen": asdict(engine.chosen),
        "provenance": manifest.provenance.model_dump(mode="json"),
    }
    return common | head.described() | ensemble.rule.described()


def example_request(ensemble: Ensemble) -> dict[str, Any]:
    """Makes a request from one of the bundle's stored rows, in a subgroup that may trade."""
    request: dict[str, Any] = {"instances": [example_row(ensemble, ensemble.sample_batch)]}
    trading = [subgroup.name for subgroup in ensemble.manifest.subgroups if subgroup.gate]
    if trading:
        request["context"] = {ensemble.manifest.by: trading[0]}
    return request


def example_row(ensemble: Ensemble, batch: Batch) -> Any:
    """Writes a batch's first row as a caller would send it, with short numbers."""
    kind = ensemble.input
    (cells,) = kind.cells(batch.take(slice(1)))
    return kind.as_instance(list(map(_shortened, cells)))


def _shortened(value: Any) -> Any:
    if not isinstance(value, float):
        return value
    if math.isnan(value):
        return None
    return int(value) if value.is_integer() and abs(value) < 2**53 else float(f"{value:.6g}")
