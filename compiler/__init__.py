"""Compiles source text and a recipe to C, without I/O and without executing submitted code."""
