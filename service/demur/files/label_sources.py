"""The column in which an export marks the labels that may teach a model, but never test one."""

from collections.abc import Iterable
from enum import StrEnum

from demur.core.names import loose

COLUMN = "demur_label_source"


class LabelSource(StrEnum):
    """Where a row's label came from."""

    OUTCOME = "outcome"
    BIASED_OUTCOME = "biased-outcome"  # of a journal in which the model's answers picked them
    VERDICT = "verdict"


def marking_columns(names: Iterable[str]) -> list[str]:
    """Finds the column among some names, however a spreadsheet has spelled it since."""
    return [name for name in names if loose(name) == loose(COLUMN)]
