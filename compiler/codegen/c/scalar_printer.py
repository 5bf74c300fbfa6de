"""Prints scalar C expressions."""

import re
from dataclasses import dataclass, field, replace
from typing import Self
from unicodedata import normalize

from compiler.codegen.c.checked_calls import print_checked_call
from compiler.codegen.c.scalar_functions import ScalarFunctions
from compiler.codegen.context import CodegenContext, FunctionEffects
from compiler.codegen.dialect import format_literal
from compiler.codegen.half_conversions import get_conversion_name
from compiler.ir.affine import Affine, AffineSyntax, FloorDiv, MinMax, Product, Size, SizeSymbol
from compiler.ir.checks import has_check
from compiler.ir.dtypes import FLOATS, INTEGERS, ITEM_SIZES
from compiler.ir.expressions import get_opaque_value, is_indirect
from compiler.ir.heap_arrays import HeapExtent, get_heap_extents
from compiler.ir.nodes import Buffer, Call, CheckError, Const, Expr, IndexValue, Load, Reduction
from compiler.ir.operations import Operation


@dataclass
class ScalarPrinter:
    """Prints scalar expressions, and holds the C identifiers of the buffers and loops in scope.

    With `readable`, identifiers are prefixed with the source names. A failed check sets `status` to
    its status code and jumps to `failure_label`.
    """

    context: CodegenContext
    buffer_names: dict[Buffer, str] = field(default_factory=dict)
    loop_names: dict[str, str] = field(default_factory=dict)
    failure_label: str = "end"
    readable: bool = False
    effects: FunctionEffects = field(default_factory=FunctionEffects)

    @property
    def functions(self) -> ScalarFunctions:
        return ScalarFunctions(self.context)

    def make_identifier(self, name: str, unique_name: str) -> str:
        """Return `unique_name`, prefixed with the source name `name` if `readable` is set."""
        if not self.readable:
            return unique_name
        return f"{sanitize_identifier(name.partition('#')[0])}_{unique_name}"

    def print_index(self, value: Size) -> str:
        value = Affine.from_value(value)
        self._require_index_functions(value)
        return value.format_with(
            AffineSyntax(
                self.loop_names.__getitem__,
                "tw_floordiv({}, {})",
                "tw_{}({}, {})",
                lambda opaque: self.print_scalar(get_opaque_value(opaque)),
                self._print_size_symbol,
            )
        )

    def _print_size_symbol(self, symbol: SizeSymbol) -> str:
        if not isinstance(symbol, HeapExtent):
            return str(symbol)
        buffer = next(buffer for buffer in self.buffer_names if symbol in get_heap_extents(buffer))
        return f"{self.buffer_names[buffer]}->shape[{symbol.axis}]"

    def _require_index_functions(self, value: Affine) -> None:
        for atom, _ in value.terms:
            if isinstance(atom, FloorDiv):
                self.context.support.require_symbol("tw_floordiv")
                self._require_index_functions(atom.numerator)
            elif isinstance(atom, Product):
                for factor in atom.factors:
                    self._require_index_functions(Affine.from_value(factor))
            elif isinstance(atom, MinMax):
                self.context.support.require_symbol(f"tw_{atom.operator}")
                for operand in atom.operands:
                    self._require_index_functions(operand)

    def print_type(self, dtype: str) -> str:
        return self.context.dialect.format_type(dtype)

    def print_condition(self, value: Affine) -> str:
        """Return the C condition `value >= 0`."""
        return f"{self.print_index(value - value.constant)} >= {-value.constant}"

    def print_base_address(self, buffer: Buffer) -> str:
        """Return a pointer to the first element. The name of a heap buffer is its descriptor."""
        name = self.buffer_names[buffer]
        is_on_heap = buffer.role == "heap"
        return f"(({self.print_type(buffer.dtype)} *){name}->data)" if is_on_heap else name

    def print_element(self, load: Load) -> str:
        """Return the C lvalue of the element that `load` accesses."""
        name = self.print_base_address(load.buffer)
        is_variable = load.buffer.role in ("scalar", "register") and not load.buffer.shape
        return name if is_variable else f"{name}[{self.print_index(load.offset)}]"

    def print_assignment(self, target: Load, reduction: Reduction | None, value: str) -> str:
        """Return a statement that stores the C expression `value`, or reduces it into `target`."""
        element = self.print_element(target)
        if not reduction:
            return f"{element} = {value};"
        lvalue = "*destination" if is_indirect(target) else element
        texts = [self.print_read(target, lvalue), value]
        printer, operands = bind_c_expressions(
            replace(self, buffer_names={}), texts, [target.dtype] * 2
        )
        text = f"{lvalue} = {printer.print_scalar(reduction.combine_values(*operands))};"
        return (
            f"{{ __auto_type destination = &{element}; {text} }}" if is_indirect(target) else text
        )

    def print_prefetch(self, load: Load) -> str:
        """Return a prefetch of `load` as the start of a comma expression; "" for a register."""
        if load.buffer.role == "register":
            return ""
        return f"__builtin_prefetch(&{self.print_element(load)}), "

    def print_scalar(self, expr: Expr) -> str:
        match expr:
            case Load():
                return self.print_read(expr, self.print_element(expr))
            case Const():
                return format_literal(expr.value, expr.dtype, self.context.dialect)
            case IndexValue(dtype="bool"):
                return f"({self.print_condition(expr.value)})"
            case IndexValue():
                return f"(({self.print_type(expr.dtype)})({self.print_index(expr.value)}))"
            case Call(Operation.PREFETCH, (value, Load() as prefetched)):
                return f"({self.print_prefetch(prefetched)}{self.print_scalar(value)})"
            case Call(Operation.ALIGNMENT_DISTANCE, (Load() as first, Const(value=int(count)))):
                size = ITEM_SIZES[first.dtype]
                return f"((-(long)&{self.print_element(first)} & {count * size - 1}) / {size})"
            case Call():
                return self._print_call(expr)

    def may_hold_any_byte(self, buffer: Buffer) -> bool:
        """Return whether a true element of this bool array may differ from 1, as NumPy allows."""
        return buffer.role == "argument"

    def print_read(self, load: Load, lvalue: str) -> str:
        """Return a read of `lvalue` that normalises a bool to 0 or 1 where necessary."""
        if load.dtype == "bool" and self.may_hold_any_byte(load.buffer):
            return f"(*(const unsigned char *)&{lvalue} != 0)"
        return lvalue

    def bind_variable(self, name: str, value: Expr) -> tuple[str, Expr]:
        declaration = f"{self.print_type(value.dtype)} {name} = {self.print_scalar(value)};"
        self.buffer_names[variable := Buffer(f"#{name}", value.dtype, (), "scalar")] = name
        return declaration, Load(variable)

    def print_any(self, test: Expr) -> str:
        return self.print_scalar(test)

    def print_failure(self, failure: CheckError) -> str:
        """Return the statement that records a warning, or sets `status` and jumps."""
        if failure.is_warning:
            return f'{self.context.support.require_symbol("tw_warning")} = "{failure.message}";'
        return f"{{ status = {self.context.register_failure(failure)}; {self.print_jump()} }}"

    def print_jump(self) -> str:
        """Return the statement that leaves the current code after `status` has been set."""
        self.effects.jump_count += 1
        return f"goto {self.failure_label};"

    def enter_scope(self) -> Self:
        """Return a copy to which variables can be added without affecting this printer."""
        return replace(self, buffer_names=dict(self.buffer_names))

    def _print_call(self, call: Call) -> str:
        if has_check(call):
            statements = print_checked_call(call, self.enter_scope(), self.print_failure)
            return f"({{ {statements} result; }})"
        operands = [self.print_scalar(operand) for operand in call.operands]
        operand_dtype = call.operands[-1].dtype
        if call.failure:
            jump = self.print_failure(call.failure)
            return self.functions.print_checked_call(call.function, call.dtype, operands, jump)
        if conversion := get_conversion_name(call):
            return f"{self.context.support.require_symbol(f'tw_{conversion}')}({operands[0]})"
        if call.function != Operation.CAST:
            return self.functions.print_call(call.function, operand_dtype, operands)
        # As in NumPy, floats beyond a narrow or unsigned type's range wrap.
        wraps = operand_dtype in FLOATS and call.dtype in INTEGERS and "64" not in call.dtype
        intermediate_cast = "(long)" if wraps and call.dtype != "int32" else ""
        return f"(({self.print_type(call.dtype)}){intermediate_cast}{operands[0]})"


def bind_c_expressions(
    printer: ScalarPrinter, texts: list[str], dtypes: list[str]
) -> tuple[ScalarPrinter, list[Load]]:
    """Return a printer, and scalar loads that it prints as the C expressions `texts`."""
    placeholders = [
        Buffer(text, dtype, (), "scalar") for text, dtype in zip(texts, dtypes, strict=True)
    ]
    buffer_names = printer.buffer_names | {buffer: buffer.name for buffer in placeholders}
    return replace(printer, buffer_names=buffer_names), [Load(buffer) for buffer in placeholders]


def sanitize_identifier(name: str) -> str:
    """Return up to 60 of the ASCII letters and digits of `name`, starting with a letter.

    The result may be a C keyword or a library name, so the caller must add a prefix or suffix.
    """
    words = re.findall("[A-Za-z0-9]+", normalize("NFKD", name).encode("ascii", "ignore").decode())
    return "_".join(words if words and words[0][0].isalpha() else ["v", *words])[:60]
