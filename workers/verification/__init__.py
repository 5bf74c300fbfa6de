"""Checks a candidate's results against the reference."""
