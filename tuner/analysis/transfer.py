"""Transfers the best points of similar kernels to a kernel's search space."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from search_spaces.core.knob_translation import translate_overrides
from search_spaces.core.sketch import Choice, Point
from tuner.analysis.structural_key import StructuralKey

if TYPE_CHECKING:
    from search_spaces.space import SearchSpace


@dataclass(frozen=True)
class SimilarKernel:
    """A tuned kernel of the same structure.

    `knob_overrides` are relative to its own default point. Its reference took about `baseline_ms`.
    """

    job: str
    names: list[str]
    knob_overrides: Mapping[str, Choice]
    is_same_target: bool
    distance: float
    baseline_ms: float | None


def transfer_points(
    structural_key: StructuralKey, space: SearchSpace, similar_kernels: Sequence[SimilarKernel]
) -> Iterator[tuple[Point, SimilarKernel]]:
    """Yield each similar kernel's best point, adapted to `space`, with that kernel.

    Thread counts are not transferred from another target.
    """
    thread_knobs = {knob.name for knob in space.knobs if knob.kind == "threads"}
    for similar in similar_kernels:
        knob_overrides = translate_overrides(
            similar.knob_overrides, similar.names, structural_key.names, space.knobs
        )
        if not similar.is_same_target:
            knob_overrides = {
                name: value for name, value in knob_overrides.items() if name not in thread_knobs
            }
        if (point := space.apply_knob_overrides(knob_overrides)) is not None:
            yield point, similar
