"""Normalisation passes that remove temporaries, dead stores and redundant checks."""
