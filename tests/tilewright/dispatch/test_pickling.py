"""`jit` functions and `Compiled` objects in other processes."""

import pickle
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest

import tilewright
from tests.helpers.compilation import assert_results_match, make_step

VALUES = np.arange(4.0)

# The function is defined as a notebook does it, so no process has a file with its text.
NOTEBOOK_SCRIPT = '''
import linecache, joblib, numpy as np, tilewright

CELL = """
SCALE, TABLE = 2.0, np.ones(200_000)

@tilewright.jit
def compute_power(values, exponent):
    return values if exponent == 1 else values * compute_power(values, exponent - 1)

shift = lambda values: values + TABLE[:4]

@tilewright.jit
def kernel(values):
    return shift(compute_power(values, 2)) * SCALE
"""
linecache.cache["<cell>"] = len(CELL), None, CELL.splitlines(True), "<cell>"
exec(compile(CELL, "<cell>", "exec"))
values = np.arange(4.0)
compiled = tilewright.best(kernel, values)
with joblib.Parallel(n_jobs=2) as parallel:
    for SCALE in (2.0, 3.0):
        TABLE = TABLE + 1
        results = parallel(joblib.delayed(function)(values) for function in (kernel, compiled))
        print(*(np.array_equal(result, (values**2 + TABLE[0]) * SCALE) for result in results))
'''
MULTIPROCESSING_SCRIPT = """
import multiprocessing, pickle, sys, numpy as np, tilewright

SCALE = 2.0

@tilewright.jit
def kernel(values):
    return values.sum() * SCALE

def set_scale(value):
    global SCALE
    SCALE = value

if __name__ == "__main__":
    assert pickle.loads(pickle.dumps(kernel)) is kernel
    compiled = tilewright.best(kernel, values := np.ones(4))
    SCALE = 3.0
    with multiprocessing.get_context(sys.argv[1]).Pool(1, set_scale, (5.0,)) as pool:
        print(pool.apply(kernel, (values,)), pool.apply(compiled, (values,)))
"""
JOBLIB_SCRIPT = """
import joblib, numpy as np, tilewright

def compute_sum(values):
    return values.sum()

def run_task(values):
    return tilewright.jit(compute_sum)(values)

print(*joblib.Parallel(n_jobs=2)([joblib.delayed(run_task)(np.ones(4))]))
"""


def run_script(directory, text, *args):
    (path := directory / "program.py").write_text(text)
    return subprocess.check_output([sys.executable, path, *args], text=True, timeout=120).split()


@pytest.mark.slow
def test_notebook_functions_run_under_joblib(tmp_path):
    assert run_script(tmp_path, NOTEBOOK_SCRIPT) == ["True"] * 4


@pytest.mark.slow
def test_joblib_task_compiles_main_module_function(tmp_path):
    assert run_script(tmp_path, JOBLIB_SCRIPT) == ["4.0"]


@pytest.mark.slow
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_main_module_functions_run_under_multiprocessing(tmp_path, start_method):
    assert run_script(tmp_path, MULTIPROCESSING_SCRIPT, start_method) == ["20.0", "12.0"]


def test_cloudpickle_copies_use_current_values_and_share_variants(local_builds):
    def shift(values):
        return values + offset

    @tilewright.jit
    def kernel(values):
        return shift(values) * 2

    for offset in (1.0, 2.0, 3.0, 4.0):
        assert_results_match(pickle.loads(cloudpickle.dumps(kernel))(VALUES), (VALUES + offset) * 2)
    assert len(local_builds) == 2


def test_pickled_compiled_keeps_recipe_and_current_values(service_builds):
    scale, weights, grid = 2.0, np.ones(4), np.zeros(3)

    def kernel(values):
        return values * scale + weights * len(grid)

    compiled = tilewright.build(kernel, VALUES, recipe=[make_step("unroll", "i", factor=2)])
    weights[0] = 5
    assert_results_match(pickle.loads(pickle.dumps(compiled))(VALUES), kernel(VALUES))
    assert len(service_builds) == 1
    scale = 3.0
    restored = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(compiled))))
    assert_results_match(restored(VALUES), kernel(VALUES))
    assert [build["recipe"] for build in service_builds] == [compiled.recipe] * 2
