"""Generates the source files of an export, which runs a kernel without Tilewright."""
