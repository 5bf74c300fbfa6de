"""Complex arithmetic in vectors of floats, with real and imaginary parts interleaved."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from compiler.codegen.c.scalar_printer import ScalarPrinter
from compiler.codegen.c.simd.function_library import VectorFunctions
from compiler.ir.affine import Affine
from compiler.ir.expressions import get_variables, substitute_expr
from compiler.ir.nodes import Call, CheckError, Expr, Load
from compiler.ir.operations import Operation

_OPERATORS = {
    Operation.ADD: "({} + {})",
    Operation.SUBTRACT: "({} - {})",
    Operation.NEGATIVE: "(-{})",
}
_FUNCTIONS = (Operation.MULTIPLY, Operation.SQUARE, Operation.CONJUGATE)


def print_if_finite(functions: VectorFunctions, unchecked: str, checked: str) -> str:
    """Return C that evaluates to `unchecked` if all its lanes are finite, else to `checked`.

    `checked` can fail only when a lane is not finite.
    """
    mask_functions = replace(functions, dtype=functions.dtype.replace("float", "int"))
    has_infinity = mask_functions.print_call(
        "any", f"~{functions.print_call(Operation.ISFINITE, 'unchecked')}"
    )
    return f"({{ __auto_type unchecked = {unchecked}; {has_infinity} ? {checked} : unchecked; }})"


@dataclass(frozen=True)
class ComplexPrinter:
    """Prints complex expressions. A vector of `float_functions` has two lanes per number.

    `print_real` prints a real expression, with one lane per number.
    """

    scalar_printer: ScalarPrinter
    float_functions: VectorFunctions
    lane_variable: str
    print_real: Callable[[Expr], str]

    def print_store(self, target: Load, value: Expr) -> str | None:
        """Return `target = value` as a vector statement, or None if either has no vector form."""
        lvalue, rvalue = self._try_print_vector(target), self._try_print_vector(value)
        return lvalue and rvalue and f"{lvalue} = {rvalue};"

    def print_real_valued(self, function: Operation, number: Expr) -> str:
        """Return `real`, `imag` or `absolute` of `number`, with one float lane per number."""
        narrow = replace(self.float_functions, width=self.float_functions.width // 2)
        vector_type = narrow.vector_types.get_type(narrow.dtype, narrow.width)
        real, imag = (
            f"({vector_type}){{{', '.join(f'z[{2 * n + part}]' for n in range(narrow.width))}}}"
            for part in (0, 1)
        )
        result = (
            narrow.print_call(Operation.HYPOT, real, imag)
            if function == Operation.ABSOLUTE
            else {Operation.REAL: real, Operation.IMAG: imag}[function]
        )
        return f"({{ __auto_type z = {self._print_vector(number)}; {result}; }})"

    def _try_print_vector(self, expr: Expr) -> str | None:
        match expr:
            case Load() if (
                expr.offset.get_stride(self.lane_variable) == 1 and expr.buffer.role != "register"
            ):
                return f"(*({self._get_vector_type(in_memory=True)} *)&{self._print_lane(expr, 0)})"
            case Call(function, operands) if function in _OPERATORS:
                return _OPERATORS[function].format(*map(self._print_vector, operands))
            case Call(Operation.CAST, (real,), _, None) if real.dtype == self.float_functions.dtype:
                parts = ", ".join(f"x[{n}], 0" for n in range(self.float_functions.width // 2))
                vector = f"({self._get_vector_type()}){{{parts}}}"
                return f"({{ __auto_type x = {self.print_real(real)}; {vector}; }})"
            case Call(Operation.SQUARE, failure=CheckError()):
                lanewise = self._print_lanewise(expr, list(range(self.float_functions.width // 2)))
                return print_if_finite(
                    self.float_functions, self._print_vector(expr.unchecked), lanewise
                )
            case Call(function, operands) if function in _FUNCTIONS:
                return self.float_functions.print_call(
                    f"complex_{function}", *map(self._print_vector, operands)
                )
        return None

    def _print_vector(self, expr: Expr) -> str:
        count = self.float_functions.width // 2
        if self.lane_variable not in get_variables(expr):
            return self._print_lanewise(expr, [0] * count)
        return self._try_print_vector(expr) or self._print_lanewise(expr, list(range(count)))

    def _print_lanewise(self, expr: Expr, lanes: list[int]) -> str:
        numbers = (
            f"__auto_type z{n} = {self._print_lane(expr, n)}; " for n in dict.fromkeys(lanes)
        )
        parts = ", ".join(f"__real__ z{n}, __imag__ z{n}" for n in lanes)
        return f"({{ {''.join(numbers)}({self._get_vector_type()}){{{parts}}}; }})"

    def _print_lane(self, expr: Expr, lane: int) -> str:
        return self.scalar_printer.print_scalar(
            substitute_expr(expr, {self.lane_variable: Affine(lane)})
        )

    def _get_vector_type(self, in_memory: bool = False) -> str:
        return self.float_functions.vector_types.get_type(
            self.float_functions.dtype, self.float_functions.width, in_memory
        )
