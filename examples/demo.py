"""Tunes examples/matmul.py, and times the result against the untuned loops and NumPy."""

import time

import numpy as np
from matmul import matmul

import tilewright
from tilewright.formatting import describe_recipe

M, K, N = 1000, 1100, 1200


def measure_milliseconds(function, arguments, run_count):
    # Both NumPy's threads and the kernel's spin for a while after their work.
    time.sleep(0.5)
    times = []
    for _ in range(run_count):
        start_time = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start_time)
    return 1000 * np.median(times)


def main():
    random = np.random.default_rng(0)
    A, B, C = random.standard_normal((M, K)), random.standard_normal((K, N)), np.zeros((M, N))

    tuned = tilewright.tune(matmul, A, B, C, seconds=20)
    untuned = tilewright.build(matmul, A, B, C, recipe=[])

    tuned(A, B, C)
    np.testing.assert_allclose(C, A @ B, atol=1e-9)

    tuned_ms = measure_milliseconds(tuned, (A, B, C), 25)
    untuned_ms = measure_milliseconds(untuned, (A, B, C), 3)
    numpy_ms = measure_milliseconds(np.matmul, (A, B, C), 25)
    print(describe_recipe(tuned.recipe))
    print(f"\nfloat64 {M}x{K}x{N}, the best of {len(tuned.trials)} trials:")
    print(f"  tuned          {tuned_ms:7.1f} ms   {2e-6 * M * K * N / tuned_ms:.0f} GFLOP/s")
    print(f"  untuned loops  {untuned_ms:7.1f} ms   speed-up {untuned_ms / tuned_ms:.2f}x")
    print(f"  NumPy          {numpy_ms:7.1f} ms   speed-up {numpy_ms / tuned_ms:.2f}x")


if __name__ == "__main__":
    main()
