"""Requests for CUDA code to a service that has no GPU."""

from contextlib import suppress

import pytest

import tilewright
from tests.helpers.compilation import create_matmul_request, create_normal_arrays
from workers.hardware.gpu import NoGpuError, detect_gpu_target


def double(a):
    return a * 2


@pytest.fixture
def no_gpu():
    with suppress(NoGpuError):
        pytest.skip(f"this machine has {detect_gpu_target().model}")


def test_cuda_job_without_gpu_is_rejected_on_submission(no_gpu, client):
    with pytest.raises(tilewright.TilewrightError, match="no worker has a GPU"):
        tilewright.tune(double, *create_normal_arrays(9), target="cuda")
    with pytest.raises(tilewright.TilewrightError, match="no worker has a GPU"):
        client.submit(create_matmul_request(target="cuda"))


@pytest.mark.parametrize("target", ["cuda", "cuda:sm_90"])
def test_emit_works_without_gpu(client, target):
    code = client.emit(create_matmul_request(target=target))
    assert "__global__" in code["source"]
    assert code["manifest"]["machine"] == "cuda"
