"""Solves conditions on run-time sizes: equal sizes share a symbol, which holds their bounds."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from compiler.errors import SourcePosition
from compiler.ir.affine import (
    Affine,
    SizeSymbol,
    build_equality_conditions,
    extract_bounds,
)
from compiler.ir.integer_sets import Domain
from compiler.ir.nodes import RuntimeSizes, SizeSource

# A size of 0 is always a constant, so no argument with a run-time size is empty.
MIN_SIZE, MAX_SIZE = 1, 1 << 40

type SizeExpressions = Mapping[SizeSource, Affine]


@dataclass(frozen=True)
class Assumption:
    """The condition `value >= 0`, or `value == 0`, which the code at `position` relies on."""

    value: Affine
    is_equality: bool = False
    position: SourcePosition | None = None

    @property
    def conditions(self) -> tuple[Affine, ...]:
        return build_equality_conditions(self.value, 0) if self.is_equality else (self.value,)


def solve_assumptions(
    sizes: RuntimeSizes, expressions: SizeExpressions, assumptions: Iterable[Assumption]
) -> tuple[RuntimeSizes, SizeExpressions]:
    """Return `sizes` and each source's expression after `assumptions` are applied.

    An assumption that neither determines nor bounds a symbol remains a condition.
    """
    sources = dict(zip(sizes.symbols, sizes.sources, strict=True))
    fixed_sources = dict(sizes.fixed_sources)
    pending, unsolved = [*map(Assumption, sizes.conditions), *assumptions], list[Assumption]()
    while pending:
        assumption = pending.pop()
        if all(map(Domain().implies, assumption.conditions)):
            continue
        if any(other.value == -assumption.value for other in unsolved):
            assumption = replace(assumption, is_equality=True)
        solve = _solve_equality if assumption.is_equality else _tighten_bounds
        if not (solution := solve(assumption.value)):
            unsolved.append(assumption)
            continue
        symbol, replacement = solution
        source, substitute = sources.pop(symbol), _create_substitution({symbol: replacement})
        if assumption.is_equality:
            bounds = [replacement - symbol.lower_bound]
            bounds += [symbol.upper_bound - replacement] if symbol.upper_bound < MAX_SIZE else []
            pending += [Assumption(bound, False, assumption.position) for bound in bounds]
        else:
            sources |= dict.fromkeys(replacement.size_symbols, source)
        expressions = {key: substitute(size) for key, size in expressions.items()}
        for key, size in expressions.items():
            if size.is_constant:
                fixed_sources.setdefault(key, assumption.position)
        pending = [replace(old, value=substitute(old.value)) for old in unsolved + pending]
        unsolved = []
    old_symbols = sorted(sources, key=lambda symbol: symbol.index)
    symbols = [replace(symbol, index=index) for index, symbol in enumerate(old_symbols)]
    renumber = _create_substitution(
        dict(zip(old_symbols, map(Affine.from_value, symbols), strict=True))
    )
    conditions = {renumber(condition) for entry in unsolved for condition in entry.conditions}
    solved = RuntimeSizes(
        tuple(symbols),
        tuple(map(sources.__getitem__, old_symbols)),
        tuple(sorted(conditions, key=str)),
        tuple(fixed_sources.items()),
    )
    return solved, {key: renumber(size) for key, size in expressions.items()}


def _create_substitution(values: Mapping[SizeSymbol, Affine]) -> Callable[[Affine], Affine]:
    return lambda size: size.map_sizes(lambda symbol: values.get(symbol, Affine.from_value(symbol)))


def _solve_equality(value: Affine) -> tuple[SizeSymbol, Affine] | None:
    """Return the last symbol that `value == 0` determines, and its expression in the others."""
    for atom, factor in reversed(value.terms):
        rest = value - Affine.from_value(atom) * factor
        is_isolated = isinstance(atom, SizeSymbol) and atom not in rest.size_symbols
        if isinstance(atom, SizeSymbol) and is_isolated and (abs(factor) == 1 or rest.is_constant):
            return atom, -rest // factor
    return None


def _tighten_bounds(condition: Affine) -> tuple[SizeSymbol, Affine] | None:
    """Return the only term of `condition`, if it is a symbol, and that symbol with new bounds."""
    match condition.terms:
        case [(SizeSymbol() as symbol, factor)]:
            starts, stops, _ = extract_bounds([Affine(condition.constant, (("x", factor),))], "x")
            lower_bound = max([symbol.lower_bound, *(start.constant for start in starts)])
            upper_bound = min([symbol.upper_bound, *(stop.constant - 1 for stop in stops)])
            hint = max(lower_bound, min(symbol.hint, upper_bound))
            bounded = SizeSymbol(symbol.index, lower_bound, upper_bound, hint)
            return symbol, Affine.from_value(bounded if lower_bound < upper_bound else hint)
    return None
