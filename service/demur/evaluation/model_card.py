"""The model card: what ties a report to the bundle and the files that it judged."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from demur.bundle.manifest import Manifest
from demur.bundle.promises import promise_of
from demur.core.records import DataSource
from demur.evaluation.formatting import JsonObject
from demur.files.labelled import Labelled
from demur.pipeline.describe import describe
from demur.pipeline.ensemble import Ensemble


@dataclass(frozen=True, kw_only=True)
class EvaluatedFile:
    """Rows that were given to this evaluation. Its fields are its JSON."""

    name: str
    sha256: str | None  # None for a folder, and for rows in memory
    rows: int | None


@dataclass(frozen=True, kw_only=True)
class ModelCard:
    """Which version was evaluated, and on what."""

    name: str
    version: str
    sha256: str  # of manifest.json
    manifest: Manifest
    rule: str | None  # in words, unless the answer is the likeliest class or a plain mean
    promise: str | None  # in words
    metadata: JsonObject  # as the server describes the model. It only passes into the JSON.
    fitted_on: Mapping[str, DataSource]  # by role: `training` and `calibration`
    evaluated_on: Mapping[str, EvaluatedFile]  # by role: `evaluation` and `shifted`
    missing: Mapping[str, float]  # the share of rows that lack each input, the commonest gap first

    def as_json(self) -> JsonObject:
        fitted_on = {
            role: {"name": source.name, "rows": source.rows, "sha256": None}
            for role, source in self.fitted_on.items()
        }
        return {
            "data": {**fitted_on, **self.evaluated_on},
            "missing": self.missing,
            "bundle_files": self.manifest.sha256,
        }

    @property
    def inputs(self) -> list[str]:
        """The names of the features and channels, or of the input tensors where those have none."""
        schema = self.manifest.input_schema
        if schema.beside:
            return [*(schema.channels or schema.names[1:]), *(schema.features or ())]
        return list(schema.features or schema.channels or schema.names)


def make_card(ensemble: Ensemble, data: Labelled, labelled: object, shifted: object) -> ModelCard:
    """Fills in the card. `labelled` and `shifted` are the paths or frames that the user gave."""
    manifest = ensemble.manifest
    fitted_on = {}
    if manifest.provenance.data:
        fitted_on["training"] = manifest.provenance.data
    if manifest.calibration:
        fitted_on["calibration"] = manifest.calibration.data
    evaluated_on = {"evaluation": _identify(labelled, rows=len(data), name=data.name)}
    if shifted is not None:
        evaluated_on["shifted"] = _identify(shifted, rows=None)

    metadata = describe(ensemble)
    return ModelCard(
        name=ensemble.name,
        version=ensemble.version,
        sha256=ensemble.sha256,
        manifest=manifest,
        rule=ensemble.rule.in_words(),
        promise=promise_of(manifest),
        metadata=metadata,
        fitted_on=fitted_on,
        evaluated_on=evaluated_on,
        missing=_missing_shares(manifest, data),
    )


def _identify(given: object, rows: int | None, name: str = "data") -> EvaluatedFile:
    if not isinstance(given, str | os.PathLike):
        return EvaluatedFile(name=name, sha256=None, rows=rows)
    path = Path(given)
    if path.is_dir():
        return EvaluatedFile(name=path.resolve().name, sha256=None, rows=rows)
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return EvaluatedFile(name=path.name, sha256=digest, rows=rows)


def _missing_shares(manifest: Manifest, data: Labelled) -> dict[str, float]:
    schema = manifest.input_schema
    names = map(schema.column_name, schema.imputed_columns)
    gaps = np.isnan(data.rows[:, schema.imputed_columns]).mean(axis=0).tolist()
    shares = dict(zip(names, gaps, strict=True))
    return {name: shares[name] for name in sorted(shares, key=lambda name: -shares[name])}
