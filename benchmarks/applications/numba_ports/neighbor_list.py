"""Edit: the stable sort is named `mergesort`."""

import numba
import numpy as np


@numba.njit
def kernel(positions, box_length, cutoff):
    cell_count = int(box_length / cutoff)
    cells = (positions * (cell_count / box_length)).astype(np.int64)
    keys = cells[:, 0] * cell_count + cells[:, 1]
    order = np.argsort(keys, kind="mergesort")
    offsets = np.zeros(cell_count * cell_count + 1, np.int64)
    offsets[1:] = np.cumsum(np.bincount(keys, minlength=cell_count * cell_count))
    pairs = []
    for i in range(len(positions)):
        for row_shift in (-1, 0, 1):
            for column_shift in (-1, 0, 1):
                row, column = (cells[i, 0] + row_shift) % cell_count, (cells[i, 1] + column_shift) % cell_count
                key = row * cell_count + column
                for j in order[offsets[key] : offsets[key + 1]]:
                    delta = positions[j] - positions[i]
                    delta -= box_length * np.rint(delta / box_length)
                    if i < j and delta @ delta < cutoff * cutoff:
                        pairs.append((i, j))
    return np.array(pairs)
