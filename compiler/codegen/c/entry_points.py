"""Prints `tw_prepare` and `tw_run`, the entry points that trials and clients call."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from compiler.codegen.artifact import LoweredProgram, Requirement
from compiler.codegen.c import openblas, thread_runtime
from compiler.codegen.c.function_outlining import FunctionOutliner
from compiler.codegen.c.heap_arrays import DESCRIPTOR_TYPE, HeapDescriptors
from compiler.codegen.c.model_addresses import assign_addresses, print_pointer_declarations
from compiler.codegen.c.routine_calls import print_table_setup
from compiler.codegen.c.scalar_printer import ScalarPrinter
from compiler.codegen.c.scratch_allocation import allocate_scratch
from compiler.codegen.context import CodegenContext
from compiler.codegen.dialect import C_TYPES, format_literal
from compiler.codegen.lines import Line, indent_lines
from compiler.codegen.manifest import get_abi_scalars
from compiler.ir.affine import Size
from compiler.ir.dtypes import load_dtype
from compiler.ir.nodes import Block, Buffer, Program, SizeLimit
from compiler.ir.traversal import (
    IdentityKey,
    get_abi_arrays,
    get_external_buffers,
    uses_heap_buffers,
)
from compiler.target import Architecture

# GCC 12 has `__builtin_cpu_supports` for x86 only, so these query Linux's auxiliary vector.
_ARM_FEATURES = {"sve": "getauxval(16 /* AT_HWCAP */) & 1 << 22 /* HWCAP_SVE */"}
_REGION_TIMERS = """\
/* For tuning: if `tw_is_timed` is set, `tw_run` records the end time of each region. */
int clock_gettime(int, void *), tw_is_timed, tw_regions = {0};
long tw_region_ends[{0}][2];
"""
_TIMER_SYMBOLS = ("tw_region_ends", "tw_regions", "tw_is_timed")
GETAUXVAL_DECLARATION = "unsigned long getauxval(unsigned long);"
_DEFINITIONS = {
    Requirement.OPENMP: thread_runtime.DEFINITIONS,
    Requirement.OPENBLAS: openblas.LOADER,
}
_RUN_PARAMETERS = "void *const *arrays, const void *const *scalars, void *scratch"
_LAYER_SIGNATURE = "__attribute__((noinline)) static {}(void *const *arrays, void *scratch{})"


@dataclass(frozen=True)
class EntryPoints:
    """The code that follows the outlined functions, and the memory that its caller provides."""

    lines: list[Line]
    public_symbols: tuple[str, ...]
    scratch_bytes: Size
    prepared_bytes: int


@dataclass(frozen=True)
class _EntryBodies:
    """The contents of `tw_run` and `tw_prepare`.

    `steps` follow `prologue`, are timed separately and may call the functions in `definitions`.
    """

    steps: Sequence[Line]
    scratch_bytes: Size
    prologue: Sequence[Line] = ()
    definitions: Sequence[Line] = ()
    setup: Sequence[str] = ()
    prepared_bytes: int = 0


class EntryPointPrinter:
    """Prints the entry points, and outlines the regions that they call with `outliner`."""

    def __init__(self, context: CodegenContext, outliner: FunctionOutliner) -> None:
        self._context, self._outliner = context, outliner
        self._tables: dict[Buffer, str] = {}
        self._heap = HeapDescriptors(context)

    def print_entry_points(
        self, program: Program, parts: Sequence[LoweredProgram], architecture: Architecture
    ) -> EntryPoints:
        if program.network:
            bodies = self._print_model_bodies(program, parts)
        elif len(parts) > 1:
            cases = [line for part in parts for line in self._print_case(program, part)]
            prologue = [*print_size_declarations(program), *cases]
            bodies = _EntryBodies((), self._outliner.scratch_bytes, prologue)
        else:
            steps = self._print_region_calls(program, parts[0], ())
            bodies = _EntryBodies(
                steps, self._outliner.scratch_bytes, print_size_declarations(program)
            )
        has_region_timers = sum(map(bool, bodies.steps)) > 1
        run_lines: list[Line] = list(bodies.prologue)
        for index, step in enumerate(bodies.steps):
            timer = f"if (tw_is_timed) clock_gettime(1, tw_region_ends[{index}]);"
            run_lines += [step, timer] if has_region_timers else [step]
        run_lines.append("return 0;")
        definitions = list(bodies.definitions)
        wrapper = self._heap.print_wrapper("run_steps(arrays, scalars, scratch, heap)", program)
        if wrapper:
            signature = f"static int run_steps({_RUN_PARAMETERS}, {DESCRIPTOR_TYPE} *heap)"
            definitions += _print_function(signature, run_lines)
        requirements = self._context.requirements
        prepare_lines = [f"if (!({print_feature_test(architecture)})) return 1;"]
        if Requirement.OPENBLAS in requirements:
            prepare_lines.append("if (!load_openblas()) return 2;")
        prepare_lines += print_table_setup(self._context)
        lines: list[Line] = [
            *([GETAUXVAL_DECLARATION] if architecture.is_scalable else []),
            *(_print_constant_table(buffer, name) for buffer, name in self._tables.items()),
            *([_REGION_TIMERS.format(len(bodies.steps))] if has_region_timers else []),
            *(text for requirement, text in _DEFINITIONS.items() if requirement in requirements),
            *definitions,
            "/* Call once. Returns 0, 1 if the CPU lacks instructions, or 2 without a library. */",
            *_print_function(
                "int tw_prepare(const void *const *constants)",
                [*prepare_lines, *bodies.setup, "return 0;"],
            ),
            "/* The manifest orders `arrays` and `scalars`, and gives the size of `scratch`.",
            "   Returns 0, or the index of a failure in the manifest plus one. */",
            *_print_function(f"int tw_run({_RUN_PARAMETERS})", wrapper or run_lines),
        ]
        symbols = ("tw_prepare", "tw_run", *(_TIMER_SYMBOLS if has_region_timers else ()))
        return EntryPoints(lines, symbols, bodies.scratch_bytes, bodies.prepared_bytes)

    def _print_case(self, program: Program, case: LoweredProgram) -> list[Line]:
        calls = list(filter(None, self._print_region_calls(program, case, ())))
        if not (condition := case.condition):
            return calls
        test = f"if ({print_size_limit(condition, self._context)}) {{"
        return [test, *indent_lines([*calls, "return 0;"]), "}"]

    def _print_model_bodies(
        self, program: Program, parts: Sequence[LoweredProgram]
    ) -> _EntryBodies:
        network = program.network
        assert network
        definitions: list[Line] = []
        sizes = program.sizes.symbols
        size_parameters = "".join(f", long {size}" for size in sizes)
        size_arguments = "".join(f", {size}" for size in sizes)
        heap_arguments = []
        for layer, part in zip(network.layers, parts, strict=True):
            if part.setup:
                calls = self._print_region_calls(
                    layer.program, LoweredProgram([part.setup]), part.packed_buffers
                )
                signature = _LAYER_SIGNATURE.format(f"void pack_{layer.name}", size_parameters)
                definitions += _print_function(signature, calls)
            calls = self._print_region_calls(layer.program, part, part.packed_buffers)
            uses_heap = uses_heap_buffers(layer.program.body)
            heap_arguments.append(", heap" if uses_heap else "")
            parameters = size_parameters + (f", {DESCRIPTOR_TYPE} *heap" if uses_heap else "")
            signature = _LAYER_SIGNATURE.format(f"int run_{layer.name}", parameters)
            definitions += _print_function(signature, [*calls, "return 0;"])
        addresses = assign_addresses(
            program,
            [part.packed_buffers for part in parts],
            self._outliner.scratch_bytes,
            ScalarPrinter(self._context).print_index,
        )
        layer_names = [layer.name for layer in network.layers]
        # No size is known yet, and packing depends on none.
        unused_sizes = "".join(f", {size.lower_bound}" for size in sizes)
        pack_calls = (
            f"pack_{layer_names[layer_index]}({arrays}, 0{unused_sizes});"
            for layer_index, arrays in addresses.setup_arguments
        )
        definitions += _print_function(
            "__attribute__((noinline)) static void pack(char *weights, char *prepared)",
            ["*(char **)prepared = weights;", *pack_calls],
        )
        steps = [
            _print_status_check(
                f"run_{layer_names[call.layer_index]}({arrays}, scratch{size_arguments}"
                f"{heap_arguments[call.layer_index]})"
            )
            for call, arrays in zip(network.calls, addresses.call_arguments, strict=True)
        ]
        return _EntryBodies(
            steps,
            addresses.scratch_bytes,
            [print_pointer_declarations(program), *print_size_declarations(program)],
            definitions,
            ["pack((char *)constants[0], (char *)constants[1]);"],
            addresses.prepared_bytes,
        )

    def _print_region_calls(
        self, program: Program, part: LoweredProgram, packed: Sequence[Buffer]
    ) -> list[Line]:
        """Return one call statement per region; "" for an empty region."""
        repetitions, keys = part.repetitions, list(map(IdentityKey, part.regions))
        external_buffers = {key: get_external_buffers(key.value) for key in dict.fromkeys(keys)}
        bindings_per_region = [
            {
                buffer: repetitions[index].bindings[buffer] if index in repetitions else (buffer, 0)
                for buffer in external_buffers[key]
            }
            for index, key in enumerate(keys)
        ]
        buffers_per_region = [
            [buffer for buffer, _ in bindings.values()] for bindings in bindings_per_region
        ]
        buffer_addresses = {
            buffer: f"arrays[{index}]"
            for index, buffer in enumerate([*get_abi_arrays(program), *packed])
        }
        for index, buffer in enumerate(get_abi_scalars(program)):
            buffer_addresses[buffer] = f"*(const {C_TYPES[buffer.dtype]} *)scalars[{index}]"
        for buffer in (
            buffer
            for region_buffers in buffers_per_region
            for buffer in region_buffers
            if buffer.role == "constant"
        ):
            buffer_addresses[buffer] = self._tables.setdefault(buffer, f"table{len(self._tables)}")
        last_uses = {
            buffer: index
            for index, region_buffers in enumerate(buffers_per_region)
            for buffer in region_buffers
            if buffer.role == "heap"
        }
        buffer_addresses |= {buffer: self._heap.get_address(buffer) for buffer in last_uses}
        offsets, shared_bytes = allocate_scratch(
            [
                [buffer for buffer in region_buffers if buffer not in buffer_addresses]
                for region_buffers in buffers_per_region
            ]
        )
        print_index = ScalarPrinter(self._context).print_index
        buffer_addresses |= {
            buffer: f"(void *)((char *)scratch + ({print_index(offset)}))"
            for buffer, offset in offsets.items()
        }

        def print_call(region: Block, bindings: Mapping[Buffer, tuple[Buffer, int]]) -> Line:
            def get_address(parameter: Buffer) -> str:
                buffer, offset = bindings[parameter]
                address = buffer_addresses[buffer]
                return f"({C_TYPES[buffer.dtype]} *){address} + {offset}" if offset else address

            call = self._outliner.outline_block(region, get_address, {}, shared_bytes)
            return _print_status_check(call.line) if call.can_fail else call.line + ";"

        calls = [
            print_call(region, bindings) if region else ""
            for region, bindings in zip(part.regions, bindings_per_region, strict=True)
        ]
        for buffer, index in last_uses.items():
            if buffer not in get_abi_arrays(program):
                calls[index] += f" tw_free({buffer_addresses[buffer]});"
        return calls


def print_size_declarations(program: Program) -> list[str]:
    """Return C declarations that read the run-time sizes, which follow the scalars."""
    return [
        f"const long {symbol} = *(const long *)scalars[{index}];"
        for index, symbol in enumerate(program.size_arguments, len(get_abi_scalars(program)))
    ]


def print_size_limit(condition: SizeLimit, context: CodegenContext) -> str:
    """Return `condition` in C. It uses `double`, since the product may exceed a `long`."""
    print_index = ScalarPrinter(context).print_index
    factors = (f"(double)({print_index(size)})" for size in condition.factors)
    return f"{' * '.join(factors)} < {condition.limit}.0"


def _print_status_check(call: Line) -> Line:
    return "{ int status = " + call + "; if (status) return status; }"


def _print_function(signature: str, lines: Iterable[Line]) -> list[Line]:
    return [f"{signature} {{", *indent_lines(filter(None, lines)), "}\n"]


def print_feature_test(architecture: Architecture, and_operator: str = " && ") -> str:
    """Return a C condition that is true if the CPU has the features of `architecture`."""
    tests = (
        _ARM_FEATURES.get(feature, f'__builtin_cpu_supports("{feature}")')
        for feature in architecture.features
    )
    return and_operator.join(tests) or "1"


def _print_constant_table(buffer: Buffer, name: str) -> str:
    values = np.frombuffer(buffer.content, load_dtype(buffer.dtype)).tolist() or [0]
    initializer = ", ".join(format_literal(value, buffer.dtype) for value in values)
    return f"static const {C_TYPES[buffer.dtype]} {name}[] = {{{initializer}}};"
