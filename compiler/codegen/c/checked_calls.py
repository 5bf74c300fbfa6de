"""Prints the checked calls of `compiler.ir.checks` for scalars, fixed and scalable vectors."""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from compiler.ir.checks import get_check
from compiler.ir.expressions import build_and
from compiler.ir.nodes import Call, CheckError, Const, Expr


class CheckPrinter(Protocol):
    """The operations that `print_checked_call` needs from an expression printer."""

    def bind_variable(self, name: str, value: Expr) -> tuple[str, Expr]:
        """Return the declaration of a variable initialised to `value`, and a load of it."""

    def print_any(self, test: Expr) -> str:
        """Return a C condition that is true if `test` holds in any active lane."""


def print_checked_call(
    call: Call, printer: CheckPrinter, print_failure: Callable[[CheckError], str]
) -> str:
    """Return statements that evaluate each operand once and store the call's value in `result`."""
    assert call.failure
    statements = []

    def bind_value(name: str, value: Expr) -> Expr:
        declaration, variable = printer.bind_variable(name, value)
        statements.append(declaration)
        return variable

    operands = (
        operand if isinstance(operand, Const) else bind_value(f"operand{index}", operand)
        for index, operand in enumerate(call.operands)
    )
    bound_call = replace(call, operands=tuple(operands))
    check = get_check(bound_call, bind_value("result", bound_call.unchecked))
    cases = (
        print_failure(failure)
        if isinstance(test, Const)
        else f"if ({printer.print_any(build_and(check.trigger, test))}) " + print_failure(failure)
        for test, failure in check.cases
    )
    # A kernel that wraps on purpose, such as a hash, skips the tests after its first overflow.
    condition = "!tw_warning && " * call.failure.is_warning + printer.print_any(check.trigger)
    return (
        f"{' '.join(statements)} if (__builtin_expect(!!({condition}), 0)) {{ {' '.join(cases)} }}"
    )
