"""Integer sets and relations. The only module that calls isl.

Variables are passed to isl by position, so no submitted name reaches its parser. An opaque integer
may take any value in its range, so sets that involve one are over-approximated. Run-time sizes and
their products are isl parameters, and every answer holds for all values within their bounds. Sets
have only the lower bounds: isl would use the upper bounds to build huge but valid hulls.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce, wraps
from math import prod
from operator import attrgetter
from threading import RLock
from typing import Any

import islpy as isl

from compiler.errors import KernelError
from compiler.ir.affine import (
    Affine,
    AffineSyntax,
    Atom,
    MinMax,
    Opaque,
    Product,
    Size,
    SizeSymbol,
    as_size,
    build_equality_conditions,
    build_range_conditions,
    extract_bounds,
    maximum,
    minimum,
)
from compiler.ir.traversal import IdentityKey

MAX_OPERATIONS = 2_000_000

_context = isl.Context()
_context.set_max_operations(MAX_OPERATIONS)
_lock = RLock()
_SET, _IN, _OUT = isl.dim_type.set, isl.dim_type.in_, isl.dim_type.out
_PARAMETER = isl.dim_type.param
# No array or loop is larger, and bounds within it stay in the range of `len`.
_MAX_PRODUCT = 1 << 60
_MAX_CONSTANT_LENGTH = 1 << 16

type _Parameters = dict[str, SizeSymbol | Product]


def _limit_operations[**P, R](query: Callable[P, R]) -> Callable[P, R]:
    """Limit each call of `query` to `MAX_OPERATIONS`, since isl can take exponential time."""

    @wraps(query)
    def run_query(*args: P.args, **kwargs: P.kwargs) -> R:
        with _lock:
            _context.reset_operations()
            try:
                return query(*args, **kwargs)
            except isl.Error as error:
                raise KernelError(
                    "the indices and loop bounds are too complex to analyse"
                ) from error

    return run_query


def _cache_by_identity[*Ts, R](operation: Callable[[*Ts], R]) -> Callable[[*Ts], R]:
    """Cache `operation` on the identities of its arguments.

    Equal texts parse to one isl object, so nests that differ only in names share all results.
    """

    @lru_cache(maxsize=8192)
    def apply_to_keys(*keys: IdentityKey[Any]) -> R:
        return operation(*(key.value for key in keys))

    return lambda *arguments: apply_to_keys(*map(IdentityKey, arguments))


@dataclass(frozen=True)
class Domain:
    """The integer points at which every condition holds."""

    variables: tuple[str, ...] = ()
    conditions: tuple[Affine, ...] = ()

    def add_conditions(self, *conditions: Affine) -> Domain:
        return Domain(self.variables, self.conditions + conditions)

    def add_loop(self, name: str, start: Affine, stop: Affine) -> Domain:
        return Domain(
            (*self.variables, name),
            self.conditions + build_range_conditions(Affine.from_value(name), start, stop),
        )

    @cached_property
    def with_hints(self) -> Domain:
        """The domain with each run-time size replaced by its hint, for heuristics only."""
        if not any(condition.size_symbols for condition in self.conditions):
            return self
        return Domain(self.variables, tuple(condition.with_hints for condition in self.conditions))

    @_limit_operations
    def is_empty(self) -> bool:
        return _is_empty(self)

    def implies(self, condition: Affine) -> bool:
        if condition.is_constant and condition.constant >= 0:
            return True
        # isl does not know that two uses of an opaque integer are equal.
        is_implied = (
            premise.terms == condition.terms and premise.constant <= condition.constant
            for premise in self.conditions
        )
        return any(is_implied) or self.add_conditions(condition.negate_condition()).is_empty()

    @_limit_operations
    def get_value_range(self, value: Affine) -> range:
        """Return the range of `value` over all run-time sizes; empty if the domain is."""
        if self.is_empty():
            return range(0)
        if value.is_constant:
            return range(value.constant, value.constant + 1)
        value_range = _compute_value_range(self, Affine(0, value.terms))
        return range(value_range.start + value.constant, value_range.stop + value.constant)

    def estimate_value_range(self, value: Affine) -> range:
        """Return the range of `value` at the hints, for heuristics only."""
        return self.with_hints.get_value_range(value.with_hints)

    @_limit_operations
    def get_value_bounds(self, value: Affine) -> tuple[Affine, Affine]:
        """Return an invariant start and stop that enclose `value`.

        The stop may be less than the start for run-time sizes at which the domain is empty.
        """
        if self.is_empty() or not _find_parameters((*self.conditions, value)):
            value_range = self.get_value_range(value)
            return Affine(value_range.start), Affine(value_range.stop)
        start, stop = _compute_value_bounds(self, Affine(0, value.terms))
        return start + value.constant, stop + value.constant

    @_limit_operations
    def enumerate_values(
        self, exprs: tuple[Affine, ...], limit: int
    ) -> list[tuple[int, ...]] | None:
        """Return the distinct values of `exprs` in descending order, or None beyond `limit`."""
        image = _compute_image(self, exprs)
        points: list[tuple[int, ...]] = []
        while not image.is_empty():
            if len(points) == limit:
                return None
            point = image.sample_point()
            points.append(_get_coordinates(point, len(exprs)))
            image = image.subtract(isl.Set.from_point(point))
        return sorted(points, reverse=True)

    def get_midpoint_ranges(self) -> dict[str, range]:
        """Return each variable's range at the hints and the preceding variables' midpoints."""
        ranges, domain = {}, self.with_hints
        for name in self.variables:
            value_range = ranges[name] = domain.get_value_range(Affine.from_value(name))
            domain = domain.add_conditions(
                *build_equality_conditions(
                    Affine.from_value(name), value_range.start + len(value_range) // 2
                )
            )
        return ranges

    def simplify(self, value: Affine) -> Affine:
        """Fold the divisions, minima and maxima that are constant on this domain."""
        for atom, factor in value.terms:
            atom_value = Affine.from_value(atom)
            if (
                not (isinstance(atom, str) or atom_value.is_invariant or atom_value.opaques)
                # The query without parameters is much faster, and rules out most atoms.
                and len(self.estimate_value_range(atom_value)) <= 1
                and len(value_range := self.get_value_range(atom_value)) == 1
            ):
                value += (Affine(value_range.start) - atom_value) * factor
        return value


@dataclass(frozen=True)
class Projection:
    """The union of `domains`, projected onto their common leading `variables`."""

    variables: tuple[str, ...]
    domains: tuple[Domain, ...]

    @_limit_operations
    def get_hull_conditions(self, assumptions: Domain | None = None) -> tuple[Affine, ...]:
        """Return the conditions of a convex hull, except those that `assumptions` imply.

        They are linear, but may compare a variable with a minimum or maximum of run-time sizes.
        """
        hull, extremum_conditions = self._compute_hull()
        premises = assumptions.conditions if assumptions else ()
        own_conditions = (condition for domain in self.domains for condition in domain.conditions)
        parameters = _find_parameters((*own_conditions, *premises))
        if assumptions or parameters:
            context = _build_set(Domain(self.variables, premises))
            context = context.intersect(_build_universe(parameters, len(self.variables)))
            hull = isl.BasicSet.gist(*_align_parameters(hull, context.remove_divs().simple_hull()))
        conditions = _read_conditions(hull.remove_divs(), self.variables, parameters)
        return (*conditions, *extremum_conditions)

    @_limit_operations
    def is_equal_to_hull(self) -> bool:
        return self._compute_hull()[0].to_set().is_subset(self._compute_union())

    @_limit_operations
    def covers(self, other: Projection) -> bool:
        return other._compute_union(self).is_subset(self._compute_union())

    @_limit_operations
    def overlaps(self, other: Projection) -> bool:
        return not self._compute_union().is_disjoint(other._compute_union())

    def _compute_union(self, *others: Projection) -> isl.Set:
        """Return the set, within the bounds of its own parameters and those of `others`."""
        rank = len(self.variables)
        projections = [
            _build_set(domain).project_out(_SET, rank, len(domain.variables) - rank)
            for domain in self.domains
        ]
        union = reduce(
            isl.Set.union, projections, _build_set(Domain(self.variables, (Affine(-1),)))
        )
        parameters = _find_parameters(
            condition
            for projection in (self, *others)
            for domain in projection.domains
            for condition in domain.conditions
        )
        return union.intersect(_build_universe(parameters, rank)) if parameters else union

    def _compute_hull(self) -> tuple[isl.BasicSet, list[Affine]]:
        """Return a convex hull and, if it is unbounded, the conditions that bound it."""
        union = self._compute_union().remove_divs()
        hull = union.simple_hull()
        if union.n_basic_set() <= 1 or (hull.dim(_PARAMETER) and hull.is_bounded()):
            return hull.remove_redundancies(), []
        # The simple hull of several pieces can be unbounded. A box also tightens a bounded hull,
        # but with parameters it is too slow to compute for that alone.
        box = [
            condition
            for variable in map(Affine.from_value, self.variables)
            for condition in build_range_conditions(
                variable, *get_enclosing_bounds((domain, variable) for domain in self.domains)
            )
        ]
        convex_box = tuple(condition for condition in box if not _has_extremum(condition))
        box_hull = _build_set(Domain(self.variables, convex_box)).remove_divs().simple_hull()
        hull = isl.BasicSet.intersect(*_align_parameters(hull, box_hull))
        others = [condition for condition in box if condition not in convex_box]
        return hull.remove_redundancies(), [] if not others or hull.is_bounded() else others


def _align_parameters(
    first: isl.BasicSet, second: isl.BasicSet
) -> tuple[isl.BasicSet, isl.BasicSet]:
    """Give both sets the same parameters, which isl does by itself only for unions."""
    first = first.align_params(second.get_space())
    return first, second.align_params(first.get_space())


def _has_extremum(value: Affine) -> bool:
    return any(isinstance(atom, MinMax) for atom, _ in value.terms)


def _select_extremum(operands: Iterable[Affine], sign: int) -> Affine:
    """Return the maximum of invariant `operands` or, for a negative `sign`, their minimum."""

    def dominates(first: Affine, second: Affine) -> bool:
        difference = (first - second) * sign
        # A counterexample at the bounds of the sizes saves a query.
        samples = (
            difference.map_sizes(attrgetter(name)) for name in ("lower_bound", "upper_bound")
        )
        return all(sample.constant >= 0 for sample in samples) and Domain().implies(difference)

    selected: list[Affine] = []
    for operand in operands:
        if not any(dominates(other, operand) for other in selected):
            selected = [*(other for other in selected if not dominates(operand, other)), operand]
    return (maximum if sign > 0 else minimum)(*selected)


def _enclose_bounds(bounds: Sequence[tuple[Affine, Affine]]) -> tuple[Affine, Affine]:
    starts, stops = zip(*bounds or [(Affine(), Affine())], strict=True)
    return _select_extremum(starts, -1), _select_extremum(stops, 1)


def get_enclosing_bounds(values: Iterable[tuple[Domain, Affine]]) -> tuple[Affine, Affine]:
    """Return an invariant start and stop that enclose each value on its domain."""
    return _enclose_bounds(
        [domain.get_value_bounds(value) for domain, value in values if not domain.is_empty()]
    )


def clamp_to_zero(length: Affine) -> Affine:
    """Return the maximum of an invariant `length` and zero."""
    return _select_extremum([length, Affine()], 1)


def get_enclosing_interval(
    values: Sequence[tuple[Domain, Affine]], max_constant_length: int = _MAX_CONSTANT_LENGTH
) -> tuple[Affine, Size]:
    """Return the start and the non-negative length of an invariant interval around `values`.

    The length is a constant unless run-time sizes can make it exceed `max_constant_length`.
    """
    constant_range = get_enclosing_range(domain.get_value_range(value) for domain, value in values)
    if len(constant_range) <= max_constant_length:
        return Affine(constant_range.start), len(constant_range)
    start, stop = get_enclosing_bounds(values)
    return start, as_size(clamp_to_zero(stop - start))


def get_enclosing_range(ranges: Iterable[range]) -> range:
    """Return the smallest range that contains all non-empty `ranges`."""
    nonempty = [value_range for value_range in ranges if value_range]
    return range(
        min((value_range.start for value_range in nonempty), default=0),
        max((value_range.stop for value_range in nonempty), default=0),
    )


@dataclass(frozen=True, eq=False)
class DependenceRelation:
    """A set of pairs of a source iteration and a later sink iteration."""

    _map: isl.Map

    @cached_property
    def _for_any_size(self) -> DependenceRelation:
        return DependenceRelation(self._map.project_out(_PARAMETER, 0, self._map.dim(_PARAMETER)))

    @staticmethod
    @_limit_operations
    def from_accesses(
        source: Domain,
        source_index: tuple[Affine, ...],
        sink: Domain,
        sink_index: tuple[Affine, ...],
        common_depth: int,
        in_text_order: bool,
        parallel_levels: frozenset[int] = frozenset(),
    ) -> DependenceRelation | None:
        """Return the iteration pairs that access the same element, or None if there are none.

        Pairs are ordered by their `common_depth` outer loops. Those that first differ at one of the
        `parallel_levels` are excluded.
        """
        ranks = len(source.variables), len(sink.variables)
        order = _build_execution_order(*ranks, common_depth, in_text_order, parallel_levels)
        return _relate_accesses(
            _build_map_on_domain(source, source_index),
            _build_map_on_domain(sink, sink_index),
            order,
        )


@_cache_by_identity
def _relate_accesses(source: isl.Map, sink: isl.Map, order: isl.Map) -> DependenceRelation | None:
    relation = source.apply_range(sink.reverse()).intersect(order)
    return None if relation.is_empty() else DependenceRelation(relation)


@dataclass(frozen=True, eq=False)
class DistanceSet:
    """Dependence distance vectors: the sink's loop variables minus the source's."""

    _set: isl.Set

    @lru_cache(maxsize=8192)  # noqa: B019  Instances are already kept by `compute_distances`.
    @_limit_operations
    def has_direction(self, level: int, sign: int, zero_levels: int) -> bool:
        """Return whether a distance starts with `zero_levels` zeros and has `sign` at `level`."""
        subset = self._restrict_to_zero_prefix(zero_levels)
        bound = isl.Val.int_from_si(_context, sign)
        subset = (
            subset.lower_bound_val(_SET, level, bound)
            if sign > 0
            else subset.upper_bound_val(_SET, level, bound)
        )
        return not subset.is_empty()

    @_limit_operations
    def has_zero_prefix(self, levels: int) -> bool:
        """Return whether some pair lies within one iteration of the first `levels` loops."""
        return not self._restrict_to_zero_prefix(levels).is_empty()

    def _restrict_to_zero_prefix(self, levels: int) -> isl.Set:
        subset = self._set
        for level in range(levels):
            subset = subset.fix_val(_SET, level, isl.Val.zero(_context))
        return subset


@lru_cache(maxsize=4096)
@_limit_operations
def compute_distances(
    relation: DependenceRelation,
    source: Domain,
    source_iteration: tuple[Affine, ...],
    sink: Domain,
    sink_iteration: tuple[Affine, ...],
    common_depth: int,
) -> DistanceSet:
    """Return the distance vectors of `relation` in the transformed loops.

    `source_iteration` and `sink_iteration` give the original loop variables in terms of them.
    """
    has_parameters = relation._map.dim(_PARAMETER)
    if has_parameters and not _find_parameters((*source_iteration, *sink_iteration)):
        # The relation already has the conditions on run-time sizes, and isl is faster without them.
        relation = relation._for_any_size
        source, sink = (
            Domain(
                domain.variables, tuple(test for test in domain.conditions if not test.parameters)
            )
            for domain in (source, sink)
        )
    return _transform_relation(
        relation,
        _build_map_on_domain(source, source_iteration),
        _build_map_on_domain(sink, sink_iteration),
        common_depth,
    )


@_cache_by_identity
def _transform_relation(
    relation: DependenceRelation, source: isl.Map, sink: isl.Map, common_depth: int
) -> DistanceSet:
    transformed = source.apply_range(relation._map).apply_range(sink.reverse())
    transformed = transformed.project_out(_IN, common_depth, source.dim(_IN) - common_depth)
    transformed = transformed.project_out(_OUT, common_depth, sink.dim(_IN) - common_depth)
    return DistanceSet(_project_out_parameters(transformed.deltas()))


def _project_out_parameters(integer_set: isl.Set) -> isl.Set:
    count = integer_set.dim(_PARAMETER)
    return integer_set.project_out(_PARAMETER, 0, count) if count else integer_set


def _compute_image(domain: Domain, values: tuple[Affine, ...]) -> isl.Set:
    function = _build_function_map(domain.variables, values)
    image = _build_set(domain).apply(function)
    return _project_out_parameters(_limit_parameters(image, (*domain.conditions, *values)))


def _limit_parameters(integer_set: isl.Set, values: Iterable[Affine]) -> isl.Set:
    """Return `integer_set` within the upper bounds of the parameters of `values`."""
    if parameters := _find_parameters(values):
        return integer_set.intersect_params(_build_parameter_limits(tuple(parameters.values())))
    return integer_set


@lru_cache(maxsize=1024)
def _build_parameter_limits(atoms: tuple[SizeSymbol | Product, ...]) -> isl.Set:
    parameters = {_get_parameter_name(atom): atom for atom in atoms}
    limits = (f"{name} <= {_get_parameter_bounds(atom)[1]}" for name, atom in parameters.items())
    return _parse_set(_format_relation(parameters, "", " and ".join(["true", *limits])))


def _read_conditions(
    polyhedron: isl.BasicSet, variables: Sequence[str], parameters: _Parameters
) -> list[Affine]:
    """Return the constraints of `polyhedron`, which has no divisions."""
    atoms: list[tuple[Atom, isl.dim_type, int]] = [
        (name, _SET, index) for index, name in enumerate(variables)
    ]
    atoms += [
        (parameters[str(polyhedron.get_dim_name(_PARAMETER, index))], _PARAMETER, index)
        for index in range(polyhedron.dim(_PARAMETER))
    ]
    conditions: list[Affine] = []
    for constraint in polyhedron.get_constraints():
        terms = (
            (atom, constraint.get_coefficient_val(kind, index).to_python())
            for atom, kind, index in atoms
        )
        value = Affine.from_terms(constraint.get_constant_val().to_python(), terms)
        conditions += (
            build_equality_conditions(value, 0)
            if constraint.is_equality()
            else value.split_conjuncts()
        )
    return conditions


def _get_parameter_name(atom: SizeSymbol | Product) -> str:
    if isinstance(atom, SizeSymbol):
        return f"s{atom.index}"
    assert Affine.from_value(atom).is_invariant, "a flat offset is not affine"
    return f"p{str(Affine.from_value(atom)).encode().hex()}"


def _find_parameters(values: Iterable[Affine]) -> _Parameters:
    """Return the run-time sizes of `values` and their products, by their names in isl."""
    parameters = {_get_parameter_name(atom): atom for value in values for atom in value.parameters}
    # isl must reorder the parameters of two sets unless they agree.
    return dict(sorted(parameters.items()))


def _get_parameter_bounds(atom: SizeSymbol | Product) -> tuple[int, int]:
    if isinstance(atom, SizeSymbol):
        return atom.lower_bound, atom.upper_bound
    ranges = [Domain().get_value_range(Affine.from_value(factor)) for factor in atom.factors]
    magnitude = min(_MAX_PRODUCT, prod(max(-bounds[0], bounds[-1]) for bounds in ranges))
    if any(bounds.start < 0 for bounds in ranges):
        return -magnitude, magnitude
    return prod(bounds.start for bounds in ranges), magnitude


def _format_relation(parameters: _Parameters, space: str, formula: str = "true") -> str:
    """Return the isl text of `formula` on `space`, with the lower bounds of `parameters`."""
    for name, atom in parameters.items():
        formula = f"{name} >= {_get_parameter_bounds(atom)[0]} and {formula}"
    return f"[{', '.join(parameters)}] -> {{ {space} : {formula} }}"


def _build_universe(parameters: _Parameters, rank: int) -> isl.Set:
    return _parse_set(_format_relation(parameters, _format_tuple("x", rank)))


def _get_coordinates(point: isl.Point, count: int) -> tuple[int, ...]:
    return tuple(point.get_coordinate_val(_SET, n).to_python() for n in range(count))


def _format_tuple(letter: str, length: int) -> str:
    return f"[{', '.join(f'{letter}{n}' for n in range(length))}]"


def _format_constraints(
    variables: Sequence[str], values: Sequence[Affine], relations: Sequence[str]
) -> str:
    """Return the isl formula in which each value satisfies its relation, such as `>= 0`."""
    opaques: list[Opaque] = list(
        dict.fromkeys(opaque for value in values for opaque in value.opaques)
    )
    syntax = AffineSyntax(
        lambda name: f"x{variables.index(name)}",
        "floor(({})/{})",
        format_opaque=lambda opaque: f"e{opaques.index(opaque)}",
        format_size=_get_parameter_name,
        format_product=_get_parameter_name,
    )
    parts = [
        f"{value.format_with(syntax)} {relation}"
        for value, relation in zip(values, relations, strict=True)
    ]
    parts += [
        f"{opaque.lower_bound} <= e{n} <= "
        + Affine.from_value(opaque.upper_bound).format_with(syntax)
        for n, opaque in enumerate(opaques)
    ]
    text = " and ".join(["true", *parts])
    return f"exists ({_format_tuple('e', len(opaques))[1:-1]} : {text})" if opaques else text


@lru_cache(maxsize=1024)
def _build_execution_order(
    source_rank: int,
    sink_rank: int,
    common_depth: int,
    in_text_order: bool,
    parallel_levels: frozenset[int],
) -> isl.Map:
    equalities = [f"x{n} = y{n}" for n in range(common_depth)]
    cases = [
        [*equalities[:n], f"x{n} < y{n}"] for n in range(common_depth) if n not in parallel_levels
    ]
    cases += [[*equalities, "true"]] if in_text_order else []
    order = " or ".join(f"({' and '.join(case)})" for case in cases) or "false"
    return isl.Map(
        f"{{ {_format_tuple('x', source_rank)} -> {_format_tuple('y', sink_rank)} : {order} }}",
        _context,
    )


@lru_cache(maxsize=8192)
def _is_empty(domain: Domain) -> bool:
    # Most queries add one condition to a domain whose set is cached.
    first, last = (
        _build_set(Domain(domain.variables, conditions))
        for conditions in (domain.conditions[:-1], domain.conditions[-1:])
    )
    return _limit_parameters(_intersect_sets(first, last), domain.conditions).is_empty()


@lru_cache(maxsize=8192)
def _compute_value_bounds(domain: Domain, value: Affine) -> tuple[Affine, Affine]:
    parameters = _find_parameters((*domain.conditions, value))
    image = _build_set(domain).apply(_build_function_map(domain.variables, (value,)))
    bounds = []
    for piece in image.remove_divs().coalesce().get_basic_sets():
        conditions = _read_conditions(piece.remove_divs(), ["#value"], parameters)
        starts, stops, _ = extract_bounds(conditions, "#value")
        bounds.append((_select_extremum(starts, 1), _select_extremum(stops, -1)))
    return _enclose_bounds(bounds)


@lru_cache(maxsize=8192)
def _compute_value_range(domain: Domain, value: Affine) -> range:
    parameters = _find_parameters((*domain.conditions, value))
    points = _build_set(domain)
    function = _build_function_map(domain.variables, (value,))
    return _compute_image_range(
        points, function, _build_parameter_limits(tuple(parameters.values()))
    )


@_cache_by_identity
def _compute_image_range(points: isl.Set, function: isl.Map, limits: isl.Set) -> range:
    image = _project_out_parameters(points.apply(function).intersect_params(limits))
    # `dim_min_val` can be too low when the set is a union.
    lower_bound, upper_bound = (
        _get_coordinates(extremum.sample_point(), 1)[0]
        for extremum in (image.lexmin(), image.lexmax())
    )
    return range(lower_bound, upper_bound + 1)


@lru_cache(maxsize=8192)
def _build_set(domain: Domain) -> isl.Set:
    # One condition at a time: domains share most of theirs.
    parameters = _find_parameters(domain.conditions)
    atoms = tuple(parameters.values())
    parts = (
        _build_half_space(domain.variables, atoms, condition) for condition in domain.conditions
    )
    return reduce(_intersect_sets, parts, _build_universe(parameters, len(domain.variables)))


_intersect_sets = _cache_by_identity(isl.Set.intersect)
_intersect_domain = _cache_by_identity(isl.Map.intersect_domain)


def _build_map_on_domain(domain: Domain, values: tuple[Affine, ...]) -> isl.Map:
    return _intersect_domain(_build_function_map(domain.variables, values), _build_set(domain))


@lru_cache(maxsize=8192)
def _build_half_space(
    variables: tuple[str, ...], atoms: tuple[SizeSymbol | Product, ...], condition: Affine
) -> isl.Set:
    """Return the set of `condition`, with the parameters `atoms` and without their bounds."""
    names = ", ".join(map(_get_parameter_name, atoms))
    header = f"[{names}] -> {{ {_format_tuple('x', len(variables))}"
    is_simple = all(isinstance(atom, str | SizeSymbol | Product) for atom, _ in condition.terms)
    if condition.is_constant or not is_simple:
        return _parse_set(f"{header} : {_format_constraints(variables, [condition], ['>= 0'])} }}")
    coefficients = dict(condition.terms)
    variable_coefficients = tuple(coefficients.pop(name, 0) for name in variables)
    assert not any(isinstance(atom, str) for atom in coefficients), "a variable is out of scope"
    return _build_linear_half_space(
        f"{header} }}",
        variable_coefficients,
        tuple(coefficients.get(atom, 0) for atom in atoms),
        condition.constant,
    )


@lru_cache(maxsize=8192)
def _build_linear_half_space(
    universe_text: str,
    variable_coefficients: tuple[int, ...],
    parameter_coefficients: tuple[int, ...],
    constant: int,
) -> isl.Set:
    """Return a half space without calling isl's parser, which is many times slower."""
    universe = _parse_set(universe_text)
    constraint = isl.Constraint.alloc_inequality(universe.get_space())
    for kind, coefficients in ((_SET, variable_coefficients), (_PARAMETER, parameter_coefficients)):
        for index, coefficient in enumerate(coefficients):
            if coefficient:
                constraint = constraint.set_coefficient_val(kind, index, _build_value(coefficient))
    return universe.add_constraint(constraint.set_constant_val(_build_value(constant)))


@lru_cache(maxsize=1024)
def _build_value(value: int) -> isl.Val:
    return isl.Val.read_from_str(_context, str(value))


@lru_cache(maxsize=8192)
def _build_function_map(variables: tuple[str, ...], values: tuple[Affine, ...]) -> isl.Map:
    formula = _format_constraints(variables, values, [f"= y{n}" for n in range(len(values))])
    spaces = f"{_format_tuple('x', len(variables))} -> {_format_tuple('y', len(values))}"
    return _parse_map(_format_relation(_find_parameters(values), spaces, formula))


# Loops of different names but the same shape give the same text.
@lru_cache(maxsize=8192)
def _parse_set(text: str) -> isl.Set:
    return isl.Set(text, _context)


@lru_cache(maxsize=8192)
def _parse_map(text: str) -> isl.Map:
    return isl.Map(text, _context)
