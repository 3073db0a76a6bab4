"""Names for the array types in signatures, and the test for one."""

from typing import Any, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]


def is_numbers(values: object) -> TypeGuard[Array]:
    """Tells whether this is a plain numeric array with a row or more.

    A subclass doesn't count, since a masked array may hide gaps.
    """
    if type(values) is not np.ndarray:
        return False
    return values.dtype.kind in "fiu" and values.ndim > 0 and values.size > 0
