"""The resource-limited child process in which candidates run."""
