"""Vectorises a loop body by mapping iterations to SIMD lanes."""

from dataclasses import replace
from functools import reduce

from compiler.ir.affine import Affine
from compiler.ir.dtypes import ITEM_SIZES
from compiler.ir.expressions import build_and, build_cast, get_variables, is_indirect
from compiler.ir.nodes import (
    Allocate,
    Block,
    Buffer,
    Call,
    Const,
    Expr,
    If,
    Load,
    Loop,
    Node,
    Reduction,
    Store,
    VectorBlock,
)
from compiler.ir.operations import Operation
from compiler.ir.traversal import (
    get_accesses,
    get_buffers,
    get_control_expressions,
    map_block_reads,
    map_children,
    map_stores,
    substitute_block,
    walk_nodes,
)

# A local buffer with more scalars or vectors than this stays in memory.
MAX_REGISTERS = 256
LANE_VARIABLE = "#lane"
_LANE_INDEX = (Affine.from_value(LANE_VARIABLE),)


def vectorize_iterations(loop: Loop, first: Affine, lane_count: int) -> Block:
    """Return `lane_count` iterations from `first` as vector blocks inside uniform control flow."""
    if lane_count == 1:
        return substitute_block(loop.body, {loop.name: first})

    def vectorize_block(block: Block) -> Block:
        return tuple(converted for node in block for converted in vectorize_node(node))

    def vectorize_node(node: Node) -> Block:
        if isinstance(node, Allocate):
            expanded = _expand_buffers(node, lane_count)
            return (replace(expanded, body=vectorize_block(expanded.body)),)
        if not isinstance(node, Loop | If):
            return (VectorBlock(LANE_VARIABLE, lane_count, (node,)),)
        if not _is_divergent(node):
            return (map_children(node, vectorize_block),)
        if isinstance(node, If) and (predicated := _convert_to_predicates(node)):
            return vectorize_block(predicated)
        if isinstance(node, Loop) and not _is_divergent(replace(node, continue_conditions=())):
            return (map_children(_continue_while_any_lane(node, lane_count), vectorize_block),)
        return (VectorBlock(LANE_VARIABLE, lane_count, (node,)),)

    return vectorize_block(
        substitute_block(loop.body, {loop.name: first + Affine.from_value(LANE_VARIABLE)})
    )


def _expand_buffers(allocation: Allocate, lane_count: int) -> Allocate:
    """Add a lane dimension to each buffer. Booleans become integers as wide as the widest value."""
    size = min(
        8,
        max(
            ITEM_SIZES[buffer.dtype]
            for buffer in [*get_buffers(allocation.body), *allocation.buffers]
        ),
    )
    flag_dtype = f"int{8 * size}"
    expanded = {
        buffer: replace(
            buffer,
            shape=(*buffer.shape, lane_count),
            dtype=buffer.dtype.replace("bool", flag_dtype),
        )
        for buffer in allocation.buffers
    }

    def index_by_lane(load: Load) -> Load:
        return (
            Load(expanded[load.buffer], load.index + _LANE_INDEX)
            if load.buffer in expanded
            else load
        )

    def rewrite_load(load: Load) -> Expr:
        if load.dtype == "bool" and load.buffer in expanded:
            return Call(Operation.NOT_EQUAL, (index_by_lane(load), Const(0, flag_dtype)), "bool")
        return index_by_lane(load)

    def rewrite_store(store: Store) -> Store:
        target, value = store.target, store.value
        if target.dtype == "bool" and target.buffer in expanded:
            if store.reduction:
                value = Call(store.reduction.operator, (rewrite_load(target), value), "bool")
            store = replace(store, value=build_cast(value, flag_dtype), reduction=None)
        return replace(store, target=index_by_lane(target))

    return Allocate(
        tuple(expanded.values()),
        map_stores(map_block_reads(allocation.body, rewrite_load), rewrite_store),
    )


def _is_divergent(node: Loop | If) -> bool:
    bounds = (node.start, node.stop) if isinstance(node, Loop) else node.conditions
    variable_sets = [
        *(bound.variables for bound in bounds),
        *map(get_variables, get_control_expressions(node)),
    ]
    return any(LANE_VARIABLE in names for names in variable_sets)


def _convert_to_predicates(branch: If) -> Block | None:
    """Return `branch` as conditions on its stores, or None if it has an else or a loop.

    A loop may be unsafe to enter where the condition is false.
    """
    if any(
        isinstance(node, Loop) or (isinstance(node, If) and node.orelse)
        for node in walk_nodes([branch])
    ):
        return None

    def predicate_node(node: Node, enclosing: If) -> Block:
        if isinstance(node, Store):
            guards = enclosing.conditions + node.guards
            predicates = enclosing.predicates + node.predicates
            return (replace(node, guards=guards, predicates=predicates),)
        if isinstance(node, If):
            combined = If(
                enclosing.conditions + node.conditions,
                (),
                (),
                enclosing.predicates + node.predicates,
            )
            return tuple(
                converted for child in node.body for converted in predicate_node(child, combined)
            )
        return (map_children(node, lambda body: predicate_node(If((), body), enclosing)),)

    return predicate_node(branch, If((), ()))


def _continue_while_any_lane(loop: Loop, lane_count: int) -> Loop:
    """Make `loop` continue while any lane does. Its stores already have the tests as predicates."""
    condition = reduce(build_and, loop.continue_conditions)
    return replace(
        loop,
        continue_conditions=(
            Call(Operation.ANY_LANE, (condition, Const(lane_count, "int64")), "bool"),
        ),
    )


def find_deferrable_reductions(loop: Loop) -> list[tuple[Load, Reduction]]:
    """Return the reductions that `loop` may keep in accumulators and store after its end."""
    nodes = list(walk_nodes(loop.body))
    all_accesses = [(node, access) for node in nodes for access in get_accesses(node)]
    local_buffers = {
        buffer for node in nodes if isinstance(node, Allocate) for buffer in node.buffers
    }

    def is_deferrable(target: Load, reduction: Reduction) -> bool:
        is_invariant = loop.name not in get_variables(target) and not is_indirect(target)
        # Any other access to the buffer would miss the deferred updates.
        return (
            is_invariant
            and target.buffer not in local_buffers
            and all(
                isinstance(node, Store) and access is node.target and node.reduction == reduction
                for node, access in all_accesses
                if access.buffer == target.buffer
            )
        )

    reductions = (
        (store.target, store.reduction)
        for store in _get_unconditional_stores(loop.body)
        if store.reduction and is_deferrable(store.target, store.reduction)
    )
    return list(dict.fromkeys(reductions))


class PartialSums:
    """Accumulators, one per lane and unrolled copy, for the reductions over a whole loop."""

    def __init__(self, loop: Loop, name: str, width: int, copy_count: int) -> None:
        self._loop, self._width = loop, width
        self.targets = {
            (target, reduction): [
                Buffer(f"{name}.{index}.{n}", target.dtype, (width,)) for n in range(copy_count)
            ]
            for index, (target, reduction) in enumerate(find_deferrable_reductions(loop))
        }

    def redirect_loop(self, copy_index: int) -> Loop:
        """Return the loop with its reductions redirected to the accumulators of `copy_index`."""

        def redirect_store(store: Store) -> Store:
            partials = (
                self.targets.get((store.target, store.reduction)) if store.reduction else None
            )
            return (
                replace(store, target=Load(partials[copy_index], _LANE_INDEX))
                if partials
                else store
            )

        return replace(self._loop, body=map_stores(self._loop.body, redirect_store))

    def wrap_body(self, body: Block) -> Block:
        """Return `body` between the accumulators' initialisation and their final reduction."""
        if not (self.targets and body):
            return body
        initializations, final_reductions = [], []
        for (target, reduction), partials in self.targets.items():
            first, *others = (Load(partial, _LANE_INDEX) for partial in partials)
            initializations += [
                Store(accumulator, Const(reduction.identity, target.dtype))
                for accumulator in (first, *others)
            ]
            final_reductions += [Store(first, other, reduction) for other in others]
            final_reductions.append(Store(target, first, reduction))
        prologue, epilogue = (
            [VectorBlock(LANE_VARIABLE, self._width, (store,)) for store in stores]
            for stores in (initializations, final_reductions)
        )
        accumulators = tuple(partial for partials in self.targets.values() for partial in partials)
        return (Allocate(accumulators, (*prologue, *body, *epilogue)),)


def _get_unconditional_stores(block: Block) -> list[Store]:
    stores = []
    for node in block:
        if isinstance(node, Store):
            stores.append(node)
        elif isinstance(node, Allocate):
            stores += _get_unconditional_stores(node.body)
    return stores
