"""Outlines regions, and the loop nests of long regions, into C functions.

Blocks that differ only in their arrays share a function. Outlining also cuts compile time, which is
superlinear in the length of a function.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from compiler.codegen.c.heap_arrays import DESCRIPTOR_TYPE
from compiler.codegen.c.scalar_printer import ScalarPrinter
from compiler.codegen.c.simd.types import VectorTypes
from compiler.codegen.c.statement_printer import OutlinedCall, StatementPrinter
from compiler.codegen.context import CodegenContext, FunctionEffects
from compiler.codegen.dialect import C_TYPES
from compiler.codegen.lines import CallLine, Line, indent_lines, join_lines
from compiler.ir.affine import Size, SizeSymbol, build_max_size
from compiler.ir.nodes import Block, Buffer
from compiler.ir.traversal import (
    IdentityKey,
    get_external_buffers,
    get_used_variables,
    get_written_buffers,
)
from compiler.target import Architecture

_MAX_INLINE_LINES, _MAX_INLINE_CALLS = 8, 4
# GCC 12 can mistake an address that it has rewritten for null, infer that the function has no
# effect, and delete its calls. `noipa` disables that interprocedural analysis.
_NOINLINE = "__attribute__((noinline, noipa)) "
_ALWAYS_INLINE = "inline __attribute__((always_inline)) "
# Partial redundancy elimination crashes GCC 12 on some loops that a vector slow path can exit.
_NO_TREE_PRE = '__attribute__((optimize("no-tree-pre"))) '


@dataclass(frozen=True)
class OutlinedFunction:
    """An unnamed C function. `return_type` includes its attributes, and `body` its braces."""

    return_type: str
    parameters: str
    body: tuple[Line, ...]

    def format_signature(self, name: str) -> str:
        return f"{self.return_type} {name}({self.parameters})"

    def format_definition(self, name: str, function_names: Sequence[str]) -> str:
        """Return the definition without its linkage. Callees are named by `function_names`."""
        return f"{self.format_signature(name)} {join_lines(self.body, function_names)}\n"


@dataclass(frozen=True)
class _Callee:
    """The outlined function of a block, and the buffers and loop variables that it takes."""

    function_index: int
    buffers: list[Buffer]
    loops: list[str]
    can_fail: bool
    scratch_end: Size


class FunctionOutliner:
    """Collects a translation unit's outlined functions, and the vector types that they use."""

    def __init__(
        self,
        context: CodegenContext,
        architecture: Architecture,
        readable: bool,
        sizes: Sequence[SizeSymbol],
    ) -> None:
        """Every function takes all the run-time `sizes`."""
        self._size_names = list(map(str, sizes))
        self._context = context
        self._architecture = architecture.fixed_width
        self._readable = readable
        self._function_indices: dict[OutlinedFunction, int] = {}
        self._callees: dict[tuple[IdentityKey[Block], tuple[str, ...], Size], _Callee] = {}
        self._call_counts = Counter[int]()
        self.vector_types = VectorTypes()
        self.scratch_bytes: Size = 0

    @property
    def functions(self) -> list[OutlinedFunction]:
        """The distinct functions, with callees before their callers.

        A short function with many calls is not inlined, since each copy is optimised separately.
        """
        return [
            replace(function, return_type=function.return_type.replace(_ALWAYS_INLINE, _NOINLINE))
            if self._call_counts[index] > _MAX_INLINE_CALLS
            else function
            for function, index in self._function_indices.items()
        ]

    def outline_block(
        self,
        block: Block,
        get_address: Callable[[Buffer], str],
        loop_variables: Mapping[str, str],
        scratch_start: Size,
        scratch_pointer: str = "scratch",
    ) -> OutlinedCall:
        """Define a function that runs `block`, and return its call.

        `get_address` returns the caller's C expression for a buffer. `loop_variables` maps the
        enclosing loops to their C variables. Local buffers start `scratch_start` bytes after the
        caller's `scratch_pointer`.
        """
        key = IdentityKey(block), tuple(loop_variables), scratch_start
        if key not in self._callees:
            self._callees[key] = self._define_function(block, loop_variables, scratch_start)
        callee = self._callees[key]
        self._call_counts[callee.function_index] += 1
        arguments = [
            *map(get_address, callee.buffers),
            *map(loop_variables.__getitem__, callee.loops),
            *self._size_names,
            scratch_pointer,
        ]
        call = CallLine("", callee.function_index, f"({', '.join(arguments)})")
        return OutlinedCall(call, callee.can_fail, callee.scratch_end)

    def _define_function(
        self, block: Block, loop_variables: Collection[str], scratch_start: Size
    ) -> _Callee:
        passed_buffers, written_buffers = get_external_buffers(block), get_written_buffers(block)
        referenced_variables = get_used_variables(block) if loop_variables else set()
        passed_loops = [name for name in loop_variables if name in referenced_variables]
        scalar_printer = ScalarPrinter(self._context, readable=self._readable)
        for index, buffer in enumerate(passed_buffers):
            prefix = "scalar" if _is_passed_by_value(buffer) else "array"
            scalar_printer.buffer_names[buffer] = scalar_printer.make_identifier(
                buffer.name, f"{prefix}{index}"
            )
        scalar_printer.loop_names |= {
            name: scalar_printer.make_identifier(name, f"i{index}")
            for index, name in enumerate(passed_loops)
        }
        parameters = [
            *(
                _print_parameter(
                    buffer, scalar_printer.buffer_names[buffer], buffer in written_buffers
                )
                for buffer in passed_buffers
            ),
            *(f"long {name}" for name in (*scalar_printer.loop_names.values(), *self._size_names)),
            "char *scratch",
        ]
        printer = StatementPrinter(
            scalar_printer, self.vector_types, self._architecture, scratch_start, self.outline_block
        )
        body = list(printer.print_block(block))
        effects = scalar_printer.effects
        body += printer.print_store_fence(effects.nontemporal_store_count)
        self.scratch_bytes = build_max_size(self.scratch_bytes, printer.scratch_end)
        function = _build_function(parameters, body, effects)
        function_index = self._function_indices.setdefault(function, len(self._function_indices))
        can_fail = effects.jump_count > 0
        return _Callee(function_index, passed_buffers, passed_loops, can_fail, printer.scratch_end)


def _build_function(
    parameters: list[str], body: list[Line], effects: FunctionEffects
) -> OutlinedFunction:
    """Return a function that runs `body`, and returns a status if `body` has a jump."""
    if effects.jump_count:
        body = ["int status = 0;", *body, "end: return status;"]
    attributes = _ALWAYS_INLINE
    if len(body) > _MAX_INLINE_LINES:
        attributes = _NOINLINE + (_NO_TREE_PRE if effects.checked_gather_count else "")
    return_type = attributes + ("int" if effects.jump_count else "void")
    return OutlinedFunction(return_type, ", ".join(parameters), ("{", *indent_lines(body), "}"))


def _is_passed_by_value(buffer: Buffer) -> bool:
    return buffer.role in ("scalar", "register")


def _print_parameter(buffer: Buffer, name: str, is_written: bool) -> str:
    if _is_passed_by_value(buffer):
        return f"{C_TYPES[buffer.dtype]} {name}"
    if buffer.role == "heap":
        return f"{DESCRIPTOR_TYPE} *restrict {name}"
    return f"{'' if is_written else 'const '}{C_TYPES[buffer.dtype]} *restrict {name}"
