"""Interval analysis: bounds on every value of an expression other than NaN."""

import math
import operator
from collections.abc import Callable, Collection, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from compiler.ir.dtypes import COMPLEX, FLOATS, get_limits
from compiler.ir.expressions import build_const
from compiler.ir.integer_sets import Domain
from compiler.ir.nodes import Block, Buffer, Call, Const, Expr, IndexValue, Load, Loop, Store
from compiler.ir.operations import INCREASING_OPERATIONS, Operation
from compiler.ir.traversal import get_source_buffers, get_stores, map_stores

# After `_EXACT_PASSES` passes over the stores, a bound that still changes is widened.
_EXACT_PASSES, _MAX_PASSES = 2, 10
_ARITHMETIC: dict[Operation, Callable[[float, float], float]] = {
    Operation.ADD: operator.add,
    Operation.SUBTRACT: operator.sub,
    Operation.MULTIPLY: lambda left, right: left * right if left and right else 0,
    Operation.DIVIDE: operator.truediv,
    Operation.MAXIMUM: max,
    Operation.MINIMUM: min,
}


class Interval(NamedTuple):
    """A closed interval of real numbers. Its bounds may be infinite."""

    lower_bound: float
    upper_bound: float

    def contains(self, other: Interval) -> bool:
        return self.lower_bound <= other.lower_bound and other.upper_bound <= self.upper_bound

    def join(self, other: Interval) -> Interval:
        return Interval(
            min(self.lower_bound, other.lower_bound), max(self.upper_bound, other.upper_bound)
        )

    @property
    def has_zero(self) -> bool:
        return self.lower_bound <= 0 <= self.upper_bound

    @property
    def magnitude(self) -> Interval:
        bounds = sorted(map(abs, self))
        return Interval(0 if self.has_zero else bounds[0], bounds[1])


_UNBOUNDED = Interval(-math.inf, math.inf)
_RESULT_INTERVALS = {
    **dict.fromkeys(
        (Operation.SIN, Operation.COS, Operation.TANH, Operation.ERF, Operation.SIGN),
        Interval(-1, 1),
    ),
    **dict.fromkeys((Operation.ARCSIN, Operation.ARCTAN, Operation.ARCTAN2), Interval(-4, 4)),
    **dict.fromkeys((Operation.ARCCOS, Operation.ERFC), Interval(0, 4)),
    Operation.HYPOT: Interval(0, math.inf),
    Operation.COSH: Interval(1, math.inf),
}


def get_type_interval(dtype: str) -> Interval:
    return Interval(*get_limits(dtype))


def walk_with_domains(block: Block, domain: Domain = Domain()) -> Iterator[tuple[Store, Domain]]:
    """Yield each store with the iteration domain in which its guards hold."""
    for node in block:
        if isinstance(node, Loop):
            inner = domain.add_loop(node.name, node.start, node.stop)
            yield from walk_with_domains(node.body, inner)
        elif isinstance(node, Store):
            yield node, domain.add_conditions(*node.guards)


def map_with_domains(block: Block, transform: Callable[[Store, Domain], Store]) -> Block:
    """Return `block` with each store replaced by `transform(store, domain)`."""
    new_stores = (transform(*pair) for pair in walk_with_domains(block))
    return map_stores(block, lambda _: next(new_stores))


class IntervalAnalysis:
    """Bounds `buffers` and the buffers that feed them, by the union of their stored values."""

    def __init__(self, body: Block, buffers: Collection[Buffer]) -> None:
        relevant = get_source_buffers(buffers, get_stores(body))
        writers = [
            (store, domain)
            for store, domain in walk_with_domains(body)
            if store.target.buffer in relevant and store.target.buffer.role != "argument"
        ]
        self._intervals: dict[Buffer, Interval] = {}
        for pass_index in range(_MAX_PASSES):
            previous = dict(self._intervals)
            for store, domain in writers:
                self._record_store(store, domain, pass_index >= _EXACT_PASSES)
            if self._intervals == previous:
                return
        self._intervals.clear()

    def _record_store(self, store: Store, domain: Domain, widens: bool) -> None:
        buffer = store.target.buffer
        value = (
            store.reduction.combine_values(store.target, store.value)
            if store.reduction
            else store.value
        )
        stored = self.get_interval(value, domain)
        old = self._intervals.get(buffer, stored)
        new, type_interval = old.join(stored), get_type_interval(buffer.dtype)
        if widens and new.lower_bound < old.lower_bound:
            new = new._replace(lower_bound=0 if new.lower_bound >= 0 else type_interval.lower_bound)
        if widens and new.upper_bound > old.upper_bound:
            new = new._replace(upper_bound=type_interval.upper_bound)
        self._intervals[buffer] = new

    def get_interval(self, expr: Expr, domain: Domain) -> Interval:
        type_interval = get_type_interval(expr.dtype)
        if expr.dtype in ("bool", *COMPLEX):
            return type_interval
        match expr:
            case Const(value):
                return type_interval if value != value else Interval(value.real, value.real)
            case Load(buffer):
                return self._intervals.get(buffer, type_interval)
            case IndexValue(value):
                value_range = domain.get_value_range(value)
                exact = Interval(value_range.start, max(value_range.start, value_range.stop - 1))
            case Call():
                exact = self.get_exact_interval(expr, domain)
        if expr.dtype in FLOATS:
            return Interval(*(build_const(float(bound), expr.dtype).value.real for bound in exact))
        return exact if type_interval.contains(exact) else type_interval

    def get_exact_interval(self, call: Call, domain: Domain) -> Interval:
        """Return the interval of the result before it is wrapped or rounded to its type."""
        function, is_float = call.function, call.dtype in FLOATS
        if call.operands[0].dtype in COMPLEX:
            return _UNBOUNDED.magnitude if function == Operation.ABSOLUTE else _UNBOUNDED
        operands = [self.get_interval(operand, domain) for operand in call.operands]
        first, last = operands[0], operands[-1]
        match function:
            case Operation.CAST if not is_float and call.operands[0].dtype in FLOATS:
                return _UNBOUNDED
            case Operation.CAST | Operation.ASSERT_NONZERO | Operation.NO_CONTRACT:
                return first
            case Operation.WHERE | Operation.LAZY_SELECT:
                return operands[1].join(last)
            case Operation.NEGATIVE:
                return Interval(-first.upper_bound, -first.lower_bound)
            case Operation.ABSOLUTE:
                return first.magnitude
            case Operation.SQUARE | Operation.MULTIPLY if call.operands[0] == call.operands[-1]:
                return Interval(*(bound * bound for bound in first.magnitude))
            case Operation.MULTIPLY if (
                Call(Operation.NEGATIVE, call.operands[1:], call.dtype) == call.operands[0]
            ):
                return Interval(*(-bound * bound for bound in reversed(last.magnitude)))
            case Operation.PYTHON_MAX | Operation.PYTHON_MIN:
                # These return their first operand if the second is NaN.
                interval = _combine_intervals(
                    max if function == Operation.PYTHON_MAX else min, first, last
                )
                return interval if isinstance(call.operands[1], Const) else interval.join(first)
            case Operation.DIVIDE if last.has_zero:
                # The zero may be -0.0.
                return _UNBOUNDED
            case Operation.REMAINDER if last.lower_bound > 0:
                return Interval(0, last.upper_bound - (not is_float))
            case Operation.FLOOR_DIVIDE | Operation.RIGHT_SHIFT if (
                not is_float and last.lower_bound > 0
            ):
                return first.join(Interval(0, 0))
            case Operation.FLOOR_DIVIDE if not is_float:
                return Interval(-first.magnitude.upper_bound, first.magnitude.upper_bound)
            case Operation.BITWISE_AND if masks := [
                upper for lower, upper in operands if lower >= 0
            ]:
                return Interval(0, min(masks))
            case Operation.POWER if is_float:
                return get_power_interval(first, last)
            case _ if function in _ARITHMETIC:
                return _combine_intervals(_ARITHMETIC[function], first, last)
            case _ if function in INCREASING_OPERATIONS:
                return get_image_interval(function, first, call.dtype)
        return _RESULT_INTERVALS.get(function, _UNBOUNDED)


def get_image_interval(function: Operation, operand: Interval, dtype: str) -> Interval:
    """Return the image of `operand` under an increasing ufunc, widened for SIMD error."""
    with np.errstate(all="ignore"):
        bounds = getattr(np, function)(np.array(operand, dtype))
        widened = np.sort(np.outer(bounds, [1 - 1e-6, 1 + 1e-6]))
    lower_bound, upper_bound = widened.diagonal().tolist()
    fallback_bound = 0 if function == Operation.SQRT else -math.inf
    return Interval(
        fallback_bound if math.isnan(lower_bound) else lower_bound,
        math.inf if math.isnan(upper_bound) else upper_bound,
    )


def get_power_interval(base: Interval, exponent: Interval) -> Interval:
    """Return the interval of `base ** exponent`, widened for SIMD error."""
    is_constant = exponent.lower_bound == exponent.upper_bound
    is_even = is_constant and exponent.lower_bound % 2 == 0
    with np.errstate(all="ignore"):
        corners = np.power.outer(np.array(base.magnitude, float), np.array(exponent, float))
    lower_bound, upper_bound = float(corners.min()) * (1 - 1e-6), float(corners.max()) * (1 + 1e-6)
    # -0.0 to a negative odd power is -inf.
    is_positive = (
        is_even or base.lower_bound > 0 or (base.lower_bound == 0 and exponent.lower_bound >= 0)
    )
    return Interval(lower_bound if is_positive else -upper_bound, upper_bound)


def _combine_intervals(
    function: Callable[[float, float], float], left: Interval, right: Interval
) -> Interval:
    corners = [function(*pair) for pair in product(left, right)]
    numbers = [corner for corner in corners if corner == corner] or list(_UNBOUNDED)
    return Interval(min(numbers), max(numbers))
