"""Prints lowered programs as C or CUDA."""
