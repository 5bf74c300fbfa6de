"""Translates Python source to the IR by abstract interpretation of its syntax tree."""
