"""Detects a worker's CPU and GPU, and measures their peak performance."""
