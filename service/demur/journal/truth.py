"""Reads what a row turned out to be, as a caller or a reviewer gives it."""

import sys
from typing import Any

from demur.bundle.manifest import Manifest
from demur.errors import DataError, RequestError, listed, quoted
from demur.files.classes import class_positions
from demur.journal.feedback.watch import Truth


def read(manifest: Manifest, value: Any) -> Truth:
    if manifest.classes:
        return _class(manifest, value)
    targets = list(manifest.targets)
    if isinstance(value, dict) and value.keys() == set(targets):
        value = [value[target] for target in targets]
    numbers = value if isinstance(value, list) else [value]
    if len(numbers) != len(targets) or not all(map(_is_number, numbers)):
        wanted = "a number" if len(targets) == 1 else f"a number for each of {listed(targets)}"
        raise RequestError(f"The value must be {wanted}, not {quoted(value)}.")
    return [float(number) + 0.0 for number in numbers]  # so that -0.0 repeats 0.0


def shown(truth: Truth) -> Any:
    """In the form of a prediction's `label` or `mean`."""
    return truth[0] if isinstance(truth, list) and len(truth) == 1 else truth


def _class(manifest: Manifest, value: Any) -> str:
    classes = manifest.classes or ()
    try:
        if isinstance(value, str | int | float):
            # One value can't show which way a caller counts, and an outcome is final.
            return classes[class_positions([str(value)], classes, by_order=False)[str(value)]]
    except DataError:
        pass
    raise RequestError(f"The value must be one of {listed(classes)}, not {quoted(value)}.")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max
