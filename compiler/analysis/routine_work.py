"""Estimates the work of routine calls, for heuristics only."""

from compiler.ir.affine import Affine, Size
from compiler.ir.routine_calls import decode_routine_call, is_routine_call
from compiler.ir.schedule_tree import StatementContext
from tilewright.abi.routines import ROUTINES


def estimate_statement_cost(context: StatementContext) -> int:
    """Return the operation count of one routine call at the hints, or 1 for another statement."""
    if not is_routine_call(context.store):
        return 1

    def estimate_length(size: Size) -> int:
        lengths = context.domain.estimate_value_range(Affine.from_value(size))
        return max(1, lengths.start + len(lengths) // 2)

    name, operands = decode_routine_call(context.store)
    shapes = (tuple(map(estimate_length, operand.shape)) for operand in operands)
    return max(1, int(ROUTINES[name].work(*shapes)))
