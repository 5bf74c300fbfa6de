"""Tests of the path from an empty data directory to a kernel's first result."""

import os
import re
import subprocess
import sys
from contextlib import closing

import pytest

from tuner.analysis.subprocess_runner import AnalysisLimitError, run_isolated, share_subprocess
from tuner.requests import BuildRequest
from tuner.service import Service
from workers.local_cluster import LocalCluster

PROGRAM = """
import numpy as np
import tilewright

@tilewright.jit
def dense(x, w):
    return np.maximum(x @ w, 0)

assert (dense(np.ones((32, 32)), np.ones((32, 32))) == 32).all()
"""
HEAVY_MODULES = {
    *("alembic", "jinja2", "onnx", "optuna", "plotly", "ray", "sklearn", "sympy"),
    *("api.dashboard", "scipy.linalg", "scipy.special"),
}


def test_first_call_imports_no_heavy_library(isolated_data_directory, tmp_path):
    (path := tmp_path / "program.py").write_text(PROGRAM)
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    client_log = subprocess.check_output(
        [sys.executable, path], env=environment, stderr=subprocess.STDOUT, text=True
    )
    # The service's subprocesses also write to its log.
    service_log = (isolated_data_directory / "service.log").read_text()
    modules = set(re.findall(r"\| +([\w.]+)$", client_log + service_log, re.MULTILINE))
    assert {"httpx", "fastapi", "search_spaces.plans"} <= modules
    assert not modules & HEAVY_MODULES


def test_analyses_share_subprocess_until_one_fails():
    with share_subprocess():
        first_pid = run_isolated(os.getpid)
        assert run_isolated(os.getpid) == first_pid
        with pytest.raises(AnalysisLimitError):
            run_isolated(os._exit, 1)
        second_pid = run_isolated(os.getpid)
    assert len({first_pid, second_pid, run_isolated(os.getpid)}) == 3


def test_early_build_answers_only_an_equal_request(tmp_path):
    def create_request(size):
        kernel, arguments = {"source": "def f(a):\n    return -a"}, {"a": f"float64[{size}]"}
        return BuildRequest.model_validate({"kernel": kernel, "arguments": arguments})

    with closing(Service(tmp_path, LocalCluster())) as service:
        service.kernels.start_build(create_request(3))
        for size in (4, 3):
            build = service.kernels.build_kernel(create_request(size))
            assert (build.manifest.arrays[0].shape, build.verified) == ((size,), True)
