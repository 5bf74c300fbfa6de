"""The abstract interpreter that walks a kernel's syntax tree."""
