"""Prints CUDA kernels and the host C code that launches them."""
