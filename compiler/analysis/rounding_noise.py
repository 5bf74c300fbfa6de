"""Adds random rounding errors to a program, to measure how far rounding can move its results.

This is Monte Carlo arithmetic. Unlike perturbed inputs, it reveals errors that arise inside the
kernel, as when two long sums of the same inputs are subtracted. Outside sums, equal values get
equal noise, so what cancels exactly still does.
"""

from dataclasses import replace

from compiler.ir.dtypes import FLOATS, is_inexact
from compiler.ir.expressions import build_const
from compiler.ir.nodes import Call, Expr, Program, Store
from compiler.ir.operations import CORRECTLY_ROUNDED_OPERATIONS, EXACT_OPERATIONS, Operation
from compiler.ir.traversal import map_stores

_ELEMENTARY_FUNCTION_ULPS = 4


def add_rounding_noise(program: Program) -> Program:
    """Return `program` with noise on each rounded operation. The C variable `tw_noise` seeds it."""
    if network := program.network:
        layers = tuple(
            replace(layer, program=add_rounding_noise(layer.program)) for layer in network.layers
        )
        return replace(program, network=replace(network, layers=layers))
    regions = tuple(map_stores(region, _perturb_store) for region in program.regions)
    return replace(program, regions=regions)


def _perturb_store(store: Store) -> Store:
    value, reduction, dtype = _perturb_expression(store.value), store.reduction, store.target.dtype
    if reduction and reduction.operator in CORRECTLY_ROUNDED_OPERATIONS and is_inexact(dtype):
        update: Expr
        if reduction.operator == Operation.ADD and dtype in FLOATS:
            # Steps reorder these sums, so each addition has independent noise. Noise before the
            # rounding also reveals the bias of a long sum of equal terms.
            update = Call(Operation.DITHERED_ADD, (store.target, value), dtype)
        else:
            update = _perturb_call(Call(reduction.operator, (store.target, value), dtype))
        return replace(store, value=update, reduction=None)
    return replace(store, value=value)


def _perturb_expression(expression: Expr) -> Expr:
    if not isinstance(expression, Call):
        return expression
    operands = tuple(map(_perturb_expression, expression.operands))
    return _perturb_call(replace(expression, operands=operands))


def _perturb_call(call: Call) -> Call:
    if (
        call.function in EXACT_OPERATIONS
        or call.failure
        or call.dtype not in Operation.PERTURB.dtypes
    ):
        return call
    ulps = 1 if call.function in CORRECTLY_ROUNDED_OPERATIONS else _ELEMENTARY_FUNCTION_ULPS
    return Call(Operation.PERTURB, (call, build_const(ulps, call.dtype)), call.dtype)
