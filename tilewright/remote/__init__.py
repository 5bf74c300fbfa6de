"""The HTTP client of a service."""
