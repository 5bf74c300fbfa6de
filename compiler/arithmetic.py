"""Integer division that rounds up."""


def ceil_div(numerator: int, divisor: int) -> int:
    return -(-numerator // divisor)


def round_up(value: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is at least `value`."""
    return ceil_div(value, multiple) * multiple
