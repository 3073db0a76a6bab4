"""Products that stay on the caller's thread.

Past a size, numpy's BLAS wakes its own threads, which then spin and take cores from the members.
"""

import numpy as np

from demur.arrays import Floats

_UNTHREADED, _UNTHREADED_DOT = 2**18, 10_000  # multiplications


def sum_of_squares(rows: Floats) -> float:
    small = rows.size <= _UNTHREADED_DOT
    return float(np.vdot(rows, rows) if small else np.einsum("ij,ij->", rows, rows))


def product(rows: Floats, matrix: Floats) -> Floats:
    step = max(_UNTHREADED // max(matrix.size, 1), 1)
    if len(rows) <= step:
        return rows @ matrix
    found = np.empty((len(rows), matrix.shape[1]))
    for at in range(0, len(rows), step):
        np.matmul(rows[at : at + step], matrix, out=found[at : at + step])
    return found
