"""Benchmarks of recipe quality against search time. Run nothing else meanwhile."""
