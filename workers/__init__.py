"""Builds, verifies and times candidates. Only the Ray backend depends on Ray."""
