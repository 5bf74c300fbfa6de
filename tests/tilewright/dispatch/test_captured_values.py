"""A call uses the current values of globals, closure variables, module attributes and helpers."""

import copy
import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

import numpy as np
import pytest

import tilewright
from compiler.errors import KernelError
from tests.helpers.compilation import assert_results_match

VALUES = np.array([-1.5, 0.5, 2.0, 3.0])

PROGRAM = """
    SCALE, COEFFICIENTS, MODE, LIMIT = 2.0, [1.0, (2.0, [3.0])], "add", None
    TABLE = tuple(range(200))

    def shift(values, offset=1.0, *, weights=[1.0]):
        return values + offset * weights[0] * SCALE

    def negate(values, offset=1.0, *, weights=[1.0]):
        return -values

    def create_scaler(factor):
        def set_factor(value):
            nonlocal factor
            factor = value

        return (lambda values: values * factor), set_factor

    scale, set_factor = create_scaler(3.0)

    @tilewright.jit
    def kernel(values, gain=1.0):
        result = scale(shift(abs(values))) * gain + package.config.BIAS + TABLE[7]
        result = result + sum(COEFFICIENTS[1][1]) if MODE == "add" else result
        return result if LIMIT is None else np.minimum(result, LIMIT)
"""
CHANGES = [
    "SCALE = 5.0",
    "SCALE = 5",
    "set_factor(4.0)",
    "scale, _ = create_scaler(7.0)",
    "package.config.BIAS = 0.75",
    "package.config = type(np)('other'); package.config.BIAS = 9.0",
    "COEFFICIENTS[1][1][0] = 8.0",
    "COEFFICIENTS[1][1].append(8.0)",
    "MODE = 'skip'",
    "LIMIT = 20.0",
    "TABLE = tuple(range(1, 201))",
    "shift = negate",
    "shift.__code__ = negate.__code__",
    "shift.__defaults__ = (4.0,)",
    "shift.__kwdefaults__['weights'] = [6.0]",
    "shift.__kwdefaults__['weights'][0] = 6.0",
    "kernel.py_func.__defaults__ = (2.0,)",
    "kernel.py_func.__code__ = shift.__code__; kernel.py_func.__kwdefaults__ = {'weights': (2,)}",
    "abs = negate",
]


def assert_matches_python(jitted, *args):
    assert_results_match(jitted(*args), jitted.py_func(*args))


@pytest.mark.parametrize("change", CHANGES)
def test_next_call_uses_changed_capture(change, import_source, local_builds):
    module = import_source(PROGRAM)
    module.package = ModuleType("package")
    module.package.config = ModuleType("package.config")
    module.package.config.BIAS = 0.25
    original_result = module.kernel(VALUES)
    exec(change, vars(module))
    assert not np.allclose(module.kernel.py_func(VALUES), original_result)
    for _ in range(2):
        assert_matches_python(module.kernel, VALUES)
    assert len(local_builds) == 2


def test_deleted_global_raises_kernel_error(import_source, local_builds):
    module = import_source("SCALE = 2.0\ndef kernel(values):\n    return values * SCALE")
    assert_matches_python(jitted := tilewright.jit(module.kernel), VALUES)
    del module.SCALE
    with pytest.raises(KernelError, match="`SCALE` is not defined"):
        jitted(VALUES)


@pytest.mark.parametrize(
    "sequence",
    [
        [0.5, 0.25, 0.0, -0.0, np.inf, 0.5],
        [1, 2, 3, -4, 1],
        [True, False, True],
        pytest.param(list(np.float32([0.0, -0.0, 0.1, 7])), marks=pytest.mark.slow),
        pytest.param([1j, 2 + 1j, -3j], marks=pytest.mark.slow),
    ],
)
def test_changing_scalar_causes_one_rebuild(sequence, local_builds):
    @tilewright.jit
    def multiply(values):
        return values * factor

    for factor in sequence:
        assert multiply(VALUES).tobytes() == (VALUES * factor).tobytes()
    assert len(local_builds) == 2


def test_changing_list_items_and_closures_cause_one_rebuild(local_builds):
    coefficients = [0.0] * 5

    def create_helper(time):
        return lambda values: values + time

    @tilewright.jit
    def kernel(values):
        return helper(values) * sum(coefficients)

    for step in range(10):
        helper, coefficients[step % 5] = create_helper(step / 4), step + 0.5
        assert_matches_python(kernel, VALUES)
    assert len(local_builds) == 2


def test_structural_values_are_built_once_each(local_builds):
    @tilewright.jit
    def kernel(values):
        if is_summed:
            return values[:length].sum() * time
        return np.arange(0, 1, spacing) * time

    settings = [(False, 2, 0.5), (False, 2, 0.25), (True, 2, 0.25), (True, 3, 0.25)]
    for step, (is_summed, length, spacing) in enumerate(settings * 3):  # noqa: B007
        time = step + 0.5
        assert_matches_python(kernel, VALUES)
    # The first build has `time` compiled in, so its setting is built a second time.
    assert len(local_builds) == len(settings) + 1


def test_branch_condition_bool_is_compile_time_constant(local_builds):
    @tilewright.jit
    def kernel(values):
        return len(values) if is_counted else values[0]

    for is_counted in (True, False, True):  # noqa: B007
        assert_matches_python(kernel, VALUES)


def test_integer_outside_int64_is_compile_time_constant(local_builds):
    @tilewright.jit
    def kernel(values):
        return values * (seed % 7)

    for seed in (1, 2, 2**70, 3):  # noqa: B007
        assert_matches_python(kernel, VALUES)
    assert len(local_builds) == 3


def test_arrays_of_any_size_and_layout_are_read_by_reference(local_builds):
    table = np.zeros((300, 400))

    def get_row():
        return table[-1]

    @tilewright.jit
    def kernel(values):
        return values + table[0, 1:5] + get_row()[:4]

    assert_matches_python(kernel, VALUES)
    table += 1
    assert_matches_python(kernel, VALUES)
    first_table = weakref.ref(table)
    contents = np.arange(120_000.0).reshape(table.shape)
    for table in (contents, np.asfortranarray(-contents), contents.astype(">f8")):  # noqa: B007
        assert_matches_python(kernel, VALUES)
    assert first_table() is None
    # The second build is for Fortran order.
    assert [request["kernel"]["captures"] for request in local_builds] == 2 * [
        {"table": {"type": "float64[300, 400]"}}
    ]
    table = np.ones((2, 5), np.int32)
    assert_matches_python(kernel, VALUES)


def test_captured_array_overlapping_written_argument_is_rejected(local_builds):
    state = np.arange(6.0)

    @tilewright.jit
    def accumulate(output):
        output += state[:4]

    accumulate(output := np.ones(4))
    assert output.tolist() == [1, 2, 3, 4]
    with pytest.raises(tilewright.KernelError, match="`output` and `state` share memory"):
        accumulate(state[2:])
    assert state.tolist() == list(range(6))


def test_captured_array_is_read_only(local_builds):
    state = np.zeros(4)

    @tilewright.jit
    def store(values):
        state[:] = values

    with pytest.raises(KernelError, match="cannot be changed"):
        store(VALUES)


def test_unread_captured_array_is_guarded_by_shape(local_builds):
    grid = np.zeros(4)

    @tilewright.jit
    def fill(output=grid):
        output[:] = len(grid)

    fill()
    assert grid.tolist() == [4] * 4
    output = grid
    for grid in (np.zeros(7), np.ones(4)):
        fill(output)
        assert output[0] == len(grid)
    assert len(local_builds) == 2


def test_cached_variants_dispatch_without_python_frames(local_builds):
    @tilewright.jit
    def kernel(values):
        return values[:length] * factor

    cases = [(np.ones(size), count) for size in (3, 4) for count in (1, 2)]
    for step, (values, length) in enumerate(cases * 3):  # noqa: B007
        factor = step / 2
        assert_matches_python(kernel, values)
    python_calls, results = [], []
    sys.setprofile(lambda frame, event, _: event == "call" and python_calls.append(frame.f_code))
    try:
        for values, length in cases:
            factor += 1
            results.append((kernel(values), values[:length] * factor))
    finally:
        sys.setprofile(None)
    assert python_calls == []
    for actual, expected in results:
        assert_results_match(actual, expected)


def test_calls_leak_no_references_and_copies_track_captures(local_builds):
    weights = np.ones(4)

    def kernel(values):
        return values + weights

    jitted = tilewright.jit(kernel)
    jitted(VALUES)
    reference_count = sys.getrefcount(weights)
    for values in (VALUES, VALUES[::-1]) * 5:
        jitted(values)
    assert sys.getrefcount(weights) == reference_count
    duplicate, weights = copy.deepcopy(jitted), np.full(4, 2.0)
    assert_matches_python(duplicate, VALUES)
    jitted_reference = weakref.ref(jitted)
    gc.disable()
    try:
        del jitted, duplicate
        assert jitted_reference() is None
    finally:
        gc.enable()


@pytest.mark.slow
def test_concurrent_capture_changes_give_consistent_results(local_builds):
    factor = 1.0
    scale = lambda values: values * factor  # noqa: E731

    @tilewright.jit
    def kernel(values):
        return scale(values)

    def change_and_call(step):
        nonlocal factor, scale
        factor = step % 3 + 1.0
        scale = lambda values: values * factor  # noqa: E731
        return {kernel(np.ones(3 + step % 2))[0] for _ in range(20)}

    with ThreadPoolExecutor(4) as pool:
        assert set().union(*pool.map(change_and_call, range(200))) == {1.0, 2.0, 3.0}
