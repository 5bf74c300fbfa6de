"""Prints a complete C translation unit, with the entry points that trials and clients call."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from compiler.codegen.artifact import GeneratedModule, LoweredProgram
from compiler.codegen.c import openblas, thread_runtime
from compiler.codegen.c.function_outlining import FunctionOutliner
from compiler.codegen.c.model_addresses import assign_addresses, print_pointer_declarations
from compiler.codegen.c.object_splitting import split_into_objects
from compiler.codegen.c.scalar_functions import C_TYPES, SUPPORT_DEFINITIONS
from compiler.codegen.c.scalar_printer import format_literal
from compiler.codegen.c.scratch_allocation import allocate_scratch
from compiler.codegen.c.statement_printer import indent_lines
from compiler.codegen.manifest import build_manifest, get_abi_arrays, get_abi_scalars
from compiler.ir.nodes import Block, Buffer, Program
from compiler.ir.traversal import get_external_buffers
from compiler.target import Architecture

OPENMP_MARKER = "/* Compile and link with -fopenmp. */"
# GCC's predictive commoning stores back elements that it only read, which races with other threads.
_NO_PREDICTIVE_COMMONING = """\
#if __GNUC__ >= 12 && !defined(__clang__)
#pragma GCC optimize("no-predictive-commoning")
#endif"""
# GCC 12 has `__builtin_cpu_supports` for x86 only, so these query Linux's auxiliary vector.
_ARM_FEATURES = {"sve": "getauxval(16 /* AT_HWCAP */) & 1 << 22 /* HWCAP_SVE */"}
_REGION_TIMERS = """\
/* For tuning: if `tw_is_timed` is set, a run notes when each region ends. */
int clock_gettime(int, void *), tw_is_timed, tw_regions = {0};
long tw_laps[{0}][2];
"""
GETAUXVAL_DECLARATION = "unsigned long getauxval(unsigned long);"


class _RegionCallPrinter:
    """Prints the calls of regions, and collects the functions and constant tables they need."""

    def __init__(self, architecture: Architecture, readable: bool) -> None:
        self.outliner = FunctionOutliner(architecture, readable)
        self.tables: dict[Buffer, str] = {}

    def print_calls(
        self, program: Program, regions: Sequence[Block], packed: Sequence[Buffer]
    ) -> list[str]:
        """Return one call statement per region; "" for an empty region."""
        buffers_per_region = [get_external_buffers(region) for region in regions]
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
            buffer_addresses[buffer] = self.tables.setdefault(buffer, f"table{len(self.tables)}")
        offsets, shared_bytes = allocate_scratch(
            [
                [buffer for buffer in region_buffers if buffer not in buffer_addresses]
                for region_buffers in buffers_per_region
            ]
        )
        buffer_addresses |= {
            buffer: f"(void *)((char *)scratch + {offset})" for buffer, offset in offsets.items()
        }

        def print_call(region: Block) -> str:
            text, can_fail = self.outliner.outline_block(
                region, buffer_addresses.__getitem__, {}, shared_bytes
            )
            return _print_status_check(text) if can_fail else f"{text};"

        return [print_call(region) if region else "" for region in regions]


@dataclass(frozen=True)
class _EntryPoint:
    """The contents of `tw_run` and `tw_prepare`.

    `steps` follow `prologue`, are timed separately and may call `functions`.
    """

    steps: list[str]
    scratch_bytes: int
    prologue: Sequence[str] = ()
    functions: Sequence[str] = ()
    setup: Sequence[str] = ()
    prepared_bytes: int = 0


def _print_status_check(call: str) -> str:
    return f"{{ int status = {call}; if (status) return status; }}"


def _print_function(signature: str, lines: Iterable[str]) -> str:
    return "\n".join([f"{signature} {{", *indent_lines(list(filter(None, lines))), "}\n"])


def _build_entry_point(
    program: Program, parts: Sequence[LoweredProgram], call_printer: _RegionCallPrinter
) -> _EntryPoint:
    if not (network := program.network):
        return _EntryPoint(
            call_printer.print_calls(program, parts[0].regions, ()),
            call_printer.outliner.scratch_bytes,
        )
    functions, signature = (
        [],
        "__attribute__((noinline)) static {}(void *const *arrays, void *scratch)",
    )
    for layer, part in zip(network.layers, parts, strict=True):
        if part.setup:
            setup = call_printer.print_calls(layer.program, [part.setup], part.packed_buffers)
            functions.append(_print_function(signature.format(f"void pack_{layer.name}"), setup))
        lines = [
            *call_printer.print_calls(layer.program, part.regions, part.packed_buffers),
            "return 0;",
        ]
        functions.append(_print_function(signature.format(f"int run_{layer.name}"), lines))
    model_addresses = assign_addresses(
        program, [part.packed_buffers for part in parts], call_printer.outliner.scratch_bytes
    )
    layer_names = [layer.name for layer in network.layers]
    functions.append(
        _print_function(
            "__attribute__((noinline)) static void pack(char *weights, char *prepared)",
            [
                "*(char **)prepared = weights;",
                *(
                    f"pack_{layer_names[layer]}({arrays}, 0);"
                    for layer, arrays in model_addresses.setup_arguments
                ),
            ],
        )
    )
    steps = [
        _print_status_check(f"run_{layer_names[call.layer_index]}({arrays}, scratch)")
        for call, arrays in zip(network.calls, model_addresses.call_arguments, strict=True)
    ]
    setup = ["pack((char *)constants[0], (char *)constants[1]);"]
    return _EntryPoint(
        steps,
        model_addresses.scratch_bytes,
        [print_pointer_declarations(program)],
        functions,
        setup,
        model_addresses.prepared_bytes,
    )


def print_translation_unit(
    program: Program, parts: Sequence[LoweredProgram], architecture: Architecture, readable: bool
) -> GeneratedModule:
    """Return the C source and manifest of `program`, whose lowered code is `parts`."""
    entry = _build_entry_point(
        program, parts, call_printer := _RegionCallPrinter(architecture, readable)
    )
    outliner, run_lines = call_printer.outliner, list(entry.prologue)
    has_region_timers = sum(map(bool, entry.steps)) > 1
    for index, step in enumerate(entry.steps):
        run_lines += [
            step,
            f"if (tw_is_timed) clock_gettime(1, tw_laps[{index}]);" * has_region_timers,
        ]
    helpers, definitions = (
        list(outliner.scalar_functions.definitions.values()),
        map(str, outliner.procedures),
    )
    code = "\n".join([*helpers, body := "\n".join(definitions)])
    options = f"/* Generated by Tilewright for {architecture.name}. */"
    is_parallel = "#pragma omp" in code
    options += f"\n{OPENMP_MARKER}\n{_NO_PREDICTIVE_COMMONING}" if is_parallel else ""
    setup, libraries = entry.setup, ("openblas",) if openblas.is_used(body) else ()
    if libraries:
        setup = ["if (!load_openblas()) return 2;", *setup]
    preamble = [
        *([openblas.DECLARATIONS] if libraries else []),
        *(["#include <arm_sve.h>"] if "svwhilelt" in code else []),
        *([thread_runtime.DECLARATIONS] if is_parallel else []),
        *outliner.vector_types.declarations.values(),
        *(text for marker, text in SUPPORT_DEFINITIONS.items() if marker in code),
        *helpers,
        "",
    ]
    epilogue = [
        *([GETAUXVAL_DECLARATION] if architecture.is_scalable else []),
        *(_print_constant_table(buffer, name) for buffer, name in call_printer.tables.items()),
        *([_REGION_TIMERS.format(len(entry.steps))] if has_region_timers else []),
        *([thread_runtime.DEFINITIONS] if is_parallel else []),
        *([openblas.LOADER] if libraries else []),
        *entry.functions,
        "/* Call once. Returns 0, 1 if the CPU lacks instructions, or 2 without a library. */",
        _print_function(
            "int tw_prepare(const void *const *constants)",
            [f"if (!({print_feature_test(architecture)})) return 1;", *setup, "return 0;"],
        ),
        "/* The manifest orders the arrays and scalars, and sizes the scratch.",
        "   Returns 0, or one more than the place of a failure in the manifest. */",
        _print_function(
            "int tw_run(void *const *arrays, const void *const *scalars, void *scratch)",
            [*run_lines, "return 0;"],
        ),
    ]
    manifest = build_manifest(program, entry.scratch_bytes, architecture, outliner.failures)
    return GeneratedModule(
        "\n".join([options, *preamble, body, *epilogue]),
        replace(manifest, prepared_bytes=entry.prepared_bytes, libraries=libraries),
        split_into_objects(options, "\n".join(preamble), outliner.procedures, "\n".join(epilogue)),
    )


def print_feature_test(architecture: Architecture) -> str:
    """Return a C condition that is true if the CPU has the features of `architecture`."""
    tests = (
        _ARM_FEATURES.get(feature, f'__builtin_cpu_supports("{feature}")')
        for feature in architecture.features
    )
    return " && ".join(tests) or "1"


def _print_constant_table(buffer: Buffer, name: str) -> str:
    values = np.frombuffer(buffer.content, buffer.dtype).tolist() or [0]
    initializer = ", ".join(format_literal(value, buffer.dtype) for value in values)
    return f"static const {C_TYPES[buffer.dtype]} {name}[] = {{{initializer}}};"
