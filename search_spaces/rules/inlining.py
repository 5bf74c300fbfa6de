"""Rewrite rules that inline intermediate arrays, recomputing them where they are read."""

from collections.abc import Iterable
from math import prod

from compiler.analysis.sibling_nests import BlockContext
from compiler.errors import RecipeError
from compiler.ir.affine import estimate_size, multiply_sizes
from compiler.ir.expressions import get_loads, get_variables, walk_expressions
from compiler.ir.nodes import Call, Loop
from compiler.ir.operations import Operation
from compiler.ir.traversal import walk_nodes
from compiler.normalize.simplify.expression_cost import count_expr_nodes, is_cheap
from compiler.scheduling.steps.program.alternate import ODD_SUFFIX, Alternate, find_array_updates
from compiler.scheduling.steps.program.inline import ArrayDefinition, Inline, find_array_definitions
from search_spaces.rules.rewrite_state import RewriteState, get_top_level_loops
from search_spaces.rules.time_tiling import is_time_loop

_MAX_RECOMPUTED_NODES = 48


def alternate_arrays(state: RewriteState) -> None:
    """Add ping-pong buffers for arrays whose in-place update prevents inlining a temporary."""
    loops = (node for node in walk_nodes(state.body) if isinstance(node, Loop))
    for name in [
        loop.name for loop in loops if len(get_top_level_loops(BlockContext((), loop.body))) > 1
    ]:
        context = BlockContext.from_loop(state.body, name)
        time_loop = context.get_nest(name)
        sources = {
            load.buffer
            for formula in _filter_large_arrays(state, find_array_definitions(state.body))
            if formula.block_context.outer_loops[-1:] == (time_loop,)
            and _is_free_to_inline(formula)
            and not _is_legal(formula)
            for load in get_loads(formula.store.value)
        }
        if not (sources and is_time_loop(state, name)):
            continue
        arrays = [
            update.array.name
            for update in find_array_updates(context, time_loop, state.body)
            if update.array in sources
        ]
        if arrays and state.choose_flag("alternate", name, "storage", True):
            state.try_add_step(Alternate(loop=name, arrays=arrays))


def inline_arrays(state: RewriteState) -> None:
    """Inline arrays that are free or cheap to recompute.

    An array that is read once is always inlined. Any other gets a knob, which is on by default if
    inlining is free or trivial.
    """
    visited_names: set[str] = set()
    while formula := next(
        (
            candidate
            for candidate in _filter_large_arrays(state, find_array_definitions(state.body))
            if candidate.buffer.name not in visited_names
        ),
        None,
    ):
        visited_names.add(name := formula.buffer.name)
        value, use_count = formula.store.value, len(formula.uses)
        is_free = _is_free_to_inline(formula)
        if not (
            is_free
            or (is_cheap(value) and use_count * count_expr_nodes(value) <= _MAX_RECOMPUTED_NODES)
        ):
            continue
        is_read_once = _is_read_once(formula)
        # The even and the odd copy of an array share one knob.
        subject = name.removesuffix(f"_{ODD_SUFFIX}")
        if _is_legal(formula) and (
            is_read_once
            or state.choose_flag("inline", subject, "fusion", is_free or _is_trivial(formula), 0.15)
        ):
            state.try_add_step(Inline(array=name))


def _filter_large_arrays(
    state: RewriteState, candidates: Iterable[ArrayDefinition]
) -> Iterable[ArrayDefinition]:
    return (
        formula
        for formula in candidates
        if formula.axis_by_loop and formula.buffer.estimated_bytes > state.target.l1_bytes
    )


def _is_legal(formula: ArrayDefinition) -> bool:
    try:
        formula.check_legality()
    except RecipeError:
        return False
    return True


def _is_free_to_inline(formula: ArrayDefinition) -> bool:
    """Return whether inlining repeats neither arithmetic nor a strided access."""
    value = formula.store.value
    is_copy = all(
        expression.function == Operation.LAZY_SELECT
        for expression in walk_expressions(value)
        if isinstance(expression, Call)
    )
    innermost_loop = max(formula.axis_by_loop, key=formula.axis_by_loop.__getitem__)
    is_strided = any(
        load.offset.get_typical_stride(innermost_loop) not in (-1, 0, 1)
        for load in get_loads(value)
    )
    repeats_strided_access = len(formula.axis_by_loop) > 1 and is_strided
    return _is_read_once(formula) or (is_copy and not repeats_strided_access)


def _is_read_once(formula: ArrayDefinition) -> bool:
    return len(formula.uses) == 1 and _is_never_reused(formula)


def _is_trivial(formula: ArrayDefinition) -> bool:
    """Return whether the value is one operation on one full-size array, so no slower to read."""
    value = formula.store.value
    full_size_loads = {
        load for load in get_loads(value) if get_variables(load) >= formula.axis_by_loop.keys()
    }
    return count_expr_nodes(value) <= 3 and len(full_size_loads) == 1 and _is_never_reused(formula)


def _is_never_reused(formula: ArrayDefinition) -> bool:
    depth = len(formula.block_context.outer_loops)
    return all(
        get_variables(use.access).issuperset(inner_loops := use.context.loops[depth:])
        # Overlapping windows reread elements, although every loop occurs in the index.
        and prod(map(use.context.get_extent, inner_loops))
        <= 2 * estimate_size(multiply_sizes(formula.buffer.shape))
        for use in formula.uses
    )
