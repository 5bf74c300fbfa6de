"""Lower bounds on a kernel's arithmetic and memory traffic, from its normalised program."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler.analysis.size_binding import SizeValues, count_bytes, walk_bound_statements
from compiler.ir.affine import Affine, Atom, FloorDiv, MinMax
from compiler.ir.dtypes import COMPONENT_DTYPES, ITEM_SIZES
from compiler.ir.expressions import get_loads, get_variables, walk_expressions
from compiler.ir.nodes import Buffer, Call, Program
from compiler.ir.operations import UNCOUNTED_OPERATIONS
from compiler.ir.schedule_tree import StatementContext
from compiler.ir.traversal import get_abi_arrays, get_reads, get_stores, get_written_buffers

_SAMPLE_COUNT = 1 << 17


@dataclass(frozen=True)
class WorkEstimate:
    """A kernel's operation counts, keyed by the float type with the same SIMD lane count.

    Each function call counts as one operation, including `exp`. Statements with data-dependent
    guards count as none. `bytes` counts each array once if its initial values are read and once if
    it is written, regardless of the number of time steps. `footprint` counts each array once.
    """

    operations: dict[str, int]
    bytes: int
    footprint: int


def estimate_work(program: Program, size_values: SizeValues = None) -> WorkEstimate:
    """Return the work of one call, at `size_values` or at the hints."""
    array_bytes = {array: count_bytes(array, size_values) for array in get_abi_arrays(program)}
    if network := program.network:
        layer_operations = [
            Counter(estimate_work(layer.program, size_values).operations)
            for layer in network.layers
        ]
        size = network.weights_bytes + sum(array_bytes.values())
        return WorkEstimate(
            dict(
                sum((layer_operations[call.layer_index] for call in network.calls), Counter[str]())
            ),
            size,
            size,
        )
    operations = Counter[str]()
    for region in program.regions:
        written_buffers = get_written_buffers(region)
        for context in walk_bound_statements(region, size_values):
            operations += _count_operations(context, written_buffers)
    inputs, outputs = set[Buffer](), set[Buffer]()
    for store in get_stores(node for region in program.regions for node in region):
        used = [*get_reads(store), store.target] if store.reduction else get_reads(store)
        inputs |= {load.buffer for load in used} - outputs
        outputs.add(store.target.buffer)
    traffic = sum(
        size * ((array in inputs) + (array in outputs)) for array, size in array_bytes.items()
    )
    return WorkEstimate(dict(operations), traffic, sum(array_bytes.values()))


def _count_operations(
    context: StatementContext, written_buffers: Collection[Buffer]
) -> Counter[str]:
    store, counts = context.store, Counter[str]()
    is_data_dependent = store.predicates or any(guard.opaques for guard in store.guards)
    if (
        is_data_dependent
        or not context.iteration_count
        or any(map(context.is_opaque, context.loops))
    ):
        return counts
    density = _estimate_density(context)

    def add_operations(dtype: str, loops: Collection[str]) -> None:
        if dtype != "bool":
            float_type = (
                "float32" if ITEM_SIZES[COMPONENT_DTYPES.get(dtype, dtype)] <= 4 else "float64"
            )
            component_count = 2 if dtype in COMPONENT_DTYPES else 1
            counts[float_type] += round(
                component_count * density * prod(map(context.get_extent, loops))
            )

    if store.reduction:
        add_operations(store.target.dtype, context.loops)
    for call in set(walk_expressions(store.value)):
        if isinstance(call, Call) and call.function not in UNCOUNTED_OPERATIONS:
            # A loop-invariant value needs to be computed only once.
            varies = any(load.buffer in written_buffers for load in get_loads(call))
            add_operations(call.dtype, context.loops if varies else get_variables(call))
    return counts


def _estimate_density(context: StatementContext) -> float:
    """Return the fraction of its bounding box in which a statement runs: 0.5 for a triangle."""
    # A constant bound of one loop holds in the whole box.
    guards = [
        guard
        for guard in context.store.guards
        if len(guard.terms) > 1 or not all(isinstance(atom, str) for atom, _ in guard.terms)
    ]
    if not guards:
        return 1.0
    generator = np.random.default_rng(0)
    loop_ranges = {loop: context.get_loop_range(loop) for loop in context.loops}
    points = {
        loop: generator.integers(loop_range.start, loop_range.stop, _SAMPLE_COUNT)
        for loop, loop_range in loop_ranges.items()
    }
    guard_masks = (_evaluate_affine(guard, points) >= 0 for guard in guards)
    return float(np.mean(reduce(np.logical_and, guard_masks, np.True_)))


def _evaluate_affine(value: Affine | Atom, points: Mapping[str, NDArray[Any]]) -> Any:
    match value:
        case Affine(constant, terms):
            return constant + sum(factor * _evaluate_affine(atom, points) for atom, factor in terms)
        case FloorDiv(numerator, divisor):
            return _evaluate_affine(numerator, points) // divisor
        case MinMax(operator, operands):
            select = np.minimum if operator == "min" else np.maximum
            return reduce(select, (_evaluate_affine(operand, points) for operand in operands))
    return points[str(value)]
