"""The base class of the samplers, and the interface that they need of a search space."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from math import gcd, prod
from random import Random
from typing import Any, Protocol

from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler
from optuna.study import Study
from optuna.trial import FrozenTrial, create_trial

from search_spaces.core.sketch import Choice, Knob, Point

_MAX_SCAN_LENGTH = 20_000
_REPAIR_ATTEMPTS = 20


class Space(Protocol):
    """The part of `SearchSpace` that samplers use. A method may build a `Plan`, which is slow."""

    @property
    def knobs(self) -> Sequence[Knob]: ...

    def find_violation(self, point: Point) -> str | None: ...

    def repair_point(self, point: Point, random: Random) -> Point | None: ...

    def get_structural_choices(self, point: Point) -> Point: ...

    def get_structural_knobs(self, point: Point) -> Sequence[Knob]: ...

    def get_region_knobs(self, point: Point) -> Mapping[int, Sequence[Knob]]: ...

    def change_structure(self, point: Point, change: Point) -> Point: ...


class SpaceExhausted(Exception):
    """The sampler has no new point to propose."""


class SpaceSampler(BaseSampler):
    """Never proposes a point twice, nor one that violates a constraint or that `accept` rejects.

    `initial_points` come first, and then the subclass's proposals.
    """

    def __init__(
        self,
        space: Space,
        initial_points: Sequence[Point],
        seed: int,
        accept: Callable[[Point], bool],
    ) -> None:
        self._space, self._random, self._accept = space, Random(seed), accept
        self._initial_points = iter(initial_points)
        self._scan = _enumerate_shuffled(space.knobs, Random(seed))
        self._seen: set[tuple[Choice, ...]] = set()
        self._seen_effective_points: set[frozenset[tuple[str, Choice]]] = set()
        self.distributions: dict[str, BaseDistribution] = {
            knob.name: CategoricalDistribution(knob.values) for knob in space.knobs
        }

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return self.distributions

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        # The scan finds the points that the proposals miss in a nearly exhausted space.
        scanned = (point for _, point in zip(range(_MAX_SCAN_LENGTH), self._scan, strict=False))
        for points in (
            self._initial_points,
            self._generate_proposals(study, trial),
            self._generate_repaired_points(),
            scanned,
        ):
            for point in points:
                if self._try_admit_point(point):
                    self._on_proposal(trial, point)
                    return dict(point)
        raise SpaceExhausted

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        raise KeyError(f"`{param_name}` is not a knob of this space")

    def restore_trial(
        self, study: Study, point: Point, ms: float | None, region_ms: Sequence[float]
    ) -> None:
        """Add a trial from before the job was interrupted, if `point` is in this space."""
        knobs = self._space.knobs
        if len(point) == len(knobs) and all(point.get(knob.name) in knob.values for knob in knobs):
            self._seen.add(tuple(point[knob.name] for knob in knobs))
            self._add_observation(study, point, ms, region_ms)

    def _add_observation(
        self, study: Study, point: Point, ms: float | None, region_ms: Sequence[float]
    ) -> None:
        if ms is not None:
            study.add_trial(
                create_trial(params=dict(point), distributions=self.distributions, value=ms)
            )

    @abstractmethod
    def _generate_proposals(self, study: Study, trial: FrozenTrial) -> Iterator[Point]:
        """Yield a finite number of points, the best first. They may be duplicates or invalid."""

    def _generate_repaired_points(self) -> Iterator[Point]:
        """Yield repaired random points, since few random points satisfy tight constraints."""
        for _ in range(_REPAIR_ATTEMPTS):
            point = {knob.name: self._random.choice(knob.values) for knob in self._space.knobs}
            if valid := self._space.repair_point(point, self._random):
                yield valid

    def _on_proposal(self, trial: FrozenTrial, point: Point) -> None:
        """Called with each point that is proposed."""

    def _try_admit_point(self, point: Point) -> bool:
        """Mark `point` as seen, and return whether it is new and valid. Cheap checks come first."""
        space = self._space
        if (key := tuple(point[knob.name] for knob in space.knobs)) in self._seen:
            return False
        self._seen.add(key)
        if space.find_violation(point):
            return False
        active = {
            knob.name: point[knob.name]
            for knobs in space.get_region_knobs(point).values()
            for knob in knobs
        }
        effective_point = frozenset({**space.get_structural_choices(point), **active}.items())
        if effective_point in self._seen_effective_points:
            return False
        self._seen_effective_points.add(effective_point)
        return self._accept(point)


def _enumerate_shuffled(knobs: Sequence[Knob], random: Random) -> Iterator[Point]:
    """Lazily yield each point once: a stride that is coprime to the size visits every index."""
    size = prod(len(knob.values) for knob in knobs)
    offset, stride = random.randrange(size), random.randrange(size)
    while gcd(stride, size) != 1:
        stride += 1
    for step in range(size):
        index, point = (offset + step * stride) % size, {}
        for knob in knobs:
            index, value_index = divmod(index, len(knob.values))
            point[knob.name] = knob.values[value_index]
        yield point
