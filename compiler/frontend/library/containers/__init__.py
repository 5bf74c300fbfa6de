"""Lists, deques, sets and dicts that a kernel creates and changes."""
