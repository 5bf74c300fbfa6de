"""Names the arrays of several examples within one `.npz` file."""


def format_example_prefix(index: int) -> str:
    """Return the prefix of the names of the example at `index`: none for the first, then `1/`."""
    return f"{index}/" if index else ""
