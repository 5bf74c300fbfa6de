"""The benchmark kernels at sizes that fill a large GPU."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.search.workloads import KERNEL_DIRECTORY, ShapedCase
from benchmarks.suite.cases import Arguments

_ROWS = (32768, 4096)
_GRID = (8192, 8192)
_LEVELS = (64, 1024, 1024)
_SQUARE = (4096, 4096)


@dataclass(frozen=True)
class DominantDiagonal(ShapedCase):
    """The first argument is symmetric and positive definite."""

    def create_inputs(self) -> Arguments:
        (noise,) = super().create_inputs()
        return ((noise + noise.T) / np.sqrt(2 * len(noise)) + 4 * np.eye(len(noise)),)


@dataclass(frozen=True)
class PositiveIntegers(ShapedCase):
    def create_inputs(self) -> Arguments:
        generator = np.random.default_rng(0)
        return tuple(generator.integers(1, 10_000, shape, self.dtype) for shape in self.shapes)


@dataclass(frozen=True)
class TridiagonalSystems(ShapedCase):
    def create_inputs(self) -> Arguments:
        lower, diagonal, upper, right_side = super().create_inputs()
        return lower, diagonal + 20, upper, right_side


def _get_path(name: str) -> Path:
    return next(KERNEL_DIRECTORY.parent.glob(f"*/{name}.py"))


# These are timed against CuPy and torch.compile.
ARRAY_CASES = [
    ShapedCase.from_name("matmul", "float32", _SQUARE, _SQUARE),
    ShapedCase.from_name("heat2d", "float64", _GRID, _GRID, 0.2, 24),
    ShapedCase.from_name("maxwell2d", "float64", _GRID, (8192, 8191), (8191, 8192), 0.3, 0.3, 12),
    ShapedCase.from_name("wave3d", "float32", *[(400, 400, 400)] * 3, 0.1, 12),
    ShapedCase.from_name("blur_sharpen", "float32", _GRID, (5,), 0.7),
    ShapedCase.from_name("diffusion_limited", "float64", _LEVELS, 0.1, _LEVELS),
    ShapedCase.from_name("softmax", "float32", _ROWS),
    ShapedCase.from_name("layer_norm", "float32", _ROWS, _ROWS[1:], _ROWS[1:]),
    ShapedCase.from_name("column_stats", "float64", _GRID, _GRID),
    ShapedCase.from_name("two_matvecs", "float64", (16384, 8192), (8192,)),
]
# These are timed against Tilewright's code for the same machine's CPU.
LOOP_CASES = [
    DominantDiagonal(_get_path("cholesky"), "shaped", "float64", (_SQUARE,)),
    ShapedCase.from_name("gauss_seidel", "float64", _SQUARE, _SQUARE, 0.1, 16),
    PositiveIntegers(_get_path("shortest_paths"), "shaped", "int32", ((2048, 2048),)),
    TridiagonalSystems(
        _get_path("tridiagonal_columns"), "shaped", "float64", ((512, 512, 96),) * 4
    ),
    ShapedCase(_get_path("time_warping"), "shaped", "float64", ((256,), (16384, 256))),
]
CASES = {case.name: case for case in (*ARRAY_CASES, *LOOP_CASES)}
