"""Compares matrix multiplication with OpenBLAS, and times recipe lookup after a restart.

    python -m benchmarks.matmul [--seconds 30] [--shape M,K,N]...

It starts from an empty store. Run nothing else meanwhile.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

import tilewright
from benchmarks.data_directory import temporary_data_directory
from benchmarks.kernels import matmul, matmul_loops
from benchmarks.timing import Workload, compare_contenders, get_milliseconds
from tilewright.local import service_process
from workers.hardware.cpu import detect_host_target

DACE_RECIPE = Path(__file__).parents[1] / "examples/dace_matmul_recipe.json"
KERNELS = {"matmul": matmul, "matmul_loops": matmul_loops}
SMALL_SHAPE = (301, 259, 283)


def create_inputs(name, shape):
    """Return the kernel's "large" inputs, or arrays of the same dtypes for `shape` (M, K, N)."""
    random = np.random.default_rng(0)
    large_inputs = KERNELS[name].inputs("large", random)
    if not shape:
        return large_inputs
    m, k, n = shape
    shapes = [(m, k), (k, n), (m, n)]
    return [
        random.standard_normal(array_shape, template.dtype)
        for array_shape, template in zip(shapes, large_inputs, strict=False)
    ]


def prepare_openblas(name, shape):
    """Return the OpenBLAS contender. It only overwrites C, even if the kernel adds to C."""
    return Workload(partial(np.matmul, *create_inputs(name, shape)))


def prepare_generated(name, shape, recipe):
    A, B, *C = args = create_inputs(name, shape)
    compiled = tilewright.build(KERNELS[name].kernel, *args, recipe=recipe)
    expected = A.astype(float) @ B.astype(float) + (C[0] if C else 0)
    result = compiled(*args)
    tolerance = 1000 * np.finfo(A.dtype).eps * A.shape[1] ** 0.5
    np.testing.assert_allclose(C[0] if C else result, expected, rtol=0, atol=tolerance)
    return Workload(partial(compiled, *args))


def compare_with_openblas(name, shape, seconds):
    A, B, *_ = args = create_inputs(name, shape)
    default = tilewright.best(KERNELS[name].kernel, *args)
    tuned = tilewright.tune(KERNELS[name].kernel, *args, seconds=seconds, libraries=[])
    recipes = {
        f"{seconds:g} s of search, {len(tuned.trials)} trials": tuned.recipe,
        "default schedule": default.recipe,
        "DaCe's classic recipe": DACE_RECIPE,
        "untransformed": [],
    }
    contenders = {
        label: partial(prepare_generated, name, shape, recipe) for label, recipe in recipes.items()
    }
    peers = {"OpenBLAS": {}}
    # OpenBLAS runs AVX2 code if it does not recognise the processor, or the environment says so.
    if "avx512f" in detect_host_target().architecture.features:
        peers["OpenBLAS, told to use AVX-512"] = {"OPENBLAS_CORETYPE": "SkylakeX"}
    timings = compare_contenders(
        dict.fromkeys(peers, partial(prepare_openblas, name, shape)) | contenders, peers
    )
    times = get_milliseconds(timings)
    fastest = min(times[peer] for peer in peers)
    print(f"\n{name}, {A.dtype} {A.shape[0]}x{A.shape[1]}x{B.shape[1]}")
    for label, ms in times.items():
        rate = 2e-6 * A.size * B.shape[1] / ms
        print(f"  {label:30}{ms:9.3f} ms{rate:7.1f} GFLOP/s{fastest / ms:6.2f} of OpenBLAS")


def measure_restart():
    args = create_inputs("matmul", SMALL_SHAPE)
    tuned = tilewright.tune(matmul.kernel, *args, trials=8)

    def count_stored_trials():
        with tilewright.Client() as client:
            return sum(job["trial_count"] for job in client.jobs()["items"])

    initial_trial_count = count_stored_trials()
    service_process.stop_service()
    start_time = time.perf_counter()
    retrieved = tilewright.best(matmul.kernel, *args)
    print(
        f"\nAfter a restart: match {retrieved.match}, "
        f"same code {retrieved.source == tuned.source}, "
        f"{count_stored_trials() - initial_trial_count} new trials, "
        f"{time.perf_counter() - start_time:.1f} s"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument(
        "--shape", action="append", type=lambda text: tuple(map(int, text.split(",")))
    )
    options = parser.parse_args()
    with temporary_data_directory():
        with tilewright.Client() as client:
            hardware = client.workers()["items"][0]["hardware"]
        print(f"{hardware['model']}, {hardware['threads']} cores, {hardware['compiler']}")
        for blas in threadpool_info():
            print(
                f"NumPy {np.__version__}:",
                *map(blas.get, ("internal_api", "version", "architecture", "num_threads")),
            )
        for shape in options.shape or [None]:
            for name in KERNELS:
                compare_with_openblas(name, shape, options.seconds)
        if not options.shape:
            measure_restart()


if __name__ == "__main__":
    main()
