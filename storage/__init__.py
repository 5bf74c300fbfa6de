"""Persistence: kernels, targets, jobs, trials and recipes in SQL, and uploads on disk."""
