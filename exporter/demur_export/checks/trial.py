"""Tries converted members on rows, and puts their answers through every check."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from demur.arrays import Floats
from demur.bundle.heads import Head
from demur.bundle.schema import Schema
from demur_export.checks import head_checks, own_labels, precision, records, spread, verify
from demur_export.conversion.graphs import Conversion
from demur_export.schema import samples


@dataclass(frozen=True)
class Trial:
    conversion: Conversion
    rows: Floats
    answers: Floats  # of the originals: (members, rows, values)
    error: float  # the graphs' largest difference from those

    def verify_saved(self, directory: Path) -> None:
        verify.verify_saved(directory, self.conversion.originals, self.rows, self.answers)


def try_members(
    conversion: Conversion, head: Head, schema: Schema, data: Floats | None, separate: bool = False
) -> Trial:
    """Raises unless the members make an honest ensemble, and their graphs answer as they do."""
    originals, rows, real = conversion.originals, samples.trial(schema, data), data is not None
    filled = schema.filled(rows)
    answers = np.array([original(filled) for original in originals])
    head_checks.check_head(head, conversion, answers, real)
    if head.classifies:
        own_labels.check_labels(head, conversion, filled, answers)
    records.check_no_records(conversion, data)
    precision.check_inputs(schema, originals, rows, answers, real)
    precision.check_outputs(head, answers, real)
    rest = None if data is None else map(schema.filled, samples.batches(schema, data))
    spread.check_spread(head, conversion, answers, rest, separate)
    return Trial(conversion, rows, answers, verify.verify_graphs(conversion, schema, rows, answers))
