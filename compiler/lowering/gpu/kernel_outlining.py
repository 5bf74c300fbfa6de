"""Splits a region into host loops and the kernel launches inside them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby

from compiler.analysis.gemm_pattern import LibraryCall
from compiler.arithmetic import round_up
from compiler.ir.affine import as_size
from compiler.ir.integer_sets import clamp_to_zero
from compiler.ir.loop_nests import get_collapsed_loops
from compiler.ir.nodes import (
    Allocate,
    Block,
    Buffer,
    Const,
    GridAxis,
    If,
    Launch,
    Load,
    Loop,
    LoopAnnotations,
    Node,
    Store,
)
from compiler.ir.traversal import get_control_expressions, map_children, walk_nodes
from compiler.target import WARP_SIZE, WARPS_PER_BLOCK

# The device stores here whether a host loop with a data-dependent condition continues.
CONTINUE_FLAG = Load(Buffer("#goes_on", "int32", ()))

BlockWrapper = Callable[[Block], Block]


def outline_kernels(block: Block) -> Block:
    """Return `block` as host loops, library calls and launches.

    Code outside loops bound to blocks or warps runs in a launch of one thread group.
    """

    def visit_block(block: Block, wrap: BlockWrapper) -> Iterator[Node]:
        for is_distributed, nodes in groupby(block, _has_grid_or_library_loop):
            if is_distributed:
                yield from (
                    outlined for node in nodes for outlined in visit_distributed(node, wrap)
                )
            else:
                yield _build_launch(wrap(tuple(nodes)), [])

    def visit_distributed(node: Node, wrap: BlockWrapper) -> Iterator[Node]:
        match node:
            case Loop() if node.annotations.library:
                yield _guard_library_call(node)
            case Loop() if node.annotations.binding:
                loops = get_collapsed_loops(node)
                yield _hoist_host_conditions(_build_launch(wrap(loops[-1].body), loops))
            case Loop() if node.continue_conditions:
                set_flag = Store(
                    CONTINUE_FLAG, Const(1, "int32"), predicates=node.continue_conditions
                )
                evaluate_condition = _build_launch(
                    (Store(CONTINUE_FLAG, Const(0, "int32")), *wrap((set_flag,))), []
                )
                yield evaluate_condition
                yield replace(
                    node,
                    body=(*visit_block(node.body, wrap), evaluate_condition),
                    continue_conditions=(CONTINUE_FLAG,),
                )
            case Allocate():
                yield from visit_block(node.body, wrap)
            case If() if get_control_expressions(node):
                # The host does not wait for the data: each launch evaluates the condition.
                yield from visit_block(
                    node.body, lambda body: wrap((replace(node, body=body, orelse=()),))
                )
                yield from visit_block(
                    node.orelse, lambda body: wrap((replace(node, body=(), orelse=body),))
                )
            case _:
                yield map_children(node, lambda body: tuple(visit_block(body, wrap)))

    return tuple(visit_block(block, lambda body: body))


def _guard_library_call(nest: Loop) -> Node:
    """Run the loops of `nest` instead if a run-time size exceeds the library's arguments."""
    if not (conditions := LibraryCall(nest).get_size_conditions()):
        return nest
    loops = replace(nest, annotations=LoopAnnotations())
    return If(conditions, (nest,), (_build_launch((loops,), []),))


def _has_grid_or_library_loop(node: Node) -> bool:
    loops = (child for child in walk_nodes([node]) if isinstance(child, Loop))
    return any(
        loop.annotations.library or loop.annotations.binding in ("blocks", "warps")
        for loop in loops
    )


def _hoist_host_conditions(launch: Launch) -> Node:
    """Skip `launch` on the host if its whole body is under conditions that the host can test."""
    match launch.body:
        case (If(orelse=()) as branch,):
            grid_loops = {name for name, _ in launch.loop_ranges}
            host_conditions = tuple(
                condition
                for condition in branch.conditions
                if not condition.opaques and condition.variables.isdisjoint(grid_loops)
            )
            if host_conditions:
                remaining = tuple(
                    condition for condition in branch.conditions if condition not in host_conditions
                )
                is_conditional = remaining or branch.predicates
                body = (replace(branch, conditions=remaining),) if is_conditional else branch.body
                return If(host_conditions, (replace(launch, body=body),))
    return launch


def _build_launch(body: Block, loops: list[Loop]) -> Launch:
    requested_sizes = [
        node.annotations.group_size
        for node in walk_nodes(body)
        if isinstance(node, Loop) and node.annotations.binding
    ]
    is_warp_bound = bool(loops) and loops[0].annotations.binding == "warps"
    if is_warp_bound:
        thread_count, groups_per_block = WARP_SIZE, WARPS_PER_BLOCK
    else:
        thread_count = round_up(max([1, *requested_sizes]), WARP_SIZE) if requested_sizes else 1
        groups_per_block = 1
    grid_loops = tuple(
        (loop.name, GridAxis(as_size(loop.start), as_size(clamp_to_zero(loop.stop - loop.start))))
        for loop in loops
    )
    return Launch(body, grid_loops, thread_count, groups_per_block)
