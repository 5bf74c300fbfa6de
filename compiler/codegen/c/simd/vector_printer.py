"""Prints vector C expressions. An expression with no vector form is computed lane by lane."""

from dataclasses import dataclass, replace
from math import copysign

from compiler.codegen.c.checked_calls import print_checked_call
from compiler.codegen.c.scalar_functions import BITWISE, WRAPPING
from compiler.codegen.c.scalar_printer import ScalarPrinter
from compiler.codegen.c.simd.complex_printer import ComplexPrinter, print_if_finite
from compiler.codegen.c.simd.elementary import select_power_function
from compiler.codegen.c.simd.function_library import VectorFunctions
from compiler.codegen.c.simd.masks import has_masks
from compiler.codegen.c.simd.types import VectorTypes
from compiler.codegen.dialect import C_TYPES
from compiler.codegen.half_conversions import get_conversion_name
from compiler.ir.affine import Affine, Opaque
from compiler.ir.checks import has_check
from compiler.ir.dtypes import (
    COMPLEX,
    COMPONENT_DTYPES,
    FLOATS,
    HALVES,
    INTEGERS,
    ITEM_SIZES,
    get_bits_dtype,
    is_vectorizable,
)
from compiler.ir.expressions import (
    build_indirect_index,
    build_not,
    get_opaque_value,
    get_variables,
    may_fail,
    substitute_expr,
    substitute_load,
)
from compiler.ir.nodes import Buffer, Call, CheckError, Const, Expr, IndexValue, Load
from compiler.ir.operations import Operation
from compiler.target import Architecture

_MAX_SHUFFLE_STRIDE = 4
_REAL_VALUED = (Operation.REAL, Operation.IMAG, Operation.ABSOLUTE)
_FLOAT_OPERATORS = {
    **{
        name: f"({{}} {operator} {{}})"
        for name, operator in (WRAPPING | {Operation.DIVIDE: "/"}).items()
    },
    Operation.NEGATIVE: "(-{})",
    Operation.SQUARE: "({{ __auto_type x = {}; x * x; }})",
}


def _is_zero_bits(expr: Expr) -> bool:
    return isinstance(expr, Const) and expr.value == 0 and copysign(1, expr.value.real) > 0


@dataclass(frozen=True)
class VectorPrinter:
    """Prints expressions for `lane_count` lanes, in the narrowest vectors that hold them.

    Booleans are masks: signed integers with all bits set, as wide as the values they select. If
    only some lanes are active, the C variable `mask_variable` has a bit set for each of them, and
    the other lanes neither read memory nor fail checks.
    """

    scalar_printer: ScalarPrinter
    vector_types: VectorTypes
    architecture: Architecture
    lane_variable: str
    lane_count: int
    mask_variable: str | None = None

    @property
    def width(self) -> int:
        return 1 << (self.lane_count - 1).bit_length()

    @property
    def is_full(self) -> bool:
        """Whether every lane of the vector is active."""
        return self.lane_count == self.width and not self.mask_variable

    @property
    def active_bits(self) -> str:
        """The C expression of the bitmask of active lanes."""
        return self.mask_variable or f"{(1 << self.lane_count) - 1}UL"

    @property
    def _mask_item_size(self) -> int:
        """The bytes per lane of a mask that fills one register."""
        return max(1, min(8, self.architecture.vector_bytes // self.width))

    def create_masked_printer(self) -> VectorPrinter:
        """Return a printer for a subset of the lanes. The caller declares its `mask_variable`."""
        return replace(
            self, mask_variable=f"{self.mask_variable}_" if self.mask_variable else "mask"
        )

    def print_value(self, expr: Expr) -> str:
        """Return `expr` in its memory representation, in which booleans are 0 and 1."""
        return f"-{self._print_mask(expr, 1)}" if expr.dtype == "bool" else self._print_vector(expr)

    def print_bitmask(self, test: Expr) -> str:
        """Return the bitmask of the active lanes in which `test` holds."""
        if isinstance(test, IndexValue) and len(conjuncts := test.value.split_conjuncts()) > 1:
            bitmasks = (self.print_bitmask(IndexValue(part, "bool")) for part in conjuncts)
            return f"({' & '.join(bitmasks)})"
        step = test.value.get_stride(self.lane_variable) if isinstance(test, IndexValue) else None
        if isinstance(test, IndexValue) and step in (-1, 1):
            first = test.value.substitute({self.lane_variable: Affine()})
            count = self.scalar_printer.print_index(first + 1 if step == -1 else -first)
            first_bits = self.scalar_printer.context.support.require_symbol("tw_low_bits_mask")
            leading = f"{first_bits}({count})"
            return f"({self.active_bits} & {'' if step == -1 else '~'}{leading})"
        size = self._mask_item_size
        bitmask = self.get_functions(f"int{8 * size}").print_call(
            "bitmask", self._print_mask(test, size)
        )
        return f"({self.active_bits} & {bitmask})"

    def bind_variable(self, name: str, value: Expr) -> tuple[str, Expr]:
        if self.lane_variable not in get_variables(value):
            return self.scalar_printer.bind_variable(name, value)
        declaration = f"{self._get_vector_type(value.dtype)} {name} = {self._print_vector(value)};"
        variable = Buffer(f"#{name}", value.dtype, (self.lane_count,), "register")
        self.scalar_printer.buffer_names[variable] = name
        return declaration, Load(variable, (Affine.from_value(self.lane_variable),))

    def print_any(self, test: Expr) -> str:
        if has_masks(self.architecture) or not self.is_full:
            return self.print_bitmask(test)
        # Without mask instructions, the `bitmask` formula loops over the lanes.
        size = self._mask_item_size
        return self.get_functions(f"int{8 * size}").print_call("any", self._print_mask(test, size))

    def _get_vector_type(self, dtype: str, in_memory: bool = False) -> str:
        return self.vector_types.get_type(
            "int8" if dtype == "bool" else dtype, self.lane_count, in_memory
        )

    def _get_mask_type(self, size: int) -> str:
        return self._get_vector_type(f"int{8 * size}")

    def _print_vector(self, expr: Expr) -> str:
        vector_type = self._get_vector_type(expr.dtype)
        if self.lane_variable not in get_variables(expr):
            # Subtracting zero broadcasts a scalar and preserves -0.0.
            return f"({self.scalar_printer.print_scalar(expr)} - ({vector_type}){{0}})"
        match expr:
            case Load() if expr.offset.get_stride(self.lane_variable) == 1:
                if expr.buffer.role == "register" or self.is_full:
                    return self.print_contiguous_access(expr)
                if has_masks(self.architecture):
                    address = f"(void *){self.print_address(expr)}"
                    return self.get_functions(expr.dtype).print_call(
                        "load", self.active_bits, address
                    )
            case Load() if expr.buffer.role != "register":
                return (self.is_full and self._print_strided_load(expr)) or self._print_gather(expr)
            case IndexValue(dtype="int64") if (
                step := expr.value.get_stride(self.lane_variable)
            ) is not None:
                steps = ", ".join(str(step * lane) for lane in range(self.lane_count))
                return f"({self._print_lane(expr, 0)} + ({vector_type}){{{steps}}})"
            case IndexValue(dtype="int64") if stride := expr.value.get_size_stride(
                self.lane_variable
            ):
                lanes = self._print_vector(
                    replace(expr, value=Affine.from_value(self.lane_variable))
                )
                scale = self.scalar_printer.print_index(stride)
                return f"({self._print_lane(expr, 0)} + {lanes} * ({scale}))"
            case Call(Operation.PREFETCH, (value, Load() as prefetched)):
                end_loads = (
                    substitute_load(prefetched, {self.lane_variable: Affine(n)})
                    for n in (0, self.lane_count - 1)
                )
                prefetches = "".join(map(self.scalar_printer.print_prefetch, end_loads))
                return f"({prefetches}{self._print_vector(value)})"
            case Call(Operation.LAZY_SELECT, operands) if has_masks(self.architecture):
                return self._print_lazy_select(*operands)
            case Call(function, (number,)) if (
                function in _REAL_VALUED and number.dtype in COMPLEX and self.is_full
            ):
                part = self.create_complex_printer(number.dtype).print_real_valued(function, number)
                if expr.failure:
                    return print_if_finite(
                        self.get_functions(expr.dtype), part, self._print_lanewise(expr)
                    )
                return part
            case Call(failure=None) if not any(
                operand.dtype in COMPLEX for operand in expr.operands
            ):
                return self._print_call(expr) or self._print_lanewise(expr)
            case Call(operands=(first, *_)) if has_check(expr) and is_vectorizable(first.dtype):
                scope = replace(self, scalar_printer=self.scalar_printer.enter_scope())
                statements = print_checked_call(expr, scope, self.scalar_printer.print_failure)
                return f"({{ {statements} result; }})"
        return self._print_lanewise(expr)

    def _print_call(self, call: Call) -> str | None:
        function = call.function
        operands = call.operands
        vector_type = self._get_vector_type(call.dtype)
        size, first = ITEM_SIZES[call.dtype], operands[0]
        if conversion := get_conversion_name(call):
            if first.dtype in HALVES and isinstance(first, Call) and get_conversion_name(first):
                conversion, first = f"round_{first.dtype}", first.operands[0]
            return self.get_functions("float32").print_call(conversion, self._print_vector(first))
        if function == Operation.CAST and first.dtype == "bool":
            return f"__builtin_convertvector(-{self._print_mask(first, size)}, {vector_type})"
        if function == Operation.CAST and (
            first.dtype in INTEGERS or call.dtype in ("int32", "int64", *FLOATS)
        ):
            return f"__builtin_convertvector({self._print_vector(first)}, {vector_type})"
        if function == Operation.WHERE:
            branches = map(self._print_vector, operands[1:])
            return self.get_functions(call.dtype).print_call(
                function, self._print_mask(first, size), *branches
            )
        if function == Operation.POWER and call.dtype in FLOATS and isinstance(operands[1], Const):
            return self._print_constant_power(first, operands[1])
        if call.dtype in FLOATS and function in _FLOAT_OPERATORS:
            return _FLOAT_OPERATORS[function].format(*map(self._print_operand, operands))
        if function == Operation.NO_CONTRACT:
            return self.scalar_printer.functions.print_call(
                function, call.dtype, [self._print_vector(first)]
            )
        if call.dtype in INTEGERS and (operator := (WRAPPING | BITWISE).get(function)):
            unsigned_type = self._get_vector_type(f"uint{8 * size}")
            left, right = (
                f"({unsigned_type}){self._print_vector(operand)}" for operand in operands
            )
            return f"(({vector_type})({left} {operator} {right}))"
        return self._print_formula_call(call) or self._print_lanewise_call(call)

    def _print_lazy_select(self, test: Expr, if_true: Expr, if_false: Expr) -> str:
        """Print a select that evaluates each branch only in the lanes that take it."""
        masked_printer = self.create_masked_printer()
        vector_type = self._get_vector_type(if_true.dtype)
        mask_variable = masked_printer.mask_variable
        if (
            isinstance(if_true, Load)
            and if_true.offset.get_stride(self.lane_variable) == 1
            and if_true.buffer.role != "register"
            and _is_zero_bits(if_false)
        ):
            # A masked load clears the inactive lanes.
            load = masked_printer._print_vector(if_true)
            return f"({{ unsigned long {mask_variable} = {self.print_bitmask(test)}; {load}; }})"
        blended = self.get_functions(if_true.dtype).print_call(
            "blend", masked_printer.active_bits, "false_value", "true_value"
        )
        return (
            f"({{ unsigned long {mask_variable} = {self.print_bitmask(test)}; "
            f"{vector_type} true_value = {mask_variable} ? "
            f"{masked_printer._print_vector(if_true)} : "
            f"({vector_type}){{0}}; {mask_variable} ^= {self.active_bits}; "
            f"{vector_type} false_value = {mask_variable} ? "
            f"{masked_printer._print_vector(if_false)} : true_value; {blended}; }})"
        )

    def create_complex_printer(self, dtype: str) -> ComplexPrinter:
        float_functions = replace(self.get_functions(COMPONENT_DTYPES[dtype]), width=2 * self.width)
        return ComplexPrinter(
            self.scalar_printer, float_functions, self.lane_variable, self._print_vector
        )

    def get_functions(self, dtype: str) -> VectorFunctions:
        context, storage_dtype = (
            self.scalar_printer.context,
            get_bits_dtype(dtype).replace("bool", "int8"),
        )
        return VectorFunctions(
            self.vector_types, context, self.architecture, storage_dtype, self.width
        )

    def _print_formula_call(self, call: Call) -> str | None:
        dtype = call.operands[0].dtype
        if not (
            is_vectorizable(dtype)
            and (functions := self.get_functions(dtype)).has_vector_form(call.function)
        ):
            return None
        return functions.print_call(call.function, *map(self._print_vector, call.operands))

    def _print_lanewise_call(self, call: Call) -> str | None:
        """Print a scalar call per lane, on operands that are still computed as vectors."""
        operands, dtype = call.operands, call.dtype
        if dtype not in FLOATS or {operand.dtype for operand in operands} != {dtype}:
            return None
        if not any(isinstance(operand, Call) for operand in operands):
            return None
        names, vector_type = [f"x{n}" for n in range(len(operands))], self._get_vector_type(dtype)
        declarations = ", ".join(
            f"{name} = {self._print_vector(operand)}"
            for name, operand in zip(names, operands, strict=True)
        )
        lanes = ", ".join(
            self.scalar_printer.functions.print_call(
                call.function, dtype, [f"{name}[{lane}]" for name in names]
            )
            for lane in range(self.lane_count)
        )
        return f"({{ {vector_type} {declarations}; ({vector_type}){{{lanes}}}; }})"

    def _print_constant_power(self, base: Expr, exponent: Const) -> str:
        name, takes_exponent = select_power_function(float(exponent.value.real))
        operands = (base, exponent) if takes_exponent else (base,)
        return self.get_functions(base.dtype).print_call(name, *map(self._print_vector, operands))

    def _print_mask(self, test: Expr, size: int) -> str:
        vector_type = self._get_mask_type(size)
        match test:
            case _ if self.lane_variable not in get_variables(test):
                return (
                    f"(({vector_type}){{0}} - "
                    f"({C_TYPES[f'int{8 * size}']}){self.scalar_printer.print_scalar(test)})"
                )
            case Load() if self.scalar_printer.may_hold_any_byte(test.buffer):
                byte_functions = self.get_functions("int8")
                is_true = byte_functions.print_call(
                    Operation.NOT_EQUAL,
                    self._print_vector(test),
                    byte_functions.print_call("splat", "0"),
                )
                return f"__builtin_convertvector({is_true}, {vector_type})"
            case Load():
                return f"(-__builtin_convertvector({self._print_vector(test)}, {vector_type}))"
            case IndexValue() if test.value.get_stride(self.lane_variable) is not None:
                operands = (IndexValue(test.value, "int64"), Const(0, "int64"))
                return self._print_mask(Call(Operation.GREATER_EQUAL, operands, "bool"), size)
            case Call(Operation.LOGICAL_NOT, (operand,)):
                return f"(~{self._print_mask(operand, size)})"
            case Call(Operation.ASSERT_TRUE, (operand,), _, CheckError() as failure):
                return (
                    f"({{ if (__builtin_expect(!!({self.print_any(build_not(operand))}), 0)) "
                    f"{self.scalar_printer.print_failure(failure)} ~({vector_type}){{0}}; }})"
                )
            case Call(function, (left, right)) if function in BITWISE:
                return (
                    f"({self._print_mask(left, size)} "
                    f"{BITWISE[function]} {self._print_mask(right, size)})"
                )
            case Call(failure=None) if mask := self._print_formula_call(test):
                return f"__builtin_convertvector({mask}, {vector_type})"
        return f"(-({vector_type}){{{self._print_lane_list(test)}}})"

    def _print_operand(self, expr: Expr) -> str:
        return (
            self._print_vector(expr)
            if self.lane_variable in get_variables(expr)
            else self.scalar_printer.print_scalar(expr)
        )

    def _print_lane(self, expr: Expr, lane: int) -> str:
        return self.scalar_printer.print_scalar(
            substitute_expr(expr, {self.lane_variable: Affine(lane)})
        )

    def _print_lanewise(self, expr: Expr) -> str:
        return f"(({self._get_vector_type(expr.dtype)}){{{self._print_lane_list(expr)}}})"

    def _print_lane_list(self, expr: Expr) -> str:
        return ", ".join(
            f"{self.mask_variable} >> {lane} & 1 ? {text} : 0" if self.mask_variable else text
            for lane in range(self.lane_count)
            for text in [self._print_lane(expr, lane)]
        )

    def print_address(self, load: Load) -> str:
        """Return the address that lane 0 accesses, whether or not that lane is active."""
        first_lane = substitute_load(load, {self.lane_variable: Affine()})
        return f"&{self.scalar_printer.print_element(first_lane)}"

    def print_contiguous_access(self, load: Load) -> str:
        """Return the vector lvalue of a unit-stride access or a vector register."""
        if load.buffer.role == "register":
            return self.scalar_printer.buffer_names[load.buffer]
        return (
            f"(*({self._get_vector_type(load.dtype, in_memory=True)} *){self.print_address(load)})"
        )

    def _print_strided_load(self, load: Load) -> str | None:
        """Print a strided load as full-vector loads and shuffles, or return None if unprofitable.

        The loads stay within the address range of the lanes.
        """
        stride, count = load.offset.get_stride(self.lane_variable), self.lane_count
        fits_register = count * ITEM_SIZES[load.dtype] <= self.architecture.vector_bytes
        if not (stride and abs(stride) <= min(_MAX_SHUFFLE_STRIDE, count // 2) and fits_register):
            return None
        offsets = [stride * lane for lane in range(count)]
        last_start = max(offsets) - count + 1
        vector_type = self._get_vector_type(load.dtype)
        memory_type = self._get_vector_type(load.dtype, in_memory=True)
        lines = [f"__auto_type p = {self.print_address(load)}; {vector_type} a, b;"]
        next_offset = min(offsets)
        while next_offset <= max(offsets):
            start = min(next_offset, last_start)
            elements = (
                f"b[{offset - start}]"
                if start <= offset < start + count
                else f"a[{lane}]"
                if next_offset > min(offsets)
                else "b[0]"
                for lane, offset in enumerate(offsets)
            )
            lines.append(
                f"b = *({memory_type} *)(p + {start}); "
                f"a = ({vector_type}){{{', '.join(elements)}}};"
            )
            next_offset = start + count
        return f"({{ {' '.join(lines)} a; }})"

    def _print_gather(self, load: Load) -> str:
        """Print a gather as one bounds check of all indices followed by scalar loads.

        Scalar loads are faster than gather instructions.
        """
        tests = []
        index_functions = self.get_functions("uint64")
        unsigned_type = self._get_vector_type("uint64")

        def hoist_bounds_check(opaque: Opaque) -> Affine:
            expr = get_opaque_value(opaque)
            if (
                not isinstance(expr, Call)
                or expr.function != Operation.ASSERT_INDEX
                or may_fail(*expr.operands)
            ):
                return Affine.from_value(opaque)
            operands = (
                f"({unsigned_type}){self._print_vector(operand)}" for operand in expr.operands
            )
            tests.append(index_functions.print_call(Operation.GREATER_EQUAL, *operands))
            return build_indirect_index(expr.operands[0], opaque.lower_bound, opaque.upper_bound)

        unchecked_load = Load(
            load.buffer, tuple(position.map_opaques(hoist_bounds_check) for position in load.index)
        )
        fast_path = (
            self.mask_variable and self._print_masked_gather(unchecked_load)
        ) or self._print_lanewise(unchecked_load)
        if not tests:
            return fast_path
        self.scalar_printer.effects.checked_gather_count += 1
        # Negative indices also take the checked path, which wraps them.
        out_of_bounds = self.get_functions("float64").print_call("any_unlikely", " | ".join(tests))
        return f"({out_of_bounds} ? {self._print_lanewise(load)} : {fast_path})"

    def _print_masked_gather(self, load: Load) -> str | None:
        """Print a branch-free gather in which inactive lanes read element 0."""
        may_be_empty = not load.buffer.bytes or load.buffer.role == "heap"
        if may_be_empty or load.offset.get_stride(self.lane_variable) is not None:
            return None
        vector_type, affine_offset = self._get_vector_type("int64"), load.offset
        terms = []
        for atom, factor in load.offset.terms:
            if isinstance(atom, Opaque):
                terms.append(f"{self._print_vector(get_opaque_value(atom))} * {factor}")
                affine_offset -= Affine.from_value(atom) * factor
        total = " + ".join([*terms, self._print_vector(IndexValue(affine_offset, "int64"))])
        offsets = self.get_functions("int64").print_call(
            "blend", self.active_bits, total, f"({vector_type}){{0}}"
        )
        name = self.scalar_printer.buffer_names[load.buffer]
        lanes = ", ".join(f"{name}[offsets[{lane}]]" for lane in range(self.lane_count))
        return (
            f"({{ {vector_type} offsets = {offsets}; "
            f"({self._get_vector_type(load.dtype)}){{{lanes}}}; }})"
        )
