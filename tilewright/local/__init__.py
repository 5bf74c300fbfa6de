"""The data directory, its caches, and the service that starts on demand."""
