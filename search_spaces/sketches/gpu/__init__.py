"""Sketches for a GPU. Each one schedules a nest that becomes one kernel launch."""
