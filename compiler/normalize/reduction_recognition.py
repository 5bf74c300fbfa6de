"""Recognises reductions: updates that may be applied in any order."""

from collections import Counter
from dataclasses import replace

from compiler.ir.dtypes import COMPLEX, FLOATS
from compiler.ir.expressions import build_python_min_max, get_variables
from compiler.ir.nodes import (
    Block,
    Call,
    CheckError,
    Expr,
    Load,
    Loop,
    Node,
    Reduction,
    Store,
)
from compiler.ir.operations import NAN_ASYMMETRIC_OPERATIONS, Operation
from compiler.ir.traversal import get_buffers


def recognize_reductions(body: Block, innermost: str | None = None) -> Block:
    """Return `body` with each store of the form `x = x op term` marked as a reduction.

    `innermost` names the loop that directly encloses `body`.
    """
    use_counts = Counter(buffer for node in body for buffer in get_buffers([node]))

    def visit(node: Node) -> Node:
        if isinstance(node, Loop):
            return replace(node, body=recognize_reductions(node.body, node.name))
        assert isinstance(node, Store), "front ends produce loops and stores alone"
        # Several terms are regrouped only in a sum that nothing else in the loop accesses.
        is_target_invariant = innermost is not None and innermost not in get_variables(node.target)
        may_regroup = is_target_invariant and use_counts[node.target.buffer] == 1
        if node.reduction or not (update := _match_update(node.target, node.value, may_regroup)):
            return node
        operator, term = update
        warning = _get_warning(node.value)
        reduction = Reduction(operator, operator.get_identity(node.target.dtype), warning=warning)
        return replace(node, value=term, reduction=reduction)

    return tuple(map(visit, body))


def _match_update(target: Load, value: Expr, may_regroup: bool) -> tuple[Operation, Expr] | None:
    """Return the operator and the term if `value` is `target op term`, else None."""
    if not isinstance(value, Call) or len(value.operands) != 2 or not _may_be_reordered(value):
        return None
    operator, (first, second) = value.function, value.operands
    if operator == Operation.SUBTRACT:
        operator, second = Operation.ADD, Call(Operation.NEGATIVE, (second,), second.dtype)
    # Multiplying an infinite complex number by the identity 1 + 0j produces NaN.
    if operator.identity is None or (operator == Operation.MULTIPLY and value.dtype in COMPLEX):
        return None
    is_commutative = operator not in NAN_ASYMMETRIC_OPERATIONS
    if is_commutative and second == target:
        first, second = second, first
    if first == target:
        return operator, second
    inner = _match_update(target, first, True) if may_regroup and is_commutative else None
    if inner and inner[0] == operator:
        return operator, Call(operator, (inner[1], second), value.dtype, _get_warning(value))
    return None


def _may_be_reordered(update: Call) -> bool:
    """Return whether the overflow check of `update`, if any, permits reordering.

    An unsigned sum overflows in every order or in none. An int32 sum may be reordered too, although
    whether it overflows can depend on the order.
    """
    if not update.failure:
        return True
    if not update.failure.is_warning:
        return False
    if update.dtype == "int32":
        return update.function in (Operation.ADD, Operation.SUBTRACT)
    return update.function == Operation.ADD and update.dtype.startswith("uint")


def _get_warning(update: Expr) -> CheckError | None:
    return update.failure if isinstance(update, Call) else None


def match_min_max(condition: Expr, if_true: Expr, if_false: Expr) -> Expr | None:
    """Return `if_true if condition else if_false` as a minimum or maximum, or None."""
    if not isinstance(condition, Call):
        return None
    comparisons: tuple[Operation, ...] = (Operation.LESS, Operation.GREATER)
    if if_true.dtype not in FLOATS:
        comparisons += (Operation.LESS_EQUAL, Operation.GREATER_EQUAL)
    if condition.function not in comparisons or set(condition.operands) != {if_true, if_false}:
        return None
    is_greater = condition.function in (Operation.GREATER, Operation.GREATER_EQUAL)
    is_max = is_greater == (condition.operands[0] == if_true)
    return build_python_min_max(is_max, if_false, if_true)
