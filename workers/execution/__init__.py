"""Loads a compiled kernel, allocates its guarded arrays and times its calls."""
