"""Analyses and rewrites of Python syntax trees, before interpretation."""
