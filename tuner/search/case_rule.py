"""Chooses the few recipes that cover a job's examples, and the conditions that select them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations, pairwise
from math import isqrt, log, prod

from compiler.scheduling.steps.program.case import SelectCase

_MAX_CASES = 4
# A case must save this much of the sum of the examples' log times, which is more than their noise.
_CASE_COST = log(1.05)


@dataclass(frozen=True)
class _Rule:
    """Cases in order, each with the index of its recipe, and their cost in log time."""

    cost: float
    cases: tuple[tuple[SelectCase, int], ...]


def choose_cases(
    sizes: Sequence[Mapping[str, int]], times: Sequence[Sequence[float]]
) -> Sequence[tuple[SelectCase, int]]:
    """Return the cases that minimise the geometric mean time, each with the index of its recipe.

    `sizes` has the run-time sizes of each example, by name. `times` has a row for each recipe, with
    its time on each example.
    """

    @cache
    def find_rule(examples: frozenset[int], max_cases: int) -> _Rule:
        cost, recipe = min(
            (sum(log(row[example]) for example in examples), recipe)
            for recipe, row in enumerate(times)
        )
        best = _Rule(cost, ((SelectCase(), recipe),))
        for matched, case in _list_splits(sizes, examples).items() if max_cases > 1 else ():
            head, tail = find_rule(matched, 1), find_rule(examples - matched, max_cases - 1)
            # The first of equally good splits is kept, whatever the rounding of their costs.
            if (cost := head.cost + tail.cost + _CASE_COST) < best.cost - 1e-9:
                best = _Rule(cost, ((case, head.cases[0][1]), *tail.cases))
        return best

    return find_rule(frozenset(range(len(sizes))), _MAX_CASES).cases


def _list_splits(
    sizes: Sequence[Mapping[str, int]], examples: frozenset[int]
) -> dict[frozenset[int], SelectCase]:
    """Return a condition for each subset of `examples` that one can match.

    Its limit is the geometric mean of the nearest products on either side.
    """
    splits: dict[frozenset[int], SelectCase] = {}
    # A size has the same sign in all examples, and a negative one is no measure of work.
    for names in _list_factor_sets([name for name, size in sizes[0].items() if size > 0]):
        products = {example: prod(sizes[example][name] for name in names) for example in examples}
        for lower, upper in pairwise(sorted(set(products.values()))):
            matched = frozenset(example for example in examples if products[example] <= lower)
            splits.setdefault(
                matched, SelectCase(sizes=list(names), below=isqrt(lower * upper) + 1)
            )
    return splits


def _list_factor_sets(names: Sequence[str]) -> Iterator[Sequence[str]]:
    """Yield the sizes whose product a condition may test.

    That of all sizes is first, since the amount of work best predicts which recipe is faster.
    """
    yield names
    yield from combinations(names, 1)
    yield from combinations(names, 2)
