"""Loads a compiled kernel into the caller's process and passes its arguments."""
