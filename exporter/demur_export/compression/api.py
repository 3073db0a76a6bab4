"""Reads the options and the rows of a compression."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from demur.bundle import repository
from demur.core.batch import Batch
from demur.engine.choices import EngineOptions, Provider
from demur.errors import CompressionError, listed, quoted
from demur.files.labelled import read_unlabelled
from demur.files.options import names
from demur.files.sequences import LongForm
from demur.files.sources import open_rows, thin_out
from demur.pipeline.ensemble import Ensemble
from demur.signals.novelty import Novelty
from demur_export.members.opening import require_torch

_LEAST_AGREEMENT = 0.9
_MOST_DECODED_VALUES = 2**27

log = logging.getLogger(__name__)


def compress(
    path: str | os.PathLike[str],
    data: Any,
    *,
    agreement: float = 0.99,
    way: str | Sequence[str] | None = None,
    provider: str = "auto",
    seed: int = 0,
    sequence_column: str | None = None,
    step_column: str | None = None,
    decimal: str | None = None,
) -> Path:
    """Writes a model's next version, in which a quick student answers most of the rows.

    Calibrate that version as you would a new export. What each way gained goes to Python's
    `logging`, at the level INFO.

    Args:
        path: `models/NAME`, which means its highest version, or `models/NAME/VERSION`.
        data: The training rows, as a path, a data frame, or a mapping from names to arrays. They
            need no labels.
        agreement: The least share of rows that must get the members' own decision.
        way: The name of the only way to try, or a list of several. By default all are tried.
        provider: Where the ways are timed: `"auto"`, `"cpu"`, `"cuda"`, `"tensorrt"` or `"webgpu"`.
        seed: Fixes which rows are kept aside, and the student's first weights.
        sequence_column: Of a long table, the column that names each sequence.
        step_column: Of a long table, the column that orders a sequence's steps.
        decimal: The decimal mark of a CSV file, `"."` or `","`, where 1,234 could be read both
            ways.

    Returns:
        The directory of the new version.

    Raises:
        DemurError: An option or the data can't be used, or no way gains anything. Nothing is
            written then.
    """
    require_torch("Compression needs")
    # These import torch.
    from demur_export.compression import job
    from demur_export.compression.ways import WAYS

    ways = names(way) or list(WAYS)
    if unknown := [name for name in ways if name not in WAYS]:
        raise CompressionError(
            f"`way=` has {quoted(unknown[0])}. Give any of {listed(list(WAYS))}."
        )
    if not _LEAST_AGREEMENT <= agreement < 1:
        raise CompressionError(
            f"`agreement=` is {agreement:g}. Give a share from {_LEAST_AGREEMENT:g} to below 1."
        )
    if provider not in list(Provider):
        raise CompressionError(
            f"`provider=` is {quoted(provider)}. Give one of {', '.join(Provider)}."
        )
    if seed < 0:
        raise CompressionError(f"`seed=` is {seed}. Give a whole number, 0 or above.")
    old = Ensemble(repository.highest(Path(path)), EngineOptions(Provider(provider)))
    if Novelty.name not in old.signals:
        raise CompressionError(
            "This version can't tell a strange row from a usual one, so a student might vouch for "
            "it. Export the members again with `data=`."
        )
    rows = _read(data, old, LongForm(sequence_column, step_column), decimal)
    if rows.row_count < job.FEWEST_ROWS:
        raise CompressionError(
            f"Compression needs at least {job.FEWEST_ROWS} rows, and there are {rows.row_count}. "
            "Give the rows that the members were trained on."
        )
    in_order = [name for name in WAYS if name in ways]
    return job.run(old, rows, job.Request(ways=in_order, agreement=agreement, seed=seed))


def _read(data: Any, old: Ensemble, long_form: LongForm, decimal: str | None) -> Batch:
    manifest = old.manifest
    source = open_rows(data, manifest.input_schema, (), decimal, long_form)
    thin_out(source, old.input, _MOST_DECODED_VALUES)
    rows, _ = read_unlabelled(source, manifest, ignore=manifest.targets)
    return rows
