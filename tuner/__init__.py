"""The tuning service's core: job scheduling, search, final selection and recipe lookup."""
