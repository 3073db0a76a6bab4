"""Products that stay on the caller's thread.

Past a size, numpy's BLAS wakes its own threads, which then spin and take cores from the members.
"""

import numpy as np

from demur.arrays import Floats

# The most multiplications that BLAS does without its threads.
_UNTHREADED = 2**18


def product(rows: Floats, matrix: Floats) -> Floats:
    """Returns `rows @ matrix`, worked out a few rows at a time."""
    step = max(_UNTHREADED // max(matrix.size, 1), 1)
    if len(rows) <= step:
        return rows @ matrix
    result = np.empty((len(rows), matrix.shape[1]))
    for start in range(0, len(rows), step):
        np.matmul(rows[start : start + step], matrix, out=result[start : start + step])
    return result
