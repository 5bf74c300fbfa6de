"""Loops over the rows of an array, and gives the elements of each row by their rank.

The length of the rows and the size of the batch select a network or NumPy's routine.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from math import prod

import numpy as np

from compiler.frontend.tensors.casts import as_tensor
from compiler.frontend.tensors.index_arithmetic import as_index_expr
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import (
    allocate_array,
    as_view,
    create_filled_array,
    from_sequence,
)
from compiler.frontend.tensors.routine_calls import call_routine
from compiler.frontend.tensors.shapes import build_min, reindex_array
from compiler.frontend.tensors.sorting_networks import emit_tabulated_network, emit_unrolled_network
from compiler.frontend.tensors.ufuncs import build_ufunc_expr, build_where, map_elements
from compiler.frontend.tensors.values import (
    NUMBER_TYPES,
    Subscript,
    Tensor,
    Value,
    View,
    create_scalar,
    get_dtype,
    get_shape,
)
from compiler.ir.affine import Affine, Size, as_size
from compiler.ir.dtypes import COMPLEX, FLOATS, ITEM_SIZES, get_limits
from compiler.ir.expressions import build_cast, build_const, build_indirect_index
from compiler.ir.nodes import Call, Const, Expr, IndexValue
from compiler.ir.operations import Operation

# The longest rows of an unrolled and of a tabulated network, for a few ranks and for all.
_SELECTION_LENGTHS, _SORT_LENGTHS = (32, 128), (16, 64)
# Fewer rows do not repay the compile time of an unrolled network, unless they are this short.
_MIN_UNROLLED_ROW_COUNT, _MAX_COLD_UNROLLED_LENGTH = 256, 4
# A block of a tabulated network has this many bytes of each rank, so that it fits the L1 cache.
_BLOCK_BYTES = 256
_MIN_LANE_COUNT = 8


@dataclass(frozen=True)
class SortedRow:
    """The row at `index` of the batch.

    `take_ranks` returns the elements of the given ranks, which are integers or arrays of them. Call
    it once. A negative rank counts as 0. `nan_tally` is the number of NaNs if they
    are sorted last, and else whether there is one, in which case all ranks give any value.
    """

    index: Subscript
    take_ranks: Callable[[Sequence[Value]], list[Tensor]]
    nan_tally: Expr


@dataclass(frozen=True)
class NetworkRow(SortedRow):
    """A row that a network sorts. In place of `take_ranks`, it can yield each rank and its key."""

    iterate_keys: Callable[[], Iterator[tuple[Affine, Expr]]]


@dataclass(frozen=True)
class _Keys:
    """The sort keys of `rows`. With `sorts_nans_last`, infinity replaces each NaN."""

    rows: Tensor
    sorts_nans_last: bool

    @property
    def dtype(self) -> str:
        return get_dtype(self.rows.scalar_type)

    @property
    def tally_type(self) -> type:
        return np.int64 if self.sorts_nans_last else np.bool_

    @property
    def padding(self) -> Expr:
        return build_const(get_limits(self.dtype)[1], self.dtype)

    def load_key(self, index: Subscript) -> tuple[Expr, Expr]:
        """Return the key at `index`, which may be past the row's end, and its term of the tally."""
        builder, element = get_builder(), self.rows.element(index)
        is_inside = Affine.from_value(self.rows.shape[-1]) - index[-1] - 1
        if not builder.domain.implies(is_inside):
            operands = (IndexValue(is_inside, "bool"), element, self.padding)
            element = Call(Operation.LAZY_SELECT, operands, self.dtype)
        key = builder.materialize_expr(element)
        is_nan = build_ufunc_expr("isnan", key)
        if self.sorts_nans_last and self.dtype in FLOATS:
            key = builder.materialize_expr(build_where(is_nan, self.padding, key))
        return key, build_cast(is_nan, get_dtype(self.tally_type))

    def copy_key(self, index: Subscript, target: View, tally: View) -> None:
        """Store the key at `index` in the 0-d `target`, and update the 0-d `tally`."""
        key, term = self.load_key(index)
        target.write((), key)
        if self.dtype in FLOATS:
            tally.write((), build_ufunc_expr("add", tally.element(()), term))


def enter_sorted_rows(rows: Tensor, sorts_nans_last: bool) -> AbstractContextManager[SortedRow]:
    """Build the body of a loop nest over the real `rows`, which lie along the last axis."""
    keys = _Keys(rows, sorts_nans_last)
    return _find_network(keys, *_SELECTION_LENGTHS) or _enter_routine(keys)


def find_sorting_network(rows: Tensor) -> AbstractContextManager[NetworkRow] | None:
    """Like `enter_sorted_rows` for all ranks, but return None if NumPy's routine is faster."""
    return _find_network(_Keys(rows, True), *_SORT_LENGTHS)


def _find_network(
    keys: _Keys, max_unrolled_length: int, max_tabulated_length: int
) -> AbstractContextManager[NetworkRow] | None:
    builder, rows = get_builder(), keys.rows
    *batch_shape, length = map(builder.get_max_size, rows.shape)
    if get_dtype(rows.scalar_type) in COMPLEX or not isinstance(length, int):
        return None
    counts = [size if isinstance(size, int) else _MIN_UNROLLED_ROW_COUNT for size in batch_shape]
    is_hot = bool(builder.domain.variables) or prod(counts) >= _MIN_UNROLLED_ROW_COUNT
    if length <= (max_unrolled_length if is_hot else _MAX_COLD_UNROLLED_LENGTH):
        return _enter_unrolled_network(keys)
    has_lanes = bool(counts) and counts[-1] >= _MIN_LANE_COUNT
    if length <= max_tabulated_length and (has_lanes or not is_hot):
        return _enter_tabulated_network(keys)
    return None


@contextmanager
def _enter_unrolled_network(keys: _Keys) -> Iterator[NetworkRow]:
    builder, scalar_type = get_builder(), keys.rows.scalar_type
    length = max(1, Affine.from_value(builder.get_max_size(keys.rows.shape[-1])).constant)

    def take_ranks(ranks: Sequence[Value]) -> list[Tensor]:
        if all(isinstance(rank, NUMBER_TYPES) for rank in ranks):
            constants = [max(0, min(int(rank), length - 1)) for rank in ranks]
            elements = emit_unrolled_network(values, constants)
            return [create_scalar(elements[rank], scalar_type) for rank in constants]
        ordered = emit_unrolled_network(values, range(length))
        if any(map(get_shape, ranks)):
            items = tuple(create_scalar(element, scalar_type) for element in ordered.values())
            return _gather_ranks(as_view(from_sequence(items, scalar_type)), ranks)
        return [create_scalar(_select_rank(ordered, rank), scalar_type) for rank in ranks]

    def iterate_keys() -> Iterator[tuple[Affine, Expr]]:
        for rank, key in emit_unrolled_network(values, range(length)).items():
            is_inside = builder.simplify_condition(Affine(-1 - rank) + keys.rows.shape[-1])
            if is_inside is not False:
                with builder.enter_guard(is_inside if isinstance(is_inside, Affine) else Affine()):
                    yield Affine(rank), key

    with builder.enter_loop_nest(keys.rows.shape[:-1]) as index:
        values, terms = zip(
            *(keys.load_key((*index, Affine(column))) for column in range(length)), strict=True
        )
        tally = builder.materialize_expr(reduce(partial(build_ufunc_expr, "add"), terms))
        yield NetworkRow(index, take_ranks, tally, iterate_keys)


def _select_rank(ordered: dict[int, Expr], rank: Value) -> Expr:
    """Return `ordered[rank]` as a chain of selects, which vectorises without a gather."""
    requested = get_builder().materialize_expr(build_cast(as_tensor(rank).element(()), "int64"))
    result = ordered[0]
    for candidate in range(1, len(ordered)):
        is_match = build_ufunc_expr("equal", requested, build_const(candidate, "int64"))
        result = build_where(is_match, ordered[candidate], result)
    return get_builder().materialize_expr(result)


@contextmanager
def _enter_tabulated_network(keys: _Keys) -> Iterator[NetworkRow]:
    """Sort blocks of rows, each transposed so that its rows are the lanes of vectors."""
    builder, shape = get_builder(), keys.rows.shape
    *outer_shape, row_count = shape[:-1] or (1,)
    length, max_row_count = builder.get_max_size(shape[-1]), builder.get_max_size(row_count)
    block_size = _BLOCK_BYTES // ITEM_SIZES[keys.dtype]
    block_size = min(block_size, max_row_count) if isinstance(max_row_count, int) else block_size
    block_count = as_size((Affine.from_value(max_row_count) + block_size - 1) // max(1, block_size))
    with builder.enter_loop_nest((*outer_shape, block_count)) as (*outer_index, block):
        start = block * block_size
        lane_count = as_size(build_min(Affine(block_size), Affine.from_value(row_count) - start))

        def get_batch_index(lane: Affine) -> Subscript:
            return (*outer_index, start + lane)[: len(shape) - 1]

        columns = allocate_array((length, block_size), keys.rows.scalar_type)
        tallies = create_filled_array((block_size,), 0, keys.tally_type)
        with builder.enter_loop_nest((length, lane_count), ("rank", "lane")) as (column, lane):
            keys.copy_key(
                (*get_batch_index(lane), column),
                _get_element_view(columns, column, lane),
                _get_element_view(tallies, lane),
            )
        # Sorting the unused lanes too gives the loop over them a constant length.
        emit_tabulated_network(columns)
        with builder.enter_loop_nest((lane_count,), ("lane",)) as (lane,):
            row = reindex_array(columns, (length,), lambda index: (*index, lane))

            def iterate_keys() -> Iterator[tuple[Affine, Expr]]:
                with builder.enter_loop_nest(shape[-1:], ("rank",)) as index:
                    yield index[0], row.element(index)

            tally = tallies.element((lane,))
            yield NetworkRow(
                get_batch_index(lane), partial(_gather_ranks, row), tally, iterate_keys
            )


@contextmanager
def _enter_routine(keys: _Keys) -> Iterator[SortedRow]:
    builder, length = get_builder(), keys.rows.shape[-1]

    def take_ranks(ranks: Sequence[Value]) -> list[Tensor]:
        if any(map(get_shape, ranks)):
            call_routine("sort", [], [row])
        else:
            call_routine("select", [from_sequence(tuple(ranks), np.int64)], [row])
        return _gather_ranks(row, ranks)

    with builder.enter_loop_nest(keys.rows.shape[:-1]) as index:
        # The extra element lets an empty row be read at rank 0.
        storage = allocate_array((as_size(Affine.from_value(length) + 1),), keys.rows.scalar_type)
        storage.write((Affine(),), keys.padding)
        row = as_view(reindex_array(storage, (length,), lambda index: index))
        tally = create_filled_array((), 0, keys.tally_type)
        with builder.enter_loop_nest((length,), ("column",)) as (column,):
            keys.copy_key((*index, column), _get_element_view(row, column), tally)
        yield SortedRow(index, take_ranks, tally.element(()))


def _get_element_view(array: View, *index: Affine) -> View:
    return as_view(reindex_array(array, (), lambda _: index))


def _gather_ranks(row: Tensor, ranks: Sequence[Value]) -> list[Tensor]:
    """Return the elements of `row` at `ranks`, which are clamped to its bounds."""
    length: Size = row.shape[0]
    max_index = get_builder().get_max_index(length)

    def load_element(rank: Expr) -> Expr:
        if isinstance(rank, Const) and isinstance(length, int):
            return row.element((Affine(max(0, min(int(rank.value.real), length - 1))),))
        last_rank = as_index_expr(Affine.from_value(length) - 1)
        bounded = build_ufunc_expr("minimum", build_cast(rank, "int64"), last_rank)
        clamped = build_ufunc_expr("maximum", bounded, build_const(0, "int64"))
        return row.element((build_indirect_index(clamped, 0, max_index),))

    return [map_elements([as_tensor(rank)], row.scalar_type, load_element) for rank in ranks]
