"""The checks and timings that need a real GPU."""
