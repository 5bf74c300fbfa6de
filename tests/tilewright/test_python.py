"""The Python API: `tune`, `best`, `build`, and calls of the objects that they return."""

import math
import multiprocessing
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tilewright
from tests.compiler.programs import basic_kernels
from tests.helpers.array_layouts import LAYOUTS
from tests.helpers.compilation import (
    ROOT,
    assert_results_match,
    create_normal_arrays,
    get_kernel_source,
    make_step,
    matmul_loops,
    run_in_python,
)

TABLE = np.zeros(10_000, "datetime64[s]")


def product(A, B):
    return A @ B


def axpy(y, x, alpha=2.0, *, repeats=1):
    for _ in range(repeats):
        y += alpha * x
    return y


@pytest.fixture(scope="module")
def compiled_axpy():
    return tilewright.best(axpy, *create_normal_arrays((6, 8), (6, 8)), 2.0, 1)


def test_rejected_job_deletes_example_upload(shared_data_directory):
    previous_uploads = set(shared_data_directory.glob("uploads/*"))
    with pytest.raises(tilewright.RequestError, match="sampler"):
        tilewright.tune(
            product, *create_normal_arrays((3, 17), (17, 2)), trials=1, sampler="unknown"
        )
    assert {
        path for path in shared_data_directory.glob("uploads/*") if path.is_file()
    } <= previous_uploads


def test_unconditional_error_is_also_builtin_exception():
    def scale_by_root(values):
        return values * math.sqrt(radicand)

    radicand = -1.0
    with pytest.raises(ValueError, match="nonnegative") as raised:
        tilewright.jit(scale_by_root)(np.ones(2))
    for error in raised.value, pickle.loads(pickle.dumps(raised.value)):
        assert isinstance(error, ValueError)
        assert isinstance(error, tilewright.KernelError)
        assert (str(error), error.line) == (str(raised.value), raised.value.line)


def test_best_returns_tuned_recipe(capsys):
    A, B, C = args = create_normal_arrays((45, 51), (51, 39), (45, 39))
    original = C.copy()
    assert tilewright.best(matmul_loops, *args).match == "model"

    tuned = tilewright.tune(
        matmul_loops, *args, trials=5, space={"unroll_k": [2]}, constraints=["rows_i < 5"]
    )
    np.testing.assert_array_equal(C, original)
    assert "5 trials" in capsys.readouterr().err
    assert [trial["state"] for trial in tuned.trials] == ["ok"] * 5
    assert all(trial["parameters"]["unroll_k"] == 2 for trial in tuned.trials)
    assert all(trial["parameters"]["rows_i"] < 5 for trial in tuned.trials)
    assert tuned(A, B, C) is None
    np.testing.assert_allclose(C, original + A @ B, atol=1e-12)

    # Different source for the same computation matches the same stored recipe.
    job = tilewright.tune(matmul_loops, *args, trials=1).job
    stored = tilewright.best(ROOT / "examples/matmul.py", *args)
    assert (stored.match, stored.verified, tuned.verified) == ("exact", True, True)
    assert stored.job in (job, tuned.job)
    assert tilewright.build(matmul_loops, *args, recipe=tuned.recipe).source == tuned.source


def test_build_applies_example_recipe():
    A, B = create_normal_arrays((301, 259), (259, 283))
    compiled = tilewright.build(product, A, B, recipe=ROOT / "examples/dace_matmul_recipe.json")
    assert (len(compiled.recipe), compiled.job, compiled.trials) == (13, None, [])
    np.testing.assert_allclose(compiled(A, B), A @ B, atol=1e-11)


@pytest.mark.parametrize(
    "kernel",
    [
        basic_kernels.gemm,
        basic_kernels.two_matvecs,
        basic_kernels.branches_on_data,
        basic_kernels.integer_parameters,
        basic_kernels.empty_extents,
        basic_kernels.zero_dimensional,
    ],
)
def test_result_types_match_python(kernel, tmp_path):
    (path := tmp_path / "kernel.py").write_text(get_kernel_source(kernel).text)
    args = tuple(
        arg.copy() if isinstance(arg, np.ndarray) else arg for arg in basic_kernels.CASES[kernel]
    )
    expected = run_in_python(kernel, args)
    compiled = tilewright.best(path, *args, function=kernel.__name__)
    assert_results_match((compiled(*args), args), expected)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_every_memory_layout_matches_numpy(compiled_axpy, layout):
    y, x = create_normal_arrays((6, 8), (6, 8))
    target = layout(y)
    assert compiled_axpy(target, layout(x), 3.0) is target
    np.testing.assert_allclose(target, y + 3 * x)


def test_call_accepts_keywords_defaults_and_new_signatures(compiled_axpy):
    for shape, dtype, options in [
        ((6, 8), np.float64, {"alpha": -0.5}),
        ((6, 8), np.float64, {"repeats": 3}),
        ((8, 6), np.float64, {}),
        ((6, 8), np.float32, {"alpha": 3}),
    ]:
        y, x = create_normal_arrays(shape, shape, dtype=dtype)
        assert_results_match(compiled_axpy(y.copy(), x=x, **options), axpy(y.copy(), x, **options))


def test_invalid_arguments_are_rejected(compiled_axpy):
    (array,) = create_normal_arrays((7, 8))
    with pytest.raises(tilewright.KernelError, match="share memory"):
        compiled_axpy(array[1:], array[:-1])
    with pytest.raises(ValueError, match="read-only"):
        compiled_axpy(np.broadcast_to(1.0, (6, 8)), array[1:])
    with pytest.raises(tilewright.KernelError, match="is a MaskedArray"):
        compiled_axpy(np.ma.array(array[1:]), array[1:])
    with pytest.raises(TypeError):
        compiled_axpy(array)


def test_calls_leak_no_references():
    A, B = create_normal_arrays((5, 6), (6, 7))
    compiled = tilewright.best(product, A, B)
    initial_count = sys.getrefcount(A)
    for _ in range(10):
        result = compiled(A, B)
        compiled(A, np.asfortranarray(B))
    assert (sys.getrefcount(A), sys.getrefcount(result)) == (initial_count, 2)


def test_threads_and_forked_processes_share_kernel():
    A, B = create_normal_arrays((200, 150), (150, 170))
    recipe = [make_step("parallel", "i", threads=2), make_step("stage", "i", array="B")]
    compiled = tilewright.build(product, A, B, recipe=recipe)
    with ThreadPoolExecutor(4) as pool:
        for factor, result in enumerate(
            pool.map(lambda factor: compiled(A, B * factor), range(16))
        ):
            np.testing.assert_allclose(result, A @ B * factor, atol=1e-10)
    compiled(A, B)
    with multiprocessing.get_context("fork").Pool(1) as process_pool:
        np.testing.assert_allclose(
            process_pool.apply_async(compiled, (A, B)).get(60), A @ B, atol=1e-10
        )


def test_errors_report_user_source_location():
    def kernel(a):
        return a + TABLE[:3]

    with pytest.raises(tilewright.KernelError, match="`TABLE` is an array of datetime64") as raised:
        tilewright.tune(kernel, np.ones(3))
    assert raised.value.line == kernel.__code__.co_firstlineno + 1
    assert str(raised.value).startswith(f"{__file__}:{raised.value.line}: ")
    with pytest.raises(tilewright.RecipeError, match="cannot run in parallel"):
        tilewright.build(product, np.ones(3), np.ones(3), recipe=[make_step("parallel", "k")])


def test_options_are_validated_and_accept_numpy_scalars():
    A, B = create_normal_arrays((8, 8), (8, 8))
    compiled = tilewright.build(
        product, A, B, recipe=[make_step("unroll", "j", factor=np.int64(2))]
    )
    assert compiled.recipe[0]["factor"] == 2
    for options, message in [
        ({"sizes": {"N": 2.5}}, "sizes.N"),
        ({"sizes": {"N": "a"}}, "sizes.N"),
        ({"space": {"threads": None}}, "space.threads"),
        ({"function": "product"}, "selects a function from a file"),
    ]:
        with pytest.raises(tilewright.RequestError, match=message):
            tilewright.tune(product, A, B, **options)


@pytest.mark.slow
def test_tune_accepts_gigabyte_example():
    def scale(a):
        a *= 2

    a = np.random.default_rng(0).random(2**27)
    expected = 2 * a[-5:]
    tuned = tilewright.tune(scale, a, trials=1)
    tuned(a)
    assert tuned.trials[0]["state"] == "ok"
    np.testing.assert_array_equal(a[-5:], expected)
