"""Tests of the program steps: their effects and their legality checks."""

import numpy as np
import pytest

from benchmarks.kernels import heat2d, pairwise_distances, softmax, two_matvecs
from compiler.errors import RecipeError
from compiler.pipeline import emit_kernel
from compiler.scheduling.recipe import serialize_recipe
from search_spaces.space import SearchSpace
from tests.helpers.compilation import (
    HOST_TARGET,
    SMALL_CACHE_TARGET,
    build_program,
    check_initial_point,
    check_kernel,
    create_normal_arrays,
    emit_module,
    make_step,
)

SQUARE = "def f(a, b):\n t = a + b\n return t * t"
BLUR = "def f(a):\n t = a[:, 1:] + a[:, :-1]\n return t[2:] - t[:-2]"
HEAT_ARGS = (*create_normal_arrays((131, 21), (131, 21)), 0.2, 14)


def get_scratch_bytes(kernel, args, recipe):
    return emit_module(kernel, args, recipe).manifest.scratch_bytes


def test_fuse_contracts_temporary_to_row_then_scalar():
    args, fuse_rows = (
        create_normal_arrays((9, 1000), (9, 1000)),
        make_step("fuse", loops=["i", "i_2"]),
    )
    recipes = [[], [fuse_rows], [fuse_rows, make_step("fuse", loops=["j", "j_2"])]]
    assert [get_scratch_bytes(SQUARE, args, recipe) for recipe in recipes] == [72_000, 8000, 0]
    check_kernel(
        SQUARE,
        args,
        [*recipes[-1], make_step("parallel", "i"), make_step("vectorize", "j", length=4)],
    )


@pytest.mark.parametrize("size", [1, 4, 7])
def test_fuse_recomputes_halo_per_tile(size):
    args = create_normal_arrays((30, 1001))
    recipe = [
        make_step("fuse", loops=["i", "i_2"], size=size),
        make_step("parallel", "i_tile", threads=2),
    ]
    check_kernel(BLUR, args, recipe)
    assert get_scratch_bytes(BLUR, args, recipe) == 2 * 8000 * (size + 2)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("b[1:] = a[1:] * 2\n a[1:] = b[:-1]", "in different iterations"),
        ("b[1:] = a[:-1] * 2\n a[1:] = a[1:] + b[1:]", "in different iterations"),
        ("t = a[2:] + a[:-2]\n a[2:-1] = t[1:] * t[:-1]", "in different iterations"),
        ("t = a * 2\n b[:] = t[::-1] * t", "other iterations"),
        ("t = a * 2\n t[3] = 0\n b[:] = t * t", "between the nests"),
    ],
)
def test_fuse_rejects_dependence_violation(body, reason):
    with pytest.raises(RecipeError, match=reason):
        emit_module(
            f"def f(a, b):\n {body}",
            create_normal_arrays(99, 99),
            [make_step("fuse", loops=["i", "i_2"])],
        )


@pytest.mark.parametrize(("steps", "size", "parts"), [(1, 1, 1), (3, 2, 2), (4, 5, 2), (2, 1, 3)])
def test_tile_time_parts_are_parallel_and_preserve_result(steps, size, parts):
    tile_time = make_step("tile_time", "t", rows=["i", "i_2"], steps=steps, size=size, parts=parts)
    parallel_steps = [make_step("parallel", loop, threads=2) for loop in ("t_part", "t_part_edge")]
    check_kernel(heat2d.kernel, HEAT_ARGS, [tile_time, *parallel_steps])


def test_tile_time_rejects_narrow_parts_and_long_dependences():
    with pytest.raises(RecipeError, match="too narrow"):
        emit_module(
            heat2d.kernel,
            HEAT_ARGS,
            [make_step("tile_time", "t", rows=["i", "i_2"], steps=7, parts=4)],
        )
    reversing_kernel = "def f(a, b):\n for t in range(4):\n  b[:] = a[::-1]\n  a[:] = b + 1"
    with pytest.raises(RecipeError, match="too far away"):
        emit_module(
            reversing_kernel,
            create_normal_arrays(99, 99),
            [make_step("tile_time", "t", rows=["i", "i_2"], steps=2)],
        )


def test_split_reduction_parallelizes_histogram():
    kernel = "def f(index, w, bins):\n for i in range(len(w)): bins[index[i]] += w[i]"
    args = (np.arange(1001) % 7, *create_normal_arrays(1001, 7))
    with pytest.raises(RecipeError):
        emit_module(kernel, args, [make_step("parallel", "i")])
    check_kernel(
        kernel, args, [make_step("split_reduction", "i", parts=3), make_step("parallel", "i_part")]
    )


def test_split_reduction_rejects_prefix_sum():
    kernel = "def f(a):\n s = 0.0\n for i in range(9):\n  s += a[i]\n  a[i] = s"
    with pytest.raises(RecipeError, match="more than a reduction"):
        emit_module(kernel, create_normal_arrays(9), [make_step("split_reduction", "i", parts=2)])


@pytest.mark.parametrize(
    ("kernel", "shapes"),
    [
        (softmax.kernel, [(9000, 2700)]),
        (pairwise_distances.kernel, [(2700, 6), (3100, 6)]),
        (two_matvecs.kernel, [(7900, 6100), (6100,)]),
    ],
)
def test_default_schedule_has_no_large_temporary(kernel, shapes):
    program = build_program(kernel, [np.broadcast_to(0.0, shape) for shape in shapes])
    space = SearchSpace(program, HOST_TARGET)
    assert (
        emit_kernel(
            program, space.build_recipe(space.initial_points[0]), HOST_TARGET
        ).manifest.scratch_bytes
        < HOST_TARGET.threads * 4e6
    )


def test_zero_steps_knob_disables_time_tiling():
    space = SearchSpace(build_program(heat2d.kernel, HEAT_ARGS), SMALL_CACHE_TARGET)
    step_name_sets = [
        {entry["step"] for entry in serialize_recipe(space.build_recipe({"steps_t": steps}))}
        for steps in (0, 2)
    ]
    assert ["tile_time" in step_names for step_names in step_name_sets] == [False, True]


def test_in_place_broadcast_copies_only_aliased_slices():
    kernel, args = (
        "def f(a):\n a[:] = np.minimum(a, a[:, 3, None] + a[3])",
        create_normal_arrays((700, 700)),
    )
    check_kernel(kernel, args)
    assert get_scratch_bytes(kernel, args, []) < 3 * 700 * 8


def test_reduction_forwarding_preserves_sum_with_other_readers():
    kernel = """
    def f(a, o):
        c = np.zeros(9)
        t = np.zeros(9)
        for k in range(4):
            t += a[k]
            t += a[3 - k]
        c += t
        o[:] = c
        return c * 2
    """
    check_kernel(kernel, create_normal_arrays((4, 9), 9))


def test_split_reduction_does_not_hoist_unsafe_predicate():
    kernel = """
    def f(a, index, s):
        for k in range(9):
            for i in range(9):
                if i > k:
                    if a[index[k]] > 0:
                        s[k] += a[i]
    """
    args = (*create_normal_arrays(9), np.array([0] * 8 + [99]), *create_normal_arrays(9))
    check_kernel(kernel, args, [make_step("split_reduction", "i", parts=3)])


def test_inline_recomputes_temporary_at_each_read():
    args, recipe = create_normal_arrays((30, 1001)), [make_step("inline", array="t")]
    check_kernel(BLUR, args, recipe)
    assert get_scratch_bytes(BLUR, args, recipe) == 0


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("t = a[1:] * 2\n a[:-1] = t * t", "changes before the last read"),
        ("t = a * 2\n t[3] = 0\n a[:] = t * t", "single definition"),
    ],
)
def test_inline_rejects_illegal_array(body, reason):
    with pytest.raises(RecipeError, match=reason):
        emit_module(
            f"def f(a):\n {body}", create_normal_arrays(99), [make_step("inline", array="t")]
        )


IN_PLACE_TIME_STEPS = [
    "u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])",
    "old = u.copy()\n  u[1:-1] += 0.1 * (old[:-2] - old[2:])\n  u[0] = u[1]\n  u[:, -1] = t",
    "a = u[:-2] - u[2:]\n  b = v[:-2] + v[2:]\n  u[1:-1] += 0.1 * b\n  v[1:-1] *= 0.1 * a",
]


@pytest.mark.parametrize("count", [8, 11])
@pytest.mark.parametrize("body", IN_PLACE_TIME_STEPS)
@pytest.mark.slow
def test_in_place_time_loop_is_alternated_inlined_and_tiled(body, count):
    kernel, args = (
        f"def f(u, v):\n for t in range({count}):\n  {body}",
        create_normal_arrays(*[(131, 21)] * 2),
    )
    step_names = {entry["step"] for entry in check_initial_point(kernel, args, SMALL_CACHE_TARGET)}
    assert {"alternate", "inline", "tile_time"} <= step_names


def test_alternate_rejects_nest_with_flow_dependence():
    kernel = "def f(u):\n for t in range(4):\n  for i in range(1, 99):\n   u[i] += u[i - 1]"
    with pytest.raises(RecipeError, match="overwrites a rectangular region"):
        emit_module(kernel, create_normal_arrays(99), [make_step("alternate", "t", arrays=["u"])])


SHIFT_LEVELS = "a[:] = b\n  b[:] = c"
ROTATED_TIME_STEPS = [
    f"c[1:-1, 2:] = b[2:, 1:-1] - a[1:-1, 2:] / t + a[0, 0]\n  {SHIFT_LEVELS}",
    # The border of each level changes.
    "b[0, t] += 1\n  d = b[1:] - a[:-1]\n  c[1:] = d * d[::-1] / 9\n  c[0] += a[0]\n  "
    + SHIFT_LEVELS,
    "c[1:] = b[:-1] + a[1:]\n  b[:] = c",
]


@pytest.mark.parametrize(
    ("body", "stop"),
    [
        pytest.param(body, stop, marks=[pytest.mark.slow] * (stop != 9))
        for body in ROTATED_TIME_STEPS
        for stop in (4, 8, 9)
    ],
)
def test_rotate_preserves_every_time_level(body, stop):
    kernel = f"def f(a, b, c):\n for t in range(1, {stop}):\n  {body}"
    check_kernel(kernel, create_normal_arrays(*[(7, 11)] * 3), [make_step("rotate", "t")])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("c[1:] = a[1:] + b[:-1]\n  a[:] = b\n  b[1:] = c[1:]", "copy of a whole array"),
        (f"c[1:] = c[1:] * a[1:] + b[:-1]\n  {SHIFT_LEVELS}", "before any other access"),
        (f"c[1:] += a[1:] + b[:-1]\n  {SHIFT_LEVELS}", "before any other access"),
        (f"a[0] = c[5]\n  c[1:] = a[1:] + b[:-1]\n  {SHIFT_LEVELS}", "before any other access"),
        (f"c[1:] = a[1:] + b[int(a[0])]\n  {SHIFT_LEVELS}", "can raise an error"),
    ],
)
def test_rotate_rejects_loop_that_needs_its_copies(body, message):
    kernel = f"def f(a, b, c):\n for t in range(6):\n  {body}"
    with pytest.raises(RecipeError, match=message):
        emit_module(kernel, create_normal_arrays(9, 9, 9), [make_step("rotate", "t")])


def test_tile_time_supports_single_row_nests_and_temporaries():
    kernel = """
    def f(u, pulse, probe):
        for t in range(9):
            u[40, 3] += pulse[t]
            flux = u[1:] - u[:-1]
            u[1:-1] += 0.2 * (flux[1:] - flux[:-1])
            probe[t] = u[66]
    """
    steps = check_initial_point(
        kernel, create_normal_arrays((131, 21), 9, (9, 21)), SMALL_CACHE_TARGET
    )
    assert "tile_time" in {entry["step"] for entry in steps}


@pytest.mark.parametrize("mode", ["constant", "edge", "wrap", "reflect"])
def test_pad_and_roll_need_no_scratch_memory(mode):
    kernel = f"""
    def f(a):
        p = np.pad(a, 1, mode="{mode}")
        return p[:-2, 1:-1] + p[2:, 2:] * p[1:-1, :-2] - np.roll(a, 3, 1)
    """
    args = create_normal_arrays((150, 170))
    assert get_scratch_bytes(kernel, args, check_initial_point(kernel, args)) == 0


def test_inline_preserves_exact_cancellation_of_products():
    kernel, args = (
        "def f(a, b):\n t = a * b\n return np.sqrt(t[1:] - t[:-1])",
        [np.full(9, 0.1)] * 2,
    )
    check_kernel(kernel, args, [make_step("inline", array="t")])
