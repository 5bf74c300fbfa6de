"""Integer expressions over loop variables and run-time sizes: sums, floor division, min and max.

They serve as indices, as loop bounds and as conditions. A condition holds where its value is
at least zero, so `minimum` is "and" and `maximum` is "or".
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import gcd, prod
from typing import Literal

from compiler.key_text import format_key_text, register_labels

_MIN_WRAPAROUND_PERIOD = 16  # A floor division by at least this much rarely changes.


@dataclass(frozen=True)
class SizeSymbol:
    """The run-time size at `index`: an integer that is constant during a call.

    Legality may rely only on the inclusive bounds. Heuristics use `hint`, a typical value.
    """

    index: int
    lower_bound: int
    upper_bound: int
    hint: int = field(repr=False)

    def __str__(self) -> str:
        return f"size{self.index}"


class _CompoundAtom:
    """An atom with operands, whose sort key is slow to compute."""

    @cached_property
    def sort_key(self) -> str:
        return format_key_text(self)


@dataclass(frozen=True)
class Product(_CompoundAtom):
    """A product of two or more sorted `factors`.

    It depends on loop variables only in a flat offset, which must not be passed to isl.
    """

    factors: tuple[Atom, ...]

    @cached_property
    def sort_key(self) -> str:
        return f"Product({'*'.join(_get_sort_key((factor, 1)) for factor in self.factors)})"


@dataclass(frozen=True)
class FloorDiv(_CompoundAtom):
    """`numerator // divisor`, with a positive constant divisor."""

    numerator: Affine
    divisor: int


@dataclass(frozen=True)
class MinMax(_CompoundAtom):
    """The minimum or maximum of `operands`."""

    operator: Literal["min", "max"]
    operands: tuple[Affine, ...]


@dataclass(frozen=True)
class Opaque(ABC):
    """An integer of which analysis knows only its inclusive bounds."""

    lower_bound: int
    upper_bound: Size

    @property
    @abstractmethod
    def variables(self) -> frozenset[str]: ...

    @abstractmethod
    def substitute(self, values: Mapping[str, Affine]) -> Affine: ...


type Atom = str | SizeSymbol | Product | FloorDiv | MinMax | Opaque
# An integer, or an expression that is not constant. `as_size` gives this form.
type Size = int | Affine


@dataclass(frozen=True)
class AffineSyntax:
    """How a target language prints each kind of atom."""

    format_variable: Callable[[str], str] = str
    floor_div_template: str = "(({}) // {})"
    min_max_template: str = "{}({}, {})"
    format_opaque: Callable[[Opaque], str] = str
    format_size: Callable[[SizeSymbol], str] = str
    format_product: Callable[[Product], str] | None = None


@dataclass(frozen=True)
class Affine:
    """`constant` plus the sum of `atom * coefficient` over `terms`."""

    constant: int = 0
    terms: tuple[tuple[Atom, int], ...] = ()

    @staticmethod
    def from_value(value: Affine | Atom | int) -> Affine:
        if isinstance(value, Affine):
            return value
        return Affine(value) if isinstance(value, int) else Affine(0, ((value, 1),))

    @staticmethod
    def from_terms(constant: int, terms: Iterable[tuple[Atom, int]]) -> Affine:
        """Return the canonical sum: equal atoms merged, zero terms dropped, terms sorted."""
        merged: dict[Atom, int] = {}
        for atom, factor in terms:
            merged[atom] = merged.get(atom, 0) + factor
        nonzero_terms = [term for term in merged.items() if term[1]]
        return Affine(constant, tuple(sorted(nonzero_terms, key=_get_sort_key)))

    def __add__(self, other: Affine | int) -> Affine:
        if isinstance(other, int):
            return Affine(self.constant + other, self.terms)
        if not (self.terms and other.terms):
            return Affine(self.constant + other.constant, self.terms or other.terms)
        return Affine.from_terms(self.constant + other.constant, self.terms + other.terms)

    __radd__ = __add__

    def __sub__(self, other: Affine | int) -> Affine:
        return self + other * -1

    def __rsub__(self, other: int) -> Affine:
        return -self + other

    def __neg__(self) -> Affine:
        return self * -1

    def __mul__(self, factor: Affine | int) -> Affine:
        if isinstance(factor, Affine) and not self.terms:
            return factor * self.constant
        if isinstance(factor, Affine):
            products = (
                (_multiply_atoms(atom, other_atom), coefficient * other_coefficient)
                for atom, coefficient in self.terms
                for other_atom, other_coefficient in factor.terms
            )
            linear_part = self * factor.constant + Affine(0, factor.terms) * self.constant
            return linear_part + Affine.from_terms(0, products)
        terms = (
            tuple((atom, coefficient * factor) for atom, coefficient in self.terms)
            if factor
            else ()
        )
        return Affine(self.constant * factor, terms)

    __rmul__ = __mul__

    def __floordiv__(self, divisor: int) -> Affine:
        if divisor < 0:
            return -self // -divisor
        divisible_terms = tuple(
            (atom, coefficient // divisor)
            for atom, coefficient in self.terms
            if coefficient % divisor == 0
        )
        remainder_terms = [
            (atom, coefficient) for atom, coefficient in self.terms if coefficient % divisor
        ]
        result = Affine(self.constant // divisor, divisible_terms)
        if not remainder_terms:
            return result
        common_divisor = gcd(divisor, *(coefficient for _, coefficient in remainder_terms))
        reduced = tuple(
            (atom, coefficient // common_divisor) for atom, coefficient in remainder_terms
        )
        numerator = Affine(self.constant % divisor // common_divisor, reduced)
        return result + Affine.from_value(FloorDiv(numerator, divisor // common_divisor))

    def __mod__(self, divisor: int) -> Affine:
        return self - self // divisor * divisor

    @property
    def is_constant(self) -> bool:
        return not self.terms

    @cached_property
    def variables(self) -> frozenset[str]:
        return frozenset().union(*(_get_variables(atom) for atom, _ in self.terms))

    @property
    def is_invariant(self) -> bool:
        """Whether the value is constant during a call: it depends on run-time sizes at most."""
        return not (self.variables or self.opaques)

    @property
    def is_linear(self) -> bool:
        """Whether every term is a variable or is invariant."""
        return all(
            isinstance(atom, str) or Affine.from_value(atom).is_invariant for atom, _ in self.terms
        )

    @cached_property
    def size_symbols(self) -> frozenset[SizeSymbol]:
        """The run-time sizes at any depth. Those of an opaque atom are those of its bound."""
        return frozenset().union(*(_get_size_symbols(atom) for atom, _ in self.terms))

    @cached_property
    def parameters(self) -> tuple[SizeSymbol | Product, ...]:
        """The products and the run-time sizes outside them, at any depth."""
        parameters: list[SizeSymbol | Product] = []
        for atom, _ in self.terms:
            if isinstance(atom, SizeSymbol | Product):
                parameters.append(atom)
            elif isinstance(atom, Opaque):
                parameters += Affine.from_value(atom.upper_bound).parameters
            else:
                parameters += [
                    item for operand in _get_operands(atom) for item in operand.parameters
                ]
        return tuple(parameters)

    @cached_property
    def with_hints(self) -> Affine:
        """The expression with each run-time size replaced by its hint, for heuristics only."""
        return self.map_sizes(lambda symbol: symbol.hint)

    @cached_property
    def opaques(self) -> tuple[Opaque, ...]:
        """The distinct opaque atoms, at any depth."""
        opaques: list[Opaque] = []
        for atom, _ in self.terms:
            opaques += [atom] if isinstance(atom, Opaque) else []
            opaques += [opaque for operand in _get_operands(atom) for opaque in operand.opaques]
        return tuple(dict.fromkeys(opaques))

    def get_stride(self, variable: str) -> int | None:
        """Return the change per unit increment of `variable`, or None if it is not constant."""
        stride = 0
        for atom, factor in self.terms:
            if atom == variable:
                stride = factor
            elif not isinstance(atom, str) and variable in _get_variables(atom):
                return None
        return stride

    def get_size_stride(self, variable: str) -> Size | None:
        """Return the change per unit increment of `variable`, or None if it is not invariant."""
        stride = Affine()
        for atom, coefficient in self.terms:
            if variable in _get_variables(atom):
                factors = list(atom.factors if isinstance(atom, Product) else (atom,))
                if variable not in factors:
                    return None
                factors.remove(variable)
                stride += prod(map(Affine.from_value, factors), start=Affine(coefficient))
        return as_size(stride) if stride.is_invariant else None

    def estimate_stride(self, variable: str) -> int | None:
        """Return `get_stride` at the hints, for heuristics only."""
        return self.with_hints.get_stride(variable)

    def get_typical_stride(self, variable: str) -> int | None:
        """Return the stride at the hints, ignoring the iterations that clamp or wrap an index."""
        total = 0
        for atom, factor in self.with_hints.terms:
            if variable not in _get_variables(atom):
                continue
            if isinstance(atom, MinMax):
                strides = [operand.get_typical_stride(variable) for operand in atom.operands]
                if None in strides:
                    return None
                total += factor * max(filter(None, strides), key=abs, default=0)
            elif isinstance(atom, str):
                total += factor
            elif not isinstance(atom, FloorDiv) or atom.divisor < _MIN_WRAPAROUND_PERIOD:
                return None
        return total

    def select_terms(self, variables: Iterable[str]) -> Affine:
        """Return the terms that depend only on `variables`, without the constant."""
        allowed = set(variables)
        terms = (
            term
            for term in self.terms
            if _get_variables(term[0]) and not Affine.from_value(term[0]).opaques
        )
        return Affine(0, tuple(term for term in terms if _get_variables(term[0]) <= allowed))

    def substitute(self, values: Mapping[str, Affine]) -> Affine:
        if self.variables.isdisjoint(values):
            return self
        return self._map_atoms(
            lambda name: Affine.from_value(values.get(name, name)),
            lambda opaque: opaque.substitute(values),
        )

    def map_opaques(self, transform: Callable[[Opaque], Affine]) -> Affine:
        return self._map_atoms(Affine.from_value, transform) if self.opaques else self

    def map_sizes(self, transform: Callable[[SizeSymbol], Size]) -> Affine:
        """Replace the `size_symbols`. The expression inside an opaque atom is unchanged."""

        def map_bound(opaque: Opaque) -> Affine:
            bound = as_size(Affine.from_value(opaque.upper_bound).map_sizes(transform))
            return Affine.from_value(replace(opaque, upper_bound=bound))

        return (
            self._map_atoms(Affine.from_value, map_bound, transform) if self.size_symbols else self
        )

    def _map_atoms(
        self,
        map_variable: Callable[[str], Affine],
        map_opaque: Callable[[Opaque], Affine],
        map_size: Callable[[SizeSymbol], Size | SizeSymbol] = lambda symbol: symbol,
    ) -> Affine:
        def map_atom(atom: Atom) -> Affine:
            if isinstance(atom, str):
                return map_variable(atom)
            if isinstance(atom, Opaque):
                return map_opaque(atom)
            if isinstance(atom, SizeSymbol):
                return Affine.from_value(map_size(atom))
            operands = [
                operand._map_atoms(map_variable, map_opaque, map_size)
                for operand in _get_operands(atom)
            ]
            if isinstance(atom, Product):
                return prod(operands, start=Affine(1))
            if isinstance(atom, FloorDiv):
                return operands[0] // atom.divisor
            return _build_min_max(atom.operator, operands)

        parts = [map_atom(atom) * factor for atom, factor in self.terms]
        constant = self.constant + sum(part.constant for part in parts)
        return Affine.from_terms(constant, (term for part in parts for term in part.terms))

    def negate_condition(self) -> Affine:
        """Return the logical negation of this condition."""
        return -self - 1

    def split_conjuncts(self) -> tuple[Affine, ...]:
        """Return simpler conditions whose conjunction is equivalent to this condition."""
        for atom, factor in self.terms:
            if isinstance(atom, MinMax) and (atom.operator == "min") == (factor > 0):
                other_terms = self - Affine.from_value(atom) * factor
                return tuple(
                    conjunct
                    for operand in atom.operands
                    for conjunct in (other_terms + operand * factor).split_conjuncts()
                )
        return () if self.is_constant and self.constant >= 0 else (self,)

    def format_with(self, syntax: AffineSyntax) -> str:
        text = ""
        for atom, factor in sorted(self.terms, key=lambda term: -term[1]):
            scale = "" if abs(factor) == 1 else f"{abs(factor)}*"
            text += f" {'+' if factor > 0 else '-'} {scale}{_format_atom(atom, syntax)}"
        if self.constant or not text:
            text += f" {'+' if self.constant >= 0 else '-'} {abs(self.constant)}"
        return text[3:] if text[1] == "+" else f"-{text[3:]}"

    def __str__(self) -> str:
        return self.format_with(AffineSyntax())


def as_size(value: Size) -> Size:
    """Return `value` as an integer if it is constant."""
    return value.constant if isinstance(value, Affine) and value.is_constant else value


def estimate_size(size: Size) -> int:
    """Return the value of an invariant `size` at the hints, for heuristics only."""
    if isinstance(size, int):
        return size
    assert size.is_invariant
    return size.with_hints.constant


def multiply_sizes(sizes: Iterable[Size]) -> Size:
    product: Size = 1
    for size in sizes:
        product *= size
    return as_size(product)


def build_max_size(*sizes: Size) -> Size:
    """Return the maximum of `sizes`, which is an expression if they depend on run-time sizes."""
    return as_size(maximum(*map(Affine.from_value, sizes)))


def minimum(*operands: Affine) -> Affine:
    return _build_min_max("min", operands)


def maximum(*operands: Affine) -> Affine:
    return _build_min_max("max", operands)


def build_range_conditions(
    value: Affine, start: Affine | int, stop: Affine | int
) -> tuple[Affine, ...]:
    """Return the conditions for `start <= value < stop`."""
    return (value - start).split_conjuncts() + (
        Affine.from_value(stop) - value - 1
    ).split_conjuncts()


def extract_bounds(
    conditions: Iterable[Affine], variable: str
) -> tuple[list[Affine], list[Affine], list[Affine]]:
    """Return the starts and stops that `conditions` set for `variable`, and the unused ones."""
    starts, stops, others = [], [], []
    for condition in conditions:
        factor = condition.get_stride(variable) or 0
        other_terms = condition - Affine.from_value(variable) * factor
        if factor > 0:
            starts.append(-(other_terms // factor))
        elif factor < 0:
            stops.append(other_terms // -factor + 1)
        else:
            others.append(condition)
    return starts, stops, others


def flatten_index(index: Iterable[Affine], shape: Iterable[Size]) -> Affine:
    """Return the row-major offset of `index` in an array of `shape`."""
    offset = Affine()
    for size, subscript in zip(shape, index, strict=True):
        offset = offset * size + subscript
    return offset


def build_equality_conditions(left: Affine, right: Affine | int) -> tuple[Affine, ...]:
    """Return the conditions for `left == right`."""
    return build_range_conditions(left - right, 0, 1)


def _build_min_max(operator: Literal["min", "max"], operands: Iterable[Affine]) -> Affine:
    select = min if operator == "min" else max
    constants: dict[tuple[tuple[Atom, int], ...], int] = {}
    for operand in operands:
        constants[operand.terms] = select(
            operand.constant, constants.get(operand.terms, operand.constant)
        )
    distinct = sorted((Affine(constant, terms) for terms, constant in constants.items()), key=str)
    return (
        distinct[0] if len(distinct) == 1 else Affine.from_value(MinMax(operator, tuple(distinct)))
    )


def _multiply_atoms(*atoms: Atom) -> Product:
    factors = (
        factor
        for atom in atoms
        for factor in (atom.factors if isinstance(atom, Product) else (atom,))
    )
    return Product(tuple(sorted(factors, key=lambda factor: _get_sort_key((factor, 1)))))


def _get_sort_key(term: tuple[Atom, int]) -> str:
    atom = term[0]
    if isinstance(atom, str):
        return atom
    if isinstance(atom, _CompoundAtom):
        return atom.sort_key
    return f"~{atom}" if isinstance(atom, SizeSymbol) else str(atom)


def _get_operands(atom: Atom) -> tuple[Affine, ...]:
    if isinstance(atom, FloorDiv):
        return (atom.numerator,)
    if isinstance(atom, Product):
        return tuple(map(Affine.from_value, atom.factors))
    return atom.operands if isinstance(atom, MinMax) else ()


def _get_variables(atom: Atom) -> frozenset[str]:
    if isinstance(atom, str):
        return frozenset([atom])
    if isinstance(atom, Opaque):
        return atom.variables
    return frozenset().union(*(operand.variables for operand in _get_operands(atom)))


def _get_size_symbols(atom: Atom) -> frozenset[SizeSymbol]:
    if isinstance(atom, SizeSymbol):
        return frozenset([atom])
    if isinstance(atom, Opaque):
        return Affine.from_value(atom.upper_bound).size_symbols
    return frozenset().union(*(operand.size_symbols for operand in _get_operands(atom)))


def _format_atom(atom: Atom, syntax: AffineSyntax) -> str:
    if isinstance(atom, str):
        return syntax.format_variable(atom)
    if isinstance(atom, Opaque):
        return syntax.format_opaque(atom)
    if isinstance(atom, SizeSymbol):
        return syntax.format_size(atom)
    if isinstance(atom, Product):
        if syntax.format_product:
            return syntax.format_product(atom)
        return "*".join(_format_atom(factor, syntax) for factor in atom.factors)
    if isinstance(atom, FloorDiv):
        return syntax.floor_div_template.format(atom.numerator.format_with(syntax), atom.divisor)
    text, *others = (operand.format_with(syntax) for operand in atom.operands)
    for other in others:
        text = syntax.min_max_template.format(atom.operator, text, other)
    return text


register_labels(SizeSymbol, "SizeSymbol index lower_bound upper_bound")
register_labels(Product, "Product factors")
register_labels(FloorDiv, "Quotient numerator divisor")
register_labels(MinMax, "Extreme which operands")
register_labels(Affine, "Affine constant terms")
