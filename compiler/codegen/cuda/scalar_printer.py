"""Prints scalar CUDA expressions, where they differ from those of the C printer."""

from compiler.codegen.c.checked_calls import print_checked_call
from compiler.codegen.c.scalar_printer import ScalarPrinter
from compiler.ir.affine import Affine
from compiler.ir.checks import has_check
from compiler.ir.dtypes import COMPLEX, FLOATS
from compiler.ir.nodes import Buffer, Call, CheckError, Expr, Load
from compiler.ir.operations import Operation

# In single precision, the error of CUDA's versions exceeds 4 ulp.
_EVALUATED_IN_DOUBLE = {Operation.GAMMA: "tgamma", Operation.LGAMMA: "lgamma"}


class DeviceScalarPrinter(ScalarPrinter):
    """A scalar printer whose failed checks set `status` and do not jump.

    The enclosing statement must store nothing once `status` is set.
    """

    def print_element(self, load: Load) -> str:
        """Return the lvalue of `load`, or of element 0 if the array is empty.

        Every index into an empty array fails its check, and the allocation has one readable
        element.
        """
        if load.buffer.bytes:
            return super().print_element(load)
        index_sum = self.print_index(sum(load.index, Affine()))
        return f"{self.buffer_names[load.buffer]}[0 * ({index_sum})]"

    def may_hold_any_byte(self, buffer: Buffer) -> bool:
        """Include all arrays: vector copies move an argument's raw bytes to local buffers."""
        return bool(buffer.shape) or super().may_hold_any_byte(buffer)

    def print_failure(self, failure: CheckError) -> str:
        return f"{self._print_checker(failure)}.fail_if(true);"

    def _print_checker(self, failure: CheckError) -> str:
        """Return an object whose methods set `status` to the code of `failure` if they fail."""
        checker_type = self.context.support.require_symbol("tw_check")
        return f"{checker_type}{{status, {self.context.register_failure(failure)}}}"

    def _print_complex_part(self, part: str, number: Expr) -> str:
        return self.context.dialect.format_complex_part(part, f"({self.print_scalar(number)})")

    def _print_call(self, call: Call) -> str:
        operand_dtype, c_type = call.operands[-1].dtype, self.print_type(call.dtype)
        if call.failure and call.failure.is_warning:
            return self.print_scalar(call.unchecked)
        # `tw_check` clamps a failed cast, whose result may be an index.
        if has_check(call) and call.function != Operation.CAST:
            statements = print_checked_call(call, self.enter_scope(), self.print_failure)
            return f"[&] {{ {statements} return result; }}()"
        if call.failure:
            check = self._print_checker(call.failure)
            arguments = ", ".join(map(self.print_scalar, call.operands))
            return f"{check}.{call.function}<{c_type}>({arguments})"
        if call.function in (Operation.REAL, Operation.IMAG):
            return self._print_complex_part(call.function, call.operands[0])
        if call.function in _EVALUATED_IN_DOUBLE:
            widened = f"(double){self.print_scalar(call.operands[0])}"
            return f"(({c_type}){_EVALUATED_IN_DOUBLE[call.function]}({widened}))"
        if (
            call.function == Operation.CAST
            and operand_dtype in COMPLEX
            and call.dtype not in ("bool", *COMPLEX)
        ):
            return f"(({c_type}){self._print_complex_part(Operation.REAL, call.operands[0])})"
        if call.function == Operation.CAST and operand_dtype in FLOATS and call.dtype == "uint64":
            # The GPU clamps a negative number to zero, where NumPy wraps it.
            wrap = "[](double x) { return x < 0 ? (unsigned long)(long)x : (unsigned long)x; }"
            return f"{wrap}({self.print_scalar(call.operands[0])})"
        return super()._print_call(call)
