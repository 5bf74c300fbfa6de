"""Overlapped tiles in time, and wavefronts of tiles, on the emulated GPU."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compiler.errors import RecipeError
from tests.cuda.emulation import A100, SMALL_GPU
from tests.helpers.compilation import create_normal_arrays, emit_module, make_step
from tests.helpers.cuda_kernels import build_default_recipe, check_emulated

pytestmark = pytest.mark.cuda_emulation

JACOBI = """
def smooth(u, v):
    for t in range(7):
        v[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4
        u[1:-1, 1:-1] = (v[:-2, 1:-1] + v[2:, 1:-1] + v[1:-1, :-2] + v[1:-1, 2:]) / 4
"""
BOUNDARY_CONDITIONS = """
def advect(u, source):
    for t in range(2, 11):
        flux = u[1:, :] - u[:-1, :]
        u[1:-1, 1:] += 0.1 * (flux[1:, 1:] - flux[:-1, :-1]) + source[1:-1, 1:] / t
        u[0, :] = u[1, :]
        u[:, 0] = 1.0
        u[5, 7] += 0.5
"""
STAGGERED_GRID = """
def propagate(e, hx, hy):
    for t in range(5):
        hx -= 0.3 * (e[:, 1:] - e[:, :-1])
        hy += 0.3 * (e[1:, :] - e[:-1, :])
        e[1:-1, 1:-1] += 0.3 * (hy[1:, 1:-1] - hy[:-1, 1:-1] - hx[1:-1, 1:] + hx[1:-1, :-1])
"""
NESTED = """
def relax(p, b):
    for outer in range(2):
        b *= 0.5
        for t in range(6):
            previous = p.copy()
            p[1:-1, 1:-1] = (previous[2:, 1:-1] + previous[1:-1, :-2]) / 2 - b[1:-1, 1:-1]
"""
LEAPFROG = """
def propagate(a, b, c):
    for t in range(7):
        c[1:-1, 1:-1] = (b[:-2, 1:-1] + b[1:-1, :-2] + b[1:-1, 2:]) / 2 - a[1:-1, 1:-1]
        a[:] = b
        b[:] = c
"""
GAUSS_SEIDEL = """
def sweep(u):
    for t in range(3):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                u[i, j] = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i{}, j + 1]) / 4
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "shapes"),
    [
        (JACOBI, [(70, 131)] * 2),
        (BOUNDARY_CONDITIONS, [(40, 75)] * 2),
        (STAGGERED_GRID, [(50, 70), (50, 69), (49, 70)]),
        (NESTED, [(37, 70)] * 2),
    ],
    ids=["jacobi", "boundary_conditions", "staggered_grid", "nested"],
)
def test_overlapped_tiles_give_numpy_result_without_races(kernel, shapes):
    arguments = create_normal_arrays(*shapes)
    recipe = build_default_recipe(kernel, arguments, steps_t=3 if kernel is STAGGERED_GRID else 2)
    assert any(entry["step"] == "overlap_time" for entry in recipe)
    for sanitizer in ("thread", "address"):
        check_emulated(kernel, arguments, recipe, sanitizer)


@pytest.mark.slow
@settings(max_examples=20)
@given(
    st.lists(st.integers(0, 4), min_size=6, max_size=6),
    st.integers(1, 9),
    st.integers(1, 3),
    st.integers(30, 70),
)
def test_overlapped_tiles_cover_any_offsets(offsets, iteration_count, step_count, length):
    slices = [f"{offset}:{length - 4 + offset}" for offset in offsets]
    kernel = (
        f"def update(u, v):\n    for t in range({iteration_count + 1}):\n"
        "        v[{}] += u[{}] - 0.5 * u[{}]\n        u[{}] = 0.3 * v[{}] + 0.2 * v[{}]\n"
    ).format(*slices)
    recipe = [make_step("overlap_time", "t", steps=step_count, sizes=[16 * step_count + 5])]
    check_emulated(kernel, create_normal_arrays(length, length), recipe)


@pytest.mark.slow
@pytest.mark.parametrize("step_count", [0, 1])
def test_rotated_time_levels_give_numpy_result_without_races(step_count):
    arguments = create_normal_arrays(*[(40, 72)] * 3)
    recipe = build_default_recipe(LEAPFROG, arguments, steps_t=step_count)
    assert recipe[0] == make_step("rotate", "t")
    assert (recipe[1]["step"] == "overlap_time") == bool(step_count)
    check_emulated(LEAPFROG, arguments, recipe, "thread")


def test_default_schedule_of_large_stencil_uses_dynamic_shared_memory():
    arguments = [np.empty((2000, 2000))] * 2
    recipe = build_default_recipe(JACOBI, arguments, A100)
    assert recipe[0] == make_step("overlap_time", "t", steps=4, sizes=[64, 64])
    source = emit_module(JACOBI, arguments, recipe, A100).source
    assert source.count("TRY(cuLaunchKernel") == 2
    assert "TRY(cuKernelSetAttribute" in source


@pytest.mark.parametrize("statement", ["u[0] = u[1]", "u[1500] += 1"])
def test_time_tiles_need_scratch_memory_in_proportion_to_the_array(statement):
    kernel = (
        "def diffuse(u):\n    for t in range(500):\n"
        f"        u[1:-1] += 0.1 * (u[2:] + u[:-2] - 2 * u[1:-1])\n        {statement}\n"
    )
    recipe = build_default_recipe(kernel, [values := np.empty(10**7)], A100)
    assert any(entry["step"] == "overlap_time" for entry in recipe)
    manifest = emit_module(kernel, [values], recipe, A100).manifest
    assert manifest.device_scratch_bytes < 2.1 * values.nbytes


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("u[0] = u[-2]", "is not within 16 elements"),
        ("u[:] = v[indices]", "can raise an error"),
        ("for i in range(1, 99): u[i] += u[i - 1]", "independent outermost loops"),
        ("u[1:-1] = v[:-2] + v[2:]", r"the halo of 8 steps has the widths \[30\]"),
    ],
)
def test_overlap_time_rejects_unsupported_time_loops(statement, message):
    kernel = (
        "def update(u, v, indices):\n    for t in range(20):\n"
        f"        v[1:-1] = u[:-2] + u[2:]\n        {statement}\n"
    )
    recipe = [make_step("overlap_time", "t", steps=8, sizes=[24])]
    with pytest.raises(RecipeError, match=message):
        emit_module(kernel, (*create_normal_arrays(100, 100), np.arange(100)), recipe, SMALL_GPU)


@pytest.mark.slow
@pytest.mark.parametrize("row_offset", ["", " - 1"], ids=["axes", "diagonal"])
def test_wavefront_overlaps_sweeps_without_races(row_offset):
    kernel, arguments = GAUSS_SEIDEL.format(row_offset), create_normal_arrays((260, 270))
    recipe = build_default_recipe(kernel, arguments)
    assert make_step("bind", loops=["t", "i_warp"], to="warps") in recipe
    check_emulated(kernel, arguments, recipe, "thread")
