"""Captured arrays in CUDA kernels, on a real or an emulated GPU."""

import numpy as np
import pytest

import tilewright
from tests.helpers.compilation import assert_results_match, create_normal_arrays
from tests.helpers.gpu_requirements import requires_ray

pytestmark = [pytest.mark.gpu, requires_ray]


def test_captured_values_reach_calls_on_host_and_device_arrays():
    import cupy

    scale, (values, weights) = 2.0, create_normal_arrays(40, 40)

    def kernel(values):
        return values * scale + weights

    compiled = tilewright.tune(kernel, values, target="cuda", trials=1, seconds=None)
    for scale in (2.0, 3.0, 4.0):
        weights[int(scale)] = 9
        assert_results_match(compiled(values), kernel(values))
        assert_results_match(compiled(cupy.asarray(values)).get(), kernel(values))
    weights = cupy.asarray(np.ones(40))
    assert_results_match(compiled(cupy.asarray(values)).get(), values * scale + 1)
    built = tilewright.best(kernel, values, target="cuda")
    assert_results_match(built(cupy.asarray(values)).get(), values * scale + 1)
    with pytest.raises(tilewright.KernelError, match="`weights` is on a GPU"):
        compiled(values)
