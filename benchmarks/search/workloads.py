"""The suite's kernels, with random inputs of arbitrary shapes."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.suite.cases import Arguments, Case

KERNEL_DIRECTORY = Path(__file__).parents[1] / "kernels"


@dataclass(frozen=True)
class ShapedCase(Case):
    """A case with explicit input shapes. A tuple in `shapes` is an array; others are scalars."""

    dtype: str
    shapes: Arguments

    @staticmethod
    def from_name(kernel: str, dtype: str, *shapes: object) -> ShapedCase:
        return ShapedCase(KERNEL_DIRECTORY / f"{kernel}.py", "shaped", dtype, shapes)

    def create_inputs(self) -> Arguments:
        normal = partial(np.random.default_rng(0).standard_normal, dtype=self.dtype)
        return tuple(normal(shape) if isinstance(shape, tuple) else shape for shape in self.shapes)
