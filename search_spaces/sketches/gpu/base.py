"""The base class of the GPU sketches."""

from abc import ABC

from compiler.target import Target
from search_spaces.core.loop_nests import Nest
from search_spaces.core.sketch import Sketch
from search_spaces.sketches.gpu.launch_nests import LaunchNest


class GpuSketch(Sketch, ABC):
    """A sketch for a `LaunchNest`."""

    def __init__(self, nest: Nest, target: Target) -> None:
        super().__init__(nest, target)
        assert isinstance(nest, LaunchNest) and target.gpu
        self.launch, self.gpu = nest, target.gpu

    def list_thread_counts(self, min_count: int, max_count: int) -> tuple[int, ...]:
        """Return the powers of two in the range that are valid block sizes on this GPU."""
        counts = (1 << shift for shift in range(max_count.bit_length()))
        return tuple(count for count in counts if min_count <= count <= self.gpu.threads)
