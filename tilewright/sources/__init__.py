"""Converts a function or a file, with its dependencies, into the source text of a request."""
