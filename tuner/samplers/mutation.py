"""Generates candidate configurations by mutating a few knobs of good ones."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from search_spaces.core.sketch import Knob
from tuner.samplers.features import (
    MAX_ENUMERATED_VALUES,
    FloatArray,
    IndexArray,
    is_ordered,
    is_power_of_two,
)

_NEXT_PARENT_PROBABILITY = 0.8
_EXTRA_MUTATION_PROBABILITY = 0.6
_LONG_JUMP_WEIGHT = 0.1


@lru_cache(maxsize=1024)
def compute_transition_probabilities(knob: Knob, value_index: int) -> FloatArray:
    """Return the probability of mutating from `value_index` to each other value of `knob`.

    Nearby sizes and powers of two are more likely.
    """
    distances = np.abs(np.arange(len(knob.values)) - value_index)
    weights = np.ones(len(distances))
    if is_ordered(knob):
        power_of_two_mask = np.array([is_power_of_two(value) for value in knob.values])
        weights = np.maximum(distances, 1.0) ** -2 + _LONG_JUMP_WEIGHT * (0.3 + power_of_two_mask)
    weights[value_index] = 0
    probabilities: FloatArray = weights / weights.sum()
    return probabilities


class Mutator:
    """Mutates configurations, choosing knobs in proportion to their weights."""

    def __init__(self, knobs: Sequence[Knob], random: np.random.Generator) -> None:
        self._knobs, self._random = knobs, random
        weights = np.array([knob.weight for knob in knobs]) + 1e-9
        self._knob_probabilities = weights / weights.sum()

    def sweep_each_knob(self, parent: IndexArray) -> IndexArray:
        """Return the configurations that differ from `parent` in one knob."""
        sweeps = []
        for column, knob in enumerate(self._knobs):
            value_indices = np.arange(
                0, len(knob.values), -(-len(knob.values) // MAX_ENUMERATED_VALUES)
            )
            sweeps.append(np.tile(parent, (len(value_indices), 1)))
            sweeps[-1][:, column] = value_indices
        return np.vstack(sweeps)

    def mutate_ranked(self, ranked: IndexArray, count: int, extra_mutations: int) -> IndexArray:
        """Return `count` mutations of `ranked`, which is sorted best first.

        Each has a random number of mutations, plus `extra_mutations`.
        """
        random = self._random
        parents = (random.geometric(1 - _NEXT_PARENT_PROBABILITY, count) - 1) % len(ranked)
        mutation_counts = random.geometric(1 - _EXTRA_MUTATION_PROBABILITY, count) + extra_mutations
        return self._apply_mutations(ranked[parents], mutation_counts)

    def mutate_one_knob(self, parent: IndexArray, count: int) -> IndexArray:
        """Return `count` copies of `parent`, each with one knob mutated."""
        return self._apply_mutations(np.tile(parent, (count, 1)), np.ones(count, np.intp))

    def _apply_mutations(
        self, value_indices: IndexArray, mutation_counts: IndexArray
    ) -> IndexArray:
        is_mutated = self._random.multinomial(mutation_counts, self._knob_probabilities) > 0
        draws = self._random.random(is_mutated.shape)
        for column, knob in enumerate(self._knobs):
            old_indices = np.where(is_mutated[:, column], value_indices[:, column], -1)
            for value_index in np.unique(old_indices[old_indices >= 0]).tolist():
                thresholds = compute_transition_probabilities(knob, value_index).cumsum()[:-1]
                rows = old_indices == value_index
                value_indices[rows, column] = thresholds.searchsorted(draws[rows, column], "right")
        return value_indices
