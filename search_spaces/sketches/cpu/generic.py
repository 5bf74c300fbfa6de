"""The fallback sketch for any nest on a CPU: permute, tile, jam, vectorise and parallelise."""

from functools import cached_property
from itertools import permutations
from math import ceil, prod

from compiler.arithmetic import ceil_div
from compiler.ir.dtypes import ITEM_SIZES
from compiler.ir.expressions import get_variables, is_indirect, is_widened_sum, may_fail
from compiler.ir.loop_nests import get_collapsed_loops
from compiler.ir.nodes import Buffer, Store
from compiler.ir.traversal import count_strided_accesses, get_reads
from compiler.scheduling.steps.base import ScheduleStep
from compiler.scheduling.steps.loop.annotate import Unroll, Vectorize
from compiler.scheduling.steps.loop.reorder import Collapse
from compiler.scheduling.steps.loop.stage import Accumulate, Stage
from search_spaces.core import operand_analysis
from search_spaces.core.loop_nests import SHORT_LOOP_EXTENT, Nest
from search_spaces.core.sketch import (
    MIN_PARALLEL_WORK,
    Choice,
    Knob,
    Point,
    ScheduleBuilder,
    Sketch,
    build_tile_knob,
    find_nearest_value,
    list_tile_sizes,
    sort_unique,
)

_MAX_TUNED_LOOPS = 3
_MAX_UNROLLED_STATEMENTS = 128
_MAX_SCALARIZED_ACCESSES = 160
_MAX_ACCUMULATOR_VECTORS = 8
_MIN_DYNAMIC_SCHEDULE_WORK = 1 << 20


def _find_local_arrays(stores: tuple[Store, ...]) -> set[Buffer]:
    """Return the temporaries that `stores` write and read at constant last indices.

    Contraction usually turns these into registers.
    """
    written = {
        store.target.buffer
        for store in stores
        if store.target.buffer.role == "temporary" and store.target.index
        if store.target.index[-1].is_constant
    }
    return written & {load.buffer for store in stores for load in get_reads(store)}


class GenericCpuSketch(Sketch):
    """Tunes the innermost loops of a nest's band, whatever the nest computes."""

    @staticmethod
    def is_applicable(nest: Nest) -> bool:
        return True

    @property
    def _tuned_loops(self) -> tuple[str, ...]:
        return self.nest.band[-_MAX_TUNED_LOOPS:]

    @cached_property
    def _should_flatten(self) -> bool:
        """Whether the last loop is so short that it should be collapsed with its parent."""
        nest, pair = self.nest, self.nest.band[-2:]
        is_short = len(pair) == 2 and nest.extents[pair[1]] < 4 * self.lane_count
        return (
            is_short
            and set(pair) <= {*nest.independent_loops, *nest.reduction_loops}
            and not nest.inner_loops
            and operand_analysis.is_flattenable(nest, *pair)
        )

    @cached_property
    def _vector_loop(self) -> str:
        """The default innermost loop: a long enough one with the fewest strided accesses."""
        nest, loops = self.nest, self._tuned_loops
        if self._should_flatten:
            return loops[-1]
        min_extent = min(
            max(SHORT_LOOP_EXTENT + 1, self.lane_count // 2),
            max(map(nest.extents.__getitem__, loops)),
        )
        return min(
            reversed(loops),
            key=lambda loop: (
                nest.extents[loop] < min_extent,
                count_strided_accesses(nest.stores, loop),
            ),
        )

    @cached_property
    def _flag_defaults(self) -> dict[str, bool]:
        """The Boolean knobs that apply to this nest, with their default values."""
        nest, loop, defaults = self.nest, self._vector_loop, {}
        has_only_reductions = all(
            store.reduction and not is_indirect(store.target) for store in nest.stores
        )
        if nest.reduction_loops and loop in nest.independent_loops and has_only_reductions:
            defaults["hold"] = self._is_accumulation_profitable()
        if operand_analysis.exceeds_cache(nest, self.target):
            if operand_analysis.allows_nontemporal_stores(nest, loop):
                defaults["stream"] = not count_strided_accesses(nest.stores, loop)
            if operand_analysis.build_prefetch_steps(nest, loop):
                defaults["prefetch"] = True
        if operand_analysis.find_transpose_candidates(nest, loop):
            defaults["transpose"] = True
        if self._is_imbalanced and nest.may_use_threads and self.target.threads > 1:
            # Random row lengths average out, so dynamic scheduling pays off only for much work.
            defaults["dynamic"] = (
                not nest.schedule.is_opaque(loop) or nest.work >= _MIN_DYNAMIC_SCHEDULE_WORK
            )
        return defaults

    @property
    def _is_imbalanced(self) -> bool:
        nest = self.nest
        if outer := nest.outer_parallel_loop:
            return outer in nest.imbalanced_loops and nest.extents[outer] > self.target.threads
        return (
            bool(nest.imbalanced_loops.intersection(nest.independent_loops))
            or not self._has_only_short_inner_loops
        )

    def _is_accumulation_profitable(self) -> bool:
        """Return whether register accumulation keeps the loads sequential, or in the cache."""
        nest, loop = self.nest, self._vector_loop
        vector_loads = [
            load
            for store in nest.stores
            for load in get_reads(store)
            if loop in get_variables(load)
        ]
        return (
            nest.extents[loop] <= _MAX_ACCUMULATOR_VECTORS * self.lane_count
            or all(
                get_variables(load).isdisjoint(nest.reduction_loops)
                or load.index[-1].variables & {*nest.reduction_loops}
                for load in vector_loads
            )
            or sum(load.buffer.estimated_bytes for load in vector_loads)
            <= self.target.l2_bytes // 2
        )

    def build_knobs(self) -> list[Knob]:
        loops, nest = self._tuned_loops, self.nest
        vectorizable = bool(set(loops) & {*nest.independent_loops, *nest.reduction_loops})
        lengths = [1, self.lane_count // 2, self.lane_count] if vectorizable else [1]
        if self._has_widened_sum or (nest.inner_loops and not self._has_only_short_inner_loops):
            lengths.append(min(64, 2 * self.lane_count))
        return [
            self.build_nest_knob("order", "permutation", tuple(map(",".join, permutations(loops)))),
            *(build_tile_knob(loop, self._list_tile_sizes(loop)) for loop in loops),
            self.build_nest_knob("jam", "tile", (1, 2, 4, 8) if len(loops) > 1 else (1,)),
            self.build_nest_knob("vector", "vector", sort_unique(lengths), 0.5),
            self.build_nest_knob("unroll", "unroll", (1, 2, 4, 8)),
            *(
                self.build_nest_knob(
                    stem, "threads" if stem == "dynamic" else "storage", (0, 1), 0.7
                )
                for stem in self._flag_defaults
            ),
            self.build_threads_knob(),
        ]

    @cached_property
    def _has_only_short_inner_loops(self) -> bool:
        return all(
            len(self.nest.schedule.get_loop_range(loop)) <= SHORT_LOOP_EXTENT
            for loop in self.nest.inner_loops
        )

    @cached_property
    def _has_widened_sum(self) -> bool:
        """Whether the only float64 values are the accumulators of sums of float32 terms."""
        wide_stores = [store for store in self.nest.stores if ITEM_SIZES[store.target.dtype] > 4]
        return (
            bool(wide_stores)
            and self._vector_loop in self.nest.reduction_loops
            and not self.target.architecture.is_scalable
            and all(map(is_widened_sum, wide_stores))
        )

    def _list_tile_sizes(self, loop: str) -> tuple[int, ...]:
        extent = self.nest.extents[loop]
        return list_tile_sizes(8, extent) if len(self._tuned_loops) > 1 else (extent,)

    def compute_initial_points(self) -> list[Point]:
        nest, innermost = self.nest, self._vector_loop
        knob_values = {knob.name: knob.values for knob in self.build_knobs()}
        order = [*(loop for loop in self._tuned_loops if loop != innermost), innermost]
        sizes = {loop: nest.extents[loop] for loop in order}
        is_short = innermost != nest.band[-1] and nest.extents[order[-2]] <= SHORT_LOOP_EXTENT
        strides = [store.target.offset.get_typical_stride(innermost) for store in nest.stores]
        is_contiguous_after_transpose = "transpose" in self._flag_defaults and set(strides) <= {
            0,
            1,
        }
        if (
            len(order) > 1
            and count_strided_accesses(nest.stores, innermost)
            and not (is_short or is_contiguous_after_transpose)
        ):
            sizes |= dict.fromkeys(order[-2:], 64)
        work = nest.work if nest.outer_parallel_loop else nest.band_work
        threads = (
            max(knob_values[self.get_knob_name("threads")])
            if nest.is_worth_threads(work, MIN_PARALLEL_WORK)
            else 1
        )
        parallel_candidates = [loop for loop in order if loop in nest.independent_loops]
        accumulates = self._flag_defaults.get("hold", False)
        if (
            parallel_candidates
            and not (nest.outer_parallel_loop or accumulates)
            and nest.band[0] not in nest.independent_loops
        ):
            sizes[parallel_candidates[0]] = ceil_div(sizes[parallel_candidates[0]], int(threads))
        is_latency_bound = (
            bool(nest.reduction_loops or innermost not in nest.independent_loops)
            and not nest.inner_loops
        )
        should_jam = (
            len(order) > 1
            and nest.is_rectangular
            and (is_latency_bound or is_short)
            and not self._should_flatten
        )
        # The terms of a widened sum fill whole vectors, so each accumulator is two of them.
        width_factor = 2 if self._has_widened_sum else 1
        accumulator_count = 1 if nest.inner_loops else (2 if should_jam else 4) // width_factor
        # Such an element takes two lanes, and vectors beyond one register are shuffled in memory.
        is_double_complex = all(store.target.dtype == "complex128" for store in nest.stores)
        default_point: dict[str, Choice] = {
            self.get_knob_name("order"): ",".join(order),
            **{
                f"tile_{loop}": find_nearest_value(knob_values[f"tile_{loop}"], max(1, size))
                for loop, size in sizes.items()
            },
            self.get_knob_name("jam"): 4 if should_jam else 1,
            self.get_knob_name("vector"): find_nearest_value(
                knob_values[self.get_knob_name("vector")],
                self.lane_count // 2 if is_double_complex else width_factor * self.lane_count,
            ),
            self.get_knob_name("unroll"): 8
            if accumulates
            else accumulator_count
            if innermost in nest.reduction_loops
            else 1,
            **{self.get_knob_name(stem): int(value) for stem, value in self._flag_defaults.items()},
            self.get_knob_name("threads"): threads,
        }
        simple_point = default_point | {
            self.get_knob_name("jam"): 4 if is_short else 1,
            self.get_knob_name("unroll"): 1,
        }
        has_scatter = any(
            store.target.offset.get_size_stride(innermost) is None and is_indirect(store.target)
            for store in nest.stores
        )
        has_gather = any(
            is_indirect(load) and load.offset.get_size_stride(innermost) is None
            for store in nest.stores
            for load in get_reads(store)
        )
        if has_scatter or (has_gather and nest.schedule.is_opaque(innermost)):
            # Such loops are often short, and access memory one element at a time anyway.
            return [simple_point | {self.get_knob_name("vector"): 1}, simple_point]
        if nest.is_cold:
            return [simple_point]
        return [default_point, simple_point | {self.get_knob_name("unroll"): 2}]

    def build_steps(self, point: Point) -> list[ScheduleStep]:
        nest, builder = self.nest, ScheduleBuilder(self.nest)
        order = str(point[self.get_knob_name("order")]).split(",")
        innermost = order[-1]
        enabled_flags = {stem for stem in self._flag_defaults if point[self.get_knob_name(stem)]}
        sizes = {loop: int(point[f"tile_{loop}"]) for loop in order}
        accumulates = "hold" in enabled_flags and innermost in nest.independent_loops
        should_flatten = (
            self._should_flatten and tuple(order[-2:]) == nest.band[-2:] and not accumulates
        )
        if should_flatten:
            sizes[innermost] = nest.extents[innermost]
        tile_loops = [
            outer
            for loop in order
            if sizes[loop] < nest.extents[loop]
            for outer in builder.tile_loop_if_needed(loop, sizes[loop], "outer")
        ]
        loops = [*nest.band[:-_MAX_TUNED_LOOPS], *tile_loops, *order]
        if accumulates:
            self._accumulate_in_registers(builder, loops, point)
        elif should_flatten:
            builder.permute_loops(loops)
            builder.add_step(Collapse(loops=order[-2:]))
            self._parallelize_loops(builder, loops[:-1], point)
            self._vectorize_loop(builder, order[-2], point, 1)
        else:
            self._unroll_and_jam(builder, loops, point)
        for load, axis in (
            operand_analysis.find_transpose_candidates(nest, innermost)
            if "transpose" in enabled_flags
            else ()
        ):
            axes = sorted(range(len(load.index)), key=lambda other_axis: other_axis == axis)
            outermost = builder.schedule.get_path(innermost)[0].name
            builder.try_add_steps(
                Stage(loop=outermost, array=load.buffer.name, order=axes, indexed_by=innermost)
            )
        if "prefetch" in enabled_flags:
            builder.try_add_steps(*operand_analysis.build_prefetch_steps(nest, innermost))
        return builder.steps

    def _unroll_and_jam(self, builder: ScheduleBuilder, loops: list[str], point: Point) -> None:
        """Unroll the second innermost loop and jam it into the innermost, which is vectorised."""
        nest, innermost, jam = self.nest, loops[-1], int(point[self.get_knob_name("jam")])
        jammed_loops = (
            loops[-2:-1]
            if 1 < jam <= _MAX_UNROLLED_STATEMENTS // len(nest.stores) and not nest.inner_loops
            else []
        )
        for loop in jammed_loops:
            loops = [
                *loops[:-2],
                *builder.tile_loop_if_needed(loop, jam, "middle"),
                innermost,
                loop,
            ]
        builder.permute_loops(loops)
        self._parallelize_loops(builder, loops[: loops.index(innermost) + 1], point)
        is_vectorized = self._vectorize_loop(builder, innermost, point, jam if jammed_loops else 1)
        for loop in [
            *jammed_loops,
            *(nest.inner_loops if self._has_only_short_inner_loops else ()),
        ]:
            builder.try_add_steps(Unroll(loop=loop))
        # Partial sums need a target that no other statement in the loop reads.
        read_buffers = {load.buffer for store in nest.stores for load in get_reads(store)}
        for store in (
            nest.stores if innermost in nest.reduction_loops and not nest.inner_loops else ()
        ):
            is_sum = store.reduction and innermost not in get_variables(store.target)
            # Where a check may end the loop, compilers store the sum in every iteration.
            is_needed = (
                store.target.buffer in read_buffers if is_vectorized else may_fail(store.value)
            )
            if is_sum and is_needed:
                builder.try_add_steps(Accumulate(loop=innermost, array=store.target.buffer.name))

    def _accumulate_in_registers(
        self, builder: ScheduleBuilder, loops: list[str], point: Point
    ) -> None:
        """Keep a few vectors of results in registers across all reduction loops."""
        nest, innermost, length = self.nest, loops[-1], int(point[self.get_knob_name("vector")])
        vectors = min(
            int(point[self.get_knob_name("unroll")]),
            ceil_div(2 * _MAX_ACCUMULATOR_VECTORS, len(nest.stores)),
        )
        reduction_loops = [loop for loop in loops if loop in nest.reduction_loops]
        outer = [loop for loop in loops[:-1] if loop not in reduction_loops]
        outer += builder.tile_loop_if_needed(innermost, vectors * length, "middle")
        builder.permute_loops([*outer, *reduction_loops, innermost])
        self._parallelize_loops(builder, outer, point)
        if length > 1:
            builder.try_add_steps(Vectorize(loop=innermost, length=length))
        builder.try_add_steps(Unroll(loop=innermost), Accumulate(loop=reduction_loops[0]))

    def _vectorize_loop(
        self, builder: ScheduleBuilder, loop: str, point: Point, jam_factor: int
    ) -> bool:
        """Vectorise and unroll `loop` within the size limits. Return whether it is vectorised."""
        length = int(point[self.get_knob_name("vector")])
        is_nontemporal = bool(point.get(self.get_knob_name("stream")))
        # A strided access is scalarised into one access per lane.
        stores = self.nest.stores
        innermost = get_collapsed_loops(builder.schedule.get_path(loop)[-1])[-1].name
        strided_count = jam_factor * ceil(
            count_strided_accesses(stores, innermost, _find_local_arrays(stores))
        )
        # In a long body, the arithmetic that they enable outweighs them.
        while strided_count * length > max(_MAX_SCALARIZED_ACCESSES, 2 * len(stores)):
            length //= 2
        is_vectorized = length > 1 and builder.try_add_steps(
            Vectorize(loop=loop, length=length, stream=is_nontemporal)
        )
        iteration_count = len(builder.schedule.get_loop_range(loop)) // (
            length if is_vectorized else 1
        )
        max_factor = _MAX_UNROLLED_STATEMENTS // (
            jam_factor * len(self.nest.stores) * (SHORT_LOOP_EXTENT if self.nest.inner_loops else 1)
        )
        max_factor = min(max_factor, _MAX_SCALARIZED_ACCESSES // max(1, strided_count * length))
        if (
            factor := min(int(point[self.get_knob_name("unroll")]), max_factor, iteration_count)
        ) > 1:
            builder.add_step(Unroll(loop=loop, factor=factor))
        return is_vectorized

    def _parallelize_loops(self, builder: ScheduleBuilder, loops: list[str], point: Point) -> None:
        """Parallelise the outermost legal loops, collapsed until each thread has enough work."""
        nest, threads = self.nest, int(point[self.get_knob_name("threads")])
        if threads == 1:
            return
        is_dynamic = bool(point.get(self.get_knob_name("dynamic")))
        if nest.outer_parallel_loop:
            builder.try_parallelize([nest.outer_parallel_loop], threads, is_dynamic)
            return
        extents = [len(builder.schedule.estimate_loop_range(loop)) for loop in loops]
        for first in range(len(loops)):
            if len(builder.schedule.get_loop_range(loops[first])) <= 1:
                continue
            last = first + 1
            while last < len(loops) - 1 and prod(extents[first:last]) < 8 * threads:
                last += 1
            dynamic = is_dynamic and first < len(loops) - 1
            if any(
                builder.try_parallelize(loops[first:stop], threads, dynamic)
                for stop in range(last, first, -1)
            ):
                return
