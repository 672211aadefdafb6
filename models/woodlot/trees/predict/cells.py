"""What the traversal algorithms read: feature values in place, in either order and precision.

Numba would compile a kernel for each layout and type of array, and a copy in one agreed layout
takes a quarter as long as traversing 100 trees. So kernels get the flat memory and its strides.
"""

from typing import NamedTuple, Self

import numpy as np
from numba import float64, uint64
from numpy.lib.stride_tricks import as_strided

from woodlot.base.arrays import Array, Integers
from woodlot.runtime.jit import inline

_NO_SINGLES, _NO_DOUBLES = (np.frombuffer(b"", kind) for kind in (np.float32, np.float64))


class Cells(NamedTuple):
    """Some columns of a chunk of rows. One of the two read-only arrays is empty."""

    singles: Array
    doubles: Array
    n_rows: int
    row_step: int
    column_starts: Integers

    @classmethod
    def of(cls, values: Array, columns: Integers) -> Self:
        is_readable = values.dtype in (np.float32, np.float64) and values.flags.aligned
        if not is_readable or min(values.strides) < 0:
            values = np.array(values, np.float64)
        (n_rows, width), size = values.shape, values.itemsize
        row_step, column_step = values.strides[0] // size, values.strides[1] // size
        if values.flags.forc:
            flat = values.ravel("K")
            flat.flags.writeable = False
        else:
            length = (n_rows - 1) * row_step + (width - 1) * column_step + 1
            flat = as_strided(values, (length,), (size,), writeable=False)
        singles, doubles = (flat, _NO_DOUBLES) if size == 4 else (_NO_SINGLES, flat)
        return cls(singles, doubles, n_rows, row_step, columns * column_step)


@inline
def read_cell(cells: Cells, row: int, column_start: int) -> float:
    index = uint64(column_start + row * cells.row_step)
    value: float = float64(cells.singles[index]) if len(cells.singles) else cells.doubles[index]
    return value
