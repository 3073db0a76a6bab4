"""Tries converted members on the values that they take beside a picture or a sequence."""

from functools import partial

import numpy as np

from demur.arrays import Floats
from demur.bundle.schema import Schema
from demur.core.batch import Batch
from demur.inputs.kind import InputKind
from demur_export.checks.missing_values import check_gaps_beside
from demur_export.conversion.graphs import Conversion, Original
from demur_export.conversion.id_ranges import find_whole_numbers, with_id_ranges
from demur_export.schema.training_data import TrainingData


def checked_values(conversion: Conversion, kind: InputKind, data: TrainingData) -> Schema:
    """Refuses members that mishandle the values' gaps, and adds the range of any ids."""
    table = kind.parts[0].schema
    valid_row = table.filled(data.rows[:1, : table.width])[0, : table.width]
    if columns := table.imputed_columns:
        with_gaps = np.tile(valid_row, (len(columns), 1))
        with_gaps[range(len(columns)), columns] = np.nan
        rows = beside_first_row(kind, data.batch, with_gaps)
        check_gaps_beside(conversion, kind, rows, data.source.name)

    def answers(original: Original, values: Floats) -> Floats:
        return original.answers_to(kind, beside_first_row(kind, data.batch, values))

    members = [partial(answers, original) for original in conversion.originals]
    return with_id_ranges(kind.schema, find_whole_numbers(table, members, valid_row))


def beside_first_row(kind: InputKind, batch: Batch, values: Floats) -> Batch:
    """Puts each flat row of `values` beside the picture or the sequence of a batch's first row."""
    _, main = kind.split(batch.take([0] * len(values)))
    return kind.merge([kind.parts[0].from_flat(values), main])
