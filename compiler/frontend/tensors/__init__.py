"""Lazy arrays and scalars with NumPy's semantics, and the builder that emits their IR."""
