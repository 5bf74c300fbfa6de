"""Arguments and results of a call: scalars, literals, dtypes, views, exceptions and `jit`."""

import pickle
import threading

import numpy as np
import pytest

import tilewright
from compiler.ir.dtypes import COMPUTE_DTYPES
from tests.helpers.array_layouts import LAYOUTS
from tests.helpers.compilation import assert_results_match, create_normal_arrays


@tilewright.jit
def views(a):
    a[0] += 1
    fresh = a * 2
    return a, a.T, a[::-2, 1:5], a[1, None], fresh, fresh[1]


@tilewright.jit
def reshapes(a):
    return a.reshape(-1), a.reshape(2, 2, 3, 2), a.reshape(3, 8)[::-1]


@tilewright.jit()
def scatter(out, at, limit=100):
    for n in range(len(at)):
        assert n < limit, "too many"
        out[at[n]] = 1


def each_dtype(a, b, c, d, e, f, g, h, i, j, k, m, n):
    return (a[1], b[1], c[1], d[1], e[1], f[1], g[1], h[1], i[1], j[1], k[1], m[1], n[1]), ~i


def scalars(a, n, x, z, single, pair):
    return a + n, n + 1, x * 2, z * z, n > 0, single * 2, pair * 2


def literals(a, weights=(1,), mode=None):
    scaled = a * weights[0]
    return -scaled if mode == "negate" else scaled


def test_call_round_trips_every_dtype():
    arrays = [np.arange(-2, 1).astype(dtype) for dtype in COMPUTE_DTYPES]
    compiled = tilewright.best(each_dtype, *arrays)
    assert_results_match(compiled(*arrays), each_dtype(*arrays))
    arrays[4], arrays[8] = arrays[4].astype(np.longlong), arrays[8].astype(">u8")
    (actual, inverted), (expected, _) = compiled(*arrays), each_dtype(*arrays)
    assert (actual, inverted.tolist()) == (expected, [1, 0, 2**64 - 1])


def test_scalars_are_runtime_parameters_and_keep_their_types():
    a, other_scalars = np.arange(3), (0.5, 1 - 2j, np.float32(0.1), np.complex64(3 + 1j))
    compiled = tilewright.best(scalars, a, 1, 0.0, 0j, np.float32(0), np.complex64(0))
    assert_results_match(compiled(a, -7, *other_scalars), scalars(a, -7, *other_scalars))
    assert compiled(a, 2**62 - 2, *other_scalars)[1] == 2**62 - 1
    for out_of_range in (2**62, -(2**62), 2**70):
        with pytest.raises(OverflowError, match="`n` is out of range"):
            compiled(a, out_of_range, *other_scalars)


def test_literals_match_by_type_as_well_as_value():
    a = np.arange(1, 4)
    compiled = tilewright.best(literals, a)
    for options in [{}, {"weights": (1.0,)}, {"weights": (np.inf,), "mode": "negate"}, {}]:
        assert_results_match(compiled(a, **options), literals(a, **options))
    with pytest.raises(tilewright.KernelError, match="`weights` is a set"):
        compiled(a, {1})


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_result_aliasing_matches_numpy(layout):
    (values,) = create_normal_arrays((4, 6))
    compiled_input, numpy_input = layout(values), layout(values)
    actual, expected = (
        views(compiled_input) + reshapes(compiled_input),
        views.py_func(numpy_input) + reshapes.py_func(numpy_input),
    )
    assert actual[0] is compiled_input
    # A write is visible in every view of the array, and in no copy.
    for result in (actual, expected):
        result[0][...] += 1
        result[4][...] += 1
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array, strict=True)


def test_write_through_reshape_requires_c_order():
    @tilewright.jit
    def clear(a):
        a.reshape(-1)[::2] = 0

    clear(a := np.ones((2, 3)))
    assert a.tolist() == [[0, 1, 0], [1, 0, 1]]
    with pytest.raises(tilewright.KernelError, match="not C-contiguous"):
        clear(np.asfortranarray(a))


@pytest.mark.parametrize("stride", [1, 2])
def test_exception_preserves_earlier_writes(stride):
    memory = np.zeros(20)
    out = memory[: 5 * stride : stride]
    with pytest.raises(IndexError, match=r"test_calling\.py:\d+"):
        scatter(out, np.array([-1, 5, 0]))
    assert (out.tolist(), memory.sum()) == ([0, 0, 0, 0, 1], 1)
    with pytest.raises(AssertionError, match="too many"):
        scatter(at=np.array([1, 2, 3]), out=out, limit=1)


def test_jit_builds_once_for_each_signature(monkeypatch):
    @tilewright.jit(target="cpu")
    def twice(a):
        """Doubles."""
        return 2 * a

    examples = [np.arange(3), np.arange(3.0), np.arange(6.0)[::2]]
    for a in examples:
        assert_results_match(twice(a), 2 * a)
    monkeypatch.delattr(tilewright.Client, "build")
    for a in examples:
        assert_results_match(twice(a=a), 2 * a)
    assert (twice.__name__, twice.__doc__) == ("twice", "Doubles.")
    assert pickle.loads(pickle.dumps(views)) is views


@pytest.mark.slow
def test_kernel_call_releases_gil():
    @tilewright.jit
    def orbit(out):
        for i in range(1, len(out)):
            out[i] = np.cos(out[i - 1]) + 1

    # If the kernel held the GIL, this thread could not observe a partially written array.
    orbit(np.zeros(10_000_000))
    out, observed_states = np.zeros(10_000_000), set()
    (thread := threading.Thread(target=orbit, args=(out,))).start()
    while thread.is_alive():
        observed_states.add((out[1] > 0, out[-1] > 0))
    assert (True, False) in observed_states


@pytest.mark.slow
def test_call_supports_more_than_int32_max_elements():
    @tilewright.jit
    def brighten(a, at):
        a += 1
        return a[at], np.argmax(a), a.sum()

    a = np.zeros(size := 2**31 + 77, np.uint8)
    a[-3] = 8
    selected, max_index, total = brighten(a, np.array([size - 3, -1]))
    assert (selected.tolist(), max_index, total) == ([9, 1], size - 3, size + 8)


def test_call_accepts_over_64_parameters(tmp_path):
    names = [f"value{index}" for index in range(70)]
    path = tmp_path / "kernel.py"
    path.write_text(
        f"def kernel(out, {', '.join(names)}):\n    out[0] = value0[0] + value68[0] + value69\n"
    )
    arguments = [np.zeros(1), *(float(n) if n % 2 else np.full(1, n + 1.0) for n in range(70))]
    tilewright.best(path, *arguments)(*arguments)
    assert arguments[0][0] == 1 + 69 + 69
