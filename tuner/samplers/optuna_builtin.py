"""Optuna's TPE and random samplers, restricted to new, valid points."""

from collections.abc import Callable, Iterator, Sequence

from optuna.samplers import RandomSampler, TPESampler
from optuna.study import Study
from optuna.trial import FrozenTrial

from search_spaces.core.sketch import Point
from tuner.samplers.base import Space, SpaceSampler

# TPE is slow and tends to repeat a point, so random sampling takes over after a few attempts.
_TPE_ATTEMPTS, _RANDOM_ATTEMPTS = 3, 200
# Optuna's seeds have 32 bits.
_SEED_MODULUS = 1 << 32


class RandomSpaceSampler(SpaceSampler):
    """Samples each knob uniformly."""

    def __init__(
        self,
        space: Space,
        initial_points: Sequence[Point],
        seed: int,
        accept: Callable[[Point], bool],
    ) -> None:
        super().__init__(space, initial_points, seed, accept)
        self._random_sampler = RandomSampler(seed % _SEED_MODULUS)

    def _generate_proposals(self, study: Study, trial: FrozenTrial) -> Iterator[Point]:
        for _ in range(_RANDOM_ATTEMPTS):
            yield {
                name: self._random_sampler.sample_independent(study, trial, name, distribution)
                for name, distribution in self.distributions.items()
            }


class TpeSpaceSampler(RandomSpaceSampler):
    """Samples with multivariate TPE, and falls back to random points."""

    def __init__(
        self,
        space: Space,
        initial_points: Sequence[Point],
        seed: int,
        accept: Callable[[Point], bool],
    ) -> None:
        super().__init__(space, initial_points, seed, accept)
        # With the seed of the random draws, TPE's first points would be the same ones.
        self._tpe = TPESampler(
            seed=(seed + 1) % _SEED_MODULUS, multivariate=True, constant_liar=False
        )

    def _generate_proposals(self, study: Study, trial: FrozenTrial) -> Iterator[Point]:
        unpinned = {
            name: distribution
            for name, distribution in self.distributions.items()
            if not distribution.single()
        }
        for _ in range(_TPE_ATTEMPTS):
            # TPE returns nothing during its startup trials.
            if chosen := self._tpe.sample_relative(study, trial, unpinned):
                yield {
                    knob.name: chosen.get(knob.name, knob.values[0]) for knob in self._space.knobs
                }
        yield from super()._generate_proposals(study, trial)
