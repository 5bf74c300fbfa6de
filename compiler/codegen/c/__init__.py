"""Prints lowered programs as C with GCC vector types and OpenMP."""
