"""Compares Tilewright with NumPy, Numba, DaCe and JAX, on the same kernel files."""
