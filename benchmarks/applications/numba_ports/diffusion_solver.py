"""Edit: the methods are one function of the attributes."""

import numba
import numpy as np


@numba.njit
def advance_field(field, rate, step_count, tolerance, max_step_count):
    change = np.inf
    while change > tolerance and step_count < max_step_count:
        interior = field[1:-1, 1:-1]
        update = rate * (field[2:, 1:-1] + field[:-2, 1:-1] + field[1:-1, 2:] + field[1:-1, :-2] - 4 * interior)
        interior += update
        change = np.abs(update).max()
        step_count += 1
    return change, step_count


def kernel(solver, tolerance, max_step_count):
    change, solver.step_count = advance_field(solver.field, solver.rate, solver.step_count, tolerance, max_step_count)
    return change
