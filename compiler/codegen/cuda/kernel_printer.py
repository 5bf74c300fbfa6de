"""Prints the `__global__` function of a launch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from compiler.arithmetic import round_up
from compiler.codegen.c.scratch_allocation import align_size, get_aligned_bytes
from compiler.codegen.context import CodegenContext
from compiler.codegen.cuda.scalar_printer import DeviceScalarPrinter
from compiler.codegen.lines import indent_lines
from compiler.errors import RecipeError
from compiler.ir.affine import Affine, Size, SizeSymbol, as_size, multiply_sizes
from compiler.ir.dtypes import ITEM_SIZES
from compiler.ir.expressions import may_raise, substitute_load
from compiler.ir.nodes import (
    Allocate,
    Barrier,
    Block,
    Buffer,
    Call,
    Expr,
    If,
    IndexValue,
    Launch,
    Load,
    Loop,
    Node,
    PerThread,
    Store,
    VectorBlock,
)
from compiler.ir.operations import Operation
from compiler.ir.traversal import (
    can_fail,
    get_external_buffers,
    get_written_buffers,
    walk_nodes,
)
from compiler.lowering.gpu.register_promotion import get_group_buffers
from compiler.lowering.gpu.thread_mapping import THREAD_VARIABLE
from compiler.lowering.gpu.vector_accesses import VECTOR_ALIGNMENT
from compiler.target import MAX_BLOCKS, Gpu

# The driver reserves a thread's local memory for as many threads as the GPU can hold.
_MAX_LOCAL_BYTES = 1 << 10
_MAX_FULL_UNROLL = 32
_REPORT_STATUS = "atomicCAS((int *)scratch, 0, status)"


@dataclass(frozen=True)
class KernelContext:
    """State shared by a program's kernels. `tables` maps constant arrays to C expressions."""

    codegen: CodegenContext
    gpu: Gpu
    tables: Mapping[Buffer, str]
    scratch_start: Size
    can_fail: bool
    max_shared_bytes: int
    sizes: Sequence[SizeSymbol]


class _Test(NamedTuple):
    """A printed condition, and the expression that it evaluates."""

    text: str
    evaluated: Expr


def has_constant_grid(launch: Launch) -> bool:
    """Return whether `launch` is one driver call. Otherwise each call has a `first_group`."""
    return isinstance(launch.group_count, int) and launch.group_count <= MAX_BLOCKS


class KernelPrinter:
    """Prints one kernel, which computes its indices in the C type `index_type`.

    Its parameters are `passed_buffers`, `host_loops`, the run-time sizes, any `first_group`,
    `host_values` and the scratch. `host_values` are 64-bit expressions of the run-time sizes.
    """

    def __init__(
        self, launch: Launch, context: KernelContext, host_loops: Sequence[str], index_type: str
    ) -> None:
        self._launch, self._context = launch, context
        nodes = list(walk_nodes(launch.body))
        self.host_loops, self.index_type = host_loops, index_type
        self.host_values: dict[Affine, str] = {}
        self.passed_buffers = [
            buffer for buffer in get_external_buffers(launch.body) if buffer not in context.tables
        ]
        self.scratch_end = context.scratch_start
        self.dynamic_shared_bytes = 0
        buffer_names = {
            buffer: f"{'scalar' if buffer.role == 'scalar' else 'array'}{index}"
            for index, buffer in enumerate(self.passed_buffers)
        }
        loops = [*self.host_loops, *(name for name, _ in launch.loop_ranges)]
        self._scalar_printer = DeviceScalarPrinter(
            context.codegen,
            {**context.tables, **buffer_names},
            {**{name: f"i{index}" for index, name in enumerate(loops)}, THREAD_VARIABLE: "thread"},
        )
        self._print_type = context.codegen.dialect.format_type
        self._require_symbol = context.codegen.support.require_symbol
        self._can_fail = can_fail(launch.body)
        self._has_barriers = any(isinstance(node, Barrier) for node in nodes)
        self._has_async_copies = any(
            _is_store_of_call(node, Operation.ASYNC_LOAD) for node in nodes
        )

    def print_kernel(self) -> tuple[str, str]:
        """Return the kernel's text before its name and after its name."""
        launch, written_buffers = self._launch, get_written_buffers(self._launch.body)
        body = [
            *self._print_prologue(),
            *self._declare_group_buffers(),
            *self._print_block(launch.body, False),
        ]
        indices = [
            *(self._scalar_printer.loop_names[name] for name in self.host_loops),
            *map(str, self._context.sizes),
            *["first_group"] * (not has_constant_grid(launch)),
        ]
        parameters = [
            *(
                self._print_parameter(buffer, buffer in written_buffers)
                for buffer in self.passed_buffers
            ),
            *(f"{self.index_type} {name}" for name in indices),
            *(f"long {name}" for name in self.host_values.values()),
            "char *scratch",
        ]
        body += [f"if (status) {_REPORT_STATUS};"] if self._can_fail else []
        bounds = f"__launch_bounds__({launch.threads * launch.groups_per_block})"
        lines = [f"({', '.join(parameters)}) {{", *indent_lines(body), "}\n"]
        return f'extern "C" __global__ void {bounds} ', "\n".join(lines)

    def _print_parameter(self, buffer: Buffer, is_written: bool) -> str:
        c_type, name = self._print_type(buffer.dtype), self._scalar_printer.buffer_names[buffer]
        if buffer.role == "scalar":
            return f"{c_type} {name}"
        if not is_written:
            return f"const {c_type} *__restrict__ {name}"
        # `__restrict__` would let the compiler keep an element in a register past a barrier.
        return f"{c_type} *{'' if self._has_barriers else '__restrict__ '}{name}"

    def _print_host_value(self, value: Size, cast: str = "") -> str:
        """Return a literal or else, after `cast`, the parameter that has the invariant `value`."""
        if isinstance(value := as_size(value), int):
            return str(value)
        return cast + self.host_values.setdefault(value, f"host_value{len(self.host_values)}")

    def _print_prologue(self) -> Iterator[str]:
        launch, index_c_type = self._launch, self.index_type
        if self._context.can_fail:
            # Skip the kernel after a failed launch, whose unwritten results may be used as indices.
            yield "if (__syncthreads_or(__ldcg((int *)scratch))) return;"
        yield from ["int status = 0;"] if self._can_fail else []
        yield f"const {index_c_type} thread = threadIdx.x;"
        group_type, group = "unsigned", "blockIdx.x"
        if not has_constant_grid(launch):
            group_type += " long" * (index_c_type == "long")
            group = f"first_group + {group}"
        print_count = partial(self._print_host_value, cast=f"({group_type})")
        if launch.groups_per_block == 1:
            yield f"const {group_type} group = {group};"
        else:
            yield f"const {group_type} group = {group} * {launch.groups_per_block} + threadIdx.y;"
            yield f"if (group >= {print_count(launch.group_count)}) return;"
        for level, (name, axis) in enumerate(launch.loop_ranges):
            stride = multiply_sizes(inner.length for _, inner in launch.loop_ranges[level + 1 :])
            coordinate = "group" if stride == 1 else f"group / {print_count(stride)}"
            coordinate += f" % {print_count(axis.length)}" if level else ""
            start = f" + {self._scalar_printer.print_index(axis.start)}" if axis.start else ""
            yield (
                f"const {index_c_type} {self._scalar_printer.loop_names[name]} = "
                f"({index_c_type})({coordinate}){start};"
            )

    def _declare_group_buffers(self) -> Iterator[str]:
        """Declare the thread group's buffers in shared memory, or in scratch once that is full.

        Buffers that a recipe staged in shared memory are allocated first, and must fit.
        """
        launch, context = self._launch, self._context
        free_bytes, free_static_bytes = context.max_shared_bytes, context.gpu.shared_bytes
        group_buffers = dict.fromkeys(
            buffer for buffer in get_group_buffers(launch.body) if buffer.role != "register"
        )
        for buffer in sorted(
            group_buffers, key=lambda buffer: (not buffer.is_shared, buffer.estimated_bytes)
        ):
            c_type, name = self._print_type(buffer.dtype), self._assign_name(buffer, "shared")
            if not isinstance(buffer_bytes := buffer.bytes, int):
                yield self._declare_in_scratch(buffer)
                continue
            size = round_up(max(1, buffer_bytes), VECTOR_ALIGNMENT)
            declaration = f"__shared__ __align__({VECTOR_ALIGNMENT}) {c_type} {name}"
            length = size // ITEM_SIZES[buffer.dtype]
            if (block_bytes := size * launch.groups_per_block) > free_bytes:
                if buffer.is_shared:
                    raise RecipeError(
                        "the staged copies do not fit in a block's shared memory: "
                        f"`{buffer.name}` needs {block_bytes} bytes, and {free_bytes} of "
                        f"{context.max_shared_bytes} are free"
                    )
                yield self._declare_in_scratch(buffer)
                continue
            free_bytes -= block_bytes
            if block_bytes > free_static_bytes:
                address = (
                    f"{self._require_symbol('tw_dynamic_shared')} + {self.dynamic_shared_bytes}"
                )
                address += f" + {size} * threadIdx.y" * (launch.groups_per_block > 1)
                self.dynamic_shared_bytes += block_bytes
                yield f"{c_type} *{name} = ({c_type} *)({address});"
                continue
            free_static_bytes -= block_bytes
            if launch.groups_per_block == 1:
                yield f"{declaration}[{length}];"
            else:
                yield f"{declaration}s[{launch.groups_per_block}][{length}];"
                yield f"{c_type} *{name} = {name}s[threadIdx.y];"

    def _assign_name(self, buffer: Buffer, prefix: str) -> str:
        buffer_names = self._scalar_printer.buffer_names
        return buffer_names.setdefault(buffer, f"{prefix}{len(buffer_names)}")

    def _declare_in_scratch(self, buffer: Buffer) -> str:
        c_type = self._print_type(buffer.dtype)
        size, start = get_aligned_bytes(buffer), self._print_host_value(self.scratch_end)
        self.scratch_end += multiply_sizes([size, self._launch.group_count])
        stride = f"{size}L" if isinstance(size, int) else self._print_host_value(size)
        address = f"scratch + {start} + {stride} * group"
        return f"{c_type} *{self._scalar_printer.buffer_names[buffer]} = ({c_type} *)({address});"

    def _print_block(self, block: Block, is_per_thread: bool) -> Iterator[str]:
        """Print `block`. `is_per_thread` is true in code that each thread runs independently."""
        for node in block:
            yield from self._print_node(node, is_per_thread)

    def _print_node(self, node: Node, is_per_thread: bool) -> Iterator[str]:
        match node:
            case PerThread():
                yield from self._print_block(node.body, True)
            case Barrier():
                yield from self._print_barrier()
            case Store():
                yield self._print_store(node)
            case VectorBlock():
                yield self._print_guarded([], self._print_vector_copy(node))
            case Loop():
                yield from self._print_loop(node, is_per_thread)
            case If():
                tests = self._join_with_status_checks(
                    self._print_conditions(node.conditions, node.predicates), is_per_thread
                )
                yield from [
                    f"if ({tests}) {{",
                    *indent_lines(self._print_block(node.body, is_per_thread)),
                ]
                if node.orelse:
                    yield from [
                        "} else {",
                        *indent_lines(self._print_block(node.orelse, is_per_thread)),
                    ]
                yield "}"
            case Allocate():
                private_buffers = [
                    buffer for buffer in node.buffers if is_per_thread or buffer.role == "register"
                ]
                lines = [
                    *map(self._declare_private_buffer, private_buffers),
                    *self._print_block(node.body, is_per_thread),
                ]
                yield from ["{", *indent_lines(lines), "}"] if private_buffers else lines

    def _print_barrier(self) -> Iterator[str]:
        is_warp_group = self._launch.groups_per_block > 1
        yield from ["tw_await_copies();"] if self._has_async_copies else []
        yield from (
            ["__syncwarp();"] if is_warp_group else [] if self._can_fail else ["__syncthreads();"]
        )
        if self._can_fail:
            any_failed = (
                "__any_sync(0xffffffffu, status)" if is_warp_group else "__syncthreads_or(status)"
            )
            yield f"if ({any_failed}) {{ if (status) {_REPORT_STATUS}; return; }}"

    def _print_conditions(
        self, conditions: tuple[Affine, ...], predicates: tuple[Expr, ...]
    ) -> list[_Test]:
        scalar_printer = self._scalar_printer
        return [
            *(
                _Test(scalar_printer.print_condition(value), IndexValue(value, "bool"))
                for value in conditions
            ),
            *(_Test(scalar_printer.print_scalar(predicate), predicate) for predicate in predicates),
        ]

    def _join_with_status_checks(self, tests: list[_Test], is_per_thread: bool) -> str:
        """Return the conjunction of `tests`, made false in a thread that has failed a check.

        Such a thread executes only its group's barriers and uniform control flow.
        """
        if not (self._can_fail and is_per_thread):
            return " && ".join(test.text for test in tests)
        parts = ["!status"]
        for test in tests:
            parts += [test.text, "!status"] if may_raise(test.evaluated) else [test.text]
        return " && ".join(parts)

    def _print_guarded(self, tests: list[_Test], statement: str) -> str:
        test = self._join_with_status_checks(tests, True)
        return f"if ({test}) {statement}" if test else statement

    def _print_store(self, store: Store) -> str:
        scalar_printer, reduction = self._scalar_printer, store.reduction
        c_type = self._print_type(store.target.dtype)
        element = scalar_printer.print_element(store.target)

        def print_assignment(lvalue: str, value: str) -> str:
            if reduction and reduction.is_atomic and store.target.buffer.role != "register":
                return f"{self._require_symbol('tw_atomic_add')}(&{lvalue}, ({c_type}){value});"
            previous = scalar_printer.print_read(store.target, lvalue)
            return f"{lvalue} = {print_combination(previous, value) if reduction else value};"

        def print_combination(first: str, second: str) -> str:
            assert reduction
            return scalar_printer.functions.print_call(
                reduction.operator, store.target.dtype, [first, second]
            )

        if _is_store_of_call(store, Operation.WARP_REDUCE):
            combine = (
                f"[]({c_type} a, {c_type} b) -> {c_type} {{ "
                f"return {print_combination('a', 'b')}; }}"
            )
            return f"{element} = {self._require_symbol('tw_warp_reduce')}({element}, {combine});"
        tests = self._print_conditions(store.guards, store.predicates)
        value = scalar_printer.print_scalar(store.value)
        if not (self._can_fail and may_raise(store.target, store.value)):
            return self._print_guarded(tests, print_assignment(element, value))
        declarations = f"{c_type} value = {value}, &destination = {element};"
        return self._print_guarded(
            tests, f"{{ {declarations} if (!status) {print_assignment('destination', 'value')} }}"
        )

    def _print_vector_copy(self, vector_block: VectorBlock) -> str:
        (store,) = vector_block.body
        assert isinstance(store, Store)
        value = store.value.operands[0] if isinstance(store.value, Call) else store.value
        assert isinstance(value, Load)
        first_lane = {vector_block.name: Affine()}
        destination, source = (
            f"&{self._scalar_printer.print_element(substitute_load(access, first_lane))}"
            for access in (store.target, value)
        )
        if _is_store_of_call(store, Operation.ASYNC_LOAD):
            copy_bytes = vector_block.count * ITEM_SIZES[value.dtype]
            return (
                f"{self._require_symbol('tw_copy_async')}<{copy_bytes}>({destination}, {source});"
            )
        element_type = self._print_type(value.dtype)
        c_type = f"{self._require_symbol('tw_vector')}<{element_type}, {vector_block.count}>"
        return f"*({c_type} *){destination} = *(const {c_type} *){source};"

    def _print_loop(self, loop: Loop, is_per_thread: bool) -> Iterator[str]:
        scalar_printer = self._scalar_printer
        start, stop = scalar_printer.print_index(loop.start), scalar_printer.print_index(loop.stop)
        name = scalar_printer.loop_names[loop.name] = f"i{len(scalar_printer.loop_names)}"
        tests = [
            _Test(f"{name} < {stop}", IndexValue(loop.stop, "int64")),
            *self._print_conditions((), loop.continue_conditions),
        ]
        condition = self._join_with_status_checks(tests, is_per_thread)
        header = f"for ({self.index_type} {name} = {start}; {condition}; {name}++) {{"
        trip_count = loop.stop - loop.start
        if is_per_thread and self._can_fail:
            yield "if (!status)"
        elif trip_count.is_constant and trip_count.constant > _MAX_FULL_UNROLL:
            # The compiler may otherwise unroll the loop fully and run out of registers.
            yield "#pragma unroll 4"
        yield header
        yield from [*indent_lines(self._print_block(loop.body, is_per_thread)), "}"]
        del scalar_printer.loop_names[loop.name]

    def _declare_private_buffer(self, buffer: Buffer) -> str:
        launch, c_type = self._launch, self._print_type(buffer.dtype)
        name = self._assign_name(buffer, "r")
        if buffer.role == "register" and not buffer.shape:
            return f"{c_type} {name};"
        if isinstance(buffer.bytes, int) and buffer.bytes <= _MAX_LOCAL_BYTES:
            length = max(1, buffer.bytes // ITEM_SIZES[buffer.dtype])
            return f"__align__({VECTOR_ALIGNMENT}) {c_type} {name}[{length}];"
        thread_count = launch.group_count * launch.threads
        start = self._print_host_value(self.scratch_end)
        self.scratch_end += align_size(multiply_sizes([buffer.bytes, thread_count]))
        first_element = f"({c_type} *)(scratch + {start}) + (long)group * {launch.threads} + thread"
        if isinstance(thread_count, int):
            array_type = f"{self._require_symbol('tw_interleaved')}<{c_type}, {thread_count}>"
            return f"{array_type} {name}{{{first_element}}};"
        array_type = f"{self._require_symbol('tw_runtime_interleaved')}<{c_type}>"
        return f"{array_type} {name}{{{first_element}, {self._print_host_value(thread_count)}}};"


def _is_store_of_call(node: Node, function: Operation) -> bool:
    return (
        isinstance(node, Store) and isinstance(node.value, Call) and node.value.function == function
    )
