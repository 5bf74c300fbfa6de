"""Builds the local and shared-memory copies that storage steps request."""
