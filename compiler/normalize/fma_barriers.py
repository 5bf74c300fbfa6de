"""Prevents fused multiply-add (FMA) in values that a comparison or a rounding depends on.

There a change in the last bit can select another branch, index or count.
"""

from dataclasses import replace

from compiler.ir.dtypes import FLOATS, is_inexact
from compiler.ir.expressions import (
    get_loads,
    get_variables,
    rewrite_expr,
    rewrite_subexpressions,
    walk_expressions,
)
from compiler.ir.nodes import Block, Call, Expr, Loop, Store
from compiler.ir.operations import DISCONTINUOUS_OPERATIONS, Operation
from compiler.ir.traversal import (
    get_evaluated_expressions,
    get_source_buffers,
    get_stores,
    map_stores,
    rewrite_store,
    walk_nodes,
)


def insert_fma_barriers(body: Block) -> Block:
    """Return `body` with an FMA barrier on each product that feeds a discontinuous call."""
    all_stores = get_stores(body)
    discontinuous_calls = [
        part
        for store in all_stores
        for part in walk_expressions(*get_evaluated_expressions(store))
        if _is_discontinuous(part)
    ]
    if not discontinuous_calls:
        return body
    # The terms of a sum are reordered anyway, and its speed depends on FMA.
    sum_store_ids = {
        id(store)
        for node in walk_nodes(body)
        if isinstance(node, Loop) and len(loop_stores := get_stores(node.body)) == 1
        for store in loop_stores
        if store.is_sum
        if node.name not in get_variables(store.target)
    }
    exact_stores = [store for store in all_stores if id(store) not in sum_store_ids]
    sensitive_buffers = get_source_buffers(
        {load.buffer for load in get_loads(*discontinuous_calls)}, exact_stores
    )

    def visit(store: Store) -> Store:
        is_sensitive = store.target.buffer in sensitive_buffers and id(store) not in sum_store_ids
        store = rewrite_store(
            store,
            lambda expr: (
                rewrite_subexpressions(expr, _add_fma_barrier) if _is_discontinuous(expr) else expr
            ),
        )
        return (
            replace(store, value=rewrite_expr(store.value, _add_fma_barrier))
            if is_sensitive
            else store
        )

    return map_stores(body, visit)


def _is_discontinuous(expr: Expr) -> bool:
    if isinstance(expr, Call) and expr.function == Operation.ROUTINE:
        return not is_inexact(expr.dtype)
    return (
        isinstance(expr, Call)
        and is_inexact(expr.operands[0].dtype)
        and (
            expr.function in DISCONTINUOUS_OPERATIONS
            or (expr.function == Operation.CAST and not is_inexact(expr.dtype))
        )
    )


def _add_fma_barrier(expr: Expr) -> Expr:
    match expr:
        case Call(Operation.NO_CONTRACT, (Call(Operation.NO_CONTRACT) as barrier,)):
            return barrier
        case Call(Operation.MULTIPLY | Operation.SQUARE) if expr.dtype in FLOATS:
            return Call(Operation.NO_CONTRACT, (expr,), expr.dtype)
    return expr
