"""Merges the values of two branches into one that is selected at run time."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from compiler.frontend.tensors.casts import (
    coerce_value,
    from_truth_value,
    get_type_limits,
    get_value_limits,
    is_subrange,
)
from compiler.frontend.tensors.container_identity import refresh_lists, require_common_pool
from compiler.frontend.tensors.data_sizes import has_data_sizes, select_size
from compiler.frontend.tensors.ir_builder import as_expr, get_builder, negate_test
from compiler.frontend.tensors.materialization import allocate_array, as_view, materialize_value
from compiler.frontend.tensors.numba_promotion import unify_types
from compiler.frontend.tensors.shapes import unify_shapes
from compiler.frontend.tensors.values import (
    INT64_RANGE,
    UNBOUND,
    Condition,
    Index,
    IntegerTagsRequired,
    Limits,
    List,
    MaybeNone,
    MaybeUnbound,
    SelectView,
    Subscript,
    Tensor,
    TruthValue,
    Unknown,
    Unreachable,
    Unsupported,
    Value,
    View,
    create_scalar,
    describe_value,
    get_dtype,
    get_scalar_type,
    is_array,
    is_index,
    is_integer,
    is_same_value,
    is_scalar,
    is_scalar_like,
    promote_types,
)
from compiler.ir.affine import Affine, maximum, minimum
from compiler.ir.dtypes import is_real_float
from compiler.ir.expressions import build_cast
from compiler.ir.nodes import Call, Const, Expr
from compiler.ir.operations import Operation

_MAX_SELECT_OPTIONS = 16


@dataclass(frozen=True)
class AbstractScalarType:
    """The static type of a scalar. The fields mean what they do in `Tensor`."""

    scalar_type: type
    limits: Limits = INT64_RANGE
    numpy_type: type | None = None
    # It affects storage only if it is tracked, so it is excluded from equality.
    may_be_python: bool = field(default=False, compare=False)

    @staticmethod
    def from_value(value: Value) -> AbstractScalarType:
        scalar_type = get_scalar_type(value)
        numpy_type = value.numpy_type if isinstance(value, Tensor) else None
        may_be_python = isinstance(value, Tensor) and value.may_be_python
        return AbstractScalarType(
            scalar_type,
            get_value_limits(value) if scalar_type is int else INT64_RANGE,
            numpy_type,
            may_be_python,
        )

    def join(self, other: AbstractScalarType) -> AbstractScalarType:
        """Return a type that holds both. It records where Python integers meet wrapping ones."""
        both = (self, other)
        get_builder().mixed_join_count += get_dtype(self.scalar_type) != get_dtype(
            other.scalar_type
        )
        is_numba = bool(get_builder().semantics.numba)
        scalar_type = (unify_types if is_numba else promote_types)(
            *(side.numpy_type or side.scalar_type for side in both)
        )
        python_ranges = [
            side.limits if side.scalar_type is int else (0, 1)
            for side in both
            if side.scalar_type in (int, bool)
        ]
        if scalar_type is int:
            return AbstractScalarType(
                int,
                (
                    min(limits[0] for limits in python_ranges),
                    max(limits[1] for limits in python_ranges),
                ),
            )
        if is_numba:
            return AbstractScalarType(scalar_type)
        is_numpy_float = scalar_type is not float and is_real_float(get_dtype(scalar_type))
        if is_numpy_float and get_builder().semantics.is_python:
            is_python = (side.scalar_type in (int, float) or side.may_be_python for side in both)
            return AbstractScalarType(scalar_type, may_be_python=any(is_python))
        if scalar_type is np.bool_ and any(
            side.scalar_type is bool or side.numpy_type for side in both
        ):
            return AbstractScalarType(scalar_type, numpy_type=scalar_type)
        is_mixed = any(
            side.scalar_type is int or side.numpy_type not in (None, np.bool_) for side in both
        )
        if not (is_mixed and is_integer(scalar_type)) or scalar_type is np.int64:
            return AbstractScalarType(scalar_type)
        if get_builder().tags_integers:
            return AbstractScalarType(
                np.uint64 if scalar_type is np.uint64 else int, numpy_type=scalar_type
            )
        if not all(is_subrange(limits, get_type_limits(scalar_type)) for limits in python_ranges):
            raise IntegerTagsRequired
        return AbstractScalarType(scalar_type, numpy_type=scalar_type)

    @property
    def is_tagged(self) -> bool:
        """Whether a run-time tag tells Python's type from NumPy's."""
        if self.may_be_python:
            return get_builder().tags_floats
        return self.numpy_type not in (None, np.bool_) and get_builder().tags_integers

    def create_value(self, expr: Expr, is_python: Expr | None = None) -> Tensor:
        return create_scalar(
            expr,
            self.scalar_type,
            limits=self.limits,
            numpy_type=self.numpy_type,
            is_python=is_python,
            may_be_python=self.may_be_python,
        )


def get_type_tag(value: Value) -> Expr:
    """Return an expression that is true where `value` has a Python scalar type."""
    tag = value.is_python if isinstance(value, Tensor) else None
    return tag or Const(get_scalar_type(value) in (int, bool, float), "bool")


def materialize_condition(test: Affine | Expr) -> Affine | Expr:
    """Evaluate `test` now, so that later writes cannot change its outcome."""
    return test if isinstance(test, Affine) else get_builder().materialize_expr(test)


def evaluate_conditional(
    test: TruthValue, evaluate_then: Callable[[], Value], evaluate_else: Callable[[], Value]
) -> Value:
    """Return `evaluate_then() if test else evaluate_else()`. Only one side runs at run time."""
    if isinstance(test, bool):
        return evaluate_then() if test else evaluate_else()
    test, values = materialize_condition(test), []
    for condition, evaluate_branch in (
        (test, evaluate_then),
        (negate_test(test), evaluate_else),
    ):
        try:
            with get_builder().enter_guard(condition):
                value = evaluate_branch()
                values.append(value if is_scalar(value) else materialize_value(value))
        except Unreachable:
            continue
    if not values:
        raise Unreachable
    result = merge_values(test, *values) if len(values) == 2 else values[0]
    if isinstance(result, Unknown):
        raise result.create_error("this value")
    return result


def merge_values(test: Affine | Expr, first: Value, second: Value) -> Value:
    """Return `first` where `test` holds and else `second`; `Unknown` if they are incompatible."""
    if is_same_value(first, second):
        return first
    if isinstance(first, Unknown) or isinstance(second, Unknown):
        return first if isinstance(first, Unknown) else second
    if isinstance(first, Unsupported) and isinstance(second, Unsupported):
        return first
    if isinstance(first, MaybeUnbound) or isinstance(second, MaybeUnbound):
        return _merge_maybe_unbound(test, first, second)
    if require_common_pool(first, second):
        return first.with_handle(merge_values(test, first.handle, second.handle))
    if isinstance(first, List) and isinstance(second, List):
        first, second = refresh_lists((first, second))
        get_builder().containers.frozen |= {first.identity, second.identity} - {None}
    if isinstance(first, tuple) and type(first) is type(second) and len(first) == len(second):
        items = [merge_values(test, *pair) for pair in zip(first, second, strict=True)]
        return next((item for item in items if isinstance(item, Unknown)), type(first)(items))
    if isinstance(test, Affine) and test.is_invariant and not _can_merge_exactly(first, second):
        return first if get_builder().sizes.decide_condition(test) else second
    if any(side is None or isinstance(side, MaybeNone) for side in (first, second)) and (
        get_builder().containers.table.allow_optional_values()
    ):
        return _merge_optional(test, first, second)
    if is_scalar_like(first) and is_scalar_like(second) and (is_scalar(first) or is_scalar(second)):
        return _merge_scalars(test, first, second)
    if is_array(first) and is_array(second) and _can_merge_arrays(first, second):
        if _count_options(first) + _count_options(second) > _MAX_SELECT_OPTIONS:
            return Unknown(f"branches select it from more than {_MAX_SELECT_OPTIONS} arrays")
        return _create_select_view(test, as_view(first), as_view(second))
    return create_type_mismatch(first, second)


def _can_merge_exactly(first: Value, second: Value) -> bool:
    """Return whether a run-time selection keeps the type of both values, and loses no index."""
    if is_array(first) and is_array(second):
        unify_shapes(first.shape, second.shape)
        return bool((first.shape, first.scalar_type) == (second.shape, second.scalar_type))
    return (
        is_scalar(first)
        and is_scalar(second)
        and get_scalar_type(first) is get_scalar_type(second)
        and not (is_index(first) and is_index(second))
    )


def _can_merge_arrays(first: Tensor, second: Tensor) -> bool:
    return _can_merge_exactly(first, second) or (
        get_builder().allows_data_sizes
        and (len(first.shape), first.scalar_type) == (len(second.shape), second.scalar_type)
    )


def _count_options(array: Tensor) -> int:
    return sum(map(_count_options, array.options)) if isinstance(array, SelectView) else 1


def create_type_mismatch(first: Value, second: Value) -> Unknown:
    return Unknown(
        f"it is {describe_value(first)} on one path and {describe_value(second)} on another"
    )


def _merge_maybe_unbound(test: Affine | Expr, first: Value, second: Value) -> Value:
    then_value, else_value = (
        side if isinstance(side, MaybeUnbound) else MaybeUnbound(side, True)
        for side in (first, second)
    )
    if then_value is UNBOUND or else_value is UNBOUND:
        value = (else_value if then_value is UNBOUND else then_value).value
    elif isinstance(value := merge_values(test, then_value.value, else_value.value), Unknown):
        return value
    return MaybeUnbound(value, merge_values(test, then_value.is_bound, else_value.is_bound))


def _merge_optional(test: Affine | Expr, first: Value, second: Value) -> Value:
    then_value, else_value = (
        side if isinstance(side, MaybeNone) else MaybeNone(side, side is not None)
        for side in (first, second)
    )
    value = merge_values(
        test,
        _create_placeholder(else_value.value) if first is None else then_value.value,
        _create_placeholder(then_value.value) if second is None else else_value.value,
    )
    if isinstance(value, Unknown):
        return value
    return MaybeNone(value, merge_values(test, then_value.is_set, else_value.is_set))


def _create_placeholder(value: Value) -> Value:
    """Return a value like `value` that is safe to copy on a path that has not computed `value`."""
    if isinstance(value, tuple) and not isinstance(value, List):
        return type(value)(map(_create_placeholder, value))
    if isinstance(value, View) and (has_data_sizes(value.shape) or not value.is_whole):
        shape = tuple(0 if has_data_sizes([size]) else size for size in value.shape)
        return allocate_array(shape, value.scalar_type)
    return value.scalar_type(0) if isinstance(value, Tensor | Index) and is_scalar(value) else value


def _merge_scalars(test: Affine | Expr, first: Value, second: Value) -> Value:
    if first is np.True_ and second is np.False_:
        return create_scalar(as_expr(test), np.bool_)
    if first is True and second is False:
        return from_truth_value(test)
    if first is False and second is True:
        return from_truth_value(negate_test(test))
    if isinstance(test, Affine) and isinstance(first, Condition) and second is False:
        return from_truth_value(minimum(test, first.inequality))
    if isinstance(test, Affine) and first is True and isinstance(second, Condition):
        return from_truth_value(maximum(test, second.inequality))
    joined_type = AbstractScalarType.from_value(first).join(AbstractScalarType.from_value(second))
    flag, options = as_expr(test), []
    for condition, value in ((test, first), (negate_test(test), second)):
        with get_builder().enter_guard(condition):
            options.append(coerce_value(value, joined_type.scalar_type).element(()))
    tag = Call(Operation.LAZY_SELECT, (flag, get_type_tag(first), get_type_tag(second)), "bool")
    expr = Call(Operation.LAZY_SELECT, (flag, *options), get_dtype(joined_type.scalar_type))
    return joined_type.create_value(expr, tag if joined_type.is_tagged else None)


def _create_select_view(test: Affine | Expr, first: View, second: View) -> SelectView:
    def get_element(index: Subscript) -> Expr:
        operands = (as_expr(test), first.element(index), second.element(index))
        return Call(Operation.LAZY_SELECT, operands, get_dtype(first.scalar_type))

    def write_element(index: Subscript, value: Expr) -> None:
        for condition, view in ((test, first), (negate_test(test), second)):
            with get_builder().enter_guard(condition):
                view.write(index, value)

    return SelectView(
        tuple(map(partial(select_size, test), first.shape, second.shape, strict=True)),
        first.scalar_type,
        get_element,
        write=write_element,
        buffers=first.buffers | second.buffers,
        condition=test,
        options=(first, second),
    )


def split_mixed_integer(value: Tensor) -> tuple[Tensor, Tensor]:
    """Return a mixed-type integer twice: as a Python integer and as a NumPy integer."""
    assert value.numpy_type
    expr = value.element(())
    return create_scalar(build_cast(expr, "int64"), int), create_scalar(
        build_cast(expr, get_dtype(value.numpy_type)), value.numpy_type
    )
