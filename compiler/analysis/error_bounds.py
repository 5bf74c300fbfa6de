"""Estimates the rounding error of a program's results."""

from dataclasses import dataclass
from math import hypot, prod

from compiler.analysis.size_binding import SizeValues, bind_sizes, walk_bound_statements
from compiler.ir.dtypes import (
    DTYPE_TABLE,
    HALVES,
    get_compute_dtype,
    is_inexact,
)
from compiler.ir.expressions import walk_expressions
from compiler.ir.nodes import Buffer, Call, Program
from compiler.ir.operations import Operation
from compiler.ir.traversal import (
    get_abi_arrays,
    get_evaluated_expressions,
    get_source_buffers,
    get_stores,
)


@dataclass(frozen=True)
class ErrorBound:
    """The lowest precision that an array is computed in, and the number of terms reduced into it.

    `storage_error` is the root sum of squares of the epsilons of its roundings to 16-bit floats.
    """

    epsilon: float
    term_count: int
    storage_error: float = 0


_EXACT = ErrorBound(DTYPE_TABLE["float64"].epsilon, 0)


def estimate_reduction_lengths(
    program: Program, size_values: SizeValues = None
) -> dict[Buffer, int]:
    """Return the estimated term count of each buffer's floating-point sums and products."""
    lengths: dict[Buffer, int] = {}
    for region in program.regions:
        for context in walk_bound_statements(region, size_values):
            target, reduction = context.store.target, context.store.reduction
            if not (
                reduction
                and reduction.operator in (Operation.ADD, Operation.MULTIPLY)
                and is_inexact(target.dtype)
            ):
                continue
            loops = set(context.loops)
            # A data-dependent index may select the same element in every iteration.
            subscripts = [
                bind_sizes(subscript, size_values).select_terms(loops) for subscript in target.index
            ]
            element_count = prod(
                min(
                    len(context.domain.get_value_range(subscript)),
                    prod(map(context.get_extent, subscript.variables)),
                )
                for subscript in subscripts
            )
            if (term_count := context.iteration_count // max(1, element_count)) > 1:
                lengths[target.buffer] = lengths.get(target.buffer, 0) + term_count
    return lengths


def compute_error_bounds(program: Program, size_values: SizeValues = None) -> list[ErrorBound]:
    """Return one bound for each array in the manifest, at `size_values` or at the hints."""
    if not (network := program.network):
        return _compute_kernel_error_bounds(program, size_values)
    layer_bounds = [
        _compute_kernel_error_bounds(subprogram, size_values) for subprogram in program.subprograms
    ]
    array_bounds = dict[Buffer, ErrorBound]()
    for call in network.calls:
        argument_count = len(network.layers[call.layer_index].program.parameters)
        input_bounds = [
            array_bounds.get(argument, _EXACT) for argument in call.arrays[:argument_count]
        ]
        for array, layer_bound in zip(
            call.arrays[argument_count:],
            layer_bounds[call.layer_index][argument_count:],
            strict=True,
        ):
            array_bounds[array] = ErrorBound(
                max(bound.epsilon for bound in (layer_bound, *input_bounds)),
                layer_bound.term_count
                + max((bound.term_count for bound in input_bounds), default=0),
                hypot(
                    layer_bound.storage_error,
                    max((bound.storage_error for bound in input_bounds), default=0),
                ),
            )
    return [array_bounds.get(array, _EXACT) for array in get_abi_arrays(program)]


def _compute_kernel_error_bounds(program: Program, size_values: SizeValues) -> list[ErrorBound]:
    all_stores = get_stores(program.body)
    lengths = estimate_reduction_lengths(program, size_values)
    written_buffers = {store.target.buffer for store in all_stores}
    result = []
    for array in get_abi_arrays(program):
        if array not in written_buffers:
            result.append(_EXACT)
            continue
        sources = get_source_buffers([array], all_stores)
        source_stores = [store for store in all_stores if store.target.buffer in sources]
        calls = [
            part
            for store in source_stores
            for part in walk_expressions(*get_evaluated_expressions(store))
            if isinstance(part, Call)
        ]
        dtypes = {store.target.dtype for store in source_stores} | {call.dtype for call in calls}
        epsilons = [DTYPE_TABLE[get_compute_dtype(dtype)].epsilon for dtype in dtypes]
        storage_epsilons = [
            DTYPE_TABLE[call.dtype].epsilon
            for call in calls
            if call.function == Operation.CAST and call.dtype in HALVES
        ]
        term_count = sum(lengths.get(source, 0) for source in sources)
        result.append(
            ErrorBound(max(_EXACT.epsilon, *epsilons), term_count, hypot(*storage_epsilons))
        )
    return result
