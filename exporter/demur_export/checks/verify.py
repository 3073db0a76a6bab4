"""Checks that graphs and saved bundles answer as the original members do, in float32."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from demur.arrays import Array, Floats
from demur.bundle.schema import Schema
from demur.core.batch import Batch
from demur.engine.choices import EngineOptions, Fanout, Provider
from demur.engine.fusion import CannotFuseError
from demur.engine.graphs import input_name
from demur.engine.providers import open_session
from demur.engine.runtime import ort
from demur.errors import BundleError, ExportError, ProviderError, cause, quoted
from demur.heads.head import HeadType
from demur.inputs.kind import InputKind
from demur.pipeline.ensemble import Ensemble
from demur_export.conversion.graphs import Conversion, Original
from demur_export.schema import samples

# The example's size isn't among these, since a frozen axis passes at that one.
_BATCH_SIZES = (1, 2, 7)
_ABSOLUTE = 1e-6


_WHOLE = 2**24  # past this, float32 skips whole numbers
_COARSE = 0.1  # of a column's standard deviation
_OFFSET = "Subtract a fixed offset from it, both in training and in requests."


log = logging.getLogger(__name__)


class TriedRows(NamedTuple):
    """Rows on which the members are checked, with what the originals answer."""

    batch: Batch
    answers: Floats  # (members, rows, values)

    @classmethod
    def of(cls, originals: Sequence[Original], kind: InputKind, batch: Batch) -> "TriedRows":
        return cls(batch, np.array([original.answers_to(kind, batch) for original in originals]))


def load_graph(graph: bytes, label: str) -> ort.InferenceSession:
    """Opens a converted member on the CPU."""
    try:
        return open_session(graph, Provider.CPU)
    except ProviderError as error:
        raise ExportError(
            f"onnxruntime can't load {label} once converted: "
            f"{cause(error.__cause__ or error, 200)} Use standard layers, in float32."
        ) from error


def run_graph(session: ort.InferenceSession, tensors: Sequence[Array]) -> Array:
    """Runs a converted member on a bundle's tensors."""
    served: Array
    (served,) = session.run(
        None, {input_name(index): tensor for index, tensor in enumerate(tensors)}
    )
    return served


def verify_graphs(conversion: Conversion, kind: InputKind, tried: TriedRows) -> float:
    """Tries each member alone, so that a fault has a name. Returns the largest difference."""
    places = np.arange(tried.batch.row_count)
    largest = 0.0
    for graph, original, answers in zip(
        conversion.graphs, conversion.originals, tried.answers, strict=True
    ):
        session = load_graph(graph, original.label)
        for part in _batches(tried.batch.row_count):
            for run in kind.runs(tried.batch.take(part)):
                rows = places[part][run.places]
                try:
                    served = run_graph(session, run.tensors)
                except Exception as error:
                    raise _frozen(original.label, len(rows), cause(error, 160)) from error
                largest = max(largest, _difference(original, served, answers, rows))
    return largest


def verify_saved(
    directory: Path, originals: Sequence[Original], tried: Sequence[TriedRows]
) -> None:
    """Runs a saved bundle as the service will, both fused and on threads."""
    for fanout in (Fanout.THREADS, Fanout.FUSED):
        try:
            ensemble = Ensemble(directory, EngineOptions(Provider.CPU, fanout))
        except CannotFuseError:
            continue
        except ProviderError as error:
            raise ExportError(f"The saved members don't load. {error}") from error
        except BundleError as error:
            raise ExportError(f"The saved members don't repeat their answers. {error}") from error
        for batch, expected in tried:
            for part in _batches(batch.row_count):
                served = ensemble.heads(ensemble.outputs(batch.take(part)))
                for original, of_member, answers in zip(originals, served, expected, strict=True):
                    _difference(original, of_member, answers, part)


@np.errstate(all="ignore")
def worst_miss(
    served: Array, expected: Floats, tolerance: float, part: slice | Array = slice(None)
) -> tuple[np.intp, ...] | None:
    """Finds the place in `served` that is furthest out of bounds, or None if all are within.

    `served` holds the answers to `part` of the rows that `expected` covers.
    """
    sizes = np.where(np.isfinite(expected), abs(expected), 0).max(axis=0)
    # Rounding in a shared layer reaches every output, so a small one gets some of the largest's.
    allowed = tolerance * np.maximum(sizes, min(sizes.max(), 1.0) / 10) + _ABSOLUTE * sizes.max()
    differences = _differences(served, expected[part])
    excess = np.where(differences <= allowed, 0, np.nan_to_num(differences / allowed, nan=np.inf))
    return np.unravel_index(excess.argmax(), served.shape) if excess.any() else None


def _batches(rows: int) -> list[slice]:
    return [*samples.batch_slices(rows), *(slice(-size, None) for size in _BATCH_SIZES)]


@np.errstate(all="ignore")
def _differences(served: Array, expected: Floats) -> Floats:
    return np.where(~np.isfinite(served) & ~np.isfinite(expected), 0, abs(served - expected))


def _difference(
    original: Original, served: Array, all_expected: Floats, part: slice | Array
) -> float:
    """Returns the largest difference from the original, and refuses one beyond its tolerance."""
    label = original.label
    expected = all_expected[part]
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


def check_input_precision(
    schema: Schema,
    originals: Sequence[Original],
    rows: Floats,
    answers: Floats,
    rows_are_real: bool,
) -> None:
    """Refuses or warns where rounding the inputs to float32 loses what the members tell apart.

    `answers` are those of the originals to `rows`.
    """
    rounded = _as_served(schema, rows)
    shares = _lost_shares(rows, rounded)
    for original, expected in zip(originals, answers, strict=True):
        if not original.takes_float64:
            continue
        served = original(schema.filled(rounded))
        if miss := worst_miss(served, expected, original.tolerance):
            raise ExportError(
                f"{original.label} answers {expected[miss]:.9g} in float64, but {served[miss]:.9g} "
                "once its inputs are rounded to the float32 precision of a bundle. "
                f"{quoted(schema.column_name(int(shares.argmax())))} loses most. {_OFFSET}"
            )
    if not rows_are_real:
        return
    takes_float64 = any(original.takes_float64 for original in originals)
    skipped = (abs(rows) > _WHOLE) & (rows != rounded) & takes_float64
    for column in np.flatnonzero((shares > _COARSE) | skipped.any(axis=0))[:3].tolist():
        log.warning(
            "%s changes by up to %.3g when it is rounded to the float32 precision of a bundle. %s",
            quoted(schema.column_name(column)),
            np.nanmax(abs(rows - rounded)[:, column]),
            _OFFSET,
        )


def check_output_precision(head: HeadType, answers: Floats, rows_are_real: bool) -> None:
    """Refuses answers that vary too little for float32. They are (members, rows, values)."""
    means = answers.reshape(-1, answers.shape[2])[:, : answers.shape[2] // len(head.parts)]
    shares = _lost_shares(means, _rounded(means))
    if shares.max() > head.coarsest_rounding:
        fix = "Train them on the target less a fixed offset"
        if not rows_are_real:
            fix += ", or give `data=`, so that they are tried on real rows"
        raise ExportError(
            f"The members' answers near {np.nanmedian(means[:, shares.argmax()]):.9g} differ by "
            f"too little for the float32 precision of a bundle. {fix}."
        )


def _as_served(schema: Schema, rows: Floats) -> Floats:
    whole = np.repeat(
        [item.dtype == "int64" for item in schema.inputs], [item.size for item in schema.inputs]
    )
    return np.where(whole, rows, _rounded(rows))


@np.errstate(all="ignore")
def _rounded(values: Floats) -> Floats:
    return values.astype(np.float32).astype(np.float64)


@np.errstate(all="ignore")
def _lost_shares(values: Floats, rounded: Floats) -> Floats:
    """Returns each column's largest rounding over its standard deviation, or 0 for a constant."""
    known = np.ma.masked_where(~np.isfinite(rounded), values)
    spread = known.std(axis=0)
    varies = spread > 1e-13 * abs(known).max(axis=0)
    shares: Floats = (varies * abs(known - rounded).max(axis=0) / spread).filled(0)
    return shares
