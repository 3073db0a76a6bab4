"""Products that stay on the caller's thread.

Past a size, numpy's BLAS wakes its own threads, which then spin and take cores from the members.
"""

import numpy as np

from demur.arrays import Floats

# The most multiplications that BLAS does without its threads, in a matrix and in a dot product.
_UNTHREADED = 2**18
_UNTHREADED_DOT = 10_000


def sum_of_squares(rows: Floats) -> float:
    small = rows.size <= _UNTHREADED_DOT
    return float(np.vdot(rows, rows) if small else np.einsum("ij,ij->", rows, rows))


def product(rows: Floats, matrix: Floats) -> Floats:
    """Returns `rows @ matrix`, worked out a few rows at a time."""
    step = max(_UNTHREADED // max(matrix.size, 1), 1)
    if len(rows) <= step:
        return rows @ matrix
    result = np.empty((len(rows), matrix.shape[1]))
    for start in range(0, len(rows), step):
        np.matmul(rows[start : start + step], matrix, out=result[start : start + step])
    return result
