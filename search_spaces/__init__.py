"""Derives a search space of knobs from a program and a target, and maps its points to recipes."""
