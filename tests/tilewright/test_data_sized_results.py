"""Results whose sizes come from data reach the caller, and their memory is freed."""

import ctypes

import numpy as np
import pytest

import tilewright
from tests.helpers.compilation import assert_results_match, create_normal_arrays
from tests.tilewright.test_export import export_job, get_command_output, run_with_numpy_only

_C_PROGRAM = """
#include <stdio.h>
#include <stdlib.h>
#include "tw_select.h"
int main(void) {
  double a[3][2] = {{1, -2}, {3, 4}, {-5, 6}}, sum;
  int64_t view[3];
  tw_select_float64_1d values;
  tw_select_int64_2d indices;
  tw_select_state *state;
  if (tw_select_open(&state) || tw_select_run(state, *a, 3.5, &values, &indices, &sum, view))
    return 1;
  printf("%ld %g %ld %ld", values.shape[0], values.data[1], indices.shape[1], indices.data[2]);
  free(values.data), free(indices.data);
  tw_select_close(state);
}
"""


class _MallocInfo(ctypes.Structure):
    _fields_ = [(f"field{index}", ctypes.c_size_t) for index in range(10)]


def count_allocated_bytes():
    (get_info := ctypes.CDLL(None).mallinfo2).restype = _MallocInfo
    info = get_info()
    # These are `hblkhd` and `uordblks`.
    return info.field4 + info.field7


def select(a, threshold):
    mask = a > threshold
    values = a[mask]
    return values, np.argwhere(mask), a[1 : 1 + len(values) // 2], values.sum()


def allocate_then_index(a, length):
    large, small = np.ones(int(length)), np.ones(int(length))
    for _ in range(20):
        small = small[: len(small) // 2].copy()
    return small, large * a[int(a[0])]


@pytest.mark.parametrize("order", ["C", "F"])
def test_call_returns_selections_and_views(local_builds, order):
    kernel, a = tilewright.jit(select), np.array(*create_normal_arrays((30, 2)), order=order)
    for threshold in (9.0, 1.0):
        assert_results_match(result := kernel(a, threshold), select(a, threshold))
    assert len(local_builds) == 1
    assert np.shares_memory(result[2], a)
    assert result[0].flags.writeable


def test_memory_is_freed_after_results_and_failures(local_builds):
    kernel, length = tilewright.jit(allocate_then_index), float(1 << 21)
    kernel(np.zeros(2), 1.0)
    initial_bytes = count_allocated_bytes()
    small = kernel(np.zeros(2), length)[0]
    with pytest.raises(IndexError):
        kernel(np.full(2, 7.0), length)
    with pytest.raises(MemoryError):
        kernel(np.zeros(2), 1e15)
    assert count_allocated_bytes() - initial_bytes < length
    assert small.tolist() == [1, 1]


@pytest.mark.slow
def test_tuned_kernel_is_exported_for_python_and_c(tmp_path):
    (a,) = create_normal_arrays((3, 2))
    compiled = tilewright.tune(select, a, 0.1, trials=2)
    assert_results_match(compiled(a, -0.2), select(a, -0.2))
    directory = export_job(compiled, tmp_path / "export")
    assert_results_match(run_with_numpy_only(directory, a, -0.2)[0], select(a, -0.2))
    (tmp_path / "main.c").write_text(_C_PROGRAM)
    flags = ["-Wall", "-Werror", "-I.", "-L.", "-ltw_select", f"-Wl,-rpath,{directory}"]
    get_command_output(directory, "cc", "../main.c", "-o", "../main", *flags)
    assert get_command_output(directory, "../main") == "2 6 2 2"
