"""Run-time thread limits, cgroup CPU quotas and throttling."""

import ctypes
import os
import subprocess
import sys
from dataclasses import replace

import pytest

import tilewright
from tests.helpers.compilation import (
    TWO_CORE_TARGET,
    compile_library,
    create_normal_arrays,
    emit_module,
    make_step,
)
from tilewright.local import service_process
from tilewright.machine.cpus import read_cpu_quota
from tilewright.machine.thread_state import ThreadState
from workers.execution import entry_points

needs_two_cpus = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two CPUs")
# For each setting, prints the limit and the number of threads that a 2-thread kernel starts.
THREAD_LIMIT_SCRIPT = """
import os, time
import numpy as np, threadpoolctl, tilewright

def double_values(values):
    return values * 2

def print_thread_counts():
    thread_ids = set(os.listdir("/proc/self/task"))
    compiled(values)
    print(tilewright.get_num_threads(), len(set(os.listdir("/proc/self/task")) - thread_ids))

os.sched_setaffinity(0, cpus := sorted(os.sched_getaffinity(0))[:2])
values, recipe = np.ones(1000), [{"step": "parallel", "loop": "i", "threads": 2}]
build = tilewright.build
with threadpoolctl.threadpool_limits(1):
    compiled = build(double_values, values, recipe=recipe)
    print_thread_counts()
if "OMP_NUM_THREADS" in os.environ:
    print_thread_counts()
tilewright.set_num_threads(1)
print_thread_counts()
tilewright.set_num_threads(2)
os.sched_setaffinity(0, cpus[:1])
time.sleep(0.01)
print_thread_counts()
os.sched_setaffinity(0, cpus)
time.sleep(0.01)
print_thread_counts()
"""


@needs_two_cpus
@pytest.mark.parametrize("variables", [{}, {"OMP_NUM_THREADS": "1"}], ids=["unset", "one"])
def test_each_limit_applies_at_run_time(tmp_path, variables):
    (path := tmp_path / "program.py").write_text(THREAD_LIMIT_SCRIPT)
    output = subprocess.check_output([sys.executable, path], env=os.environ | variables, text=True)
    assert output.splitlines() == ["1 0"] * (2 + len(variables)) + ["2 0", "2 1"]


@pytest.mark.parametrize(("count", "error"), [(0, ValueError), (1.5, TypeError)])
def test_set_num_threads_rejects_invalid_count(count, error):
    with pytest.raises(error):
        tilewright.set_num_threads(count)


@pytest.mark.parametrize(
    ("memberships", "root", "files", "expected"),
    [
        ("0::/a/b", "/", {"v2/a/cpu.max": "350000 100000", "v2/a/b/cpu.max": "max 100000"}, 3),
        ("0::/a/b", "/a", {"v2/cpu.max": "800000 100000", "v2/b/cpu.max": "5000 100000"}, 1),
        ("0::/", "/", {"v2/cpu.max": "max 100000"}, None),
        (
            "4:cpu,cpuacct:/a/b\n3:cpuset:/c\n0::/",
            "/",
            {
                "v1/a/cpu.cfs_quota_us": "200000",
                "v1/a/cpu.cfs_period_us": "100000",
                "v1/a/b/cpu.cfs_quota_us": "-1",
                "v1/a/b/cpu.cfs_period_us": "100000",
            },
            2,
        ),
    ],
    ids=["v2_parent", "v2_container", "unlimited", "v1_parent"],
)
def test_cpu_quota_is_the_minimum_over_all_cgroup_levels(
    tmp_path, memberships, root, files, expected
):
    mounts = (
        f"1 0 0:1 {root} {tmp_path}/v1 rw - cgroup cgroup rw,cpu,cpuacct\n"
        f"2 0 0:2 {root} {tmp_path}/v2 rw shared:4 - cgroup2 cgroup2 rw\n"
    )
    for name, text in (files | {"cgroup": memberships, "mountinfo": mounts}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert read_cpu_quota(tmp_path) == expected


@needs_two_cpus
def test_stalled_barrier_halves_threads_until_throttle_expires():
    (values,) = create_normal_arrays(1000)
    unit = emit_module(
        "def f(a):\n    a *= -1", [values], [make_step("parallel", "i")], TWO_CORE_TARGET
    )
    # The second thread arrives late, as it does when another process has its CPU.
    delay = "{ int usleep(unsigned); if (omp_get_thread_num()) usleep(20000); }\n"
    marker = "    long tw_share_start"
    source = unit.source.replace(marker, delay + marker)
    source = source.replace("typedef", "int omp_get_thread_num(void);\ntypedef", 1)
    library = compile_library(replace(unit, source=source, object_sources=()))
    (state := ThreadState()).attach_library(ctypes.CDLL(str(library)))
    run_kernel = entry_points.bind_kernel(library, [values.ctypes.data], [], 0)
    run_kernel()
    assert (state.throttle, state.backoff) == (1, 1)
    assert state.disturbed_ns >= 19_000_000
    while state.throttle:
        run_kernel()
    assert state.throttle_ns <= 0
    run_kernel()
    assert (state.throttle, state.backoff) == (1, 4)


@pytest.mark.slow
@needs_two_cpus
def test_service_inherits_neither_affinity_nor_gpu_of_first_client(isolated_data_directory):
    code = "import os, tilewright; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
    code += "tilewright.Client(); assert len(os.sched_getaffinity(0)) == 1"
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    service = service_process.find_service().process
    assert set(service.cpu_affinity()) >= os.sched_getaffinity(0)
    assert "CUDA_VISIBLE_DEVICES" not in service.environ()
