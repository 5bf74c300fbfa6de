"""Prints SVE expressions. A function with no vector form is called once per active lane."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce

from compiler.codegen.c.checked_calls import print_checked_call
from compiler.codegen.c.scalar_functions import BITWISE
from compiler.codegen.c.scalar_printer import ScalarPrinter, bind_c_expressions
from compiler.codegen.c.simd.elementary import select_power_function
from compiler.codegen.c.sve.formula_translation import (
    ARITHMETIC_INTRINSICS,
    COMPARISON_INTRINSICS,
    FMA_INTRINSICS,
)
from compiler.codegen.c.sve.functions import ScalableFunctions
from compiler.codegen.c.sve.memory import VectorAccess, get_min_lane_bytes
from compiler.codegen.c.sve.types import (
    convert_vector,
    get_storage_dtype,
    get_vector_type,
    print_lanewise,
    splat_scalar,
    widen_to_float64,
)
from compiler.ir.affine import Affine, Atom, FloorDiv, MinMax, Product, SizeSymbol
from compiler.ir.checks import has_check
from compiler.ir.dtypes import FLOATS, HALVES, INTEGERS, ITEM_SIZES
from compiler.ir.expressions import (
    build_cast,
    build_const,
    get_opaque_value,
    get_variables,
    is_indirect,
    walk_expressions,
)
from compiler.ir.nodes import Buffer, Call, CheckError, Const, Expr, IndexValue, Load
from compiler.ir.operations import Operation

# The predicate of the lanes in which `c`, the result for `a` and `b`, has wrapped.
_OVERFLOW_TESTS = {
    Operation.ADD: "svcmpne({p}, c, svqadd(a, b))",
    Operation.SUBTRACT: "svcmpne({p}, c, svqsub(a, b))",
    Operation.MULTIPLY: "svcmpne({p}, svmulh_x({p}, a, b), svasr_x({p}, c, 63))",
}


@dataclass
class LaneWidth:
    """The bytes per lane, and the maximum that the code printed so far requires."""

    bytes: int
    required_bytes: int = 1

    def require_bytes(self, size: int) -> None:
        self.required_bytes = max(self.required_bytes, size)


@dataclass(frozen=True)
class ScalablePrinter:
    """Prints expressions for the lanes in `predicate`.

    `scalar_printer` prints `lane_variable` as the index of the first lane.
    """

    scalar_printer: ScalarPrinter
    lane_variable: str
    predicate: str
    lane_width: LaneWidth
    name_counter: Iterator[int]

    def is_varying(self, expr: Expr) -> bool:
        return self.lane_variable in get_variables(expr)

    def needs_active_lane(self, *exprs: Expr) -> bool:
        """Return whether a uniform subexpression could fault or fail with no lane active."""
        return any(
            (
                subexpression.index
                if isinstance(subexpression, Load)
                else isinstance(subexpression, Call) and subexpression.failure
            )
            and not self.is_varying(subexpression)
            for subexpression in walk_expressions(*exprs)
        )

    def create_masked_printer(self, mask: str) -> tuple[str, ScalablePrinter]:
        """Return the declaration of a predicate equal to `mask`, and a printer for its lanes."""
        name = f"p{next(self.name_counter)}"
        return f"svbool_t {name} = {mask};", replace(self, predicate=name)

    def print_vector(self, expr: Expr) -> str:
        """Return `expr` as a vector, in which booleans are 0 and 1."""
        if isinstance(expr, Load) and expr.buffer.role == "register" and self.is_varying(expr):
            return self.scalar_printer.buffer_names[expr.buffer]
        self.lane_width.require_bytes(ITEM_SIZES[expr.dtype])
        if not self.is_varying(expr):
            return splat_scalar(self.scalar_printer.print_scalar(expr), expr.dtype)
        if isinstance(expr, Load):
            loaded = self.build_access(expr).print_load(self.predicate)
            has_any_byte = expr.dtype == "bool" and self.scalar_printer.may_hold_any_byte(
                expr.buffer
            )
            return f"svmin_x({self.predicate}, {loaded}, 1)" if has_any_byte else loaded
        if expr.dtype == "bool" and (mask := self._try_print_mask(expr)):
            return f"svdup_u8_z({mask}, 1)"
        if isinstance(expr, Call):
            return (
                self._print_checked_call(expr) if expr.failure else self._print_call(expr)
            ) or self._print_lanewise(expr)
        assert isinstance(expr, IndexValue), "constants do not vary"
        if expr.dtype == "int64" and (stride := expr.value.get_size_stride(self.lane_variable)):
            print_index = self.scalar_printer.print_index
            return f"svindex_s64({print_index(expr.value)}, {print_index(stride)})"
        return self.print_vector(build_cast(self._index_to_expr(expr.value), expr.dtype))

    def print_mask(self, test: Expr) -> str:
        """Return the predicate of the active lanes in which `test` holds."""
        if not self.is_varying(test):
            return f"({self.scalar_printer.print_scalar(test)} ? {self.predicate} : svpfalse())"
        return (
            self._try_print_mask(test) or f"svcmpne({self.predicate}, {self.print_vector(test)}, 0)"
        )

    def build_access(self, load: Load, is_store: bool = False) -> VectorAccess:
        offset, name = load.offset, self.scalar_printer.print_base_address(load.buffer)
        stride_or_offsets: int | str | None = offset.get_stride(self.lane_variable)
        if isinstance(stride_or_offsets, int):
            self.lane_width.require_bytes(get_min_lane_bytes(stride_or_offsets, is_store))
        else:
            offset = self._get_uniform_part(offset)
            stride_or_offsets = self.print_vector(self._index_to_expr(load.offset - offset))
        return VectorAccess(
            f"{name} + ({self.scalar_printer.print_index(offset)})",
            load.dtype,
            stride_or_offsets,
            self.lane_width.bytes,
        )

    def print_binary(
        self, function: Operation, first: str, second: Expr, merge: bool = False
    ) -> str:
        """Return `function` applied to the C vector `first` and the expression `second`.

        With `merge`, inactive lanes keep the value of `first`.
        """
        predication, predicate = "m" if merge else "x", self.predicate
        if function in FMA_INTRINSICS and self._is_product(second):
            assert isinstance(second, Call)
            factors = [self.print_vector(operand) for operand in second.operands]
            # Few registers can hold a governing predicate, and a tile's loads need them.
            predicate = predicate if merge else "svptrue_b8()"
            return (
                f"{FMA_INTRINSICS[function]}_{predication}({predicate}, "
                f"{first}, {factors[0]}, {factors[-1]})"
            )
        if function in ARITHMETIC_INTRINSICS:
            return (
                f"{ARITHMETIC_INTRINSICS[function]}_{predication}({predicate}, "
                f"{first}, {self.print_vector(second)})"
            )
        text = self._get_functions(second.dtype).print_call(
            function, predicate, first, self.print_vector(second)
        )
        return f"svsel({predicate}, {text}, {first})" if merge else text

    def print_widening_add(self, doubles: str, floats: Expr) -> str:
        """Return the float64 partial sums `doubles` plus the float32 terms `floats`.

        Terms are added in pairs, so that the loop's lanes can stay 4 bytes wide.
        """
        terms = (
            f"svsel({self.predicate}, {self.print_vector(floats)}, "
            f"{splat_scalar('-0.0f', 'float32')})"
        )
        pairs = f"svadd_x(svptrue_b64(), {', '.join(widen_to_float64('terms'))})"
        return f"({{ svfloat32_t terms = {terms}; svadd_x(svptrue_b64(), {doubles}, {pairs}); }})"

    def _is_product(self, expr: Expr) -> bool:
        return (
            isinstance(expr, Call)
            and expr.dtype in FLOATS
            and self.is_varying(expr)
            and expr.function in (Operation.MULTIPLY, Operation.SQUARE)
        )

    def _get_functions(self, dtype: str) -> ScalableFunctions:
        return ScalableFunctions(self.scalar_printer.context, get_storage_dtype(dtype))

    def _print_call(self, call: Call) -> str | None:
        function = call.function
        operands = call.operands
        dtype = call.dtype
        predicate = self.predicate
        first, last, functions = operands[0], operands[-1], self._get_functions(dtype)
        match function:
            case Operation.CAST:
                return self._print_cast(first, dtype)
            case Operation.LAZY_SELECT if self.is_varying(first):
                return self._print_lazy_select(*operands)
            case Operation.LAZY_SELECT:
                branches = map(self.print_vector, operands[1:])
                return f"({self.scalar_printer.print_scalar(first)} ? {' : '.join(branches)})"
            case Operation.WHERE:
                return functions.print_call(
                    function, predicate, self.print_mask(first), *self._print_vectors(operands[1:])
                )
            case Operation.PREFETCH if isinstance(last, Load):
                fetch = "" if is_indirect(last) else self.scalar_printer.print_prefetch(last)
                return f"({fetch}{self.print_vector(first)})"
            case Operation.NO_CONTRACT:
                zero = self.scalar_printer.functions.print_call(
                    function, dtype, [self.scalar_printer.print_scalar(build_const(-0.0, dtype))]
                )
                return f"svadd_x({predicate}, {self.print_vector(first)}, {zero})"
            case Operation.POWER if dtype in FLOATS and isinstance(last, Const):
                name, takes_exponent = select_power_function(float(last.value.real))
                return functions.print_call(
                    name, predicate, *self._print_vectors(operands[: 1 + takes_exponent])
                )
            case Operation.ADD if self._is_product(first) and not self._is_product(last):
                return self.print_binary(function, self.print_vector(last), first)
            case _ if function in ARITHMETIC_INTRINSICS:
                return self.print_binary(function, self.print_vector(first), last)
            case Operation.FLOOR_DIVIDE | Operation.REMAINDER if (
                dtype in INTEGERS and _is_power_of_two(last)
            ):
                return self.print_vector(_rewrite_as_bit_operation(call))
            case Operation.FLOOR_DIVIDE | Operation.REMAINDER if (
                dtype in INTEGERS and ITEM_SIZES[dtype] < 4
            ):
                int32_call = Call(
                    function, tuple(build_cast(operand, "int32") for operand in operands), "int32"
                )
                return self.print_vector(build_cast(int32_call, dtype))
        if dtype == first.dtype and functions.has_vector_form(function):
            return functions.print_call(function, predicate, *self._print_vectors(operands))
        return None

    def _print_vectors(self, exprs: tuple[Expr, ...]) -> list[str]:
        return [self.print_vector(operand) for operand in exprs]

    def _print_half_cast(self, operand: Expr, dtype: str) -> str:
        """Print a conversion between float32 and a 16-bit float, which is a vector of uint16."""
        predicate, vector = self.predicate, self.print_vector(operand)
        functions = self._get_functions("float32")
        if dtype == "float16":
            return f"svreinterpret_u16(svcvt_f16_x({predicate}, {vector}))"
        if operand.dtype == "float16":
            return f"svcvt_f32_x({predicate}, svreinterpret_f16({vector}))"
        if dtype == "bfloat16":
            return (
                f"svreinterpret_u16({functions.print_call('encode_bfloat16', predicate, vector)})"
            )
        return functions.print_call("decode_bfloat16", predicate, f"svreinterpret_u32({vector})")

    def _print_cast(self, operand: Expr, dtype: str) -> str:
        if dtype in HALVES or operand.dtype in HALVES:
            return self._print_half_cast(operand, dtype)
        if operand.dtype in FLOATS and dtype not in ("int32", "int64", "uint64", *FLOATS):
            # As in NumPy, floats beyond a narrow or unsigned type's range wrap.
            operand = build_cast(operand, "int64")
        return convert_vector(self.predicate, self.print_vector(operand), operand.dtype, dtype)

    def _print_lazy_select(self, test: Expr, *branches: Expr) -> str:
        """Print a select that evaluates each branch only in the lanes that take it."""
        true_declaration, true_printer = self.create_masked_printer(self.print_mask(test))
        false_declaration, false_printer = self.create_masked_printer(
            f"svnot_z({self.predicate}, {true_printer.predicate})"
        )
        first = true_printer._print_if_any_active(branches[0])
        second = false_printer._print_if_any_active(branches[1])
        return (
            f"({{ {true_declaration} {false_declaration} "
            f"svsel({true_printer.predicate}, {first}, {second}); }})"
        )

    def _print_if_any_active(self, expr: Expr) -> str:
        if not self.needs_active_lane(expr):
            return self.print_vector(expr)
        return (
            f"({self.any_active_test} ? {self.print_vector(expr)} : "
            f"{splat_scalar('0', expr.dtype)})"
        )

    @property
    def any_active_test(self) -> str:
        return f"svptest_any(svptrue_b8(), {self.predicate})"

    def _try_print_mask(self, test: Expr) -> str | None:
        """Return the predicate of `test`, or None if no intrinsic yields one directly."""
        predicate = self.predicate
        match test:
            case IndexValue(value) if (stride := value.get_stride(self.lane_variable)) in (1, -1):
                first = f"(long)({self.scalar_printer.print_index(value)})"
                bits = 8 * self.lane_width.bytes
                if stride == 1:
                    return f"svnot_z({predicate}, svwhilelt_b{bits}({first}, 0L))"
                return f"svmov_z({predicate}, svwhilele_b{bits}(0L, {first}))"
            case IndexValue(value):
                return f"svcmpge({predicate}, {self.print_vector(self._index_to_expr(value))}, 0)"
            case Call(failure=CheckError()):
                return None
            case Call(Operation.CAST, (operand,)):
                return f"svcmpne({predicate}, {self.print_vector(operand)}, 0)"
            case Call(Operation.LOGICAL_NOT, (operand,)):
                return f"svnot_z({predicate}, {self.print_mask(operand)})"
            case Call(function, (left, right)) if function in BITWISE:
                return (
                    f"{ARITHMETIC_INTRINSICS[function]}_z({predicate}, "
                    f"{self.print_mask(left)}, {self.print_mask(right)})"
                )
            case Call(function, (left, right)) if function in COMPARISON_INTRINSICS:
                if left.dtype == right.dtype:
                    operands = f"{self.print_vector(left)}, {self.print_vector(right)}"
                    return f"{COMPARISON_INTRINSICS[function]}({predicate}, {operands})"
            case Call(Operation.LAZY_SELECT, (first, second, Const(False))):
                declaration, masked_printer = self.create_masked_printer(self.print_mask(first))
                mask = masked_printer.print_mask(second)
                if self.needs_active_lane(second):
                    mask = f"{masked_printer.any_active_test} ? {mask} : svpfalse()"
                return f"({{ {declaration} {mask}; }})"
            case Call(function, (operand,)) if operand.dtype in FLOATS:
                if (functions := self._get_functions(operand.dtype)).has_vector_form(function):
                    return functions.print_call(function, predicate, self.print_vector(operand))
        return None

    def bind_variable(self, name: str, value: Expr) -> tuple[str, Expr]:
        if not self.is_varying(value):
            return self.scalar_printer.bind_variable(name, value)
        declaration = f"{get_vector_type(value.dtype)} {name} = {self.print_vector(value)};"
        variable = Buffer(f"#{name}", value.dtype, (1,), "register")
        self.scalar_printer.buffer_names[variable] = name
        return declaration, Load(variable, (Affine.from_value(self.lane_variable),))

    def print_any(self, test: Expr) -> str:
        return f"svptest_any({self.predicate}, {self.print_mask(test)})"

    def _print_checked_call(self, call: Call) -> str | None:
        if has_check(call):
            scope = replace(self, scalar_printer=self.scalar_printer.enter_scope())
            statements = print_checked_call(call, scope, self.scalar_printer.print_failure)
            return f"({{ {statements} result; }})"
        first, *limits = call.operands
        test: Expr
        if call.function == Operation.ASSERT_INDEX:
            index, size = (
                self.print_vector(build_cast(operand, "int64")) for operand in call.operands
            )
            out_of_bounds = (
                f"svcmpge({self.predicate}, svreinterpret_u64(index), svreinterpret_u64(size))"
            )
            return (
                f"({{ svint64_t index = {index}, size = {size}; "
                f"index = svadd_m(svcmplt({self.predicate}, index, 0), index, size); "
                f"{self._print_failure_check(out_of_bounds, call)}; index; }})"
            )
        if any(operand.dtype != call.dtype for operand in call.operands):
            return None
        if call.function in _OVERFLOW_TESTS and call.dtype == "int64":
            left, right = self._print_vectors(call.operands)
            overflow_test = _OVERFLOW_TESTS[call.function].format(p=self.predicate)
            return (
                f"({{ svint64_t a = {left}, b = {right}, "
                f"c = {ARITHMETIC_INTRINSICS[call.function]}_x({self.predicate}, a, b); "
                f"{self._print_failure_check(overflow_test, call)}; c; }})"
            )
        if call.function in (Operation.ASSERT_TRUE, Operation.ASSERT_NONZERO):
            test = build_cast(first, "bool")
        elif call.function == Operation.ASSERT_IN_RANGE:
            bounds = zip((Operation.GREATER_EQUAL, Operation.LESS_EQUAL), limits, strict=True)
            comparisons = tuple(
                Call(function, (first, bound), "bool") for function, bound in bounds
            )
            test = Call(Operation.BITWISE_AND, comparisons, "bool")
        else:
            return None
        failing_lanes = self.print_mask(Call(Operation.LOGICAL_NOT, (test,), "bool"))
        return f"({self._print_failure_check(failing_lanes, call)}, {self.print_vector(first)})"

    def _print_failure_check(self, mask: str, call: Call) -> str:
        printer, (condition,) = bind_c_expressions(
            self.scalar_printer, [f"!svptest_any({self.predicate}, {mask})"], ["bool"]
        )
        return printer.print_scalar(Call(Operation.ASSERT_TRUE, (condition,), "bool", call.failure))

    def _print_lanewise(self, call: Call) -> str:
        varying = [operand for operand in dict.fromkeys(call.operands) if self.is_varying(operand)]

        def print_scalar_call(elements: list[str]) -> str:
            printer, placeholders = bind_c_expressions(
                self.scalar_printer, elements, [operand.dtype for operand in varying]
            )
            replacements = dict(zip(varying, placeholders, strict=True))
            operands = tuple(replacements.get(operand, operand) for operand in call.operands)
            return printer.print_scalar(replace(call, operands=operands))

        vectors = [(self.print_vector(operand), operand.dtype) for operand in varying]
        return print_lanewise(self.predicate, vectors, call.dtype, print_scalar_call)

    def _get_uniform_part(self, index: Affine) -> Affine:
        """Return the terms of `index` that are equal in all lanes."""
        uniform_terms = (
            term
            for term in index.terms
            if self.lane_variable not in Affine.from_value(term[0]).variables
        )
        return Affine(index.constant, tuple(uniform_terms))

    def _index_to_expr(self, index: Affine) -> Expr:
        """Return `index` as an int64 expression."""
        if index.get_size_stride(self.lane_variable) is not None:
            return IndexValue(index, "int64")
        uniform = self._get_uniform_part(index)
        terms = [
            self._atom_to_expr(atom)
            if factor == 1
            else _build_int64_call(Operation.MULTIPLY, self._atom_to_expr(atom), factor)
            for atom, factor in (index - uniform).terms
        ]
        terms += [] if uniform == Affine() else [IndexValue(uniform, "int64")]
        return reduce(lambda left, right: _build_int64_call(Operation.ADD, left, right), terms)

    def _atom_to_expr(self, atom: Atom) -> Expr:
        if isinstance(atom, str | SizeSymbol):
            return IndexValue(Affine.from_value(atom), "int64")
        if isinstance(atom, FloorDiv):
            return _build_int64_call(
                Operation.FLOOR_DIVIDE, self._index_to_expr(atom.numerator), atom.divisor
            )
        if isinstance(atom, Product):
            factors = (self._index_to_expr(Affine.from_value(factor)) for factor in atom.factors)
            return reduce(partial(_build_int64_call, Operation.MULTIPLY), factors)
        if isinstance(atom, MinMax):
            function = Operation.MAXIMUM if atom.operator == "max" else Operation.MINIMUM
            operands = map(self._index_to_expr, atom.operands)
            return reduce(lambda left, right: _build_int64_call(function, left, right), operands)
        return build_cast(get_opaque_value(atom), "int64")


def _build_int64_call(function: Operation, left: Expr, right: Expr | int) -> Call:
    right = Const(right, "int64") if isinstance(right, int) else right
    return Call(function, (left, right), "int64")


def _is_power_of_two(expr: Expr) -> bool:
    return isinstance(expr, Const) and expr.value.real > 0 and int(expr.value.real).bit_count() == 1


def _rewrite_as_bit_operation(call: Call) -> Call:
    """Return a division or remainder by a power of two as a shift or a bitwise and."""
    dividend, divisor = call.operands
    assert isinstance(divisor, Const)
    low_bits = int(divisor.value.real) - 1
    if call.function == Operation.REMAINDER:
        return Call(
            Operation.BITWISE_AND, (dividend, build_const(low_bits, call.dtype)), call.dtype
        )
    return Call(
        Operation.RIGHT_SHIFT, (dividend, build_const(low_bits.bit_count(), call.dtype)), call.dtype
    )
