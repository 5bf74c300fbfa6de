"""Optimises each region of a kernel by its own time, so one trial can vary all regions."""

from collections import Counter
from collections.abc import Callable, Sequence
from heapq import nsmallest
from math import inf
from statistics import median
from typing import TYPE_CHECKING

import numpy as np

from search_spaces.core.sketch import Knob, Point
from tuner.import_lock import SKLEARN_IMPORT_LOCK
from tuner.samplers.features import FeatureEncoder, IndexArray
from tuner.samplers.mutation import Mutator

if TYPE_CHECKING:
    from tuner.samplers.surrogate import Posterior, Surrogate

# For each knob of a region, the index of its value.
type Configuration = tuple[int, ...]

_MIN_SURROGATE_SAMPLES = 4
# The surrogate trains on this many fastest and most recent configurations, which bounds its cost.
_MAX_FASTEST_SAMPLES, _MAX_RECENT_SAMPLES = 60, 60
_CANDIDATE_COUNT, _SHORTLIST_SIZE = 300, 48
_MAX_KNOBS_WITHOUT_DESCENT, _DESCENT_CANDIDATE_COUNT = 5, 12
_WIDENING_ROUNDS = 4
_MAX_PENDING_SAMPLES = 64


class RegionOptimizer:
    """Tracks the configurations tried for one region of one structure, and proposes the next."""

    def __init__(self, knobs: Sequence[Knob], random: np.random.Generator) -> None:
        self._knobs, self._mutator = knobs, Mutator(knobs, random)
        self._random = random
        self.weight = sum(knob.weight for knob in knobs)
        self._times: dict[Configuration, list[float]] = {}
        self._median_ms: dict[Configuration, float] = {}
        self._best: Configuration | None = None
        self._pending: Counter[Configuration] = Counter()
        self._visited: set[Configuration] = set()
        self._surrogate: Surrogate | None = None
        self._posterior: Posterior | None = None
        self._shortlist: list[Configuration] = []

    @property
    def best_ms(self) -> float:
        return inf if self._best is None else self._median_ms[self._best]

    def get_best_point(self) -> Point:
        return {} if self._best is None else self._decode_point(self._best)

    def add_pending(self, point: Point) -> None:
        """Register a trial that is in flight."""
        configuration = self._encode_point(point)
        if (
            self._posterior
            and configuration in self._shortlist
            and not self._pending[configuration]
        ):
            self._posterior.condition_on_pending(self._shortlist.index(configuration))
        self._pending[configuration] += 1
        self._visited.add(configuration)

    def discard_pending(self, point: Point) -> None:
        """Unregister a trial whose time cannot be used."""
        self._pending -= Counter([self._encode_point(point)])

    def record_time(self, point: Point, ms: float) -> None:
        """Record a trial's time, which is infinite for a failure.

        A failure is ignored for a configuration that has also succeeded.
        """
        configuration = self._encode_point(point)
        self._pending -= Counter([configuration])
        times = self._times.setdefault(configuration, [])
        if ms < inf:
            times.append(max(ms, 1e-9))
        self._median_ms[configuration] = median(times or [inf])
        candidates = (
            self._median_ms
            if self._best is None or self._best == configuration
            else (self._best, configuration)
        )
        self._best = min(candidates, key=self._median_ms.__getitem__)
        self._shortlist, self._posterior = [], None

    def propose_point(
        self, point: Point, find_violation: Callable[[Point], object]
    ) -> Point | None:
        """Return `point` with this region's best valid unvisited configuration, or None."""
        for extra_mutations in range(-1 if self._shortlist else 0, _WIDENING_ROUNDS):
            if extra_mutations >= 0:
                self._draw_shortlist(point, extra_mutations)
            order = (
                np.argsort(-self._posterior.compute_acquisition(), kind="stable").tolist()
                if self._posterior
                else range(len(self._shortlist))
            )
            for configuration in map(self._shortlist.__getitem__, order):
                if configuration not in self._visited:
                    self._visited.add(configuration)
                    proposal = {**point, **self._decode_point(configuration)}
                    if not find_violation(proposal):
                        return proposal
        return None

    def _draw_shortlist(self, point: Point, extra_mutations: int) -> None:
        fastest = nsmallest(_MAX_FASTEST_SAMPLES, self._median_ms, key=self._median_ms.__getitem__)
        if len(fastest) < _MIN_SURROGATE_SAMPLES or self.best_ms == inf:
            parents = np.array(fastest[:1] or [self._encode_point(point)])
            samples = self._mutator.mutate_ranked(parents, _SHORTLIST_SIZE, extra_mutations)
            self._shortlist = self._filter_unvisited(samples.tolist())
            return
        with SKLEARN_IMPORT_LOCK:
            from tuner.samplers.surrogate import Surrogate, limit_blas_threads

        surrogate = self._surrogate = self._surrogate or Surrogate(FeatureEncoder(self._knobs))
        by_priority = list(dict.fromkeys([*fastest, *reversed(self._median_ms)]))
        training_set = by_priority[: _MAX_FASTEST_SAMPLES + _MAX_RECENT_SAMPLES]
        value_indices = np.array(training_set)
        ms = np.array([self._median_ms[configuration] for configuration in training_set])
        with limit_blas_threads():
            scores = surrogate.fit(value_indices, ms, len(self._median_ms))
            ranked = value_indices[np.argsort(-scores, kind="stable")]
            candidates = self._filter_unvisited(
                self._generate_candidates(ranked, extra_mutations).tolist()
            )
            self._shortlist, self._posterior = [], None
            if candidates:
                order = np.argsort(
                    -surrogate.compute_acquisition(np.array(candidates)), kind="stable"
                )
                pending = list(self._pending)[-_MAX_PENDING_SAMPLES:]
                self._shortlist = [
                    *pending,
                    *(candidates[index] for index in order[:_SHORTLIST_SIZE]),
                ]
                self._posterior = surrogate.compute_posterior(np.array(self._shortlist))
                for index in range(len(pending)):
                    self._posterior.condition_on_pending(index)

    def _generate_candidates(self, ranked: IndexArray, extra_mutations: int) -> IndexArray:
        """Return mutations of `ranked`. With more knobs, more rounds vary only the best."""
        mutator = self._mutator
        sweep_probability = _MAX_KNOBS_WITHOUT_DESCENT / len(self._knobs)
        if not extra_mutations and self._random.random() > sweep_probability:
            return mutator.mutate_one_knob(ranked[0], _DESCENT_CANDIDATE_COUNT)
        lines = mutator.sweep_each_knob(ranked[0])
        return np.vstack([lines, mutator.mutate_ranked(ranked, _CANDIDATE_COUNT, extra_mutations)])

    def _filter_unvisited(self, samples: Sequence[Sequence[int]]) -> list[Configuration]:
        return [
            configuration
            for configuration in dict.fromkeys(map(tuple, samples))
            if configuration not in self._visited
        ]

    def _encode_point(self, point: Point) -> Configuration:
        return tuple(knob.values.index(point[knob.name]) for knob in self._knobs)

    def _decode_point(self, configuration: Configuration) -> Point:
        return {
            knob.name: knob.values[index]
            for knob, index in zip(self._knobs, configuration, strict=True)
        }
