"""Exported code runs where Tilewright is not installed."""

import json
import os
import pickle
import platform
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import ANY

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import tilewright
from benchmarks.networks import OnnxGraphBuilder
from tests.helpers.compilation import (
    HOST_TARGET,
    assert_results_match,
    create_matmul_request,
    create_normal_arrays,
    make_step,
    run_in_python,
)
from tests.helpers.models import build_attention_model
from tilewright.cli import app

_LOADER_SCRIPT = """
import importlib.util, pickle, sys
assert not importlib.util.find_spec("tilewright")
args = pickle.load(sys.stdin.buffer)
try:
    outcome = importlib.import_module(sys.argv[1]).run(*args), args
except Exception as error:
    outcome = error
pickle.dump(outcome, sys.stdout.buffer)
"""
_C_PROGRAM = """
#include <stdio.h>
#include "tw_scale.h"
int main(void) {
  double a[6] = {1, 2, 3, 4, 5, 6}, sums[2], last;
  int64_t at[1] = {2};
  tw_scale_state *state;
  if (tw_scale_open(&state) || tw_scale_run(state, a, at, 10, sums, &last)) return 1;
  at[0] = 3;
  printf("%g %g %g %g ", a[0], sums[0], sums[1], last);
  puts(tw_scale_message(tw_scale_run(state, a, at, 1, sums, &last)));
  tw_scale_close(state);
}
"""


def scale(a, at, factor=2.0, axis=1):
    a *= factor
    return a.sum(axis), a[1, at[0]], a[::-1, 1]  # */ "as is" ??/


def product(A, B):
    return A @ B


def export_job(compiled, directory):
    result = CliRunner().invoke(app, ["export", compiled.job, str(directory)])
    assert result.exit_code == 0, result.stderr
    return directory


def run_with_numpy_only(directory, *args):
    """Call the exported loader in a subprocess that can import only NumPy.

    Return the result with the final arguments, or the exception that the call raised.
    """
    (site_directory := directory.parent / "alone").mkdir(exist_ok=True)
    for package in Path(np.__file__).parents[1].glob("numpy*"):
        if not (site_directory / package.name).exists():
            (site_directory / package.name).symlink_to(package)
    (loader,) = directory.glob("*.py")
    result = subprocess.run(
        [sys.executable, "-S", "-c", _LOADER_SCRIPT, loader.stem],
        input=pickle.dumps(args),
        env={"PYTHONPATH": f"{site_directory}{os.pathsep}{directory}"},
        cwd="/",
        stdout=subprocess.PIPE,
        check=True,
    )
    return pickle.loads(result.stdout)


def get_command_output(directory, *command):
    return subprocess.run(
        command, cwd=directory, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


@pytest.fixture(scope="module")
def export_directory(tmp_path_factory):
    compiled = tilewright.tune(scale, *create_normal_arrays((2, 3)), np.array([1]), trials=1)
    return export_job(compiled, tmp_path_factory.mktemp("export") / "a földer")


def test_c_program_links_and_runs_export(export_directory):
    (export_directory.parent / "main.c").write_text(_C_PROGRAM)
    flags = ["-Wall", "-Werror", "-I.", "-L.", "-ltw_scale", f"-Wl,-rpath,{export_directory}"]
    get_command_output(export_directory, "cc", "../main.c", "-o", "../main", *flags)
    assert get_command_output(export_directory, "../main").startswith("10 60 150 60 IndexError: ")
    assert "inout_a /* [2, 3] */" in (export_directory / "tw_scale.h").read_text()
    assert "at_array" in (export_directory / "tw_scale_kernel.c").read_text()
    assert json.loads((export_directory / "recipe.json").read_text())["version"] == 1


def test_loader_matches_numpy_results_and_errors(export_directory):
    a, at = np.asfortranarray(*create_normal_arrays((2, 3))), np.array([-1])
    assert_results_match(
        run_with_numpy_only(export_directory, a, at), run_in_python(scale, (a, at))
    )
    for args, error in {
        "index": ((a, at + 4), IndexError),
        "dtype": ((a.astype("f"), at), TypeError),
        "scalar": ((a, at, 1j), TypeError),
        "compiled in": ((a, at, 2.0, 0), ValueError),
    }.values():
        assert type(run_with_numpy_only(export_directory, *args)) is error


@pytest.mark.slow
@pytest.mark.skipif(
    "avx2" not in HOST_TARGET.architecture.features, reason="the code needs no feature"
)
def test_export_reports_missing_cpu_feature(export_directory):
    get_command_output(export_directory, "make", "--always-make", "example")
    assert get_command_output(export_directory, "./example") == "no error\n"
    command = [f"qemu-{platform.machine()}", "-cpu", "Nehalem", "./example"]
    result = subprocess.run(
        command, cwd=export_directory, capture_output=True, text=True, check=False
    )
    assert result.returncode == 1
    assert result.stdout.startswith("the kernel needs a CPU with avx2")


@pytest.mark.slow
def test_model_export_includes_weights(tmp_path):
    onnx.save(build_attention_model(), path := tmp_path / "2 heads.onnx")
    compiled = tilewright.tune(path, tokens := np.arange(10).reshape(1, 10) % 7, trials=1)
    directory = export_job(compiled, tmp_path / "out")
    assert_results_match(run_with_numpy_only(directory, tokens)[0], compiled(tokens))
    get_command_output(directory, "make", "example")
    assert get_command_output(directory, "./example") == "no error\n"
    (directory / "weights.bin").write_bytes(b"truncated")
    assert "weights cannot be read" in str(run_with_numpy_only(directory, tokens))


@pytest.mark.slow
def test_openblas_is_exported_when_used_and_can_be_disabled(tmp_path):
    args = create_normal_arrays((130, 120), (120, 110))
    compiled = tilewright.tune(
        product, *args, trials=1, start=[make_step("library", "i", name="openblas")]
    )
    assert "gemm(" in compiled.source
    assert_results_match(compiled(*args), product(*args))
    assert_results_match(
        run_with_numpy_only(export_job(compiled, tmp_path / "out"), *args)[0], product(*args)
    )
    assert "gemm(" not in tilewright.best(product, *args, libraries=[]).source
    with pytest.raises(tilewright.RecipeError, match="`libraries` excludes"):
        tilewright.tune(product, *args, libraries=[], start=compiled.recipe)
    with pytest.raises(tilewright.RequestError, match="'openblas' or 'cublas'"):
        tilewright.tune(product, *args, libraries=["mkl"])


def factorize(a):
    return np.linalg.eigh(a), np.linalg.cholesky(a)


@pytest.mark.slow
def test_lapack_runs_in_client_loader_and_c_program(tmp_path):
    matrix = create_normal_arrays((12, 12))[0] + 20 * np.eye(12)
    compiled = tilewright.tune(factorize, matrix, trials=1, libraries=[])
    assert_results_match(compiled(matrix), factorize(matrix))
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        compiled(-matrix)
    directory = export_job(compiled, tmp_path / "out")
    assert_results_match(run_with_numpy_only(directory, matrix)[0], factorize(matrix))
    (tmp_path / "main.c").write_text("""
#include "tw_factorize.h"
int main(void) {
  double a[144] = {0}, w[12], v[144], factor[144];
  tw_factorize_state *state;
  for (int i = 0; i < 12; i++) a[13 * i] = 4;
  return tw_factorize_open(&state) || tw_factorize_run(state, a, w, v, factor) || factor[143] != 2;
}
""")
    flags = ["-I.", "-L.", "-ltw_factorize", f"-Wl,-rpath,{directory}"]
    get_command_output(directory, "cc", "../main.c", "-o", "../main", *flags)
    get_command_output(directory, "../main")


def test_export_requires_verified_recipe_and_empty_directory(client, tmp_path):
    jobs = [
        client.submit(create_matmul_request(m=47 + index, budget={"seconds": 30}))["id"]
        for index in range(2)
    ]
    try:
        with pytest.raises(tilewright.RequestError, match="has no verified recipe"):
            client.export(jobs[1], tmp_path / "out")
    finally:
        for job in reversed(jobs):
            client.cancel(job)
    assert not (tmp_path / "out").exists()
    (tmp_path / "existing.txt").write_text("content")
    with pytest.raises(tilewright.RequestError, match="not an empty directory"):
        client.export(jobs[0], tmp_path)


@pytest.mark.slow
def test_model_loader_accepts_numbers_and_lists(tmp_path):
    builder = OnnxGraphBuilder()
    y = builder.Mul(builder.add_input("x", [6]), builder.add_input("factor", []))
    onnx.save(
        builder.build_model(builder.Reshape(y, builder.add_input("to", [2], np.int64))),
        tmp_path / "m.onnx",
    )
    args = (list(range(6)), 2.0, [2, 3])
    directory = export_job(
        compiled := tilewright.tune(tmp_path / "m.onnx", *args, trials=1), tmp_path / "o"
    )
    assert_results_match(run_with_numpy_only(directory, *args)[0], compiled(*args))
    assert "compiled in" in str(run_with_numpy_only(directory, *args[:2], [3, 2]))


def test_export_supports_array_and_nan_defaults(client, tmp_path):
    source = "def f(a, w=np.ones(3), fill=np.nan):\n    return np.where(a > 0, a * w, fill)\n"
    body = {
        "kernel": {"source": f"import numpy as np\n{source}"},
        "arguments": {"a": "float64[3]", "w": "float64[3]"},
        # With some seeds all three values are negative, and the results prove nothing.
        "seed": 0,
        "budget": {"trials": 1},
    }
    list(client.events(job := client.submit(body)["id"]))
    client.export(job, tmp_path / "out")
    a = np.array([-1.0, 2.0, 3.0])
    assert_results_match(run_with_numpy_only(tmp_path / "out", a, a)[0], np.array([np.nan, 4, 9]))


def advance_state(state, weights, rate):
    state.values = state.values * rate["value"] + weights[1]
    state.step_count += 1
    return {"totals": [weights[0].sum()], "state": state}


@pytest.mark.slow
def test_structured_arguments_and_results(tmp_path):
    values, *weights = create_normal_arrays(3, 2, 3)
    args = SimpleNamespace(values=values, step_count=4), weights, {"value": 0.5}
    directory = export_job(tilewright.tune(advance_state, *args, trials=1), tmp_path / "export")
    result, (state, *_) = run_with_numpy_only(directory, *args)
    assert result == {"totals": [pytest.approx(weights[0].sum())], "state": ANY}
    assert result["state"] is state
    assert_results_match((state.values, state.step_count), (values * 0.5 + weights[1], 5))
    error = run_with_numpy_only(directory, args[0], weights[:1], args[2])
    assert str(error) == "`weights` must be a list of 2 items"
