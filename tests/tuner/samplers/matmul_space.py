"""A search space and a synthetic cost function for the tests of samplers."""

import math

import numpy as np

from compiler.target import ARCHITECTURES, Target
from search_spaces.space import SearchSpace
from tests.helpers.compilation import MATMUL_SOURCE, build_program

TARGET = Target(ARCHITECTURES["avx2"])
MATMUL_PROGRAM = build_program(MATMUL_SOURCE, (np.empty((900, 900)),) * 2)
LARGE_SPACE = SearchSpace(MATMUL_PROGRAM, TARGET)


def compute_cost(point):
    return 1 + sum(
        abs(math.log(point.get(name, 64) / 64)) for name in ("tile_i", "tile_j", "tile_k")
    )
