"""The column in which an export marks the labels that may teach a model, but never test one."""

from collections import Counter
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from demur.core.names import loose
from demur.files.array_files import Tensors
from demur.files.tables import Table

COLUMN = "demur_label_source"
VERDICT_VALUE = "verdict_value"  # where the whole export has reviewers' answers


class LabelSource(StrEnum):
    """Where a row's label came from."""

    OUTCOME = "outcome"
    BIASED_OUTCOME = "biased-outcome"  # of a journal in which the model's answers picked them
    SIFTED_OUTCOME = "sifted-outcome"  # of an export that left out a spell of novel rows
    VERDICT = "verdict"


class MarkedRows(NamedTuple):
    """How many of a file's rows are marked as no fair test."""

    biased: int
    sifted: int
    verdicts: int


def marking_columns(names: Iterable[str]) -> list[str]:
    """Finds the column among some names, however a spreadsheet has spelled it since."""
    return [name for name in names if loose(name) == loose(COLUMN)]


def count_marks(source: Table | Tensors) -> MarkedRows:
    """Counts the marks. A row with none was added since, and an unknown one counts as a verdict."""
    marks = Counter[str]()
    for column in marking_columns(source.columns):
        for chunk in source.chunks([], [column]):
            marks.update(loose(cell) for cell in chunk.texts[column] if cell)
    biased = marks[loose(LabelSource.BIASED_OUTCOME)]
    sifted = marks[loose(LabelSource.SIFTED_OUTCOME)]
    verdicts = marks.total() - biased - sifted - marks[LabelSource.OUTCOME]
    return MarkedRows(biased=biased, sifted=sifted, verdicts=verdicts)
