"""Sorting networks: fixed sequences of comparisons, which vectorise across a batch of rows."""

from collections.abc import Collection, Sequence
from functools import cache

import numpy as np

from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import create_constant_array
from compiler.frontend.tensors.ufuncs import build_ufunc_expr
from compiler.frontend.tensors.values import View
from compiler.ir.affine import Affine
from compiler.ir.dtypes import FLOATS
from compiler.ir.expressions import build_cast, build_indirect_index, build_python_min_max
from compiler.ir.nodes import Expr


@cache
def list_comparators(length: int) -> tuple[tuple[int, int], ...]:
    """Return Batcher's merge exchange for `length` keys (Knuth, algorithm 5.2.2M).

    Each pair of indices gets the smaller and the larger of its two keys.
    """
    powers = [1 << exponent for exponent in reversed(range(max(0, length - 1).bit_length()))]
    return tuple(
        (index, index + distance)
        for bit in powers
        for distance, remainder in ((bit, 0), *((span - bit, bit) for span in powers if span > bit))
        for index in range(length - distance)
        if index & bit == remainder
    )


def _build_extremum(is_max: bool, first: Expr, second: Expr) -> Expr:
    """Return one output of a comparator. It swaps only unequal keys, so zeros keep their signs."""
    if first.dtype not in FLOATS:
        return build_ufunc_expr("maximum" if is_max else "minimum", first, second)
    return build_python_min_max(is_max, *((second, first) if is_max else (first, second)))


def emit_unrolled_network(keys: Sequence[Expr], ranks: Collection[int]) -> dict[int, Expr]:
    """Return the key of each rank in `ranks`, emitting only the comparisons that they need."""
    live_indices, steps = set(ranks), []
    for pair in reversed(list_comparators(len(keys))):
        if outputs := [index for index in pair if index in live_indices]:
            steps.append((pair, outputs))
            live_indices.update(pair)
    values = list(keys)
    for (low, high), outputs in reversed(steps):
        first, second = values[low], values[high]
        for index in outputs:
            extremum = _build_extremum(index == high, first, second)
            values[index] = get_builder().materialize_expr(extremum)
    return {rank: values[rank] for rank in ranks}


def emit_tabulated_network(keys: View) -> None:
    """Sort each column of `keys` in place, in a loop over a table of pairs."""
    builder, (length, lane_count) = get_builder(), keys.shape
    assert isinstance(length, int)
    table = create_constant_array(np.array(list_comparators(length), np.int32).reshape(-1, 2))
    with builder.enter_loop_nest((table.shape[0], lane_count), ("pair", "lane")) as (pair, lane):
        entries = (table.element((pair, Affine(column))) for column in (0, 1))
        indices = [
            (build_indirect_index(build_cast(entry, "int64"), 0, length - 1), lane)
            for entry in entries
        ]
        first, second = (builder.materialize_expr(keys.element(index)) for index in indices)
        for is_max, index in zip((False, True), indices, strict=True):
            keys.write(index, _build_extremum(is_max, first, second))
