"""Arithmetic on floats that are Python's on some paths and NumPy's on others.

`total = 0.0` stays a Python float until a loop adds an array element to it, and only a Python
float raises on division by zero. A kernel tracks which it is only if such a division can happen.
"""

from dataclasses import replace
from functools import reduce

from compiler.frontend.tensors.branch_merge import get_type_tag
from compiler.frontend.tensors.casts import as_tensor, get_value_limits
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.values import (
    NUMBER_TYPES,
    FloatTagsRequired,
    Tensor,
    Value,
    get_dtype,
    get_scalar_type,
)
from compiler.ir.dtypes import is_real_float
from compiler.ir.expressions import build_and, build_not, widen_half
from compiler.ir.nodes import Call, Const
from compiler.ir.operations import DIVISIONS, Operation

_PYTHON_REALS = (bool, int, float)


def track_python_float(name: str, operands: tuple[Value, ...], result: Tensor) -> Tensor:
    """Return the `result` of the NumPy operator `name`, tagged where it is a Python float.

    If the operator is then a division by zero, the kernel raises `ZeroDivisionError`.
    """
    if not is_real_float(get_dtype(result.scalar_type)) or not any(map(_is_mixed, operands)):
        return result
    may_be_python = all(
        _is_mixed(value) or get_scalar_type(value) in _PYTHON_REALS for value in operands
    )
    may_raise = may_be_python and name in DIVISIONS and _may_be_zero(operands[1])
    if not get_builder().tags_floats:
        if may_raise:
            raise FloatTagsRequired
        return replace(result, may_be_python=may_be_python)
    # With a NumPy operand this is `tag & False`, which as an update is a reduction.
    is_python = reduce(build_and, map(get_type_tag, operands))
    if may_raise:
        divisor = widen_half(as_tensor(operands[1]).element(()))
        is_zero = Call(Operation.EQUAL, (divisor, Const(0, divisor.dtype)), "bool")
        is_valid = build_not(build_and(is_python, is_zero))
        get_builder().emit_check(is_valid, "ZeroDivisionError", "division by zero")
    return replace(result, may_be_python=True, is_python=is_python)


def _is_mixed(value: Value) -> bool:
    return isinstance(value, Tensor) and value.may_be_python


def _may_be_zero(divisor: Value) -> bool:
    if isinstance(divisor, NUMBER_TYPES):
        return not divisor
    return (
        get_scalar_type(divisor) is not int
        or get_value_limits(divisor)[0] <= 0 <= get_value_limits(divisor)[1]
    )
