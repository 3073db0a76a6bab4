"""Tries converted members on rows, and puts their answers through every check."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, combinations
from pathlib import Path

import numpy as np

from demur.arrays import Floats, Ints
from demur.bundle.schema import Schema
from demur.core.batch import Batch
from demur.core.maths.folds import scoring_sample, shuffled
from demur.errors import ExportError
from demur.heads.head import HeadType
from demur.inputs import input_of
from demur.inputs.kind import InputKind
from demur_export.checks import head_checks, stored_rows, verify
from demur_export.checks.any_length import check_any_length
from demur_export.checks.verify import TriedRows
from demur_export.conversion.graphs import Conversion
from demur_export.schema import samples
from demur_export.schema.varied_rows import VariedRows, affordable

_ROUNDING = 2 * float(np.finfo(np.float32).eps)
_MOST_VARIED_ROWS = 4000


log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trial:
    """Converted members that have passed the checks, with the rows that they were tried on."""

    conversion: Conversion
    tried: Sequence[TriedRows]
    error: float  # the graphs' largest difference from the originals

    def verify_saved(self, directory: Path) -> None:
        """Runs the bundle saved in `directory` against the original members."""
        verify.verify_saved(directory, self.conversion.originals, self.tried)

    def scored_places(self, batch: Batch, flat: Floats) -> Ints:
        """Picks as many of these rows as are worth running through the members, in order."""
        return scoring_sample(flat)


@dataclass(frozen=True)
class VariedTrial(Trial):
    """The same for rows that vary in size, whose cost goes by their steps."""

    kind: InputKind

    def scored_places(self, batch: Batch, flat: Floats) -> Ints:
        return np.sort(affordable(self.kind, batch, shuffled(batch.row_count, _MOST_VARIED_ROWS)))


def try_members(
    conversion: Conversion,
    head: HeadType,
    schema: Schema,
    data: Floats | None,
    separate: bool = False,
) -> Trial:
    """Raises unless the members make an honest ensemble, and their graphs answer as they do."""
    originals = conversion.originals
    rows = samples.trial_rows(schema, data)
    rows_are_real = data is not None
    filled = schema.filled(rows)
    answers = np.array([original(filled) for original in originals])
    head_checks.check_head(head, conversion, answers, rows_are_real)
    head_checks.check_labels(head, conversion, filled, answers)
    stored_rows.check_no_stored_rows(conversion, data)
    verify.check_input_precision(schema, originals, rows, answers, rows_are_real)
    verify.check_output_precision(head, answers, rows_are_real)
    kind = input_of(schema)
    rest = None if data is None else map(kind.from_flat, samples.batches(schema, data))
    check_spread(head, conversion, kind, answers, rest, separate)
    tried = TriedRows(kind.from_flat(rows), answers)
    return Trial(conversion, [tried], error=verify.verify_graphs(conversion, kind, tried))


def try_on_varied_rows(
    conversion: Conversion, head: HeadType, rows: VariedRows, separate: bool
) -> Trial:
    """Does the same where rows vary in size. The originals answer each row alone."""
    kind = rows.kind
    # Apart, since a huge answer to the longest row would loosen the tolerance for real ones.
    batches = filter(None, [rows.real, rows.extremes])
    tried = [TriedRows.of(conversion.originals, kind, batch) for batch in batches]
    answers = tried[0].answers
    rows_are_real = rows.real is not None
    head_checks.check_head(head, conversion, answers, rows_are_real)
    stored_rows.check_no_stored_rows(conversion, data=None)
    verify.check_output_precision(head, answers, rows_are_real)
    check_spread(head, conversion, kind, answers, () if rows_are_real else None, separate)
    for some in tried:
        check_any_length(conversion, kind, some)
    error = max(verify.verify_graphs(conversion, kind, some) for some in tried)
    return VariedTrial(conversion=conversion, tried=tried, error=error, kind=kind)


def check_spread(
    head: HeadType,
    conversion: Conversion,
    kind: InputKind,
    answers: Floats,
    data: Iterable[Batch] | None,
    separate: bool,
) -> None:
    """Refuses an ensemble whose members never disagree, or that has one member twice.

    Members with the same `answers` may differ on rare rows, so those go on through `data`.
    `separate` members were each given as such, and not made from one network.
    """
    originals = conversion.originals
    pairs = combinations(range(len(originals)), 2)
    twins = [(a, b) for a, b in pairs if _alike(head, answers[a], answers[b])]
    for batch in data or ():
        if not twins:
            break
        more = {index: originals[index].answers_to(kind, batch) for index in set(chain(*twins))}
        twins = [(a, b) for a, b in twins if _alike(head, more[a], more[b])]
    if sum(first == 0 for first, _ in twins) == len(originals) - 1:
        real_rows = " If they differ on real rows, give `data=`." if data is None else ""
        raise ExportError(
            "The members have no spread: they all give the same answers, so disagreement would "
            f"always be 0. Train each from its own seed, and name different checkpoints.{real_rows}"
        )
    for first, second in twins:
        if separate and conversion.graphs[first] == conversion.graphs[second]:
            raise ExportError(
                f"{originals[first].label} and {originals[second].label} are the same member, "
                "which would understate disagreement. Give it only once."
            )
    if twins:
        log.warning(
            "%s and %s give the same answers to these rows, so they add little to each other.",
            *(originals[index].label for index in twins[0]),
        )


@np.errstate(all="ignore")
def _alike(head: HeadType, first: Floats, second: Floats) -> bool:
    """Tells whether two members' answers differ by no more than rounding."""
    values, size = head.comparable(np.array([first, second]))
    return not (abs(values[0] - values[1]) > _ROUNDING * size).any()
