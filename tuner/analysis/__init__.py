"""Analyses a request's kernel in a resource-limited subprocess."""
