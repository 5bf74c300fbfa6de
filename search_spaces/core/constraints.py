"""Constraints on knobs, and a local search that satisfies them without enumerating the space.

SymPy is imported on use, since a valid default point needs none of this.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, log1p
from random import Random
from typing import TYPE_CHECKING

from compiler.arithmetic import ceil_div
from compiler.errors import UserError
from compiler.ir.symbolic_sizes import bind_symbols, convert_to_sympy, parse_text
from search_spaces.core.sketch import Choice, Knob, Point

if TYPE_CHECKING:
    import sympy

_MAX_REPAIR_MOVES = 60
_NEIGHBOR_RADIUS, _SAMPLED_VALUE_COUNT = 8, 24


class SpaceError(UserError):
    """A narrowing or a constraint that cannot be applied."""


@dataclass(frozen=True)
class Constraint:
    """A condition on knobs. It is either user-defined or a sketch's hardware limit."""

    text: str
    formula: sympy.Basic
    is_user_defined: bool = False

    @staticmethod
    def parse(text: str, knobs: Sequence[Knob], sizes: Mapping[str, int]) -> Constraint:
        """Parse a user's constraint, and substitute the values of `sizes` into it."""
        numeric_knobs = [knob.name for knob in knobs if isinstance(knob.values[0], int)]
        formula = convert_to_sympy(parse_text(text, SpaceError), SpaceError)
        if unknown_names := sorted(
            {symbol.name for symbol in formula.free_symbols} - {*numeric_knobs, *sizes}
        ):
            raise SpaceError(
                f"`{unknown_names[0]}` in `{text}` is neither a numeric knob nor a size",
                hint=f"Valid names: {', '.join([*numeric_knobs, *sizes])}",
            )
        if not _is_condition(formula):
            raise SpaceError(f"the constraint `{text}` is not a comparison")
        size_values = {name: size for name, size in sizes.items() if name not in numeric_knobs}
        try:
            return Constraint(text, bind_symbols(formula, size_values), is_user_defined=True)
        except (TypeError, ZeroDivisionError) as error:
            raise SpaceError(f"the constraint `{text}` has no value: {error}") from error

    @cached_property
    def knob_names(self) -> frozenset[str]:
        return frozenset(symbol.name for symbol in self.formula.free_symbols)

    def compute_violation(self, point: Point) -> float:
        """Return 0 if `point` satisfies the constraint, else a penalty that grows with distance."""
        try:
            return _compute_violation(
                self.formula, {name: int(point[name]) for name in self.knob_names}
            )
        except TypeError, ZeroDivisionError:
            return inf


def _is_condition(formula: sympy.Basic) -> bool:
    import sympy

    if isinstance(formula, sympy.And | sympy.Or | sympy.Not):
        return all(map(_is_condition, formula.args))
    return not isinstance(formula, sympy.Expr)


def _compute_violation(formula: sympy.Basic, values: Mapping[str, int]) -> float:
    import sympy

    if isinstance(formula, sympy.And | sympy.Or):
        violations = [_compute_violation(operand, values) for operand in formula.args]
        return sum(violations) if isinstance(formula, sympy.And) else min(violations)
    if not isinstance(formula, sympy.Rel):
        return 0.0 if bind_symbols(formula, values) else 1.0
    left, right = (bind_symbols(side, values) for side in formula.args)
    return 0.0 if formula.func(left, right) else 1 + log1p(min(1e300, float(abs(left - right))))


def remove_forbidden_values(knob: Knob, constraints: Sequence[Constraint]) -> Knob:
    """Return `knob` without the values that violate a conjunct that mentions no other knob."""
    conjuncts = (
        replace(constraint, formula=conjunct)
        for constraint in constraints
        for conjunct in _get_conjuncts(constraint.formula)
    )
    unary_conjuncts = [conjunct for conjunct in conjuncts if conjunct.knob_names == {knob.name}]
    allowed_values = [
        value
        for value in knob.values
        if not any(conjunct.compute_violation({knob.name: value}) for conjunct in unary_conjuncts)
    ]
    return replace(knob, values=tuple(allowed_values))


def _get_conjuncts(formula: sympy.Basic) -> Sequence[sympy.Basic]:
    import sympy

    return formula.args if isinstance(formula, sympy.And) else [formula]


def repair_point(
    point: Point, knobs: Sequence[Knob], constraints: Sequence[Constraint], random: Random
) -> Point | None:
    """Return a point near `point` that satisfies `constraints`, or None if none is found.

    Each move makes the smallest change to one knob that minimises the total violation. At a local
    minimum, the knobs of the violated constraints get random values.
    """
    for _ in range(_MAX_REPAIR_MOVES):
        violations = [constraint.compute_violation(point) for constraint in constraints]
        violated_knob_names = {
            name
            for constraint, violation in zip(constraints, violations, strict=True)
            if violation
            for name in constraint.knob_names
        }
        if not any(violations):
            return point
        if not (
            movable_knobs := [
                knob for knob in knobs if knob.name in violated_knob_names and len(knob.values) > 1
            ]
        ):
            return None
        moves = []
        for knob in movable_knobs:
            for distance, value in _iterate_alternatives(knob, point[knob.name]):
                neighbor = {**point, knob.name: value}
                remaining_violations = (
                    constraint.compute_violation(neighbor)
                    if knob.name in constraint.knob_names
                    else violation
                    for constraint, violation in zip(constraints, violations, strict=True)
                )
                moves.append((sum(remaining_violations), distance, neighbor))
        min_violation, _, point = min(moves, key=lambda move: move[:2])
        if min_violation >= sum(violations):
            point = {**point, **{knob.name: random.choice(knob.values) for knob in movable_knobs}}
    return None


def _iterate_alternatives(knob: Knob, value: Choice) -> Iterator[tuple[int, Choice]]:
    """Yield (index distance, value) for the neighbors of `value` and a sample of the others."""
    current_index, value_count = knob.values.index(value), len(knob.values)
    neighbor_indices = range(
        max(0, current_index - _NEIGHBOR_RADIUS),
        min(value_count, current_index + _NEIGHBOR_RADIUS + 1),
    )
    for index in sorted(
        {
            *neighbor_indices,
            *range(0, value_count, ceil_div(value_count, _SAMPLED_VALUE_COUNT)),
            value_count - 1,
        }
        - {current_index}
    ):
        yield abs(index - current_index), knob.values[index]


def satisfy_constraints(
    point: Point, knobs: Sequence[Knob], constraints: Sequence[Constraint]
) -> Point:
    """Return a valid point near `point`.

    Raise a `SpaceError` that names the first constraint that makes the space infeasible.
    """
    if (valid_point := repair_point(point, knobs, constraints, Random(0))) is not None:
        return valid_point
    count = next(
        count
        for count in range(1, len(constraints) + 1)
        if repair_point(point, knobs, constraints[:count], Random(0)) is None
    )
    *preceding, failing = constraints[:count]
    is_infeasible_alone = repair_point(point, knobs, [failing], Random(0)) is None
    conflicting = (
        []
        if is_infeasible_alone
        else [constraint for constraint in preceding if constraint.knob_names & failing.knob_names]
    )
    hint_lines = [
        f"{knob.name}: {_format_values(knob.values)}"
        for knob in knobs
        if knob.name in failing.knob_names
    ]
    description = " together with ".join(map(_format_constraint, [failing, *conflicting]))
    raise SpaceError(
        f"found no point of the space that satisfies {description}",
        hint="\n".join(hint_lines) or "The constraint contains no knob.",
    )


def _format_constraint(constraint: Constraint) -> str:
    return f"`{constraint.text}`" + (
        "" if constraint.is_user_defined else " (a limit of the hardware)"
    )


def _format_values(values: Sequence[Choice]) -> str:
    displayed_values = (
        values if len(values) <= _SAMPLED_VALUE_COUNT else [*values[:3], "...", values[-1]]
    )
    return ", ".join(map(str, displayed_values))
