"""The next version, while it is being fitted."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from demur.bundle import store
from demur.bundle.manifest import FORMAT_VERSION, Manifest, now
from demur.calibration.request import Request
from demur.heads import task_of
from demur.offline.tasks import scoring_of
from demur.offline.tasks.scoring import Scoring
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.gate import Gate
from demur.pipeline.predictor import Predictor

_FITTED = ("calibration", "promise", "positive", "cuts", "noise_curves", "class_offsets", "change")


@dataclass(frozen=True)
class Draft:
    old: Ensemble
    source: store.Bundle
    fields: Mapping[str, Any]  # of its manifest

    @classmethod
    def of(cls, old: Ensemble, request: Request) -> "Draft":
        """It keeps nothing that was fitted. It raises if the request doesn't suit the model."""
        manifest, use = old.manifest, request.intended_use
        scoring_of(task_of(manifest)).check(request)
        fields = dict(manifest) | dict.fromkeys(_FITTED)
        draft = cls(old, store.read(old.directory), fields).changed(
            format_version=FORMAT_VERSION,
            provenance=manifest.provenance.model_copy(update={"created": now()}),
            gate={},
            edge=request.edge,
            words=request.all_words(manifest.words),
            intended_use=manifest.intended_use if use is None else use.strip() or None,
        )
        Gate(request.gate or {}, draft.predictor.signals, manifest.targets)
        return draft

    def changed(self, **fields: Any) -> "Draft":
        return replace(self, fields={**self.fields, **fields})

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(store.Bundle(Manifest(**self.fields), self.source.files), self.old.engine)

    @property
    def scoring(self) -> Scoring:
        return scoring_of(self.predictor.task)
