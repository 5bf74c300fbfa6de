"""The default Optuna sampler: surrogate-guided local search from the initial points."""

from bisect import insort
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import inf

import numpy as np
from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from search_spaces.core.sketch import Choice, Knob, Point
from tuner.samplers.base import Space, SpaceSampler
from tuner.samplers.features import is_power_of_two
from tuner.samplers.mutation import compute_transition_probabilities
from tuner.samplers.region_optimizer import RegionOptimizer

REGION_MS = "region_ms"
_MAX_ATTEMPTS = 200
# The number of random points that replace the initial points if there are none.
_RANDOM_TRIAL_COUNT = 15
_POWER_OF_TWO_WEIGHT = 7
_NEXT_PARENT_PROBABILITY = 0.6
# A region with this fraction of the total time is mutated in every trial.
_ALWAYS_MUTATE_FRACTION = 0.25


@dataclass
class _Structure:
    """One choice of values for the structural `knobs`, with an optimiser for each region."""

    choices: Point
    knobs: Sequence[Knob]
    regions: dict[int, RegionOptimizer]


@dataclass(frozen=True)
class _Observation:
    ms: float
    point: Point
    structure: _Structure


class GuidedSampler(SpaceSampler):
    """Learns from the trials that it proposed. A trial may report region times as `REGION_MS`."""

    def __init__(
        self,
        space: Space,
        initial_points: Sequence[Point],
        seed: int,
        accept: Callable[[Point], bool],
    ) -> None:
        super().__init__(space, initial_points, seed, accept)
        self._random_trial_count = 0 if initial_points else _RANDOM_TRIAL_COUNT
        self._generator = np.random.default_rng(seed)
        self._structures: dict[frozenset[tuple[str, Choice]], _Structure] = {}
        self._pending: dict[int, _Observation] = {}
        self._ranked: list[_Observation] = []

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        if (pending := self._pending.pop(trial.number, None)) is None:
            return
        if state == TrialState.PRUNED:
            for region in pending.structure.regions.values():
                region.discard_pending(pending.point)
            return
        ms = values[0] if values and state == TrialState.COMPLETE else inf
        self._record_observation(
            pending, ms, trial.user_attrs.get(REGION_MS, ()) if ms < inf else ()
        )

    def _add_observation(
        self, study: Study, point: Point, ms: float | None, region_ms: Sequence[float]
    ) -> None:
        self._record_observation(self._add_pending(point), inf if ms is None else ms, region_ms)

    def _record_observation(
        self, pending: _Observation, ms: float, region_ms: Sequence[float]
    ) -> None:
        for region_index, region in pending.structure.regions.items():
            region.record_time(pending.point, region_ms[region_index] if region_ms else ms)
        insort(
            self._ranked,
            _Observation(ms, pending.point, pending.structure),
            key=lambda observation: observation.ms,
        )

    def _on_proposal(self, trial: FrozenTrial, point: Point) -> None:
        self._pending[trial.number] = self._add_pending(point)

    def _add_pending(self, point: Point) -> _Observation:
        choices = self._space.get_structural_choices(point)
        if (key := frozenset(choices.items())) not in self._structures:
            regions = {
                region_index: RegionOptimizer(knobs, self._generator)
                for region_index, knobs in self._space.get_region_knobs(point).items()
            }
            self._structures[key] = _Structure(
                choices, self._space.get_structural_knobs(point), regions
            )
        structure = self._structures[key]
        for region in structure.regions.values():
            region.add_pending(point)
        return _Observation(inf, point, structure)

    def _generate_proposals(self, study: Study, trial: FrozenTrial) -> Iterator[Point]:
        if len(self._ranked) + len(self._pending) < self._random_trial_count:
            yield from (self._sample_random_point() for _ in range(_MAX_ATTEMPTS))
        if not (parents := self._ranked or list(self._pending.values())):
            return
        if len(parents[0].structure.regions) > 1:
            yield self._combine_region_bests(parents[0])
        exhausted: set[RegionOptimizer] = set()
        for _ in range(_MAX_ATTEMPTS):
            parent = self._select_parent(parents)
            regions = [
                region for region in parent.structure.regions.values() if region not in exhausted
            ]
            options: list[Knob | RegionOptimizer] = [*parent.structure.knobs, *regions]
            if not options:
                continue
            chosen = self._random.choices(options, [option.weight + 1e-9 for option in options])[0]
            if isinstance(chosen, Knob):
                yield self._mutate_structure(parent, chosen)
                continue
            point = self._combine_region_bests(parent)
            for region in regions:
                if region is chosen or self._should_mutate(region, parent):
                    proposal = region.propose_point(point, self._space.find_violation)
                    if proposal is None:
                        exhausted.add(region)
                    point = proposal or point
            yield point

    def _sample_random_point(self) -> Point:
        point = {}
        for knob in self._space.knobs:
            weights = [
                _POWER_OF_TWO_WEIGHT if is_power_of_two(value) else 1 for value in knob.values
            ]
            point[knob.name] = self._random.choices(knob.values, weights)[0]
        return point

    def _select_parent(self, ranked: Sequence[_Observation]) -> _Observation:
        rank = 0
        while self._random.random() < _NEXT_PARENT_PROBABILITY:
            rank += 1
        parent = ranked[min(rank, len(ranked) - 1)]
        return parent if parent.ms < inf else ranked[0]

    def _combine_region_bests(self, parent: _Observation) -> Point:
        """Return the point with each region's best, or the parent's if that point is invalid."""
        point = dict(parent.point)
        for region in parent.structure.regions.values():
            point |= region.get_best_point()
        return parent.point if point == parent.point or self._space.find_violation(point) else point

    def _should_mutate(self, region: RegionOptimizer, parent: _Observation) -> bool:
        return self._random.random() * _ALWAYS_MUTATE_FRACTION * parent.ms < region.best_ms

    def _mutate_structure(self, parent: _Observation, knob: Knob) -> Point:
        probabilities = compute_transition_probabilities(
            knob, knob.values.index(parent.point[knob.name])
        )
        value = self._random.choices(knob.values, probabilities.tolist())[0]
        return self._space.change_structure(self._combine_region_bests(parent), {knob.name: value})
