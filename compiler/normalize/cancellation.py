"""Prevents fused multiply-add (FMA) of products that can cancel each other.

With FMA, `a * b - c * d` rounds only one product, so equal products leave its rounding error, whose
square root may be NaN. The C compiler forwards temporaries once loops are fused, so this pass also
tracks products through memory.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from compiler.ir.checks import DOMAINS
from compiler.ir.dtypes import FLOATS, is_inexact
from compiler.ir.expressions import get_variables, is_indirect, walk_expressions
from compiler.ir.nodes import Block, Buffer, Call, Const, Expr, Load, Loop, Store
from compiler.ir.operations import Operation
from compiler.ir.traversal import get_stores, map_stores, walk_nodes

# For each function that propagates operands without rounding, their indices and signs.
_OPERAND_SIGNS: dict[Operation, dict[int, int]] = {
    Operation.SUBTRACT: {0: 1, 1: -1},
    Operation.NEGATIVE: {0: -1},
    **{
        name: {0: 1, 1: 1}
        for name in (
            Operation.ADD,
            Operation.MAKE_COMPLEX,
            Operation.MAXIMUM,
            Operation.MINIMUM,
            Operation.PYTHON_MAX,
            Operation.PYTHON_MIN,
        )
    },
    **{name: {1: 1, 2: 1} for name in (Operation.WHERE, Operation.LAZY_SELECT)},
    **{
        name: {0: 1}
        for name in (
            Operation.CAST,
            Operation.REAL,
            Operation.IMAG,
            Operation.CONJUGATE,
            Operation.ABSOLUTE,
            Operation.COPYSIGN,
        )
    },
}
# Just below zero, or just above one, these return NaN or raise.
_DOMAIN_SENSITIVE_FUNCTIONS = {*DOMAINS, Operation.POWER, Operation.ASSERT_NONZERO}
_DOMAIN_SENSITIVE_FUNCTIONS -= {Operation.SIN, Operation.COS, Operation.TAN}
_SCALING_OPERATIONS = (Operation.MULTIPLY, Operation.DIVIDE, Operation.NO_CONTRACT)
# A constant with more significant bits than this may be a product that was folded.
_SHORT_CONSTANT_BITS = 12
# With at least this many products, a weighted sum is a stencil or a polynomial.
_MIN_STENCIL_TERMS = 3


@dataclass(frozen=True)
class _Term:
    """A summand. `sign` is its sign in the source, and `buffer` the buffer it was loaded from.

    A product `is_weighted` if a factor depends on fewer loops than the product does. `mantissa` is
    that of a constant weight. A product `is_nested` if a factor is a sum, as in Horner's rule.
    """

    sign: int
    constant: float | None = None
    is_product: bool = False
    is_square: bool = False
    is_weighted: bool = False
    is_nested: bool = False
    mantissa: float | None = None
    buffer: Buffer | None = None


@dataclass(frozen=True)
class _SumContext:
    """The sum that encloses an expression. `product_count` counts the products of all of it."""

    product_count: int = 0
    is_summation: bool = False
    is_sensitive: bool = False


def round_cancelling_products(body: Block) -> Block:
    """Return `body` with an FMA barrier on each product that may cancel."""
    return _ProductRounder(body).round_products()


class _ProductRounder:
    """Finds the products of a block that may cancel, and wraps them in FMA barriers."""

    def __init__(self, body: Block) -> None:
        self._body, self._stores = body, get_stores(body)
        self._values = [store.value for store in self._stores]
        self._summations = _find_summations(body)
        self._writers: dict[Buffer, list[int]] = defaultdict(list)
        # For each buffer, the terms of each store that writes a sum of products alone.
        self._stored_terms: dict[Buffer, dict[int, list[_Term]]] = defaultdict(dict)
        self._rounded_stores: set[int] = set()
        self._sensitive_buffers: set[Buffer] = set()
        self._is_tracing_buffer = False
        for index, store in enumerate(self._stores):
            if is_inexact(store.target.dtype) and index not in self._summations:
                self._writers[store.target.buffer].append(index)
                terms = self._get_terms(self._get_stored_value(index))
                if all(term.is_product or term.constant == 0 for term in terms):
                    stored_terms = [replace(term, buffer=store.target.buffer) for term in terms]
                    self._stored_terms[store.target.buffer][index] = stored_terms

    def round_products(self) -> Block:
        for index in range(len(self._stores)):
            self._visit_store(index, is_sensitive=False)
        rewritten = map(self._rebuild_store, range(len(self._stores)))
        return map_stores(self._body, lambda _: next(rewritten))

    def _rebuild_store(self, index: int) -> Store:
        store = replace(self._stores[index], value=self._values[index])
        is_scaling = store.reduction and store.reduction.operator == Operation.MULTIPLY
        if is_scaling and index in self._rounded_stores:
            scaled = self._get_stored_value(index)
            return replace(
                store, value=Call(Operation.NO_CONTRACT, (scaled,), scaled.dtype), reduction=None
            )
        return store

    def _get_stored_value(self, index: int) -> Expr:
        store, value = self._stores[index], self._values[index]
        if store.reduction and store.reduction.operator == Operation.MULTIPLY:
            return store.reduction.combine_values(store.target, value)
        return value

    def _visit_store(self, index: int, is_sensitive: bool) -> None:
        store, value = self._stores[index], self._values[index]
        context = _SumContext(is_summation=index in self._summations, is_sensitive=is_sensitive)
        if store.is_sum and is_inexact(value.dtype):
            others = self._summations.get(index) or self._stored_terms[store.target.buffer]
            others = [other for other in others if other != index]
            old_terms = [
                term for other in others for term in self._get_terms(self._get_stored_value(other))
            ]
            new_terms = self._get_terms(value)
            context = replace(context, product_count=_count_products([*old_terms, *new_terms]))
            if _may_cancel([_Term(1), *old_terms], new_terms, context):
                for other in (index, *others):
                    self._round_store(other)
        visited = self._visit_expr(value, context)
        self._values[index] = (
            self._round_expr(visited) if index in self._rounded_stores else visited
        )

    def _visit_expr(self, expr: Expr, context: _SumContext) -> Expr:
        if isinstance(expr, Load) and context.is_sensitive:
            self._visit_sensitive_buffer(expr.buffer)
        if not isinstance(expr, Call):
            return expr
        if expr.function in (Operation.ADD, Operation.SUBTRACT) and is_inexact(expr.dtype):
            left, right = (
                self._get_terms(expr.operands[index], sign)
                for index, sign in _OPERAND_SIGNS[expr.function].items()
            )
            count = context.product_count or _count_products([*left, *right])
            if _may_cancel(left, right, context := replace(context, product_count=count)):
                # Elements of one array were all computed in the same way.
                sources = {term.buffer for term in (*left, *right) if term.is_product}
                expr = self._round_expr(
                    expr, rounds_stored_sums=len(sources) > 1 or None in sources
                )
        assert isinstance(expr, Call)
        if not _get_summands(expr):
            is_scaled = expr.function in _SCALING_OPERATIONS and not _is_square(expr)
            is_root = expr.function in _DOMAIN_SENSITIVE_FUNCTIONS and not _is_integer_power(expr)
            context = _SumContext(
                is_summation=is_scaled and context.is_summation,
                is_sensitive=is_root or (is_scaled and context.is_sensitive),
            )
        operands = tuple(self._visit_expr(operand, context) for operand in expr.operands)
        return replace(expr, operands=operands)

    def _visit_sensitive_buffer(self, buffer: Buffer) -> None:
        """Visit the stores to a temporary that a domain-sensitive function loads.

        Only one level of stores is traced, or every product of a solver would be rounded.
        """
        if (
            buffer.role != "temporary"
            or buffer in self._sensitive_buffers
            or self._is_tracing_buffer
        ):
            return
        self._sensitive_buffers.add(buffer)
        self._is_tracing_buffer = True
        for index in self._writers[buffer]:
            self._visit_store(index, is_sensitive=True)
        self._is_tracing_buffer = False

    def _get_terms(self, expr: Expr, sign: int = 1) -> list[_Term]:
        match expr:
            case Const(float(value)):
                return [_Term(sign * _get_sign(value), constant=value)]
            case Load(buffer) if terms_by_store := self._stored_terms.get(buffer):
                terms = [
                    term for stored in terms_by_store.values() for term in stored if term.is_product
                ]
                # More copies of a term than a stencil needs would only make chains quadratic.
                distinct = [
                    term
                    for term in set(terms)
                    for _ in range(min(terms.count(term), _MIN_STENCIL_TERMS))
                ]
                return [replace(term, sign=sign * term.sign) for term in distinct] or [_Term(sign)]
            case Call(operands=operands) if summands := _get_summands(expr):
                return [
                    term
                    for index, operand_sign in summands.items()
                    for term in self._get_terms(operands[index], sign * operand_sign)
                ]
            case Call() if _is_product(expr):
                return [_describe_product(expr, sign)]
        return [_Term(sign)]

    def _round_expr(self, expr: Expr, rounds_stored_sums: bool = True) -> Expr:
        """Return `expr` with each product term rounded, and round the stores that it loads."""
        match expr:
            case Load(buffer):
                for index, terms in self._stored_terms.get(buffer, {}).items():
                    if rounds_stored_sums or _count_products(terms) == 1:
                        self._round_store(index)
            case Call(operands=operands) if summands := _get_summands(expr):
                rounded = (
                    self._round_expr(operand, rounds_stored_sums) if index in summands else operand
                    for index, operand in enumerate(operands)
                )
                return replace(expr, operands=tuple(rounded))
            case Call() if _is_product(expr) and expr.function != Operation.NO_CONTRACT:
                # Complex products are never fused.
                return (
                    Call(Operation.NO_CONTRACT, (expr,), expr.dtype)
                    if expr.dtype in FLOATS
                    else expr
                )
        return expr

    def _round_store(self, index: int) -> None:
        if index not in self._rounded_stores:
            self._rounded_stores.add(index)
            self._values[index] = self._round_expr(self._values[index])


def _find_summations(body: Block) -> dict[int, list[int]]:
    """Map each store that sums or multiplies over a loop to all updates of its buffer there.

    Stores are identified by their indices in program order. The innermost such loop is used.
    """
    indices = {id(store): index for index, store in enumerate(get_stores(body))}
    summations: dict[int, list[int]] = {}
    for loop in (node for node in walk_nodes(body) if isinstance(node, Loop)):
        groups: dict[Buffer, list[Store]] = defaultdict(list)
        for store in get_stores(loop.body):
            if is_indirect(store.target) or loop.name not in get_variables(store.target):
                groups[store.target.buffer].append(store)
        for group in groups.values():
            operators = {store.reduction and store.reduction.operator for store in group}
            if operators in ({Operation.ADD}, {Operation.MULTIPLY}):
                members = [indices[id(store)] for store in group]
                summations |= dict.fromkeys(members, members)
    return summations


def _may_cancel(left: Sequence[_Term], right: Sequence[_Term], context: _SumContext) -> bool:
    terms = [*left, *right]
    products = [term for term in terms if term.is_product]
    if not products:
        return False
    if context.is_sensitive and not all(term.is_square and term.sign > 0 for term in products):
        return True
    if context.is_sensitive and any(term.sign < 0 for term in terms):
        return True
    pairs = list(product(set(left), set(right)))
    if any(_may_equal_constant(*pair) or _may_equal_constant(*pair[::-1]) for pair in pairs):
        return True
    # NumPy too loses the low bits of a product that it adds to a constant.
    if any(term.constant for term in left) != any(term.constant for term in right):
        return False
    return any(_may_cancel_product(*pair, context) for pair in pairs)


def _may_equal_constant(term: _Term, other: _Term) -> bool:
    if not (other.constant and math.isfinite(other.constant) and term.is_product):
        return False
    is_short = (math.frexp(other.constant)[0] * 2**_SHORT_CONSTANT_BITS).is_integer()
    return term.sign != other.sign and not (is_short or term.is_nested)


def _may_cancel_product(first: _Term, second: _Term, context: _SumContext) -> bool:
    if not (first.is_product and second.is_product):
        return False
    are_weighted = first.is_weighted and second.is_weighted
    is_stencil = are_weighted and context.product_count >= _MIN_STENCIL_TERMS
    if first.sign == second.sign:
        is_stencil |= are_weighted and (first.is_nested or second.is_nested)
        return not (is_stencil or context.is_summation or (first.is_square and second.is_square))
    mantissas = {first.mantissa, second.mantissa}
    return not is_stencil or None in mantissas or len(mantissas) == 1


def _count_products(terms: Sequence[_Term]) -> int:
    return sum(term.is_product for term in terms)


def _get_sign(number: float) -> int:
    return -1 if number < 0 else 1


def _get_summands(call: Call) -> dict[int, int]:
    """Return the indices and signs of the operands that `call` adds, selects or scales exactly."""
    if not is_inexact(call.dtype):
        return {}
    scales = {Operation.MULTIPLY: (0, 1), Operation.DIVIDE: (1,)}.get(call.function, ())
    for index in scales if not call.failure else ():
        match call.operands[index]:
            case Const(float(factor)) if abs(math.frexp(factor)[0]) in (0, 0.5):
                return {1 - index: _get_sign(factor)}
    if call.function == Operation.ABSOLUTE and call.operands[0].dtype not in FLOATS:
        return {}
    return _OPERAND_SIGNS.get(call.function, {})


def _is_product(call: Call) -> bool:
    """Return whether `call` is an inexact product. Vector code expands constant powers."""
    is_power = call.function == Operation.POWER and isinstance(call.operands[1], Const)
    return is_inexact(call.dtype) and (
        is_power or call.function in (Operation.MULTIPLY, Operation.SQUARE, Operation.NO_CONTRACT)
    )


def _is_square(call: Call) -> bool:
    return (
        call.function in (Operation.SQUARE, Operation.MULTIPLY)
        and call.operands[0] == call.operands[-1]
    )


def _is_integer_power(call: Call) -> bool:
    exponent = call.operands[-1]
    return (
        call.function == Operation.POWER
        and isinstance(exponent, Const)
        and not exponent.value.real % 1
    )


def _walk_factors(expr: Expr) -> Iterator[Expr]:
    match expr:
        case Call(Operation.MULTIPLY | Operation.NO_CONTRACT, operands):
            for operand in operands:
                yield from _walk_factors(operand)
        case Call(Operation.SQUARE, (operand,)):
            yield from (operand, operand)
        case Call(Operation.NEGATIVE, (operand,)):
            yield from (Const(-1.0, expr.dtype), *_walk_factors(operand))
        case _:
            yield expr


def _describe_product(call: Call, sign: int) -> _Term:
    factors = list(_walk_factors(call))
    constants = [factor.value.real for factor in factors if isinstance(factor, Const)]
    others = [factor for factor in factors if not isinstance(factor, Const)]
    mantissa, loops = abs(math.frexp(weight := math.prod(constants))[0]), get_variables(call)
    return _Term(
        sign * _get_sign(weight),
        is_product=True,
        is_square=call.dtype in FLOATS and all(others.count(factor) % 2 == 0 for factor in others),
        is_weighted=mantissa != 0.5 or any(get_variables(factor) < loops for factor in others),
        is_nested=any(
            isinstance(part, Call) and part.function in (Operation.ADD, Operation.SUBTRACT)
            for part in walk_expressions(*others)
        ),
        mantissa=mantissa if mantissa != 0.5 else None,
    )
