"""Measures a job's startup latency in a small and in a large space, and its trial throughput.

python -m benchmarks.search.throughput
"""

import time
from math import prod

import tilewright
from benchmarks.data_directory import temporary_data_directory
from benchmarks.search.workloads import ShapedCase
from tilewright.kernel_handle import Kernel

MATMUL = ShapedCase.from_name("matmul", "float64", (301, 259), (259, 283))
ATTENTION = ShapedCase.from_name("attention", "float32", *[(8, 200, 64)] * 3)
SEARCH_SECONDS, FIRST_TRIAL_COUNT = 20, 8


def measure_first_trials(case: ShapedCase, free_knob_count: int | None) -> None:
    """Time the first trials, with all but the `free_knob_count` largest knobs at their defaults."""
    kernel, args = case.load_module().kernel, case.create_inputs()
    with temporary_data_directory(), tilewright.Client() as client:
        tilewright.tune(
            MATMUL.load_module().kernel,
            *(array[:2, :2] for array in MATMUL.create_inputs()),
            trials=1,
            libraries=[],
        )
        kernel_handle = Kernel.from_source(kernel, None, "cpu", None)
        knobs = client.space(kernel_handle.create_request(kernel_handle.bind_examples(args)))[
            "knobs"
        ]
        defaults = tilewright.tune(kernel, *args, trials=1, libraries=[]).trials[0]["parameters"]
        knobs_by_size = sorted(knobs, key=lambda knob: -len(knob["values"]))
        free_knobs = knobs_by_size[:free_knob_count]
        pinned = {
            knob["name"]: [defaults[knob["name"]]] for knob in knobs if knob not in free_knobs
        }
        start_time = time.perf_counter()
        trials = tilewright.tune(
            kernel, *args, trials=FIRST_TRIAL_COUNT, space=pinned, seed=0, libraries=[]
        ).trials
    print(
        f"{prod(len(knob['values']) for knob in free_knobs):8.2g} points: "
        f"first trial after {trials[0]['elapsed_s']:.2f} s, "
        f"{len(trials)} trials and the code in {time.perf_counter() - start_time:.1f} s"
    )


def main() -> None:
    measure_first_trials(ATTENTION, 2)
    measure_first_trials(ATTENTION, None)
    with temporary_data_directory():
        tuned = tilewright.tune(
            MATMUL.load_module().kernel,
            *MATMUL.create_inputs(),
            seconds=SEARCH_SECONDS,
            libraries=[],
        )
        verified_count = sum(trial["state"] == "ok" for trial in tuned.trials)
    print(
        f"301x259x283: {verified_count / SEARCH_SECONDS:.1f} "
        f"verified trials a second over {SEARCH_SECONDS} s"
    )


if __name__ == "__main__":
    main()
