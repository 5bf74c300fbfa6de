"""16-bit floats as arguments, captured values and results of tuned kernels and exports."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from ml_dtypes import bfloat16

import tilewright

WEIGHTS = np.linspace(-1, 1, 40).astype(bfloat16)
OFFSET, DTYPE = bfloat16(0.25), np.dtype(bfloat16)


@tilewright.jit
def scale_in_place(a, factor):
    a *= factor
    return a[::-1], (a + WEIGHTS + OFFSET).astype(DTYPE), a.astype(ml_dtypes.bfloat16).max()


def project(a, w):
    return np.maximum(a @ w, 0).astype(w.dtype), a.sum(1)


@pytest.mark.slow
def test_jit_tells_dtypes_of_equal_size_apart():
    for dtype, row_count in ((np.float16, 3), (bfloat16, 3), (bfloat16, 5), (np.int16, 3)):
        actual_array, expected_array = (
            np.arange(80 * row_count).reshape(-1, 80).astype(dtype)[:, ::2] for _ in range(2)
        )
        actual = scale_in_place(actual_array, dtype(3.3))
        expected = scale_in_place.__wrapped__(expected_array, dtype(3.3))
        assert np.shares_memory(actual[0], actual_array)
        for pair in zip(actual, expected, strict=True):
            np.testing.assert_array_equal(*pair, strict=True)


@pytest.mark.slow
def test_trials_are_verified_and_export_runs(client, tmp_path):
    rng = np.random.default_rng(0)
    a, w = (
        rng.normal(size=(24, 300)).astype(np.float16),
        rng.normal(size=(300, 40)).astype(bfloat16),
    )
    tuned = tilewright.tune(project, a, w, trials=4)
    assert {trial["state"] for trial in client.all_trials(tuned.job)} == {"ok"}
    for actual, expected in zip(tuned(a, w), project(a, w), strict=True):
        assert actual.dtype == expected.dtype
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), 2**-7, 1e-4)
    client.export(tuned.job, tmp_path / "export")
    script = (
        "import numpy as np; from tw_project import run; "
        "y, _ = run(np.ones((24, 300), 'float16'), np.ones((300, 40), 'bfloat16')); "
        "print(y.dtype, y[0, 0])"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path / "export")
    assert output.split() == [b"bfloat16", b"300"]


@pytest.mark.subprocess
def test_other_dtypes_do_not_import_ml_dtypes():
    modules = "compiler.pipeline, compiler.frontend.parsed_kernel, workers.sandbox.harness"
    script = f"import sys, {modules}; print('ml_dtypes' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"False"
