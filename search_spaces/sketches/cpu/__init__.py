"""The sketches for CPUs."""
