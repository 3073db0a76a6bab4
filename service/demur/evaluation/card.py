"""The model card: what ties a report to the bundle and the files that it judged."""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from demur.bundle.manifest import Manifest
from demur.files.labelled import Labelled
from demur.offline.tasks.scoring import Facts


def card(manifest: Manifest, data: Labelled, labelled: Any, shifted: Any) -> Facts:
    """`labelled` and `shifted` are as the user gave them."""
    schema, fitted = manifest.input_schema, manifest.calibration
    stored = {"training": manifest.provenance.data, "calibration": fitted and fitted.data}
    files = {role: it.model_dump() | {"sha256": None} for role, it in stored.items() if it}
    files["evaluation"] = _file(labelled) | {"rows": len(data)}
    if shifted is not None:
        files["shifted"] = _file(shifted) | {"rows": None}
    gaps = np.isnan(data.rows[:, schema.imputed_columns]).mean(axis=0).tolist()
    missing = dict(zip(map(schema.column_name, schema.imputed_columns), gaps, strict=True))
    return {
        "data": files,
        "missing": dict(sorted(missing.items(), key=lambda it: -it[1])),
        "bundle_files": manifest.sha256,
    }


def _file(given: Any) -> Facts:
    if not isinstance(given, str | os.PathLike):
        return {"name": "data", "sha256": None}
    if (path := Path(given)).is_dir():
        return {"name": path.resolve().name, "sha256": None}
    with path.open("rb") as file:
        return {"name": path.name, "sha256": hashlib.file_digest(file, "sha256").hexdigest()}
