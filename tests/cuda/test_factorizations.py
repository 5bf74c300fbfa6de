"""Blocked factorisations on the emulated GPU."""

import numpy as np
import pytest

from benchmarks.kernels import cholesky
from compiler.errors import RecipeError
from tests.compiler.scheduling.test_solver_steps import CHOLESKY_BY_ROWS, LU, make_positive_definite
from tests.cuda.emulation import A100
from tests.helpers.compilation import emit_module, make_step
from tests.helpers.cuda_kernels import build_default_recipe, check_emulated

pytestmark = pytest.mark.cuda_emulation


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [LU, CHOLESKY_BY_ROWS], ids=["lu", "cholesky"])
def test_blocked_factorization_gives_numpy_result_without_races(kernel):
    arguments = [make_positive_definite(70)]
    recipe = build_default_recipe(kernel, arguments)
    assert {"split_panel", "accumulate", "stage"} <= {entry["step"] for entry in recipe}
    check_emulated(kernel, arguments, recipe, "thread")


def test_cholesky_has_no_launch_for_each_column():
    arguments = [np.empty((4096, 4096))]
    recipe = build_default_recipe(cholesky.kernel, arguments, A100)
    source = emit_module(cholesky.kernel, arguments, recipe, A100).source
    launch_source = source[source.index("int tw_launch") : source.index("int tw_run")]
    assert launch_source.count("for (") == 1
    assert "i0 < 128" in launch_source


def test_accumulate_around_threads_rejects_reads_of_the_sums():
    kernel = """
    def f(a):
        for k in range(1, 8):
            for j in range(32):
                a[0, j] += a[k - 1, j] * a[k, j]
    """
    recipe = [make_step("bind", loops=["j"], to="threads"), make_step("accumulate", "k")]
    with pytest.raises(RecipeError, match="nothing else reads"):
        emit_module(kernel, [np.empty((8, 32))], recipe, A100)
