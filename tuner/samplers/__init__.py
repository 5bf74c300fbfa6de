"""Optuna samplers, which propose the points of a search space to try."""
