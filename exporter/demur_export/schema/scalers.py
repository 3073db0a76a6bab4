"""Reads the scalers of features and of targets. A scaled value is (value - mean) / scale."""

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from demur.arrays import Bools, Floats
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
    """The mean and the scale of some columns."""

    option: str  # how messages name it
    mean: Floats
    scale: Floats
    names: tuple[str, ...] = ()

    def over(self, columns: Sequence[str], what: str) -> Floats:
        """Returns (2, columns): each column's mean and scale, or 0 and 1 if it isn't named."""
        scaling = _unscaled(len(columns))
        keys = list(map(loose, columns))
        places = [keys.index(loose(name)) for name in self.names if loose(name) in keys]
        if len(places) < len(self.names) or not (self.names or len(self.mean) == len(columns)):
            scaled = listed(self.names) if self.names else f"{len(self.mean)} column(s)"
            raise ExportError(
                f"{self.option} scales {scaled}, and the {len(columns)} {what} are "
                f"{listed(columns)}."
            )
        if places != sorted(places):
            raise ExportError(
                f"{self.option} has {listed(self.names)}, and the {what} are in the order "
                f"{listed(columns)}. Give both in the order that the members were trained with."
            )
        scaling[:, places or slice(None)] = self.mean, self.scale
        return scaling

    def of_some(self, are_kept: Bools) -> "Scaler | None":
        """Returns the scaler of some of its named columns, or None if that is none of them."""
        if not are_kept.any():
            return None
        names = tuple(compress(self.names, are_kept))
        return replace(self, mean=self.mean[are_kept], scale=self.scale[are_kept], names=names)

    def over_targets(self, targets: Sequence[str]) -> Floats:
        """Returns the targets' scaling. A single target needn't have the scaler's name for it."""
        return (replace(self, names=()) if len(targets) == 1 else self).over(targets, "targets")

    def over_inputs(self, schema: Schema) -> Floats:
        """Returns the scaling of a flat row. Ids and categories are never scaled."""
        pairs = zip(schema.inputs, schema.spans, strict=True)
        floats = [(item, span) for item, span in pairs if item.dtype == "float32"]
        names = {
            column: schema.column_name(column)
            for _, span in floats
            for column in range(span.start, span.stop)
        }
        columns = [column for column, name in names.items() if name not in schema.categories]
        scaling = _unscaled(schema.width)
        sequences = [span for item, span in floats if item.shape[1:] == (len(self.mean),)]
        if len(sequences) == 1 and len(self.mean) != len(columns):  # fitted to its steps
            steps = (sequences[0].stop - sequences[0].start) // len(self.mean)
            scaling[:, sequences[0]] = np.tile([self.mean, self.scale], steps)
        else:
            scaler = self if schema.features else replace(self, names=())
            scaling[:, columns] = scaler.over([names[column] for column in columns], "features")
        return scaling


def _unscaled(width: int) -> Floats:
    return np.array([np.zeros(width), np.ones(width)])


def read_scaler(given: Any, option: str) -> Scaler | None:
    """Reads a JSON file, a mapping like that file's, or a fitted scaler from scikit-learn."""
    if given is None:
        return None
    try:
        if isinstance(given, str | os.PathLike):
            given = json.loads(Path(given).read_text(encoding="utf-8-sig"))
        names, *numbers = _stated(given) if isinstance(given, Mapping) else _fitted(given)
        mean, scale = (np.asarray(values, float).ravel() for values in numbers)
        if len(mean) != len(scale) or not np.isfinite([mean, scale]).all() or not scale.all():
            raise ValueError("it needs a finite mean, and a scale other than 0, for each column")
    except (OSError, ValueError, TypeError, AttributeError) as error:
        reason = getattr(error, "strerror", None) or cause(error, 200)
        if isinstance(error, UnicodeError):
            reason = "its file isn't JSON"
        raise ExportError(f"{option} can't be used: {reason.rstrip('.')}. {_FORM}") from error
    return Scaler(option=option, mean=mean, scale=scale, names=tuple(map(str, names)))


def _stated(given: Mapping[str, Any]) -> tuple[Sequence[str], Any, Any]:
    """Returns the names, the means and the scales that a mapping holds."""
    if given.keys() not in ({"mean", "scale"}, {"mean", "std"}):
        raise ValueError(f"it has {listed(list(given))}")
    mean = given["mean"]
    scale = given.get("scale", given.get("std"))
    if not hasattr(mean, "keys"):
        return (), mean, scale
    names = list(mean.keys())
    if set(scale.keys()) != set(names):
        raise ValueError("mean and scale name different columns")
    return names, [mean[name] for name in names], [scale[name] for name in names]


def _fitted(scaler: Any) -> tuple[Sequence[str], Any, Any]:
    """Finds a scaler's names, means and scales by trying it, which works for every kind."""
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
