"""The step that tiles a time loop (split tiling), to run several steps on cached data."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Literal

from pydantic import Field

from compiler.analysis.intervals import Interval, enclose_intervals
from compiler.analysis.sibling_nests import (
    BlockContext,
    FusionCandidate,
    compute_iteration_offsets,
    get_fusion_candidate,
)
from compiler.arithmetic import ceil_div
from compiler.errors import RecipeError
from compiler.ir.affine import Affine, build_range_conditions
from compiler.ir.integer_sets import get_enclosing_range
from compiler.ir.nodes import Block, Buffer, Load, Loop, Node
from compiler.ir.schedule_tree import Schedule
from compiler.ir.signature import MAX_ELEMENTS
from compiler.ir.traversal import (
    add_guards,
    clone_block,
    count_buffer_uses,
    get_accesses,
    get_private_temporaries,
    get_stores,
    map_block_accesses,
    substitute_block,
)
from compiler.scheduling.steps.base import ProgramStep, require_affine

MAX_SLOPE, MAX_PARTS = 16, 1024
_MAX_PART_SUBDIVISION = 8
# In a part that is wide enough for this many steps, reloading boundary rows costs little per step.
_STEPS_TO_AMORTIZE_BOUNDARY = 16


class TileTime(ProgramStep):
    """Sweep over the `rows` loops once for each `steps` iterations of the time loop `loop`.

    Each step is skewed against the previous one by its dependence distance, and all advance `size`
    rows at a time. The rows are split into `parts` that shrink with each step, so that they are
    independent. The boundary tiles between them follow, in loops whose names end in `_edge`. A
    nest that works on one row, as a boundary condition does, needs no loop in `rows`.

    Parts need a constant width. If the number of rows is a run-time size, so is the number of
    parts, which is a multiple of `parts` at the hints.

    time  ^ edge /  part 0  \\ edge /  part 1  \\ edge
          +-----------------------------------------> rows
    """

    step: Literal["tile_time"] = "tile_time"
    loop: str
    rows: list[str] = Field(min_length=1, max_length=256)
    steps: int = Field(ge=1, le=MAX_ELEMENTS)
    size: int = Field(default=1, ge=1, le=MAX_ELEMENTS)
    parts: int = Field(default=1, ge=1, le=MAX_PARTS)

    @property
    def loop_names(self) -> list[str]:
        return [self.loop, *self.rows]

    @property
    def outer_name(self) -> str:
        """The name of the loop over the time tiles."""
        return f"{self.loop}_tile"

    def rewrite_body(self, body: Block) -> Block:
        block_context = BlockContext.from_loop(body, self.loop)
        time_loop = block_context.get_nest(self.loop)
        nest_index = block_context.get_nest_index(self.loop)
        analysis = TimeTilingAnalysis.from_loop(
            block_context, time_loop, self.rows, count_buffer_uses(body)
        )
        if analysis.rows.length.is_constant and self.steps > analysis.get_max_steps(self.parts):
            raise RecipeError(
                f"{self.parts} parts are too narrow for {self.steps} steps",
                hint=f"Take at most {analysis.get_max_steps(self.parts)} steps, or fewer parts.",
            )
        tile_count = Interval.from_size(time_loop.stop - time_loop.start).count_tiles(self.steps)
        phases = (
            self._build_phase(analysis, time_loop, is_boundary) for is_boundary in (False, True)
        )
        tiled = Loop(self.outer_name, Affine(), tile_count, tuple(phases))
        return block_context.splice_nodes(body, nest_index, tiled)

    def _divide_rows(self, analysis: TimeTilingAnalysis) -> tuple[int, Affine]:
        """Return the width and the number of the parts."""
        width = ceil_div(analysis.rows.extent, self.parts)
        if analysis.rows.length.is_constant:
            return width, Affine(self.parts)
        # Narrower parts keep the threads' loads balanced at sizes other than the hints.
        min_width = analysis.get_min_width(self.steps)
        efficient_width = analysis.get_min_width(max(self.steps, _STEPS_TO_AMORTIZE_BOUNDARY))
        subdivision = max(1, min(_MAX_PART_SUBDIVISION, width // efficient_width))
        width = max(min_width, ceil_div(width, subdivision))
        return width, analysis.rows.count_tiles(width)

    def _build_phase(
        self, analysis: TimeTilingAnalysis, time_loop: Loop, is_boundary: bool
    ) -> Node:
        names = [f"{self.loop}_{role}" for role in ("part", "wave")]
        part, wavefront, step = map(Affine.from_value, (*names, self.loop))
        width, part_count = self._divide_rows(analysis)
        length = analysis.get_boundary_width(self.steps) if is_boundary else width
        time_step = time_loop.start + Affine.from_value(self.outer_name) * self.steps + step
        loops = []
        for index, candidate in enumerate(analysis.candidates):
            row = candidate.loop.name
            left, right = (skew.get_offset(index, step) for skew in (analysis.left, analysis.right))
            row_offset = wavefront * self.size + Affine.from_value(row)
            row_index = part * width + row_offset - right + analysis.rows.start
            tile_guards = (
                build_range_conditions(row_offset, 0, left + right)
                if is_boundary
                else build_range_conditions(row_offset, left + right, width)
            )
            guards = (
                *tile_guards,
                *build_range_conditions(
                    row_index, candidate.interval.start, candidate.interval.stop
                ),
                time_loop.stop - time_step - 1,
            )
            inner = add_guards(
                substitute_block(candidate.loop.body, {row: row_index, self.loop: time_step}),
                guards,
            )
            loops.append(Loop(row, Affine(), Affine(self.size), inner))
        nest = Loop(self.loop, Affine(), Affine(self.steps), tuple(loops))
        nest = Loop(names[1], Affine(), Affine(max(1, ceil_div(length, self.size))), (nest,))
        nest = Loop(names[0], Affine(), part_count + is_boundary, (nest,))
        return clone_block((nest,), "edge", analysis.private_buffers)[0] if is_boundary else nest


@dataclass(frozen=True)
class TimeSkew:
    """Each nest's distance in rows from a tile boundary: `slope` per step, plus its offset."""

    slope: int
    nest_offsets: Sequence[int]

    def get_offset(self, nest_index: int, step: Affine) -> Affine:
        return step * self.slope + self.nest_offsets[nest_index]

    @staticmethod
    def find_minimal(distances: dict[tuple[int, int], int], nest_count: int) -> TimeSkew:
        """Return the skew with the smallest slope that satisfies `distances`.

        `distances[source, sink]` is how many rows beyond its own nest `sink` needs from `source`.
        """
        for slope in range(MAX_SLOPE + 1):
            nest_offsets = [0] * nest_count
            for _ in range(nest_count + 1):
                previous = list(nest_offsets)
                for (source, sink), distance in distances.items():
                    nest_offsets[sink] = max(
                        nest_offsets[sink],
                        nest_offsets[source] + distance - slope * (source >= sink),
                    )
                if nest_offsets == previous:
                    return TimeSkew(slope, nest_offsets)
        raise RecipeError(
            f"a time step depends on rows that are too far away: more than {MAX_SLOPE} per step"
        )


@dataclass(frozen=True)
class TimeTilingAnalysis:
    """The nests of a time loop and their skews. Only one nest uses each of `private_buffers`."""

    candidates: Sequence[FusionCandidate]
    left: TimeSkew
    right: TimeSkew
    private_buffers: Sequence[Buffer]

    @staticmethod
    def from_loop(
        block_context: BlockContext,
        time_loop: Loop,
        rows: Sequence[str],
        use_counts: Counter[Buffer],
    ) -> TimeTilingAnalysis:
        inner = block_context.enter_loop(time_loop)
        require_affine(
            Schedule.from_region(block_context.wrap_nodes(time_loop)), [time_loop.name], "tiled"
        )
        row_by_nest = {inner.get_nest_index(row): row for row in rows}
        if not (time_loop.stop - time_loop.start).is_invariant or len(row_by_nest) < len(rows):
            raise RecipeError(
                f"loop `{time_loop.name}` needs a trip count that is constant during a call, "
                "and in `rows` one loop of each nest"
            )
        private = [
            buffer
            for nest in time_loop.body
            for buffer in get_private_temporaries((nest,), use_counts)
        ]
        shared_temporaries = set(get_private_temporaries(time_loop.body, use_counts)) - set(private)
        nests = _contract_time_axis(time_loop, shared_temporaries)
        named_candidates = {
            index: get_fusion_candidate(inner, nests[index], row)
            for index, row in row_by_nest.items()
        }
        axes = get_row_axes(named_candidates.values())
        candidates = [
            named_candidates.get(index)
            or _build_single_row_candidate(inner, nest, f"{time_loop.name}_row{index}", axes)
            for index, nest in enumerate(nests)
        ]
        if dependent := next(
            (candidate for candidate in candidates if candidate.get_carried_dependences()), None
        ):
            raise RecipeError(f"the iterations of `{dependent.loop.name}` depend on one another")
        offset_ranges = {
            (source, sink): get_enclosing_range(
                offset_range
                for _, offset_range in compute_iteration_offsets(
                    first, second, len(block_context.outer_loops)
                )
            )
            for (source, first), (sink, second) in product(enumerate(candidates), repeat=2)
        }
        left = TimeSkew.find_minimal(
            {
                pair: -offset_range.start
                for pair, offset_range in offset_ranges.items()
                if offset_range
            },
            len(candidates),
        )
        right = TimeSkew.find_minimal(
            {
                pair: offset_range[-1]
                for pair, offset_range in offset_ranges.items()
                if offset_range
            },
            len(candidates),
        )
        return TimeTilingAnalysis(candidates, left, right, private)

    @cached_property
    def rows(self) -> Interval:
        return enclose_intervals(candidate.interval for candidate in self.candidates)

    def get_boundary_width(self, steps: int) -> int:
        """Return the maximum number of rows in the boundary tile between two parts."""
        return (
            (self.left.slope + self.right.slope) * (steps - 1)
            + max(self.left.nest_offsets)
            + max(self.right.nest_offsets)
        )

    def get_min_width(self, steps: int) -> int:
        """Return the part width at which no boundary tile overlaps, or reads from, the next one."""
        return 2 * (self.get_boundary_width(2) + steps * max(1, self.left.slope + self.right.slope))

    def get_max_steps(self, parts: int) -> int:
        """Return the most steps for which `parts` parts are wide enough, at the hints."""
        spare_rows = self.rows.extent // parts - self.get_min_width(0)
        return max(0, spare_rows // (self.get_min_width(1) - self.get_min_width(0)))


def get_row_axes(candidates: Iterable[FusionCandidate]) -> dict[Buffer, int]:
    """Return, for each array, the axis that the candidates' loops index."""
    return {
        buffer: axis
        for candidate in candidates
        for buffer, uses in candidate.accesses_by_buffer.items()
        for axis, subscript in enumerate(uses[0][1].index)
        if candidate.loop.name in subscript.variables
    }


def _contract_time_axis(time_loop: Loop, temporaries: set[Buffer]) -> Block:
    """Return the loop's body with the time axis of `temporaries` contracted to size 1.

    Tiling interleaves the steps, so array contraction could not remove that axis afterwards.
    """

    def contract_access(load: Load) -> Load:
        if load.buffer not in temporaries:
            return load
        axes = [
            axis
            for axis, subscript in enumerate(load.index)
            if subscript.variables == {time_loop.name}
        ][:1]
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(load.buffer.shape))
        index = tuple(
            Affine() if axis in axes else subscript for axis, subscript in enumerate(load.index)
        )
        return Load(replace(load.buffer, shape=shape), index)

    return map_block_accesses(time_loop.body, contract_access)


def _build_single_row_candidate(
    block_context: BlockContext, nest: Node, name: str, axes: dict[Buffer, int]
) -> FusionCandidate:
    nest_accesses = (access for store in get_stores([nest]) for access in get_accesses(store))
    row = next(
        (access.index[axes[access.buffer]] for access in nest_accesses if access.buffer in axes),
        None,
    )
    if row is None or not row.is_invariant:
        raise RecipeError(
            "`rows` names no loop of a nest that works on more than one row",
            get_stores([nest])[0].position,
        )
    return get_fusion_candidate(block_context, Loop(name, row, row + 1, (nest,)), name)
