"""Accepts, schedules and executes jobs."""
