"""Benchmarks of the service, over the loopback interface."""
