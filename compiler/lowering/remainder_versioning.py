"""Gives fully unrolled loops constant bounds by emitting one code version per tile shape.

With fixed sizes a tile is either full or one of a few remainder shapes, and each shape gets fully
optimised code. If there are many shapes, as along a diagonal or with run-time sizes, all partial
tiles share one guarded version.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod

from compiler.ir.affine import Affine, build_equality_conditions, build_range_conditions
from compiler.ir.integer_sets import Domain
from compiler.ir.loop_nests import get_body_domain
from compiler.ir.nodes import Block, If, Loop, Node, Store
from compiler.ir.traversal import get_buffers, get_loop_names, map_children, walk_nodes
from compiler.lowering.padded_remainders import pad_register_tiles
from compiler.lowering.vectorization import MAX_REGISTERS

MAX_VERSIONS = 9
# With run-time sizes every remainder occurs, so only a short tile gets a version for each.
_MAX_RUNTIME_VERSIONS = 4
_MIN_HALVED_VECTORS = 3


@dataclass(frozen=True)
class _UnrolledLoop:
    """A fully unrolled loop, and the range of its variable over all tiles."""

    loop: Loop
    value_range: range


def specialize_remainders(block: Block, context: Domain = Domain()) -> Block:
    """Return `block` versioned by tile shape. `context` is the enclosing domain."""
    return tuple(specialized for node in block for specialized in _specialize_node(node, context))


def _specialize_node(node: Node, context: Domain) -> Block:
    if isinstance(node, If) and node.orelse:
        body = specialize_remainders(node.body, get_body_domain(node, context))
        return (replace(node, body=body, orelse=specialize_remainders(node.orelse, context)),)
    if _has_versions(node):
        return _specialize_children(node, context)
    unrolled = {entry.loop.name: entry for entry in _find_unrolled_loops(node, context)}
    bounds = [bound for entry in unrolled.values() for bound in (entry.loop.start, entry.loop.stop)]
    varying = tuple(dict.fromkeys(bound for bound in bounds if not bound.is_constant))
    if not varying:
        return (node,)
    bound_variables = frozenset().union(*(bound.variables for bound in varying))
    has_runtime_size = any(bound.size_symbols for bound in varying)
    max_versions = _MAX_RUNTIME_VERSIONS if has_runtime_size else MAX_VERSIONS
    if not (isinstance(node, Loop) and node.annotations.is_collapsed):
        if bound_variables <= set(context.variables) and (
            shapes := context.enumerate_values(varying, max_versions)
        ):
            return _version_by_shape(node, unrolled, varying, shapes)
        if (
            bound_variables <= {*context.variables, *unrolled}
            and (full_conditions := _get_full_tile_conditions(unrolled)) is not None
        ):
            ranges = {name: entry.value_range for name, entry in unrolled.items()}
            conditions = tuple(
                condition for condition in full_conditions if not context.implies(condition)
            )
            specialized = _set_constant_bounds(node, ranges, is_remainder=False)
            if not conditions:
                return (specialized,)
            remainder = (
                _build_padded_remainder(node, unrolled, context)
                if has_runtime_size
                else _convert_bounds_to_guards(node, ranges)
            )
            return (If(conditions, (specialized,), (remainder,)),)
    return _specialize_children(node, context)


def _build_padded_remainder(
    node: Node, unrolled: Mapping[str, _UnrolledLoop], context: Domain
) -> Node:
    """Return the code of all partial tiles. A wide register tile gets a half-width version."""
    ranges = {name: entry.value_range for name, entry in unrolled.items()}
    padded = pad_register_tiles(node, ranges, context)
    remainder = _convert_bounds_to_guards(padded, ranges)
    vector_loops = [entry.loop for entry in unrolled.values() if entry.loop.annotations.lanes > 1]
    widths = {(loop.stop, ranges[loop.name], loop.annotations.lanes) for loop in vector_loops}
    if padded == node or len(widths) != 1:
        return remainder
    ((stop, value_range, lanes),) = widths
    vector_count = len(value_range) // lanes
    if (
        vector_count < _MIN_HALVED_VECTORS
        or stop.is_constant
        or not stop.variables <= set(context.variables)
    ):
        return remainder
    half_range = value_range[: vector_count // 2 * lanes]
    ranges |= {loop.name: half_range for loop in vector_loops}
    is_narrow = Affine(half_range.stop) - stop
    narrow = pad_register_tiles(node, ranges, context.add_conditions(is_narrow))
    return If((is_narrow,), (_convert_bounds_to_guards(narrow, ranges),), (remainder,))


def _specialize_children(node: Node, context: Domain) -> Block:
    return (
        map_children(
            node, lambda body: specialize_remainders(body, get_body_domain(node, context))
        ),
    )


def _has_versions(node: Node) -> bool:
    """Return whether `node` has two versions of a GPU block's code, whose loops share names."""
    return any(isinstance(child, If) and child.orelse for child in walk_nodes([node]))


def _version_by_shape(
    node: Node,
    unrolled: Mapping[str, _UnrolledLoop],
    bounds: tuple[Affine, ...],
    shapes: list[tuple[int, ...]],
) -> Block:
    versions: Block = ()
    for shape in reversed(shapes):
        values = dict(zip(bounds, shape, strict=True))
        ranges = {
            name: range(
                *(
                    values.get(bound, bound.constant)
                    for bound in (entry.loop.start, entry.loop.stop)
                )
            )
            for name, entry in unrolled.items()
        }
        version = _set_constant_bounds(node, ranges, is_remainder=shape is not shapes[0])
        conditions = tuple(
            conjunct
            for bound in bounds
            for conjunct in build_equality_conditions(bound, values[bound])
        )
        versions = (If(conditions, (version,), versions) if versions else version,)
    return versions


def _get_full_tile_conditions(unrolled: Mapping[str, _UnrolledLoop]) -> list[Affine] | None:
    """Return the conditions under which each loop covers its full range, or None if nonlinear."""
    conditions = []
    for entry in unrolled.values():
        coverage_tests = (
            Affine(entry.value_range.start) - entry.loop.start,
            entry.loop.stop - entry.value_range.stop,
        )
        for condition in (
            conjunct for test in coverage_tests for conjunct in test.split_conjuncts()
        ):
            for name in condition.variables & set(unrolled):
                stride, value_range = condition.get_stride(name), unrolled[name].value_range
                if stride is None:
                    return None
                worst_value = value_range.start if stride > 0 else value_range.stop - 1
                condition = condition.substitute({name: Affine(worst_value)})
            conditions.append(condition)
    return list(dict.fromkeys(conditions))


def _set_constant_bounds(node: Node, ranges: Mapping[str, range], is_remainder: bool) -> Node:
    node = map_children(
        node,
        lambda body: tuple(_set_constant_bounds(child, ranges, is_remainder) for child in body),
    )
    if isinstance(node, Loop) and node.name in ranges:
        return replace(
            node, start=Affine(ranges[node.name].start), stop=Affine(ranges[node.name].stop)
        )
    return _disable_partial_unrolling(node) if is_remainder else node


def _disable_partial_unrolling(node: Node) -> Node:
    """Disable partial unrolling: remainder tiles run too rarely to repay its compile time."""
    if isinstance(node, Loop) and (node.annotations.lanes == 1 or node.stop.size_symbols):
        return replace(node, annotations=replace(node.annotations, unroll=1))
    return node


def _convert_bounds_to_guards(node: Node, ranges: Mapping[str, range]) -> Node:
    node = map_children(
        node, lambda body: tuple(_convert_bounds_to_guards(child, ranges) for child in body)
    )
    if not (isinstance(node, Loop) and node.name in ranges):
        return _disable_partial_unrolling(node)
    if _is_runtime_panel_copy(node):
        return replace(node, annotations=replace(node.annotations, unroll_fully=False))
    variable, value_range = Affine.from_value(node.name), ranges[node.name]
    implied = build_range_conditions(variable, value_range.start, value_range.stop)
    guards = tuple(
        guard
        for guard in build_range_conditions(variable, node.start, node.stop)
        if guard not in implied
    )
    body = (If(guards, node.body),) if guards else node.body
    return replace(node, start=Affine(value_range.start), stop=Affine(value_range.stop), body=body)


def _is_runtime_panel_copy(loop: Loop) -> bool:
    """Return whether `loop` copies a run-time count of scalars, none of which is a register."""
    return (
        loop.annotations.role == "copy"
        and loop.annotations.lanes == 1
        and bool(loop.stop.size_symbols)
        and not get_loop_names(loop.body)
        and all(
            not buffer.has_static_shape or prod(buffer.static_shape) > MAX_REGISTERS
            for buffer in get_buffers(loop.body)
        )
    )


def _find_unrolled_loops(node: Node, context: Domain) -> Iterator[_UnrolledLoop]:
    if isinstance(node, Store):
        return
    body_domain = get_body_domain(node, context)
    if isinstance(node, Loop) and node.annotations.unroll_fully:
        yield _UnrolledLoop(node, body_domain.get_value_range(Affine.from_value(node.name)))
    for child in node.body:
        yield from _find_unrolled_loops(child, body_domain)
