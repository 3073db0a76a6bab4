"""What a reviewer needs beyond the answer itself."""

from typing import Any

import numpy as np

from demur.arrays import Floats
from demur.journal.reviews.cases import Case
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.inputs.kind import Cells
from demur.pipeline.signals.novelty import Novelty

_UNUSUAL_DEVIATIONS = 2.0
_MOST_UNUSUAL = 8


def stored(case: Case) -> dict[str, Any]:
    version, manifest = case.version, case.version.manifest
    (number,) = version.subgroups.of([case.context], 1)
    cuts = (number and manifest.subgroups[number - 1].cuts) or manifest.cuts
    return {
        "inputs": version.input.shown(case.cells),
        "picture": manifest.input_schema.names[0] if manifest.input_schema.image else None,
        "classes": manifest.classes,
        "targets": manifest.targets,
        "positive": manifest.positive,
        "cuts": cuts and cuts.model_dump(),
        "by": manifest.by,
        "subgroup": version.subgroups.names[number],
        "words": manifest.words,
        "members": case.prediction.members or None,
        "unusual": None,
        "warning": None,
    }


def worked_out(ensemble: Ensemble, cells: Cells) -> dict[str, Any]:
    if not cells:  # a bad row's values aren't stored
        return {}
    rows = ensemble.input.from_cells([cells])
    (prediction,) = ensemble.predict(rows, detail=True)
    return {"members": prediction.members, "unusual": _unusual(ensemble, rows, cells)}


def _unusual(ensemble: Ensemble, rows: Floats, cells: Cells) -> list[dict[str, Any]] | None:
    """The features far from the training rows, furthest first. None if those are unknown."""
    novelty = ensemble.signals.get("novelty")
    if not (isinstance(novelty, Novelty) and novelty.reference):
        return None
    reference, schema = novelty.reference, ensemble.input.schema
    deviations = reference.deviations(schema.filled(rows))[0]
    far = np.argsort(-abs(deviations), kind="stable")[:_MOST_UNUSUAL].tolist()
    return [
        {
            "feature": schema.column_name(column),
            "value": cells[column],
            "typical": None if column in reference.id_columns else float(reference.centre[column]),
            # Null for a category that training never saw.
            "deviations": float(deviations[column]),
        }
        for column in far
        if abs(deviations[column]) >= _UNUSUAL_DEVIATIONS
    ]
