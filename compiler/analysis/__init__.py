"""Analyses of the IR. They answer questions about a program and do not schedule it."""
