"""Tests for a real GPU. Those that are not `real_only` also run on the emulated one."""

import ctypes
import pickle
import runpy
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import tilewright
from compiler.pipeline import emit_kernel
from compiler.scheduling.recipe import parse_recipe
from search_spaces.space import SearchSpace
from tests.compiler.programs.examples import EXAMPLES
from tests.helpers.compilation import (
    assert_results_match,
    build_program,
    create_normal_arrays,
    get_tolerance,
    run_module,
)
from tests.helpers.gpu_requirements import requires_ray
from tests.helpers.models import build_attention_model
from tests.helpers.search_points import sample_points
from workers.compilation.builder import Builder
from workers.execution import entry_points
from workers.hardware.gpu import detect_gpu_target
from workers.local_runner import LocalRunner
from workers.runner import ExampleCall, JobSpec

pytestmark = pytest.mark.gpu
# Starting compute-sanitizer takes seconds, so one process checks many examples.
SHARD_COUNT = 10


def product_and_more(a, b, out, scale):
    out += scale * (a @ b)
    return out.sum(), out.T, out * 2, out


def batched(a, b):
    return a @ b.mT


def pick(a, at):
    return a[at]


@pytest.mark.parametrize("length", [500, 140_000], ids=["compared_on_host", "compared_on_gpu"])
def test_device_fault_or_wrong_result_fails_only_its_trial(tmp_path, length):
    target, program = (
        detect_gpu_target(),
        build_program("def f(a):\n    return a * 2", create_normal_arrays(length)),
    )
    # Four blocks of one warp, since the emulator starts a host thread for each GPU thread.
    recipe = [
        {"step": "tile", "loop": "i", "size": length // 4, "outer": "i_outer"},
        {"step": "bind", "loops": ["i_outer"], "to": "blocks"},
        {"step": "bind", "loops": ["i"], "to": "threads", "threads": 32},
    ]
    unit = emit_kernel(program, parse_recipe(recipe), target)
    is_input_first = "(const double *__restrict__ array0" in unit.source
    argument, result = ("array0", "array1") if is_input_first else ("array1", "array0")
    prologue = "const unsigned group = blockIdx.x;"
    assert prologue in unit.source
    faults = {
        "*(volatile int *)8 = 0;": "crashed",
        f"{result}[{length}] = 0;": "wrong_result",
        f"*(double *){argument} = 7;": "wrong_result",
        "if (group == 1) return;": "wrong_result",
        "": "ok",
    }
    with closing(LocalRunner()) as runner:
        session, _ = runner.open(
            JobSpec(program, target, [ExampleCall([])], None, 0, tmp_path / "job")
        )
        for fault, state in faults.items():
            candidate = session.builder.build_module(
                replace(unit, source=unit.source.replace(prologue, prologue + fault))
            )
            assert session.measure_candidate(candidate, None).state == state, fault


@requires_ray
def test_model_is_tuned_called_and_exported(client, tmp_path):
    import cupy

    onnx.save(build_attention_model(8, 2), path := tmp_path / "model.onnx")
    tokens = np.arange(9).reshape(1, 9) % 7
    expected = tilewright.best(path, tokens)(tokens)
    tuned = tilewright.tune(path, tokens, target="cuda", trials=2, seconds=None)
    assert [trial["state"] for trial in tuned.trials] == ["ok"] * 2
    assert_results_match(tuned(tokens), expected)
    assert_results_match(tuned(cupy.asarray(tokens)).get(), expected)
    client.export(tuned.job, tmp_path / "out")
    assert_results_match(runpy.run_path(tmp_path / "out/tw_model.py")["run"](tokens), expected)


@requires_ray
def test_cublas_is_tried_as_candidate():
    args = create_normal_arrays((3, 20, 18), (3, 24, 18), dtype=np.float32)
    tuned = tilewright.tune(batched, *args, target="cuda", trials=3, seconds=None)
    (trial, *_) = (trial for trial in tuned.trials if trial["parameters"]["library_k"])
    assert trial["state"] == "ok"
    built = tilewright.build(batched, *args, target="cuda", recipe=trial["recipe"])
    assert_results_match(built(*args), batched(*args))


@requires_ray
def test_job_runs_on_gpu_node_and_stores_best_recipe(client):
    args = (*create_normal_arrays((20, 18), (18, 24), (20, 24), dtype=np.float32), 0.5)
    tuned = tilewright.tune(product_and_more, *args, target="cuda", trials=3, seconds=None)
    assert [trial["state"] for trial in tuned.trials] == ["ok"] * 3
    assert client.job(tuned.job)["target"] == detect_gpu_target().name
    assert [worker["target"][:4] for worker in client.workers()["items"]] == ["cpu:", "cuda"]
    assert tilewright.best(product_and_more, *args, target="cuda").match == "exact"
    assert tilewright.best(product_and_more, *args).match == "model"
    expected = product_and_more(*args[:2], args[2].copy(), 0.5)
    assert_results_match(tuned(*args), expected)


@requires_ray
def test_cupy_arrays_stay_on_the_gpu():
    import cupy

    a, b, out = create_normal_arrays((20, 12), (12, 24), (20, 25))
    device_arrays = [cupy.asarray(a), cupy.asarray(b), cupy.asarray(out)[:, 1:]]
    fast = tilewright.best(product_and_more, *device_arrays, 0.5, target="cuda")
    total, transposed, doubled, alias = fast(*device_arrays, 0.5)
    assert alias is device_arrays[2]
    assert_results_match(
        (total, transposed.get(), doubled.get(), alias.get()),
        product_and_more(a, b, out[:, 1:], 0.5),
    )
    with pytest.raises(tilewright.KernelError, match="`a` is a NumPy array"):
        fast(a, *device_arrays[1:], 0.5)
    with pytest.raises(tilewright.KernelError, match="share memory"):
        fast(device_arrays[2][:, :12], *device_arrays[1:], 0.5)
    with pytest.raises(tilewright.KernelError, match='pass target="cuda"'):
        tilewright.jit(pick)(device_arrays[0], cupy.asarray([1]))
    with pytest.raises(IndexError):
        tilewright.jit(pick, target="cuda")(device_arrays[0], cupy.asarray([1, 20]))


class ForeignArray:
    """An array of a library that CuPy knows only through DLPack."""

    def __init__(self, array, is_read_only=False):
        self._array, self._is_read_only = array, is_read_only

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()

    def __dlpack__(self, **options):
        capsule = self._array.__dlpack__(**options)
        if self._is_read_only:
            get_pointer = ctypes.pythonapi.PyCapsule_GetPointer
            get_pointer.restype = ctypes.c_void_p
            address = get_pointer(ctypes.py_object(capsule), b"dltensor_versioned")
            ctypes.c_uint64.from_address(address + 24).value |= 1
        return capsule


def double_into(source, target):
    target[:] = 2 * source


@requires_ray
def test_dlpack_arrays_are_checked_for_overlap_and_read_only_flag():
    import cupy

    values, compiled = cupy.asarray(np.arange(12.0)), tilewright.jit(double_into, target="cuda")
    with pytest.raises(tilewright.KernelError, match="share memory"):
        compiled(ForeignArray(values[:6]), ForeignArray(values[4:10]))
    with pytest.raises(ValueError, match="`target`, which is read-only"):
        compiled(ForeignArray(values[:6]), ForeignArray(values[6:], is_read_only=True))
    compiled(ForeignArray(values[::2], is_read_only=True), ForeignArray(values[1::2]))
    assert values.get().tolist() == [0, 0, 2, 4, 4, 8, 6, 12, 8, 16, 10, 20]


@requires_ray
def test_real_only_unsafe_tensors_and_jax_arrays_are_rejected(monkeypatch):
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    values, compiled = torch.arange(12.0).cuda(), tilewright.jit(double_into, target="cuda")
    with pytest.raises(tilewright.KernelError, match="share memory"):
        compiled(values[:6], values[4:10])
    with pytest.raises(tilewright.KernelError, match="`source` requires gradients"):
        compiled(values[:6].clone().requires_grad_(), values[6:])
    with pytest.raises(tilewright.KernelError, match="negated view"):
        compiled(torch.complex(values, values)[:6].conj().imag, values[6:])
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    with pytest.raises(ValueError, match="`target`, which is read-only"):
        compiled(values[:6], jax.dlpack.from_dlpack(values[6:].clone()))
    compiled(values[:6], values[6:])
    assert values[6:].tolist() == [0, 2, 4, 6, 8, 10]


def scale_and_shift(a):
    return a * 2 + 1


@requires_ray
def test_real_only_tensors_are_used_on_the_callers_stream():
    torch = pytest.importorskip("torch")
    fast = tilewright.jit(scale_and_shift, target="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        ones = torch.zeros(1 << 26, device="cuda")
        fast(ones)
        for _ in range(50):
            ones += 1
        result = fast(ones)
        assert torch.is_tensor(result)
        assert bool((result == 101).all())


@pytest.mark.parametrize("shard", range(SHARD_COUNT))
def test_real_only_examples_give_numpy_result_and_pass_compute_sanitizer(shard, tmp_path, subtests):
    """Each runs at its default schedule and at a random point. The sanitizer checks the first."""
    target, default_runs = detect_gpu_target(), []
    for example in EXAMPLES[shard::SHARD_COUNT]:
        program, args, expected = example.prepare_case()
        space = SearchSpace(program, target)
        for index, point in enumerate(
            [space.initial_points[0], *sample_points(space, 1, example.name)]
        ):
            library = tmp_path / f"{example.name}.{index}.so"

            def call_library(
                unit, arrays, scalars, scratch, library=library, is_default=index == 0
            ):
                if is_default:
                    values = [np.asarray(scalar).tobytes() for scalar in scalars]
                    contents = [array.array.tobytes() for array in arrays]
                    default_runs.append((str(library), contents, values))
                return entry_points.bind_kernel(
                    library, [array.address for array in arrays], scalars, 0
                )()

            with subtests.test(example.name, point=point):
                unit = emit_kernel(program, space.build_recipe(point), target)
                Builder(tmp_path, target.architecture).build(unit, library)
                assert_results_match(
                    run_module(unit, args, call_library), expected, get_tolerance(*args)
                )
    (runs_path := tmp_path / "runs.pickle").write_bytes(pickle.dumps(default_runs))
    script = [sys.executable, "-S", Path(__file__).with_name("run_libraries.py"), runs_path]
    for tool in ("memcheck", "racecheck", "synccheck"):
        command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *script]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode == 0, f"{tool}: {result.stdout[-3000:]}{result.stderr}"
