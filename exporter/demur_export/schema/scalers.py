"""Reads --feature-scaler and --target-scaler. A scaled value is (value - mean) / scale."""

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from demur.arrays import Floats
from demur.bundle.schema import Schema
from demur.core.names import loose
from demur.errors import ExportError, cause, listed

_FORM = (
    'Give JSON such as {"mean": [1.5, 20], "scale": [0.5, 4]}, for (value - mean) / scale, or in '
    "Python the fitted scaler itself, from inside any pipeline."
)
_FAR = 1e3  # in scaled units, where any clipping or curve shows


@dataclass(frozen=True)
class Scaler:
    flag: str
    mean: Floats
    scale: Floats
    names: tuple[str, ...] = ()

    def over(self, columns: Sequence[str], what: str) -> Floats:
        """(2, columns): the mean and the scale of each. One that it doesn't name has 0 and 1."""
        found, keys = np.outer([0.0, 1.0], np.ones(len(columns))), list(map(loose, columns))
        places = [keys.index(loose(it)) for it in self.names if loose(it) in keys]
        if len(places) < len(self.names) or not (self.names or len(self.mean) == len(columns)):
            own = listed(self.names) if self.names else f"{len(self.mean)} column(s)"
            raise ExportError(
                f"{self.flag} scales {own}, and the {len(columns)} {what} are {listed(columns)}."
            )
        if places != sorted(places):
            raise ExportError(
                f"{self.flag} has {listed(self.names)}, and the {what} are in the order "
                f"{listed(columns)}. Give both in the order that the members were trained with."
            )
        found[:, places or slice(None)] = self.mean, self.scale
        return found

    def over_targets(self, targets: Sequence[str]) -> Floats:
        """A single one needn't have the name that the scaler knew it by."""
        return (replace(self, names=()) if len(targets) == 1 else self).over(targets, "targets")

    def over_inputs(self, schema: Schema) -> Floats:
        """The same for a flat row. Ids and categories are never scaled."""
        pairs = zip(schema.inputs, schema.spans, strict=True)
        floats = [(it, span) for it, span in pairs if it.dtype == "float32"]
        names = {at: schema.column_name(at) for _, it in floats for at in range(it.start, it.stop)}
        columns = [at for at, name in names.items() if name not in schema.categories]
        found = np.outer([0.0, 1.0], np.ones(schema.width))
        sequences = [span for it, span in floats if it.shape[1:] == (len(self.mean),)]
        if len(sequences) == 1 and len(self.mean) != len(columns):  # fitted to its steps
            steps = (sequences[0].stop - sequences[0].start) // len(self.mean)
            found[:, sequences[0]] = np.tile([self.mean, self.scale], steps)
        else:
            own = self if schema.features else replace(self, names=())
            found[:, columns] = own.over([names[at] for at in columns], "features")
        return found


def read_scaler(given: Any, flag: str) -> Scaler | None:
    if given is None:
        return None
    try:
        if isinstance(given, str | os.PathLike):
            given = json.loads(Path(given).read_text(encoding="utf-8-sig"))
        names, *numbers = _stated(given) if isinstance(given, Mapping) else _fitted(given)
        mean, scale = (np.asarray(it, float).ravel() for it in numbers)
        if len(mean) != len(scale) or not np.isfinite([mean, scale]).all() or not scale.all():
            raise ValueError("it needs a finite mean, and a scale other than 0, for each column")
    except (OSError, ValueError, TypeError, AttributeError) as error:
        reason = getattr(error, "strerror", None) or cause(error, 200)
        reason = "its file isn't JSON" if isinstance(error, UnicodeError) else reason
        raise ExportError(f"{flag} can't be used: {reason.rstrip('.')}. {_FORM}") from error
    return Scaler(flag, mean, scale, tuple(map(str, names)))


def _stated(given: Mapping[str, Any]) -> tuple[Sequence[str], Any, Any]:
    if given.keys() not in ({"mean", "scale"}, {"mean", "std"}):
        raise ValueError(f"it has {listed(list(given))}")
    mean, scale = given["mean"], given.get("scale", given.get("std"))
    if not hasattr(mean, "keys"):
        return (), mean, scale
    names = list(mean.keys())
    if set(scale.keys()) != set(names):
        raise ValueError("mean and scale name different columns")
    return names, [mean[it] for it in names], [scale[it] for it in names]


def _fitted(scaler: Any) -> tuple[Sequence[str], Any, Any]:
    """By asking it, so that every kind and option of scaler is understood, or else refused."""
    name = type(scaler).__name__
    if not hasattr(scaler, "inverse_transform") or not hasattr(scaler, "n_features_in_"):
        raise ValueError(f"this {name} is no fitted scaler")
    width = scaler.n_features_in_
    tried = np.random.default_rng(0).uniform(-_FAR, _FAR, (16, width))
    with warnings.catch_warnings(action="ignore"):  # of rows without names
        mean, far = np.asarray(scaler.inverse_transform(np.outer([0.0, _FAR], np.ones(width))))
        scale = (far - mean) / _FAR
        plain = np.isfinite(scale).all() and np.allclose(
            np.asarray(scaler.transform(mean + scale * tried)), tried, atol=1e-3
        )
    if not plain:
        raise ValueError(
            f"this {name} does more than shift and stretch each column, so it belongs in the member"
        )
    return list(getattr(scaler, "feature_names_in_", ())), mean, scale
