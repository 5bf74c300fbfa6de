"""Adapts a program to array arguments that are not C-contiguous, so that they need no copy.

The interpreter sees every array in C order. Before normalisation, the axes of an argument's buffer
are put in the order that they have in memory, so later passes see an ordinary row-major array. If
the argument has gaps, the buffer also gets run-time strides.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import count
from math import prod
from typing import Literal

from compiler.errors import KernelError
from compiler.ir.affine import Affine, Size, SizeSymbol, estimate_size
from compiler.ir.nodes import Buffer, Load, Program
from compiler.ir.routine_calls import get_routine_buffers
from compiler.ir.schedule_tree import Schedule, walk_statements
from compiler.ir.traversal import get_accesses, get_buffers, map_block_accesses, map_result

_MAX_STRIDE = 1 << 48
# Elements that are not adjacent cannot be loaded as vectors. If a kernel accesses each more often
# than this, a contiguous copy is faster.
_MAX_STRIDED_ACCESSES = 16


@dataclass(frozen=True)
class ArgumentLayout:
    """The `axes` of an array from the largest stride to the smallest, and where it has `gaps`.

    With gaps between `rows`, the smallest stride is still one element.
    """

    axes: tuple[int, ...]
    gaps: Literal["none", "rows", "elements"] = "none"


def apply_layouts(program: Program, layouts: Mapping[str, ArgumentLayout]) -> Program:
    """Return the unnormalised `program` for parameters with these `layouts`.

    A parameter that is better copied keeps the C-contiguous layout.
    """
    if not layouts or program.needs_c_order:
        return program
    arrays = {
        parameter.name: parameter.buffer for parameter in program.parameters if parameter.buffer
    }
    has_element_gaps = any(layout.gaps == "elements" for layout in layouts.values())
    access_counts = _estimate_access_counts(program) if has_element_gaps else Counter[Buffer]()
    symbol_indices = count(len(program.sizes.symbols))
    orders: dict[Buffer, tuple[int, ...]] = {}
    replacements: dict[Buffer, Buffer] = {}
    for name, buffer in arrays.items():
        if not (layout := layouts.get(name)):
            continue
        if sorted(layout.axes) != list(range(len(buffer.shape))) or not buffer.shape:
            raise KernelError(
                f"the layout of `{name}` has the axes {layout.axes}, "
                f"and `{name}` has {len(buffer.shape)} dimensions"
            )
        shape = tuple(buffer.shape[axis] for axis in layout.axes)
        max_access_count = _MAX_STRIDED_ACCESSES * prod(map(estimate_size, shape))
        if layout.gaps == "elements" and access_counts[buffer] > max_access_count:
            continue
        strides: list[Size] = []
        for axis in range(len(shape) if layout.gaps != "none" else 0):
            hint = prod(map(estimate_size, shape[axis + 1 :])) * (
                2 if layout.gaps == "elements" else 1
            )
            if layout.gaps == "rows" and axis == len(shape) - 1:
                strides.append(1)
            else:
                symbol = SizeSymbol(next(symbol_indices), -_MAX_STRIDE, _MAX_STRIDE, hint)
                strides.append(Affine.from_value(symbol))
        orders[buffer] = layout.axes
        replacements[buffer] = replace(buffer, shape=shape, strides=tuple(strides))
    parameters = tuple(
        replace(parameter, buffer=replacements[parameter.buffer], axes=orders[parameter.buffer])
        if parameter.buffer and parameter.buffer in replacements
        else parameter
        for parameter in program.parameters
    )
    for buffer, order in _choose_temporary_orders(program, orders).items():
        orders[buffer] = order
        replacements[buffer] = replace(buffer, shape=tuple(buffer.shape[axis] for axis in order))

    def permute_access(load: Load) -> Load:
        if load.buffer not in orders:
            return load
        return Load(replacements[load.buffer], tuple(load.index[n] for n in orders[load.buffer]))

    return replace(
        program,
        parameters=parameters,
        regions=tuple(map_block_accesses(region, permute_access) for region in program.regions),
        result=map_result(program.result, lambda buffer: replacements.get(buffer, buffer)),
    )


def _estimate_access_counts(program: Program) -> Counter[Buffer]:
    """Return, for each buffer, the total iteration count of the statements that access it."""
    counts = Counter[Buffer]()
    for context in walk_statements(Schedule.from_region(program.body).tree):
        for buffer in {access.buffer for access in get_accesses(context.store)}:
            counts[buffer] += context.iteration_count
    return counts


def _choose_temporary_orders(
    program: Program, argument_orders: Mapping[Buffer, tuple[int, ...]]
) -> dict[Buffer, tuple[int, ...]]:
    """Give each temporary the axis order that all arguments of about its shape have, if any.

    A temporary may have leading axes for the enclosing loops, and lack a stencil's boundary.
    """
    orders_by_rank: defaultdict[int, set[tuple[int, ...]]] = defaultdict(set)
    buffers = get_buffers(program.body)
    for buffer in buffers:
        if buffer.role in ("argument", "result", "constant"):
            rank = len(buffer.shape)
            orders_by_rank[rank].add(argument_orders.get(buffer, tuple(range(rank))))
    orders = {}
    routine_buffers = get_routine_buffers(program.body)
    for buffer in buffers:
        if buffer.role != "temporary" or buffer in routine_buffers:
            continue
        for argument, order in argument_orders.items():
            prefix_rank = len(buffer.shape) - len(order)
            if (
                prefix_rank >= 0
                and orders_by_rank[len(order)] == {order}
                and all(
                    estimate_size(size) // 2 < estimate_size(own_size) <= estimate_size(size)
                    for size, own_size in zip(
                        argument.shape, buffer.shape[prefix_rank:], strict=True
                    )
                )
            ):
                orders[buffer] = (*range(prefix_rank), *(prefix_rank + axis for axis in order))
    return orders
