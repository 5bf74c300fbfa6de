"""Prints fixed-width vector code with GCC vector types."""
