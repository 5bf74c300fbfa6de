"""Expands loop annotations: collapses, unrolls and vectorises loops."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count
from math import prod

from compiler.ir.affine import Affine, maximum, minimum
from compiler.ir.expressions import build_indirect_index
from compiler.ir.integer_sets import clamp_to_zero
from compiler.ir.loop_nests import get_collapsed_loops
from compiler.ir.nodes import UNBOUNDED, Block, Call, If, IndexValue, Loop, LoopAnnotations, Node
from compiler.ir.operations import Operation
from compiler.ir.traversal import map_children, substitute_block, walk_nodes
from compiler.lowering.nontemporal_stores import build_peel_count, mark_nontemporal
from compiler.lowering.vectorization import LANE_VARIABLE, PartialSums, vectorize_iterations


def expand_annotations(block: Block) -> Block:
    name_counter = count()

    def expand_block(block: Block) -> Block:
        result: list[Node] = []
        for node in block:
            if not isinstance(node, Loop):
                result.append(map_children(node, expand_block))
                continue
            if node.annotations.binding in ("blocks", "warps"):
                result.append(_map_innermost_body(node, expand_block))
                continue
            loop = _collapse_loops(node, expand_block)
            if loop.annotations.lanes > 1:
                result += _vectorize_loop(loop, f"partial#{next(name_counter)}")
            else:
                result += _unroll_loop(loop)
        return tuple(result)

    return expand_block(block)


def _map_innermost_body(loop: Loop, transform: Callable[[Block], Block]) -> Loop:
    """Apply `transform` to the innermost body of a collapsed nest, without merging its loops."""
    match loop.body:
        case (Loop(annotations=LoopAnnotations(is_collapsed=True)) as inner,):
            return replace(loop, body=(_map_innermost_body(inner, transform),))
    return replace(loop, body=transform(loop.body))


def _collapse_loops(loop: Loop, expand_block: Callable[[Block], Block]) -> Loop:
    """Return `loop` merged with the loops that are collapsed into it, and its body expanded."""
    loops = get_collapsed_loops(loop)
    if len(loops) == 1:
        return replace(loop, body=expand_block(loop.body))
    # The inner loops have invariant bounds. Two negative extents must not give a positive product.
    sizes = [loop.stop - loop.start]
    sizes += [clamp_to_zero(inner.stop - inner.start) for inner in loops[1:]]
    counter = Affine.from_value(loop.name)
    if all(size.is_constant for size in sizes[1:]) or loop.annotations.lanes > 1:
        name, body = (
            loop.name,
            expand_block(substitute_block(loops[-1].body, _split_counter(counter, loops, sizes))),
        )
    else:
        # Loops of one iteration evaluate each division once, and keep the indices affine.
        name, body = f"{loop.name}#collapsed", expand_block(loops[-1].body)
        for member, value in _split_counter(Affine.from_value(name), loops, sizes).items():
            body = (Loop(member, value, value + 1, body),)
    return Loop(name, Affine(), prod(sizes, start=Affine(1)), body, loop.annotations)


def _split_counter(counter: Affine, loops: list[Loop], sizes: list[Affine]) -> dict[str, Affine]:
    """Return the variables of `loops`, innermost first, at iteration `counter` of their nest."""
    values = {}
    for level in range(len(loops) - 1, 0, -1):
        size = sizes[level]
        if size.is_constant:
            quotient = counter // size.constant
        else:
            operands = IndexValue(counter, "int64"), IndexValue(size, "int64")
            quotient = build_indirect_index(
                Call(Operation.FLOOR_DIVIDE, operands, "int64"), 0, UNBOUNDED
            )
        # The quotient cancels in the offset of an access that is contiguous over both loops.
        values[loops[level].name] = loops[level].start + counter - quotient * size
        counter = quotient
    return values | {loops[0].name: loops[0].start + counter}


def _instantiate_body(loop: Loop, iteration: Affine) -> Block:
    return substitute_block(loop.body, {loop.name: iteration})


def _is_straight_line(loop: Loop) -> bool:
    """Return whether `loop` expands to straight-line code, one body per iteration or vector."""
    trip_count = loop.stop - loop.start
    return trip_count.is_constant and (
        loop.annotations.unroll_fully or trip_count.constant <= loop.annotations.lanes
    )


def _divide_iterations(loop: Loop, step: int) -> tuple[Affine, Affine]:
    """Return the number of full groups of `step` iterations, and the start of the remainder."""
    group_count = maximum(loop.stop - loop.start, Affine()) // step
    return group_count, loop.start + group_count * step


def _build_repeat_loop(loop: Loop, repeat_count: Affine, body: Block) -> Block:
    if repeat_count.is_constant and repeat_count.constant <= 1:
        return substitute_block(body, {loop.name: Affine()}) if repeat_count.constant == 1 else ()
    annotations = loop.annotations.threading
    return (Loop(loop.name, Affine(), repeat_count, body, annotations, loop.continue_conditions),)


def _unroll_loop(loop: Loop) -> Block:
    if loop.annotations.binding:
        return (loop,)
    if _is_straight_line(loop):
        trip_count = (loop.stop - loop.start).constant
        return tuple(
            node for n in range(trip_count) for node in _instantiate_body(loop, loop.start + n)
        )
    factor = loop.annotations.unroll
    if factor == 1:
        return (loop,)
    group_count, remainder_start = _divide_iterations(loop, factor)
    first = loop.start + Affine.from_value(loop.name) * factor
    body = tuple(node for n in range(factor) for node in _instantiate_body(loop, first + n))
    return _build_repeat_loop(loop, group_count, body) + _unroll_loop(
        replace(loop, start=remainder_start, annotations=LoopAnnotations())
    )


def _vectorize_loop(loop: Loop, partial_name: str) -> Block:
    width, factor = loop.annotations.lanes, loop.annotations.unroll
    trip_count = loop.stop - loop.start
    if _is_straight_line(loop):
        return tuple(
            node
            for offset in range(0, trip_count.constant, width)
            for node in vectorize_iterations(
                loop, loop.start + offset, min(width, trip_count.constant - offset)
            )
        )
    peeled: Block = ()
    partial_sums = PartialSums(loop, partial_name, width, factor)
    if loop.annotations.nontemporal:
        peel_count = minimum(trip_count, build_peel_count(loop))
        peeled = _build_partial_vector(partial_sums.redirect_loop(0), loop.start, peel_count)
        loop = replace(loop, start=loop.start + peel_count)

    def build_vector_loop(source_loop: Loop, vector_count: int) -> tuple[Block, Affine]:
        group_count, remainder_start = _divide_iterations(source_loop, width * vector_count)
        first = source_loop.start + Affine.from_value(loop.name) * (width * vector_count)
        bodies = [
            mark_nontemporal(partial_sums.redirect_loop(n))
            if loop.annotations.nontemporal
            else partial_sums.redirect_loop(n)
            for n in range(vector_count)
        ]
        body = tuple(
            node
            for n, copy in enumerate(bodies)
            for node in vectorize_iterations(copy, first + n * width, width)
        )
        return _build_repeat_loop(source_loop, group_count, body), remainder_start

    main, remainder_start = build_vector_loop(loop, factor)
    if factor > 1:
        single_vectors, remainder_start = build_vector_loop(
            replace(loop, start=remainder_start, annotations=LoopAnnotations()), 1
        )
        main += single_vectors
    remainder_count = loop.stop - remainder_start
    if remainder_count.is_constant and not partial_sums.targets:
        return (
            peeled
            + main
            + (
                vectorize_iterations(loop, remainder_start, remainder_count.constant)
                if remainder_count.constant > 0
                else ()
            )
        )
    vectorized = partial_sums.wrap_body(
        peeled
        + main
        + _build_partial_vector(partial_sums.redirect_loop(0), remainder_start, remainder_count)
    )
    # If the loop does not run, the index of a sum may be out of range.
    return (
        (If((trip_count - 1,), vectorized),)
        if partial_sums.targets and not trip_count.is_constant
        else vectorized
    )


def _build_partial_vector(loop: Loop, first: Affine, iteration_count: Affine) -> Block:
    """Return `iteration_count` iterations from `first`, which are fewer than a vector's lanes."""
    if iteration_count.is_constant and iteration_count.constant <= 0:
        return ()
    if loop.continue_conditions or any(
        isinstance(node, Loop | If) for node in walk_nodes(loop.body)
    ):
        scalar_loop = Loop(
            loop.name,
            first,
            first + iteration_count,
            loop.body,
            LoopAnnotations(),
            loop.continue_conditions,
        )
        # The scalar loop accumulates into the first lane of the partial sums.
        return substitute_block((scalar_loop,), {LANE_VARIABLE: Affine()})
    body = (If((iteration_count - Affine.from_value(LANE_VARIABLE) - 1,), loop.body),)
    masked_vector = vectorize_iterations(replace(loop, body=body), first, loop.annotations.lanes)
    return (
        masked_vector
        if iteration_count.is_constant
        else (If((iteration_count - 1,), masked_vector),)
    )
