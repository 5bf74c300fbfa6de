"""Chooses the small run-time sizes at which a candidate's remainder code is verified."""

from collections.abc import Sequence
from random import Random

from compiler.analysis.size_binding import accepts_sizes
from compiler.ir.affine import SizeSymbol
from compiler.ir.nodes import RuntimeSizes

# Offsets from the lower bound: none, below a vector, below a tile, and a tile with a remainder.
# They are even, so that sizes with the usual lower bound of 1 are odd.
_OFFSET_CHOICES = ((0,), (2, 4, 6), (0, 8, 12, 18), (32, 36, 66))
_MAX_ATTEMPTS = 64


def choose_small_sizes(
    sizes: RuntimeSizes, examples: Sequence[Sequence[int]]
) -> list[tuple[int, ...]]:
    """Return a few values of `sizes` that it accepts, and that are not among `examples`.

    No size exceeds both its hint and its examples, which limits the cost of a run.
    """
    rng = Random(0)
    limits = [
        max(abs(symbol.hint), *(abs(example[symbol.index]) for example in examples))
        for symbol in sizes.symbols
    ]
    chosen = dict.fromkeys(map(tuple, examples))
    example_count = len(chosen)
    for offsets in _OFFSET_CHOICES if limits else ():
        for attempt in range(_MAX_ATTEMPTS):
            # Later attempts vary more, for conditions such as `size0 > size1` or an even size.
            values = tuple(
                _compute_size(symbol, rng.choice(offsets) + rng.randint(0, attempt // 4), limit)
                for symbol, limit in zip(sizes.symbols, limits, strict=True)
            )
            if accepts_sizes(sizes, values):
                chosen[values] = None
                break
    return list(chosen)[example_count:]


def _compute_size(symbol: SizeSymbol, offset: int, limit: int) -> int:
    """Return the value at `offset` from the bound nearer to 0, with a magnitude up to `limit`."""
    if symbol.upper_bound < 0:
        return max(-limit, symbol.upper_bound - offset)
    return min(limit, symbol.lower_bound + offset)
