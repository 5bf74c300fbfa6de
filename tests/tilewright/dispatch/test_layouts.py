"""Calls with arrays that are not C-contiguous."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import tilewright
from tests.helpers.array_layouts import LAYOUTS
from tests.helpers.compilation import assert_results_match, create_normal_arrays, make_step


def read_corners(grid):
    return grid[0, 1] + grid[-1, 0]


def smooth(grid, source):
    for _ in range(2):
        grid[1:-1] = 0.5 * (grid[:-2] + grid[2:]) + source[1:-1]
    return grid, grid[1:, ::-1], source.sum(axis=0), source @ grid.T


def copy_doubled(source, target):
    target[...] = 2 * source


def test_array_too_large_to_copy_is_read_in_place(local_builds):
    grid = as_strided(np.arange(3e6), (10**6, 10**6), (16, 8), writeable=False)
    compiled = tilewright.jit(read_corners)
    for view in (grid, grid.T, grid[::-1, ::2], grid):
        assert compiled(view) == read_corners(view)


@pytest.mark.parametrize("layout", ["Fortran", "strided", "padded", "reversed"])
@pytest.mark.slow
def test_layout_variant_matches_numpy_at_each_shape(layout):
    compiled = tilewright.jit(smooth, dynamic=True)
    for shape in [(21, 35), (9, 70), (40, 3)]:
        expected_grid, source = create_normal_arrays(shape, shape)
        grid = LAYOUTS[layout](expected_grid)
        actual = compiled(grid, LAYOUTS[layout](source))
        assert_results_match(actual, smooth(expected_grid, source))
        assert actual[0] is grid
        assert np.shares_memory(actual[1], grid)
    assert len(compiled.signatures) == 1


def test_gaps_are_preserved_and_overlaps_are_detected(local_builds):
    compiled, (source,) = tilewright.jit(copy_doubled), create_normal_arrays((6, 20))
    memory = np.zeros((6, 40))
    compiled(source, memory[:, :20])
    assert_results_match(memory, np.hstack([2 * source, 0 * source]))
    # The extents of the two halves overlap, and their elements do not.
    compiled(memory[:, :20], memory[:, 20:])
    assert_results_match(memory, np.hstack([2 * source, 4 * source]))
    with pytest.raises(tilewright.KernelError, match="share memory"):
        compiled(memory[:, :20], memory[:, 10:30])
    with pytest.raises(tilewright.KernelError, match="whose elements share memory"):
        compiled(source, as_strided(memory, (6, 20), (80, 8)))


def test_explicit_recipe_stays_in_use():
    source, target = create_normal_arrays((6, 20), (6, 20))
    recipe = [make_step("unroll", "j", factor=2)]
    compiled = tilewright.build(copy_doubled, source, target, recipe=recipe)
    compiled(np.asfortranarray(source), target)
    assert_results_match(target, 2 * source)
    assert len(compiled.signatures) == 1
