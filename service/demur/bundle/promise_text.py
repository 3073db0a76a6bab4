"""A promise in words."""

from collections.abc import Mapping
from typing import Any


def promise_text(promise: Mapping[str, Any]) -> str:
    tolerance = " / ".join(f"{value:g}" for value in promise["tolerance"] or ())
    error = f"are off by more than {tolerance}" if tolerance else "have a wrong label"
    misses = "".join(
        f", and at most {100 * limit:g}% of true {name} rows are traded under a wrong label"
        for name, limit in promise["max_miss"].items()
    )
    caveat = " This is unproven: rows that trained the model were among those that tested it."
    where = f", in every subgroup by {promise['by']}" if promise["by"] else ""
    return (
        f"With {100 * promise['confidence']:g}% confidence, at most "
        f"{100 * promise['max_error']:g}% of trades {error}{misses}{where}."
    ) + (caveat if promise["on_training_rows"] else "")
