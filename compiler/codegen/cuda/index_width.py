"""Decides whether a launch can compute its indices in 32 bits."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

from compiler.ir.affine import Affine, Atom, FloorDiv, MinMax, Product, Size, SizeSymbol
from compiler.ir.expressions import get_indices, walk_expressions
from compiler.ir.nodes import Block, Launch, Loop, Store, VectorBlock
from compiler.ir.traversal import get_children, get_control_expressions, get_evaluated_expressions
from compiler.lowering.gpu.thread_mapping import THREAD_VARIABLE

_INT32_MAX = (1 << 31) - 1

type _Monomial = tuple[SizeSymbol, ...]


@dataclass(frozen=True)
class Magnitude:
    """An upper bound on an absolute value: a polynomial in those of the run-time sizes."""

    coefficients: Mapping[_Monomial, float]

    @staticmethod
    def from_constant(value: int) -> Magnitude:
        return Magnitude({(): abs(value)})

    def __add__(self, other: Magnitude) -> Magnitude:
        total = dict(self.coefficients)
        for monomial, coefficient in other.coefficients.items():
            total[monomial] = total.get(monomial, 0) + coefficient
        return Magnitude(total)

    def __mul__(self, other: Magnitude) -> Magnitude:
        product: dict[_Monomial, float] = defaultdict(int)
        for monomial, coefficient in self.coefficients.items():
            for other_monomial, other_coefficient in other.coefficients.items():
                symbols = sorted(monomial + other_monomial, key=lambda symbol: symbol.index)
                product[tuple(symbols)] += coefficient * other_coefficient
        return Magnitude(product)

    def __floordiv__(self, divisor: int) -> Magnitude:
        if not any(self.coefficients):
            return Magnitude({(): self.coefficients[()] // divisor})
        return Magnitude({key: value / divisor for key, value in self.coefficients.items()})

    def __or__(self, other: Magnitude) -> Magnitude:
        """Return a bound on both values."""
        peak = dict(self.coefficients)
        for monomial, coefficient in other.coefficients.items():
            peak[monomial] = max(peak.get(monomial, 0), coefficient)
        return Magnitude(peak)

    @property
    def always_fits_int32(self) -> bool:
        terms = (
            coefficient * prod(max(-symbol.lower_bound, symbol.upper_bound) for symbol in monomial)
            for monomial, coefficient in self.coefficients.items()
        )
        return sum(terms) <= _INT32_MAX

    @property
    def never_fits_int32(self) -> bool:
        return self.coefficients[()] > _INT32_MAX

    def print_int32_test(self) -> str:
        """Return a C condition on the run-time sizes under which the value fits an `int`."""
        terms = (
            " * ".join([repr(float(coefficient)), *map("__builtin_fabs({})".format, monomial)])
            for monomial, coefficient in self.coefficients.items()
        )
        return f"{' + '.join(terms)} < {_INT32_MAX}"


_ONE = Magnitude.from_constant(1)


def bound_indices(launch: Launch, host_loop_bounds: Mapping[str, Magnitude]) -> Magnitude:
    """Return a bound on all intermediate values in the index arithmetic of `launch`.

    `host_loop_bounds` has the variable of each enclosing host loop that `launch` uses.
    """
    analysis = _MagnitudeAnalysis()
    bounds = {**host_loop_bounds, THREAD_VARIABLE: Magnitude.from_constant(launch.threads)}
    bounds |= {
        name: analysis.bound_value(axis.start, {}) | analysis.bound_value(axis.stop, {})
        for name, axis in launch.loop_ranges
    }
    for bound in bounds.values():
        analysis.record_value(bound)
    analysis.bound_value(launch.group_count + launch.groups_per_block, {})
    analysis.visit_block(launch.body, bounds)
    return analysis.peak


def bound_loop_variable(loop: Loop, bounds: Mapping[str, Magnitude]) -> Magnitude:
    return _MagnitudeAnalysis().bound_loop_variable(loop, bounds)


class _MagnitudeAnalysis:
    """`peak` bounds every value and partial sum that has been visited."""

    def __init__(self) -> None:
        self.peak = _ONE

    def record_value(self, magnitude: Magnitude) -> Magnitude:
        self.peak |= magnitude
        return magnitude

    def visit_block(self, block: Block, bounds: Mapping[str, Magnitude]) -> None:
        for node in block:
            exprs = (
                [node.target, *get_evaluated_expressions(node)]
                if isinstance(node, Store)
                else get_control_expressions(node)
            )
            for expr in walk_expressions(*exprs):
                for value in [getattr(expr, "offset", 0), *get_indices(expr)]:
                    self.bound_value(value, bounds)
            for condition in getattr(node, "guards", ()) + getattr(node, "conditions", ()):
                self.bound_value(condition, bounds)
            if isinstance(node, Loop):
                variable = self.bound_loop_variable(node, bounds)
                self.visit_block(node.body, {**bounds, node.name: variable})
            elif isinstance(node, VectorBlock):
                lane = Magnitude.from_constant(node.count)
                self.visit_block(node.body, {**bounds, node.name: lane})
            elif not isinstance(node, Store):
                self.visit_block(get_children(node), bounds)

    def bound_loop_variable(self, loop: Loop, bounds: Mapping[str, Magnitude]) -> Magnitude:
        return self.bound_value(loop.start, bounds) | self.bound_value(loop.stop, bounds)

    def bound_value(self, value: Size, bounds: Mapping[str, Magnitude]) -> Magnitude:
        """Return a bound on `value` and on each of its partial sums."""
        value = Affine.from_value(value)
        total = Magnitude.from_constant(value.constant)
        for atom, factor in value.terms:
            total += self._bound_atom(atom, bounds) * Magnitude.from_constant(factor)
        return self.record_value(total)

    def _bound_atom(self, atom: Atom, bounds: Mapping[str, Magnitude]) -> Magnitude:
        """Return a bound that is at least 1, so that a product's also bounds partial products."""
        magnitude = _ONE
        match atom:
            case str():
                magnitude |= bounds[atom]
            case SizeSymbol():
                magnitude |= Magnitude({(atom,): 1})
            case Product():
                for factor in atom.factors:
                    magnitude *= self._bound_atom(factor, bounds)
            case FloorDiv():
                numerator = self.bound_value(atom.numerator, bounds)
                padded = self.record_value(numerator + Magnitude.from_constant(atom.divisor))
                magnitude |= padded // atom.divisor
            case MinMax():
                for operand in atom.operands:
                    magnitude |= self.bound_value(operand, bounds)
            case _:
                magnitude |= Magnitude.from_constant(atom.lower_bound)
                magnitude |= self.bound_value(atom.upper_bound, bounds)
        return magnitude
