"""The operators `is` and `in`."""

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.library.classes import Class
from compiler.frontend.library.enumerations import Member
from compiler.frontend.library.iteration import unpack_iterable
from compiler.frontend.library.reductions import reduce_array
from compiler.frontend.tensors.branch_merge import evaluate_conditional
from compiler.frontend.tensors.casts import as_truth_value, from_truth_value
from compiler.frontend.tensors.heap import HeapObject
from compiler.frontend.tensors.materialization import materialize_value
from compiler.frontend.tensors.operators import apply_operator, compare_equal, split_optional
from compiler.frontend.tensors.optional_values import require_value
from compiler.frontend.tensors.values import (
    IterationRange,
    MaybeNone,
    NamedTuple,
    Object,
    Value,
    from_affine,
    get_scalar_type,
    is_array,
    is_integer,
    is_scalar,
)


def evaluate_identity(left: Value, right: Value) -> Value:
    """Return `left is right`. One side must be None, a bool or a type."""
    if isinstance(left, MaybeNone) or isinstance(right, MaybeNone):
        return split_optional(evaluate_identity, left, right)
    if any(side is None or isinstance(side, type | Class | Member) for side in (left, right)):
        return left is right
    # A copy, or a captured object, may stand for the same object as another does.
    if (
        isinstance(left, HeapObject)
        and isinstance(right, HeapObject)
        and (
            left is right
            or not (left.is_copy or right.is_copy or (left.is_global and right.is_global))
        )
    ):
        return left is right
    for flag, other in ((left, right), (right, left)):
        if isinstance(flag, bool) and not getattr(other, "numpy_type", None):
            return (
                is_scalar(other)
                and get_scalar_type(other) is bool
                and apply_operator("equal", other, flag)
            )
    raise KernelError("`is` is supported with None, True and False only", hint="Compare with `==`.")


def evaluate_membership(sequence: Value, item: Value) -> Value:
    """Return `item in sequence`."""
    item, sequence = materialize_value(item), require_value(sequence)
    if isinstance(sequence, Object):
        return sequence.contains(item)
    if is_array(sequence):
        return from_truth_value(
            as_truth_value(reduce_array(np.logical_or, apply_operator("equal", sequence, item)))
        )
    is_range = isinstance(sequence, IterationRange) and sequence.item is from_affine
    if is_range and is_scalar(item) and is_integer(get_scalar_type(item)):
        is_past_start = as_truth_value(
            apply_operator("greater_equal", item, from_affine(sequence.start))
        )
        return evaluate_conditional(
            is_past_start,
            lambda: apply_operator("less", item, from_affine(sequence.stop)),
            lambda: False,
        )
    items = materialize_value(unpack_iterable(sequence))
    if not items:
        return False
    is_first = (
        apply_operator("equal", items[0], item)
        if is_scalar(item)
        or any(isinstance(side, MaybeNone | Object | NamedTuple) for side in (item, items[0]))
        else compare_equal(items[0], item)
    )
    return evaluate_conditional(
        as_truth_value(is_first), lambda: True, lambda: evaluate_membership(items[1:], item)
    )
