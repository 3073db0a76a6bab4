"""Runs a saved bundle as the service will, against the original members."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from demur.arrays import Array, Floats
from demur.bundle.schema import Schema
from demur.engine.choices import EngineOptions, Fanout, Provider
from demur.engine.fusion import CannotFuseError
from demur.engine.graphs import input_name
from demur.engine.providers import open_session
from demur.errors import BundleError, ExportError, ProviderError, cause
from demur.inputs import input_of
from demur.pipeline.ensemble import Ensemble
from demur_export.conversion.graphs import Conversion, Original
from demur_export.schema import samples

# None is the example's size: a frozen axis passes at that one.
_BATCH_SIZES = (1, 2, 7)
_ABSOLUTE = 1e-6


def verify_graphs(conversion: Conversion, schema: Schema, rows: Floats, expected: Floats) -> float:
    """Tries each member alone, so that a fault has a name. Returns the largest difference."""
    kind, largest = input_of(schema), 0.0
    for graph, original, own in zip(conversion.graphs, conversion.originals, expected, strict=True):
        try:
            session = open_session(graph, Provider.CPU)
        except ProviderError as error:
            raise ExportError(
                f"onnxruntime can't load {original.label} once converted: "
                f"{cause(error.__cause__ or error, 200)} Use standard layers, in float32."
            ) from error
        for part in _batches(len(rows)):
            tensors = kind.tensors(rows[part])
            try:
                (served,) = session.run(None, {input_name(i): t for i, t in enumerate(tensors)})
            except Exception as error:
                raise _frozen(original.label, len(tensors[0]), cause(error, 160)) from error
            largest = max(largest, _difference(original, served, own, part))
    return largest


def verify_saved(
    directory: Path, originals: Sequence[Original], rows: Floats, expected: Floats
) -> None:
    for fanout in (Fanout.THREADS, Fanout.FUSED):
        try:
            ensemble = Ensemble(directory, EngineOptions(Provider.CPU, fanout))
        except CannotFuseError:
            continue
        except ProviderError as error:
            raise ExportError(f"The saved members don't load. {error}") from error
        except BundleError as error:
            raise ExportError(f"The saved members don't repeat their answers. {error}") from error
        for part in _batches(len(rows)):
            served = ensemble.heads(ensemble.outputs(rows[part]))
            for original, own_served, own in zip(originals, served, expected, strict=True):
                _difference(original, own_served, own, part)


@np.errstate(all="ignore")
def worst_miss(
    served: Array, expected: Floats, tolerance: float, part: slice = slice(None)
) -> tuple[np.intp, ...] | None:
    """The place in `served`, the answers to `part` of the rows, that is furthest out of bounds."""
    sizes = np.where(np.isfinite(expected), abs(expected), 0).max(axis=0)
    # Rounding in a shared layer reaches every output, so a small one gets some of the largest's.
    allowed = tolerance * np.maximum(sizes, min(sizes.max(), 1.0) / 10) + _ABSOLUTE * sizes.max()
    differences = _differences(served, expected[part])
    excess = np.where(differences <= allowed, 0, np.nan_to_num(differences / allowed, nan=np.inf))
    return np.unravel_index(excess.argmax(), served.shape) if excess.any() else None


def _batches(rows: int) -> list[slice]:
    return [*samples.parts(rows), *(slice(rows - size, rows) for size in _BATCH_SIZES)]


@np.errstate(all="ignore")
def _differences(served: Array, expected: Floats) -> Floats:
    return np.where(~np.isfinite(served) & ~np.isfinite(expected), 0, abs(served - expected))


def _difference(original: Original, served: Array, all_expected: Floats, part: slice) -> float:
    label, expected = original.label, all_expected[part]
    if served.shape != expected.shape:
        raise _frozen(label, len(expected), f"it returns {list(served.shape)}")
    if miss := worst_miss(served, all_expected, original.tolerance, part):
        raise ExportError(
            f"{label} answers {expected[miss]:.7g}, but as ONNX, in a batch of {len(expected)}, "
            f"{served[miss]:.7g}. A row's answer must not depend on the other rows, on chance, or "
            "on a precision other than float32: remove such steps, and scale large inputs before "
            "the first layer."
        )
    return float(_differences(served, expected).max())


def _frozen(label: str, rows: int, reason: str) -> ExportError:
    return ExportError(
        f"{label} fails as ONNX on {rows} rows ({reason.rstrip('.')}): its batch axis is frozen. "
        "In forward, write x.shape[0] for len(x); trace or export it with a dynamic batch."
    )
