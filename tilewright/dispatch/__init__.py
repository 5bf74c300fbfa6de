"""Selects the compiled variant for a call's arguments and captured values."""
