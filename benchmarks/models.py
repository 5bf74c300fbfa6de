"""Compares ONNX models with ONNX Runtime's CPU provider: time, error and memory.

    python -m benchmarks.models [NAME]... [--seconds S]

It starts from an empty store, and downloads MiniLM from Hugging Face. Run nothing else meanwhile.
"""

import argparse
import multiprocessing
import os
import time
from collections import Counter
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import psutil

import tilewright
from benchmarks import networks
from benchmarks.data_directory import temporary_data_directory
from benchmarks.timing import TimingOptions, Workload, compare_contenders, get_milliseconds
from tilewright.machine.cpus import count_usable_cores

TOKEN_COUNT = 128


def download_minilm(_):
    from huggingface_hub import hf_hub_download

    random = np.random.default_rng(0)
    tokens = random.integers(1000, 30000, (1, TOKEN_COUNT))
    mask = (np.arange(TOKEN_COUNT) < 100).astype(np.int64)[None]
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    return Path(path), [tokens, mask, np.zeros_like(tokens)]


def generate_model(build_model, shape, directory):
    onnx.save(
        build_model(),
        path := Path(directory, f"{build_model.__name__.removeprefix('build_')}.onnx"),
    )
    return path, [np.random.default_rng(0).standard_normal(shape, np.float32)]


# For each model: a function that returns its path and inputs, and its search budget in seconds.
MODELS = {
    "feed_forward": (
        partial(generate_model, networks.build_feed_forward, (1, TOKEN_COUNT, 768)),
        40,
    ),
    "minilm": (download_minilm, 300),
    "resnet": (partial(generate_model, networks.build_resnet, (1, 3, 224, 224)), 300),
}


def prepare_onnx_runtime(path, inputs):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = count_usable_cores()
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [model_input.name for model_input in session.get_inputs()]
    return Workload(partial(session.run, None, dict(zip(names, inputs, strict=True))))


def prepare_tilewright(path, inputs, recipe):
    return Workload(partial(tilewright.build(path, *inputs, recipe=recipe), *inputs))


def measure_megabytes(prepare):
    """Return the peak and the final growth of resident memory from loading and calling a model."""
    initial_bytes = psutil.Process().memory_info().rss
    Path("/proc/self/clear_refs").write_text("5")
    run = prepare().run
    for _ in range(3):
        run()
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return (1024 * int(status["VmHWM"].split()[0]) - initial_bytes) / 1e6, (
        psutil.Process().memory_info().rss - initial_bytes
    ) / 1e6


def compare_with_onnx_runtime(name, path, inputs, seconds):
    start_time = time.perf_counter()
    default = tilewright.best(path, *inputs)
    best_seconds = time.perf_counter() - start_time
    tuned = tilewright.tune(path, *inputs, seconds=seconds)
    tune_seconds = time.perf_counter() - start_time - best_seconds
    (expected,) = prepare_onnx_runtime(path, inputs).run()
    error = max(np.abs(compiled(*inputs) - expected).max() for compiled in (default, tuned))
    states = dict(Counter(trial["state"] for trial in tuned.trials))
    library_call_count = sum(step["step"] == "library" for step in tuned.recipe)
    print(f"\n{name}: {path.stat().st_size / 1e6:.0f} MB, maximum error {error:.1e}")
    print(
        f"  first `best` {best_seconds:.1f} s, `tune` {tune_seconds:.0f} s, {states}, "
        f"{library_call_count} library calls"
    )
    contenders = {
        "ONNX Runtime": partial(prepare_onnx_runtime, path, inputs),
        "default schedule": partial(prepare_tilewright, path, inputs, default.recipe),
        f"{seconds:g} s of search": partial(prepare_tilewright, path, inputs, tuned.recipe),
    }
    times = get_milliseconds(compare_contenders(contenders, options=TimingOptions(round_count=15)))
    for label, ms in times.items():
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            peak, steady = pool.apply(measure_megabytes, (contenders[label],))
        ratio = times["ONNX Runtime"] / ms
        print(
            f"  {label:20}{ms:8.3f} ms{ratio:6.2f}x{peak:6.0f} MB at the peak{steady:6.0f} MB after"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS))
    parser.add_argument("--seconds", type=float, help="Overrides each model's search budget.")
    options = parser.parse_args()
    # If set, this variable restricts OpenBLAS to older and slower code.
    os.environ.pop("OPENBLAS_CORETYPE", None)
    with temporary_data_directory(), TemporaryDirectory() as directory:
        for name in options.names or MODELS:
            get_model, seconds = MODELS[name]
            compare_with_onnx_runtime(name, *get_model(directory), options.seconds or seconds)


if __name__ == "__main__":
    main()
