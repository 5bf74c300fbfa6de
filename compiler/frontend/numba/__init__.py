"""Numba's typing and error model, for the functions that `numba.njit` decorates."""
