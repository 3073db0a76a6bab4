"""Finds where a bundle's float32 would lose what the members tell apart."""

import logging
from collections.abc import Sequence

import numpy as np

from demur.arrays import Floats
from demur.bundle.heads import Head
from demur.bundle.schema import Schema
from demur.errors import ExportError, quoted
from demur_export.checks.verify import worst_miss
from demur_export.conversion.graphs import Original

_WHOLE = 2**24  # past this, float32 skips whole numbers
_COARSE = 0.1  # of a column's standard deviation
_OFFSET = "Subtract a fixed offset from it, both in training and in requests."

log = logging.getLogger(__name__)


def check_inputs(
    schema: Schema, originals: Sequence[Original], rows: Floats, answers: Floats, real: bool
) -> None:
    """`answers` are those of the originals to `rows`, which are `real` if from --data."""
    rounded = _as_served(schema, rows)
    shares = _lost_shares(rows, rounded)
    doubles = [(it, own) for it, own in zip(originals, answers, strict=True) if it.takes_float64]
    for original, own in doubles:
        served = original(schema.filled(rounded))
        if miss := worst_miss(served, own, original.tolerance):
            raise ExportError(
                f"{original.label} answers {own[miss]:.9g} in float64, but {served[miss]:.9g} "
                "once its inputs are rounded to the float32 precision of a bundle. "
                f"{quoted(schema.column_name(int(shares.argmax())))} loses most. {_OFFSET}"
            )
    if not real:
        return
    skipped = (abs(rows) > _WHOLE) & (rows != rounded) & bool(doubles)
    for column in np.flatnonzero((shares > _COARSE) | skipped.any(axis=0))[:3].tolist():
        log.warning(
            "%s changes by up to %.3g when it is rounded to the float32 precision of a bundle. %s",
            quoted(schema.column_name(column)),
            np.nanmax(abs(rows - rounded)[:, column]),
            _OFFSET,
        )


def check_outputs(head: Head, answers: Floats, real: bool) -> None:
    """`answers` is (members, rows, values)."""
    means = answers.reshape(-1, answers.shape[2])[:, : answers.shape[2] // len(head.parts)]
    shares = _lost_shares(means, _rounded(means))
    if head is not Head.PROBABILITIES and shares.max() > _COARSE:
        fix = "Train them on the target less a fixed offset"
        raise ExportError(
            f"The members' answers near {np.nanmedian(means[:, shares.argmax()]):.9g} differ by "
            "too little for the float32 precision of a bundle. "
            f"{fix}{'' if real else ', or give --data, so that they are tried on real rows'}."
        )


def _as_served(schema: Schema, rows: Floats) -> Floats:
    whole = np.repeat(
        [it.dtype == "int64" for it in schema.inputs], [it.size for it in schema.inputs]
    )
    return np.where(whole, rows, _rounded(rows))


@np.errstate(all="ignore")
def _rounded(values: Floats) -> Floats:
    return values.astype(np.float32).astype(np.float64)


@np.errstate(all="ignore")
def _lost_shares(values: Floats, rounded: Floats) -> Floats:
    """Each column's largest rounding, over its standard deviation. 0 for a constant."""
    known = np.ma.masked_where(~np.isfinite(rounded), values)
    spread = known.std(axis=0)
    varies = spread > 1e-13 * abs(known).max(axis=0)
    shares: Floats = (varies * abs(known - rounded).max(axis=0) / spread).filled(0)
    return shares
