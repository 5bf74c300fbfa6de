"""Runs the rewrite rules that restructure a program, in a fixed order for each device."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from compiler.errors import KernelError
from compiler.ir.nodes import Program
from compiler.ir.traversal import get_stores
from compiler.target import Device, Target
from search_spaces.core.sketch import Choice
from search_spaces.rules.fusion import fuse_nests
from search_spaces.rules.gpu_reductions import split_gpu_reductions
from search_spaces.rules.gpu_time_tiling import overlap_time_steps, rotate_time_levels
from search_spaces.rules.inlining import alternate_arrays, inline_arrays
from search_spaces.rules.reductions import mirror_products, split_complex_products, split_reductions
from search_spaces.rules.rewrite_state import RewriteState, get_top_level_loops
from search_spaces.rules.solvers import (
    block_gpu_updates,
    block_updates,
    cut_loops,
    reorder_by_columns,
)
from search_spaces.rules.time_tiling import is_time_loop, tile_time

# Analysis is quadratic in the number of nests, so a longer program is not restructured.
MAX_STATEMENTS = 64


def apply_rewrite_rules(
    program: Program, target: Target, choices: Mapping[str, Choice]
) -> RewriteState:
    """Return the state after all rules have run with the structural knob values in `choices`."""
    state = RewriteState(program, target, choices)
    if len(get_stores(state.body)) <= MAX_STATEMENTS:
        # If an analysis is too complex, keep the steps that were added before it.
        with suppress(KernelError):
            for apply_rule in _RULES[target.device]:
                apply_rule(state)
    return state


def _fuse_and_tile_time(state: RewriteState, parent: str | None = None) -> None:
    """Fuse nests and tile time loops bottom-up, since inner fusion can make a nest perfect."""
    for name in get_top_level_loops(state.get_block_context(parent)):
        _fuse_and_tile_time(state, name)
    if parent and is_time_loop(state, parent):
        fuse_nests(state, parent, [False])
        add_time_tiles = overlap_time_steps if state.target.gpu else tile_time
        if not add_time_tiles(state, parent):
            fuse_nests(state, parent, [True])
    else:
        fuse_nests(state, parent, [False, True])


_RULES: dict[Device, list[Callable[[RewriteState], None]]] = {
    "cpu": [
        alternate_arrays,
        inline_arrays,
        mirror_products,
        split_complex_products,
        reorder_by_columns,
        cut_loops,
        block_updates,
        _fuse_and_tile_time,
        split_reductions,
    ],
    "cuda": [
        alternate_arrays,
        rotate_time_levels,
        inline_arrays,
        reorder_by_columns,
        cut_loops,
        block_gpu_updates,
        _fuse_and_tile_time,
        split_gpu_reductions,
    ],
}
