"""Looks up stored recipes, and builds and exports their code."""
