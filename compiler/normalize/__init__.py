"""Rewrites a program to the normal form that recipes and search spaces refer to."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from compiler.ir.nodes import Block, Program
from compiler.ir.passes import PassList, run_passes
from compiler.ir.traversal import get_return_values, split_regions
from compiler.normalize.cancellation import round_cancelling_products
from compiler.normalize.constant_folding import fold_constants
from compiler.normalize.fma_barriers import insert_fma_barriers
from compiler.normalize.if_conversion import convert_branches_to_selects
from compiler.normalize.loop_distribution import distribute_loops
from compiler.normalize.loop_names import name_loops
from compiler.normalize.loop_order import order_loops
from compiler.normalize.rebase_loops import rebase_loops
from compiler.normalize.reduction_forwarding import forward_reductions
from compiler.normalize.reduction_recognition import recognize_reductions
from compiler.normalize.simplify.check_elimination import (
    hoist_invariant_checks,
    remove_impossible_checks,
)
from compiler.normalize.simplify.dead_initialization import remove_dead_initializations
from compiler.normalize.simplify.dead_stores import remove_dead_stores
from compiler.normalize.simplify.inline_arrays import inline_arrays
from compiler.normalize.simplify.inline_scalars import inline_scalars

# Loop distribution may materialise a temporary up to this size, or that of the largest array.
SMALL_TEMPORARY_BYTES = 1 << 20


def _create_body_pass(transform: Callable[[Block], Block]) -> Callable[[Program], Program]:
    return lambda program: replace(program, regions=split_regions(transform(program.body)))


def _map_regions(transform: Callable[[Block], Block], program: Program) -> Program:
    body = tuple(node for region in program.regions for node in transform(region))
    return replace(program, regions=split_regions(body))


def _distribute_program_loops(program: Program) -> Program:
    array_bytes = [
        parameter.buffer.estimated_bytes for parameter in program.parameters if parameter.buffer
    ]
    array_bytes += [
        return_value.buffer.estimated_bytes for return_value in get_return_values(program.result)
    ]
    max_temporary_bytes = max([SMALL_TEMPORARY_BYTES, *array_bytes])
    return _map_regions(lambda region: distribute_loops(region, max_temporary_bytes), program)


# A pass that runs again has a numbered name.
NORMALIZATION_PASSES: PassList[Program] = {
    "fold_constants": _create_body_pass(fold_constants),
    "remove_dead_stores": _create_body_pass(remove_dead_stores),
    "remove_impossible_checks": _create_body_pass(remove_impossible_checks),
    "hoist_invariant_checks": _create_body_pass(hoist_invariant_checks),
    "inline_scalars": _create_body_pass(inline_scalars),
    "fold_constants_2": _create_body_pass(fold_constants),
    "recognize_reductions": _create_body_pass(recognize_reductions),
    "convert_branches_to_selects": _create_body_pass(convert_branches_to_selects),
    "remove_dead_stores_2": _create_body_pass(remove_dead_stores),
    "remove_dead_initializations": _create_body_pass(remove_dead_initializations),
    "inline_scalars_2": _create_body_pass(inline_scalars),
    "inline_arrays": _create_body_pass(inline_arrays),
    "fold_constants_3": _create_body_pass(fold_constants),
    "remove_dead_stores_3": _create_body_pass(remove_dead_stores),
    "recognize_reductions_2": _create_body_pass(recognize_reductions),
    "forward_reductions": _create_body_pass(forward_reductions),
    "rebase_loops": _create_body_pass(rebase_loops),
    "distribute_loops": _distribute_program_loops,
    "order_loops": partial(_map_regions, order_loops),
    "name_loops": _create_body_pass(name_loops),
    "round_cancelling_products": _create_body_pass(round_cancelling_products),
    "insert_fma_barriers": _create_body_pass(insert_fma_barriers),
}


def normalize_program(program: Program, pass_count: int | None = None) -> Program:
    """Return `program` after the first `pass_count` normalisation passes, by default all."""
    return run_passes(NORMALIZATION_PASSES, program, pass_count)
