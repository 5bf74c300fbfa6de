"""Prints C statements and allocates local buffers on the stack or in scratch memory."""

from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, replace
from itertools import count

from compiler.analysis.gemm_pattern import LibraryCall
from compiler.codegen.artifact import Requirement
from compiler.codegen.c import openblas
from compiler.codegen.c.heap_arrays import print_resize
from compiler.codegen.c.range_loops import RANGE_VARIABLES, RangeLoop
from compiler.codegen.c.routine_calls import print_routine_call
from compiler.codegen.c.scalar_printer import ScalarPrinter
from compiler.codegen.c.scratch_allocation import allocate_scratch, get_aligned_bytes
from compiler.codegen.c.simd.stores import print_vector_store
from compiler.codegen.c.simd.types import VectorTypes
from compiler.codegen.c.simd.vector_printer import VectorPrinter
from compiler.codegen.c.sve.loops import print_scalable_loop
from compiler.codegen.c.thread_runtime import wrap_parallel_loop
from compiler.codegen.dialect import C_TYPES
from compiler.codegen.lines import CallLine, Line, indent_lines
from compiler.ir.affine import Affine, Size, build_max_size, maximum
from compiler.ir.heap_arrays import is_resize
from compiler.ir.nodes import (
    Allocate,
    Block,
    Buffer,
    Call,
    Const,
    Expr,
    If,
    Loop,
    LoopAnnotations,
    Node,
    Store,
    VectorBlock,
)
from compiler.ir.operations import Operation
from compiler.ir.routine_calls import is_routine_call
from compiler.ir.traversal import (
    get_buffers,
    get_external_buffers,
    get_written_buffers,
    substitute_block,
)
from compiler.lowering.cpu.parallel_work import MIN_PARALLEL_NODES
from compiler.lowering.vectorization import LANE_VARIABLE
from compiler.target import CACHE_LINE, Architecture

MAX_STACK_BUFFER = 4 << 10
MAX_STACK_BYTES = 64 << 10
_CHUNKS_PER_THREAD = 32
# In a block with at least this many nests, each nest with this many iterations is outlined.
_MIN_NESTS_TO_OUTLINE, _MIN_ITERATIONS_TO_OUTLINE = 16, 64


@dataclass(frozen=True)
class OutlinedCall:
    """A call that returns a status if it `can_fail`, and uses scratch up to `scratch_end`."""

    line: CallLine
    can_fail: bool
    scratch_end: Size


type OutlineBlock = Callable[
    [Block, Callable[[Buffer], str], Mapping[str, str], Size, str], OutlinedCall
]


class StatementPrinter:
    """Prints one region. Its local buffers use scratch memory from offset `scratch_start`."""

    def __init__(
        self,
        scalar_printer: ScalarPrinter,
        vector_types: VectorTypes,
        architecture: Architecture,
        scratch_start: Size,
        outline_block: OutlineBlock,
    ) -> None:
        self._scalar_printer = scalar_printer
        self._vector_types = vector_types
        self._architecture = architecture
        self.scratch_end = self._scratch_top = scratch_start
        self._stack_bytes = 0
        self._thread_count = 1
        self._label_counter = count()
        self._outline_block = outline_block

    def print_block(self, block: Block) -> Iterator[Line]:
        outline_nests = self._should_outline_nests(block)
        for node in block:
            yield from (
                self._print_outlined_call(node)
                if outline_nests and _can_outline(node)
                else self._print_node(node)
            )

    def print_store_fence(self, store_count: int) -> list[str]:
        """Return the fence that must follow `store_count` non-temporal stores, if any.

        These are weakly ordered, so other threads could miss them without a fence.
        """
        needs_fence = store_count and self._architecture.machine == "x86_64"
        return ["__builtin_ia32_sfence();"] if needs_fence else []

    def _should_outline_nests(self, block: Block) -> bool:
        return (
            self._thread_count == 1
            and sum(not isinstance(node, Store) for node in block) >= _MIN_NESTS_TO_OUTLINE
        )

    def _print_outlined_call(self, node: Node) -> Iterator[Line]:
        scalar_printer = self._scalar_printer
        call = self._outline_block(
            (node,),
            scalar_printer.buffer_names.__getitem__,
            scalar_printer.loop_names,
            self._scratch_top,
            "scratch",
        )
        self.scratch_end = build_max_size(self.scratch_end, call.scratch_end)
        yield (
            "if ((status = " + call.line + f")) {scalar_printer.print_jump()}"
            if call.can_fail
            else call.line + ";"
        )

    def _print_node(self, node: Node) -> Iterator[Line]:
        match node:
            case Store() if is_resize(node):
                yield self._print_resize(node)
            case Store():
                yield self._print_store(node)
            case Loop() if node.annotations.scalable_vectors:
                yield from print_scalable_loop(node, self._scalar_printer)
            case Loop() if node.annotations.library:
                yield from self._print_library_call(node)
            case Loop() if node.annotations.work and _can_pass_registers(node):
                yield from self._print_conditionally_parallel_loop(node)
            case Loop():
                yield from self._print_loop(node)
            case If():
                yield f"if ({self._print_guard(node.conditions, node.predicates)}) {{"
                yield from indent_lines(self.print_block(node.body))
                if node.orelse:
                    yield "} else {"
                    yield from indent_lines(self.print_block(node.orelse))
                yield "}"
            case Allocate():
                yield from self._print_allocation(node)
            case VectorBlock():
                yield from self._print_vector_block(node)

    def _print_library_call(self, nest: Loop) -> Iterator[Line]:
        call = openblas.print_gemm_call(nest, self._scalar_printer)
        if conditions := LibraryCall(nest).get_size_conditions():
            yield from [f"if ({self._print_guard(conditions, ())}) {call}", "else"]
            yield from indent_lines(self._print_loop(nest))
        else:
            yield call

    def _print_store(self, store: Store) -> str:
        scalar_printer = self._scalar_printer
        guard = self._print_guard(store.guards, store.predicates)
        if is_routine_call(store):
            assignment = print_routine_call(store, scalar_printer)
        else:
            value = scalar_printer.print_scalar(store.value)
            assignment = scalar_printer.print_assignment(store.target, store.reduction, value)
        return f"if ({guard}) {assignment}" if guard else assignment

    def _print_resize(self, store: Store) -> str:
        scalar_printer, buffer, call = self._scalar_printer, store.target.buffer, store.value
        assert isinstance(call, Call) and call.failure
        statement = print_resize(
            scalar_printer.buffer_names[buffer],
            buffer,
            list(map(scalar_printer.print_scalar, call.operands)),
            scalar_printer.print_failure(call.failure),
        )
        guard = self._print_guard(store.guards, store.predicates)
        return f"if ({guard}) {statement}" if guard else statement

    def _print_guard(self, conditions: tuple[Affine, ...], predicates: tuple[Expr, ...]) -> str:
        scalar_printer = self._scalar_printer
        return " && ".join(
            [
                *map(scalar_printer.print_condition, conditions),
                *map(scalar_printer.print_scalar, predicates),
            ]
        )

    def _print_loop(self, loop: Loop) -> Iterator[Line]:
        scalar_printer, annotations = self._scalar_printer, loop.annotations
        start, stop = scalar_printer.print_index(loop.start), scalar_printer.print_index(loop.stop)
        name = scalar_printer.loop_names[loop.name] = scalar_printer.make_identifier(
            loop.name, f"i{len(scalar_printer.loop_names)}"
        )
        condition = " && ".join(
            [f"{name} < {stop}", *map(self._print_continue_condition, loop.continue_conditions)]
        )
        header = f"for (long {name} = {start}; {condition}; {name}++) {{"
        if annotations.threads > 1:
            yield from self._print_parallel_loop(loop, header)
        else:
            yield from [header, *indent_lines(self.print_block(loop.body)), "}"]
        del scalar_printer.loop_names[loop.name]

    def _print_continue_condition(self, test: Expr) -> str:
        match test:
            case Call(Operation.ANY_LANE, (lane_test, Const(value=int(count)))):
                return self._create_vector_printer(LANE_VARIABLE, count).print_bitmask(lane_test)
        return self._scalar_printer.print_scalar(test)

    def _create_vector_printer(self, lane_variable: str, lane_count: int) -> VectorPrinter:
        return VectorPrinter(
            self._scalar_printer, self._vector_types, self._architecture, lane_variable, lane_count
        )

    def _print_parallel_loop(self, loop: Loop, header: str) -> Iterator[Line]:
        """Print an OpenMP loop.

        A jump cannot leave a parallel region, so a failed check ends its iteration and is handled
        after the loop.
        """
        scalar_printer, annotations = self._scalar_printer, loop.annotations
        scalar_printer.context.requirements.add(Requirement.OPENMP)
        effects, effects_before = scalar_printer.effects, copy(scalar_printer.effects)
        saved_state = self._thread_count, scalar_printer.failure_label
        self._thread_count = annotations.threads
        label = scalar_printer.failure_label = f"next{next(self._label_counter)}"
        body = self._print_with_private_scratch(loop.body, annotations.threads)
        self._thread_count, scalar_printer.failure_label = saved_state
        chunk = _get_dynamic_chunk_size(loop)
        schedule = (
            f"dynamic, {scalar_printer.print_index(chunk)}" if annotations.dynamic else "static"
        )
        if can_fail := effects.jump_count > effects_before.jump_count:
            body = ["if (status > 0) continue;", *body, f"{label}:;"]
        lines: list[Line] = [
            f"#pragma omp for schedule({schedule}) nowait",
            header,
            *indent_lines(body),
            "}",
        ]
        lines += self.print_store_fence(
            effects.nontemporal_store_count - effects_before.nontemporal_store_count
        )
        yield from wrap_parallel_loop(
            lines, annotations.threads, " reduction(max: status)" * can_fail
        )
        if can_fail:
            yield f"if (status) {scalar_printer.print_jump()}"

    def _print_conditionally_parallel_loop(self, loop: Loop) -> Iterator[Line]:
        """Print a loop that enters a parallel region only if its `work` is large enough.

        One function runs any range of its iterations, so both cases share their code.
        """
        scalar_printer, annotations = self._scalar_printer, loop.annotations
        scalar_printer.context.requirements.add(Requirement.OPENMP)
        for symbol in ("omp_get_thread_num", "omp_get_num_threads"):
            scalar_printer.context.support.require_symbol(symbol)
        range_start, range_stop = map(Affine.from_value, RANGE_VARIABLES)
        call = self._outline_block(
            (replace(loop, start=range_start, stop=range_stop, annotations=LoopAnnotations()),),
            scalar_printer.buffer_names.__getitem__,
            scalar_printer.loop_names | RANGE_VARIABLES,
            0,
            "thread_scratch",
        )
        print_index, top = scalar_printer.print_index, self._scratch_top
        end = top + call.scratch_end * annotations.threads
        self.scratch_end = build_max_size(self.scratch_end, end)
        work = " + ".join(
            " * ".join([repr(weight), *(f"({print_index(extent)})" for extent in extents)])
            for weight, extents in annotations.work
        )
        range_loop = RangeLoop(
            start=print_index(loop.start),
            stop=print_index(loop.stop),
            call=call.line,
            can_fail=call.can_fail,
            scratch_start=print_index(top),
            scratch_bytes=print_index(call.scratch_end),
            chunk_size=print_index(_get_dynamic_chunk_size(loop)) if annotations.dynamic else None,
        )
        yield from range_loop.print_parallel_if(
            f"{work} >= {MIN_PARALLEL_NODES}", annotations.threads
        )
        if call.can_fail:
            yield f"if (status) {scalar_printer.print_jump()}"

    def _print_with_private_scratch(self, block: Block, thread_count: int) -> list[Line]:
        """Print `block` with one contiguous range of scratch memory per thread.

        Threads are not synchronised, so the range holds all of a thread's local buffers.
        """
        top, end = self._scratch_top, self.scratch_end
        self._scratch_top = self.scratch_end = 0
        body = list(self.print_block(block))
        size = self.scratch_end
        self._scratch_top, self.scratch_end = top, build_max_size(end, top + size * thread_count)
        if not size:
            return body
        get_thread_index = self._scalar_printer.context.support.require_symbol("omp_get_thread_num")
        print_index = self._scalar_printer.print_index
        offset = f"{print_index(top)} + (long)({print_index(size)}) * {get_thread_index}()"
        return [f"char *thread_scratch = scratch + {offset};", *body]

    def _print_vector_block(self, vector_block: VectorBlock) -> Iterator[Line]:
        (node,) = vector_block.body
        printer = self._create_vector_printer(vector_block.name, vector_block.count)
        if not isinstance(node, Store):
            yield from self._print_loop(
                Loop(vector_block.name, Affine(), Affine(vector_block.count), vector_block.body)
            )
        elif statement := print_vector_store(printer, node):
            yield statement
        else:
            for lane in range(vector_block.count):
                yield from self.print_block(
                    substitute_block(vector_block.body, {vector_block.name: Affine(lane)})
                )

    def _print_allocation(self, allocation: Allocate) -> Iterator[Line]:
        saved_state = self._scratch_top, self._stack_bytes
        yield "{"
        overlapping = (
            {buffer for buffer in allocation.buffers if buffer.role != "register"}
            if self._should_outline_nests(allocation.body)
            else set()
        )
        yield from indent_lines(
            self._declare_overlapping_buffers(overlapping, allocation.body) if overlapping else []
        )
        yield from indent_lines(
            [
                self._declare_buffer(buffer)
                for buffer in allocation.buffers
                if buffer not in overlapping
            ]
        )
        yield from indent_lines(self.print_block(allocation.body))
        yield "}"
        self._scratch_top, self._stack_bytes = saved_state
        for buffer in allocation.buffers:
            self._scalar_printer.buffer_names.pop(buffer, None)

    def _declare_overlapping_buffers(self, overlapping: set[Buffer], body: Block) -> list[str]:
        """Declare temporaries that reuse each other's memory, and so cannot be `restrict`."""
        offsets, size = allocate_scratch(
            [[buffer for buffer in get_buffers([node]) if buffer in overlapping] for node in body]
        )
        lines = []
        for buffer, offset in offsets.items():
            name = self._scalar_printer.make_identifier(
                buffer.name, f"local{len(self._scalar_printer.buffer_names)}"
            )
            self._scalar_printer.buffer_names[buffer] = name
            element_type = C_TYPES[buffer.dtype]
            start = self._scalar_printer.print_index(self._scratch_top + offset)
            lines.append(f"{element_type} *{name} = (void *)(scratch + ({start}));")
        self._reserve_scratch(size)
        return lines

    def _reserve_scratch(self, size: Size) -> None:
        self._scratch_top += size
        self.scratch_end = build_max_size(self.scratch_end, self._scratch_top)

    def _declare_buffer(self, buffer: Buffer) -> str:
        buffer_names, element_type = self._scalar_printer.buffer_names, C_TYPES[buffer.dtype]
        prefix = "r" if buffer.role == "register" else "local"
        name = buffer_names[buffer] = self._scalar_printer.make_identifier(
            buffer.name, f"{prefix}{len(buffer_names)}"
        )
        if buffer.role == "register":
            if not buffer.shape:
                return f"{element_type} {name};"
            # A masked store to a register reads its inactive lanes, so initialise them.
            vector_type = self._vector_types.get_type(
                buffer.dtype.replace("bool", "int8"), buffer.static_shape[0]
            )
            return f"{vector_type} {name} = {{0}};"
        size = get_aligned_bytes(buffer) or CACHE_LINE
        if isinstance(size, int) and size <= min(
            MAX_STACK_BUFFER, MAX_STACK_BYTES - self._stack_bytes
        ):
            self._stack_bytes += size
            return f"_Alignas({CACHE_LINE}) {element_type} {name}[{size} / sizeof({element_type})];"
        base = "thread_scratch" if self._thread_count > 1 else "scratch"
        offset = self._scalar_printer.print_index(self._scratch_top)
        self._reserve_scratch(size)
        return f"{element_type} *restrict {name} = ({element_type} *)({base} + ({offset}));"


def _get_dynamic_chunk_size(loop: Loop) -> Affine:
    chunk_count = _CHUNKS_PER_THREAD * loop.annotations.threads
    return maximum((loop.stop - loop.start) // chunk_count, Affine(1))


def _can_outline(node: Node) -> bool:
    """Return whether `node` has enough iterations to outline and can be outlined."""
    return _estimate_iterations(node) >= _MIN_ITERATIONS_TO_OUTLINE and _can_pass_registers(node)


def _can_pass_registers(node: Node) -> bool:
    """Return whether `node` only reads scalar outer registers, which a call passes by value."""
    written_buffers = get_written_buffers([node])
    return not any(
        buffer.role == "register" and (buffer.shape or buffer in written_buffers)
        for buffer in get_external_buffers((node,))
    )


def _estimate_iterations(node: Node) -> int:
    body_iterations = 1 if isinstance(node, Store) else sum(map(_estimate_iterations, node.body))
    if not isinstance(node, Loop):
        return body_iterations
    trip_count = node.stop - node.start
    return body_iterations * (
        trip_count.constant if trip_count.is_constant else _MIN_ITERATIONS_TO_OUTLINE
    )
