"""Runs one job's search: proposes trials, executes them and selects the winner."""
