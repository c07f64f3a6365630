"""The product of a sparse and a dense matrix, in panels of columns."""

import numpy as np
from scipy.sparse import csr_array

from tagspark.jit import kernel

PANEL_WIDTH = 64
"""So many columns of the dense matrix stay in the processor's cache."""


def multiply_sparse(matrix: csr_array, dense: np.ndarray) -> np.ndarray:
    """Return `matrix @ dense` in float32."""
    product = np.empty((matrix.shape[0], dense.shape[1]), np.float32)
    arrays = get_arrays(matrix)
    for start in range(0, dense.shape[1], PANEL_WIDTH):
        panel = np.array(dense[:, start : start + PANEL_WIDTH], np.float32, order="C")
        add_product(*arrays, panel, total := np.zeros((len(product), panel.shape[1]), np.float32))
        product[:, start : start + PANEL_WIDTH] = total
    return product


def get_arrays(matrix: csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the first arguments of `add_product`. Unsigned indices spare Numba a check for negative ones."""
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), matrix.data.astype(np.float32)


@kernel
def add_product(
    indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, panel: np.ndarray, total: np.ndarray
) -> None:
    """Add the product of a CSR matrix and `panel` to `total`, four entries of a row at a time."""
    for row in range(len(total)):
        start, stop = indptr[row], indptr[row + 1]
        remainder = stop - (stop - start) % 4
        for entry in range(start, remainder, 4):
            i, j, k, m = indices[entry], indices[entry + 1], indices[entry + 2], indices[entry + 3]
            a, b, c, d = values[entry], values[entry + 1], values[entry + 2], values[entry + 3]
            for column in range(panel.shape[1]):
                total[row, column] += (
                    a * panel[i, column] + b * panel[j, column] + c * panel[k, column] + d * panel[m, column]
                )
        for entry in range(remainder, stop):
            i, a = indices[entry], values[entry]
            for column in range(panel.shape[1]):
                total[row, column] += a * panel[i, column]
