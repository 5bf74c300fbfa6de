"""Redirects accesses to a local buffer, and adds its copy-in and write-back loops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod

from compiler.analysis.access_regions import AccessRegion, StatementAccess
from compiler.errors import RecipeError
from compiler.ir.affine import Affine, Size, as_size, build_range_conditions, estimate_size
from compiler.ir.dtypes import ITEM_SIZES
from compiler.ir.expressions import get_loads, is_indirect
from compiler.ir.integer_sets import Domain, get_enclosing_bounds
from compiler.ir.nodes import (
    Buffer,
    Call,
    Const,
    Expr,
    Load,
    LoopAnnotations,
    Reduction,
    Role,
    Store,
)
from compiler.ir.operations import Operation
from compiler.ir.schedule_tree import (
    AllocateNode,
    Schedule,
    ScheduleNode,
    ScheduleTree,
    Statement,
    StatementContext,
    build_copy_nest,
    get_loop_nodes,
    map_statements,
    strip_mine,
    walk_statements,
    walk_tree,
)
from compiler.ir.traversal import (
    get_control_expressions,
    get_reads,
    make_unique_name,
    map_accesses,
    map_reads,
)
from compiler.scheduling.staging.tile_padding import compute_padded_guards

_MAX_UNROLLED_PANEL = 64
# Each unrolled row with a run-time stride needs a register for its address.
_MAX_RUNTIME_ROWS = 8
_MAX_CONSTANT_BYTES = 32 << 10
_MIN_PARALLEL_COPY_BYTES = 64 << 10


@dataclass(frozen=True)
class Layout:
    """A local buffer's axis `order`, the `panel` width of its last axis, and its row padding."""

    order: tuple[int, ...]
    panel: int | None = None
    pad: int = 0

    def compute_shape(self, region_shape: Sequence[Size]) -> tuple[Size, ...]:
        ordered = [region_shape[axis] for axis in self.order]
        if self.panel:
            panel_count = as_size((ordered[-1] + (self.panel - 1)) // self.panel)
            ordered = [panel_count, *ordered[:-1], self.panel]
        return (*ordered[:-1], *(size + self.pad for size in ordered[-1:]))

    def compute_index(self, relative_index: Sequence[Affine]) -> tuple[Affine, ...]:
        ordered = [relative_index[axis] for axis in self.order]
        if not self.panel:
            return tuple(ordered)
        return (ordered[-1] // self.panel, *ordered[:-1], ordered[-1] % self.panel)


class LocalCopy:
    """A local buffer around `loop` for the accesses that `is_selected` accepts.

    `is_selected` receives an access and, for a write, its store; for a read, None.
    """

    def __init__(
        self, schedule: Schedule, loop: str, is_selected: Callable[[Load, Store | None], bool]
    ) -> None:
        self._schedule, self._is_selected = schedule, is_selected
        *outer, self._loop_node = schedule.get_path(loop)
        self._contexts = schedule.get_statements_in_loop(loop)
        self._inner_annotations = {
            loop_node.name: loop_node.annotations
            for loop_node in get_loop_nodes((self._loop_node,))
        }
        self._reads, self._writes = self._collect_uses(is_selected)
        self._all_uses = self._reads + self._writes
        if not self._all_uses:
            raise RecipeError(f"loop `{loop}` has no access to the array that the step selects")
        self._array = self._all_uses[0].access.buffer
        if self._array.role == "heap":
            raise RecipeError(f"the size of `{self._array.name}` depends on data")
        if any(
            use.context.store.reduction and use.context.store.reduction.is_shared
            for use in self._writes
        ):
            raise RecipeError(f"other threads reduce into `{self._array.name}` concurrently")
        for use in self._all_uses:
            is_in_control = self._array.role == "temporary" and use.access in get_loads(
                *get_control_expressions(use.context.store)
            )
            if is_in_control or is_indirect(use.access):
                raise RecipeError(
                    f"`{use.access}` controls a loop or branch, or has a data-dependent index",
                    use.context.store.position,
                    "Place other arrays in local storage.",
                )
        self._region = AccessRegion.from_accesses(
            self._all_uses, tuple(loop_node.name for loop_node in outer)
        )
        used_names = [
            buffer.name
            for node in walk_tree(schedule.tree)
            if isinstance(node, AllocateNode)
            for buffer in node.buffers
        ]
        self._name = make_unique_name(
            f"{self._array.name}_local", {*used_names, *schedule.array_names}
        )
        # A user's loop name cannot contain a dot, so these never collide.
        self._coordinates = [f"{self._name}.{axis}" for axis in range(len(self._region.shape))]
        self._check_no_bypass()

    def stage_array(self, layout: Layout) -> Schedule:
        """Return the schedule with a copy-in before the loop and a write-back after it."""
        annotations = self._build_copy_annotations(layout, follow_loops=False)
        self._fit_region_to_sizes(layout)
        local, original = self._build_accesses(layout)
        copy_in = self._build_copy_nest(
            "in", Store(local, original), self._all_uses, layout, annotations
        )
        write_back = self._build_copy_nest(
            "out", Store(original, local), self._get_dense_writes(), layout, annotations
        )
        return self._insert_copies(local.buffer, layout, copy_in, write_back)

    def accumulate_locally(self, reduction: Reduction, prefetch: bool) -> Schedule:
        """Return the schedule with a local accumulator, reduced into the array after the loop."""
        array_axes = range(len(self._region.shape))
        layout = Layout(tuple(sorted(array_axes, key=lambda axis: self._get_axis_lanes(axis) > 1)))
        local, original = self._build_accesses(layout)
        annotations = self._build_copy_annotations(layout, follow_loops=True)
        writes = self._get_dense_writes()
        identity: Expr = Const(reduction.identity, local.dtype)
        if prefetch:
            identity = Call(Operation.PREFETCH, (identity, original), local.dtype)
        write_back = self._build_copy_nest(
            "out", Store(original, local, reduction), writes, layout, annotations
        )
        if (
            guards := compute_padded_guards(self._contexts, self._region, self._inner_annotations)
        ) is not None:
            (context,) = self._contexts
            padded = replace(context.statement, store=replace(context.store, guards=guards))
            (loop,) = map_statements((self._loop_node,), lambda _: padded)
            copy_in = self._build_copy_nest("in", Store(local, identity), None, layout, annotations)
            return self._insert_copies(local.buffer, layout, copy_in, write_back, loop)
        copy_in = self._build_copy_nest("in", Store(local, identity), writes, layout, annotations)
        return self._insert_copies(local.buffer, layout, copy_in, write_back)

    def _collect_uses(
        self, is_selected: Callable[[Load, Store | None], bool]
    ) -> tuple[list[StatementAccess], list[StatementAccess]]:
        read_uses = [
            StatementAccess(context, load)
            for context in self._contexts
            for load in get_reads(context.store)
            if is_selected(load, None)
        ]
        write_uses = [
            StatementAccess(context, context.store.target)
            for context in self._contexts
            if is_selected(context.store.target, context.store)
        ]
        return list(dict.fromkeys(read_uses)), write_uses

    def _check_no_bypass(self) -> None:
        """Raise if an access that still uses the array conflicts with a redirected access."""
        other_reads, other_writes = self._collect_uses(
            lambda access, writer: (
                access.buffer == self._array and not self._is_selected(access, writer)
            )
        )
        for redirected, remaining in ((self._all_uses, other_writes), (self._writes, other_reads)):
            for use in remaining if redirected else ():
                elements = self._region.get_accessed_elements([use], self._coordinates)
                if elements.overlaps(
                    self._region.get_accessed_elements(redirected, self._coordinates)
                ):
                    raise RecipeError(
                        f"`{use.access}` would bypass the local copy of elements that are written",
                        use.context.store.position,
                        f"Place the storage inside `{self._loop_node.name}`, "
                        f"or stage every access.",
                    )

    def _get_dense_writes(self) -> list[StatementAccess]:
        # Writing back more than was written could overwrite another thread's results.
        if (
            self._writes
            and not self._region.get_accessed_elements(
                self._writes, self._coordinates
            ).is_equal_to_hull()
        ):
            raise RecipeError(
                f"loop `{self._loop_node.name}` writes `{self._array.name}` with gaps",
                self._writes[0].context.store.position,
                "Only a dense part of an array can be written back.",
            )
        return self._writes

    def _build_accesses(self, layout: Layout, role: Role = "temporary") -> tuple[Load, Load]:
        """Return an element of the local buffer and of the array, indexed by the copy loops."""
        buffer = Buffer(
            self._name, self._array.dtype, layout.compute_shape(self._region.shape), role
        )
        relative_index = [Affine.from_value(name) for name in self._coordinates]
        index = tuple(
            origin + offset
            for origin, offset in zip(self._region.origin, relative_index, strict=True)
        )
        return Load(buffer, layout.compute_index(relative_index)), Load(self._array, index)

    def _get_axis_loops(self, axis: int) -> list[str]:
        names = {
            name
            for use in self._all_uses
            for name in self._region.get_relative_index(use.access)[axis].variables
        }
        return [name for name in self._inner_annotations if name in names]

    def _get_axis_lanes(self, axis: int) -> int:
        return max(
            (self._inner_annotations[name].lanes for name in self._get_axis_loops(axis)), default=1
        )

    def _has_runtime_stride(self, axis: int) -> bool:
        element = Load(self._array, tuple(map(Affine.from_value, self._coordinates)))
        return element.offset.get_stride(self._coordinates[axis]) is None

    def _fit_region_to_sizes(self, layout: Layout) -> None:
        """Shrink a large region where run-time sizes are smaller, but keep its row length."""
        shape, item_size = list(self._region.shape), ITEM_SIZES[self._array.dtype]
        if prod(map(estimate_size, shape)) * item_size <= _MAX_CONSTANT_BYTES:
            return
        for axis in layout.order if layout.panel else layout.order[:-1]:
            _, stop = get_enclosing_bounds(
                (use.context.domain, self._region.get_relative_index(use.access)[axis])
                for use in self._all_uses
            )
            if all(map(Domain().implies, (stop, shape[axis] - stop))):
                shape[axis] = as_size(stop)
        self._region = replace(self._region, shape=tuple(shape))

    def _is_unrolled(self, axis: int) -> bool:
        return any(
            self._inner_annotations[name].unroll_fully
            and len(self._schedule.get_loop_range(name)) == self._region.shape[axis]
            for name in self._get_axis_loops(axis)
        )

    def _build_copy_annotations(self, layout: Layout, follow_loops: bool) -> list[LoopAnnotations]:
        """Return the annotations of the copy loops.

        They are unrolled where the loops that use the buffer are, so that it can stay in registers.
        """
        annotations = [
            LoopAnnotations(unroll_fully=self._is_unrolled(axis)) for axis in layout.order
        ]
        if not annotations:
            return annotations
        last_axis = layout.order[-1]
        if follow_loops:
            annotations[-1] = replace(annotations[-1], lanes=self._get_axis_lanes(last_axis))
        elif last_axis == len(annotations) - 1:
            annotations[-1] = replace(
                annotations[-1],
                lanes=max(inner.lanes for inner in self._inner_annotations.values()),
            )
        if layout.panel:
            panel = replace(annotations[-1], unroll_fully=layout.panel <= _MAX_UNROLLED_PANEL)
            annotations = [LoopAnnotations(), *annotations[:-1], panel]
        shape = layout.compute_shape(self._region.shape)
        if (
            prod(map(estimate_size, shape)) * ITEM_SIZES[self._array.dtype]
            >= _MIN_PARALLEL_COPY_BYTES
        ):
            first_level = next(level for level, size in enumerate(shape) if size != 1)
            threads = max(inner.threads for inner in self._inner_annotations.values())
            if not annotations[first_level].unroll_fully:
                annotations[first_level] = replace(annotations[first_level], threads=threads)
        return annotations

    def _build_copy_nest(
        self,
        direction: str,
        store: Store,
        uses: list[StatementAccess] | None,
        layout: Layout,
        annotations: list[LoopAnnotations],
    ) -> ScheduleTree:
        if uses == []:
            return ()
        statement = self._build_copy_statement(direction, store, uses)
        loops = [f"{self._coordinates[axis]}.{direction}" for axis in layout.order]
        if layout.panel:
            loops.insert(0, f"{loops[-1]}.panel")
            statement = strip_mine(statement, loops[-1], loops[0], layout.panel, 0)
            if layout.panel > _MAX_RUNTIME_ROWS and self._has_runtime_stride(layout.order[-1]):
                loops.insert(1, f"{loops[-1]}.rows")
                statement = strip_mine(statement, loops[-1], loops[1], _MAX_RUNTIME_ROWS, 0)
                annotations = [annotations[0], LoopAnnotations(), *annotations[1:]]
        context = StatementContext(statement, (*self._region.outer_loops, *loops))
        return build_copy_nest(zip(loops, annotations, strict=True), simplify_indices(context))

    def _build_copy_statement(
        self, direction: str, store: Store, uses: list[StatementAccess] | None
    ) -> Statement:
        """Return `store` guarded to the elements of `uses`, or to the whole buffer for None."""
        guards = (
            self._region.get_accessed_elements(uses, self._coordinates).get_hull_conditions()
            if uses
            else ()
        )
        for name, origin, size, limit in zip(
            self._coordinates,
            self._region.origin,
            self._region.shape,
            self._array.shape,
            strict=True,
        ):
            guards += build_range_conditions(Affine.from_value(name), 0, size)
            guards += (
                build_range_conditions(origin + Affine.from_value(name), 0, limit) if uses else ()
            )
        renamed = {name: Affine.from_value(f"{name}.{direction}") for name in self._coordinates}
        return Statement(replace(store, guards=guards)).substitute(renamed)

    def _insert_copies(
        self,
        buffer: Buffer,
        layout: Layout,
        copy_in: ScheduleTree,
        write_back: ScheduleTree,
        loop: ScheduleNode | None = None,
    ) -> Schedule:
        loop = loop or self._loop_node
        remaining = walk_statements((loop,), self._region.outer_loops)

        def redirect_node(node: ScheduleNode) -> ScheduleNode:
            if not isinstance(node, Statement):
                return replace(node, body=tuple(map(redirect_node, node.body)))
            context = next(remaining)

            def redirect_access(access: Load, writer: Store | None = None) -> Load:
                if not self._is_selected(access, writer):
                    return access
                return Load(
                    buffer,
                    tuple(
                        map(
                            context.domain.simplify,
                            layout.compute_index(self._region.get_relative_index(access)),
                        )
                    ),
                )

            # The reads include those in the target's index.
            store = map_reads(node.store, redirect_access)
            target = redirect_access(store.target, node.store)
            return replace(node, store=replace(store, target=target))

        scope = AllocateNode((buffer,), (*copy_in, redirect_node(loop), *write_back))
        return self._schedule.replace_loop(self._loop_node.name, scope)


def simplify_indices(context: StatementContext) -> Statement:
    """Return the statement with its indices simplified over its domain."""

    def simplify_access(access: Load) -> Load:
        return Load(access.buffer, tuple(map(context.domain.simplify, access.index)))

    return Statement(map_accesses(context.store, simplify_access))
