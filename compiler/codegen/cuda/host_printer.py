"""Prints the host loops and kernel launches of a CUDA program."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from compiler.codegen.artifact import Requirement
from compiler.codegen.c.scalar_printer import ScalarPrinter
from compiler.codegen.c.scratch_allocation import allocate_scratch
from compiler.codegen.context import CodegenContext
from compiler.codegen.cuda import cublas
from compiler.codegen.cuda.host_code import (
    CONTINUE_FLAG_OFFSET,
    FETCH_DEVICE_STATUS,
)
from compiler.codegen.cuda.index_width import Magnitude, bound_indices, bound_loop_variable
from compiler.codegen.cuda.kernel_printer import KernelContext, KernelPrinter, has_constant_grid
from compiler.codegen.lines import indent_lines
from compiler.codegen.manifest import get_abi_scalars
from compiler.ir.affine import Affine, Size, build_max_size, minimum
from compiler.ir.nodes import Block, Buffer, If, Launch, Loop, Program
from compiler.ir.traversal import get_abi_arrays, get_external_buffers, get_used_variables
from compiler.lowering.gpu.kernel_outlining import CONTINUE_FLAG
from compiler.target import CACHE_LINE

# A grid that depends on run-time sizes is launched in parts of at most this many thread groups.
MAX_GROUPS_PER_LAUNCH = 1 << 30


class HostPrinter:
    """Prints host loops and launches. Launches that differ only in arrays share a kernel."""

    def __init__(self, host_context: CodegenContext, context: KernelContext) -> None:
        self._context = context
        self._scalar_printer = ScalarPrinter(host_context)
        self._buffer_addresses: dict[Buffer, str] = {}
        self._loop_bounds: dict[str, Magnitude] = {}
        # Keyed by the kernel's text before its name and after its name.
        self._kernel_indices: dict[tuple[str, str], int] = {}
        self._scratch_ends = [context.scratch_start]
        # Keyed by the kernel's C expression in the host code.
        self.dynamic_shared_bytes: dict[str, int] = {}

    @property
    def scratch_bytes(self) -> Size:
        return build_max_size(*self._scratch_ends)

    @property
    def kernel_names(self) -> list[str]:
        return [f"kernel{index}" for index in self._kernel_indices.values()]

    def print_kernels(self) -> list[str]:
        """Return the definition of each kernel that has been launched."""
        return [
            f"{prefix}{name}{suffix}"
            for (prefix, suffix), name in zip(self._kernel_indices, self.kernel_names, strict=True)
        ]

    def print_regions(
        self, program: Program, regions: Sequence[Block], arrays_variable: str
    ) -> list[list[str]]:
        """Return the lines of each region. The C variable `arrays_variable` holds the arrays."""
        buffers_per_node = [get_external_buffers((node,)) for region in regions for node in region]
        buffer_addresses = {
            buffer: f"&{arrays_variable}[{index}]"
            for index, buffer in enumerate(get_abi_arrays(program))
        }
        buffer_addresses |= {
            buffer: f"scalars[{index}]" for index, buffer in enumerate(get_abi_scalars(program))
        }
        preallocated = {*buffer_addresses, *self._context.tables, CONTINUE_FLAG.buffer}
        offsets, size = allocate_scratch(
            [
                [buffer for buffer in node_buffers if buffer not in preallocated]
                for node_buffers in buffers_per_node
            ]
        )
        offsets = {buffer: CACHE_LINE + offset for buffer, offset in offsets.items()}
        offsets[CONTINUE_FLAG.buffer] = CONTINUE_FLAG_OFFSET
        buffer_addresses |= {
            buffer: f"&(void *){{(char *)scratch + {self._scalar_printer.print_index(offset)}}}"
            for buffer, offset in offsets.items()
        }
        self._buffer_addresses = buffer_addresses
        self._context = replace(self._context, scratch_start=CACHE_LINE + size)
        self._scratch_ends.append(CACHE_LINE + size)
        return [list(self.print_block(region)) for region in regions]

    def print_block(self, block: Block) -> Iterator[str]:
        for node in block:
            match node:
                case Launch():
                    yield from self._print_launch(node)
                case Loop() if node.annotations.library:
                    self._scalar_printer.context.requirements.add(Requirement.CUBLAS)
                    yield cublas.print_gemm_call(
                        node, self._scalar_printer.print_index, self._buffer_addresses.__getitem__
                    )
                case Loop():
                    yield from self._print_loop(node)
                case If():
                    test = " && ".join(map(self._scalar_printer.print_condition, node.conditions))
                    yield from [f"if ({test}) {{", *indent_lines(self.print_block(node.body))]
                    yield from (
                        ["} else {", *indent_lines(self.print_block(node.orelse))]
                        if node.orelse
                        else []
                    )
                    yield "}"

    def _print_loop(self, loop: Loop) -> Iterator[str]:
        scalar_printer = self._scalar_printer
        start, stop = scalar_printer.print_index(loop.start), scalar_printer.print_index(loop.stop)
        name = scalar_printer.loop_names[loop.name] = f"i{len(scalar_printer.loop_names)}"
        self._loop_bounds[loop.name] = bound_loop_variable(loop, self._loop_bounds)
        exit_check = (
            [
                FETCH_DEVICE_STATUS,
                "if (device_status.status || !device_status.should_continue) break;",
            ]
            if loop.continue_conditions
            else []
        )
        yield f"for (long {name} = {start}; {name} < {stop}; {name}++) {{"
        yield from [*indent_lines([*exit_check, *self.print_block(loop.body)]), "}"]
        del scalar_printer.loop_names[loop.name], self._loop_bounds[loop.name]

    def _print_launch(self, launch: Launch) -> list[str]:
        """Print `launch` with 32-bit indices where they suffice. Run-time sizes may decide that."""
        used_variables = get_used_variables(launch.body)
        bounds = {
            name: bound for name, bound in self._loop_bounds.items() if name in used_variables
        }
        magnitude = bound_indices(launch, bounds)

        def print_version(index_type: str) -> str:
            printer = KernelPrinter(launch, self._context, list(bounds), index_type)
            return self._print_driver_call(launch, printer)

        if magnitude.always_fits_int32:
            lines = [print_version("int")]
        elif magnitude.never_fits_int32:
            lines = [print_version("long")]
        else:
            lines = [
                f"if ({magnitude.print_int32_test()})",
                *indent_lines([print_version("int")]),
                "else",
                *indent_lines([print_version("long")]),
            ]
        if has_constant_grid(launch):
            return lines
        group_count = self._scalar_printer.print_index(launch.group_count)
        return [
            f"for (long first_group = 0; first_group < {group_count}; "
            f"first_group += {MAX_GROUPS_PER_LAUNCH}) {{",
            *indent_lines(lines),
            "}",
        ]

    def _print_driver_call(self, launch: Launch, printer: KernelPrinter) -> str:
        kernel_index = self._kernel_indices.setdefault(
            printer.print_kernel(), len(self._kernel_indices)
        )
        self._scratch_ends.append(printer.scratch_end)
        print_index = self._scalar_printer.print_index
        indices = [
            *(self._scalar_printer.loop_names[loop_name] for loop_name in printer.host_loops),
            *map(str, self._context.sizes),
            *["first_group"] * (not has_constant_grid(launch)),
        ]
        arguments = [
            *(f"(void *){self._buffer_addresses[buffer]}" for buffer in printer.passed_buffers),
            *(f"&({printer.index_type}){{{index}}}" for index in indices),
            *(f"&(long){{{print_index(value)}}}" for value in printer.host_values),
            "&scratch",
        ]
        block_count = self._print_block_count(launch)
        dimensions = f"{block_count}, 1, 1, {launch.threads}, {launch.groups_per_block}, 1"
        kernel = f"kernels[{kernel_index}]"
        if shared_bytes := printer.dynamic_shared_bytes:
            shared_bytes = max(shared_bytes, self.dynamic_shared_bytes.get(kernel, 0))
            self.dynamic_shared_bytes[kernel] = shared_bytes
        return (
            f"TRY(cuLaunchKernel({kernel}, {dimensions}, {shared_bytes}, stream, "
            f"(void *[]){{{', '.join(arguments)}}}, 0));"
        )

    def _print_block_count(self, launch: Launch) -> str:
        printer = self._scalar_printer.enter_scope()
        printer.loop_names = {"#first_group": "first_group"}
        group_count = Affine.from_value(launch.group_count)
        if not has_constant_grid(launch):
            remaining = group_count - Affine.from_value("#first_group")
            group_count = minimum(remaining, Affine(MAX_GROUPS_PER_LAUNCH))
        groups_per_block = launch.groups_per_block
        return printer.print_index((group_count + groups_per_block - 1) // groups_per_block)
