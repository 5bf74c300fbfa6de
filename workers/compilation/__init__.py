"""Compiles generated C and CUDA into shared libraries."""
