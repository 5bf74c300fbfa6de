"""Emits random draws from a bit generator whose state is an array."""

from collections.abc import Sequence
from dataclasses import dataclass

from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.routine_calls import (
    build_array_operand,
    build_scalar_operand,
    emit_routine_call,
)
from compiler.frontend.tensors.values import Object, Value, View
from compiler.ir.nodes import Expr
from compiler.ir.routine_calls import RoutineOperand


@dataclass(frozen=True, eq=False)
class BitGenerator(Object):
    """One of NumPy's bit generators, with the words of `tilewright.abi.random_states`."""

    name: str
    state: View

    def describe(self) -> str:
        return f"a `{self.name}` bit generator"

    @property
    def parts(self) -> tuple[Value, ...]:
        return (self.state,)

    def draw_scalar(self, distribution: str, dtype: str, *parameters: Expr) -> Expr:
        """Emit one draw, and return the load of its result."""
        result = RoutineOperand("target", dtype, get_builder().allocate_scalar(dtype))
        self.emit_draw(distribution, list(map(build_scalar_operand, parameters)), result)
        return result.value

    def emit_draw(
        self, distribution: str, parameters: Sequence[RoutineOperand], result: RoutineOperand
    ) -> None:
        """Emit a draw, and the write of the state that depends on its result.

        The next draw reads that state, so no pass removes or reorders draws. Loop distribution
        never separates the two stores, since they are adjacent.
        """
        state = build_array_operand(self.state)
        emit_routine_call(
            f"random.{self.name}.{distribution}", [state, *parameters, result], result
        )
        drawn = RoutineOperand("array", result.dtype, result.value, result.shape)
        emit_routine_call("random.advance", [drawn, state], state)
        get_builder().aliases.record_write(self.state.buffers)
