"""Tunes a kernel with TVM MetaSchedule until a deadline, and binds the best code."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

import numpy as np
import tvm
import tvm.s_tir.tensor_intrin  # The tuner needs it, and loading it is not part of a search.
from tvm import te, topi
from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule

from benchmarks.suite.cases import Arguments, Case

CORE_COUNT = len(os.sched_getaffinity(0))
# By default TVM assumes that every other core is a hyperthread, and leaves it idle.
os.environ["TVM_NUM_THREADS"] = str(CORE_COUNT)
# TVM builds a whole round before timing it, so long rounds would lose work at the deadline.
_TRIALS_PER_ROUND = 32

OPERATORS: dict[str, Callable[..., Any]] = {
    "matmul": topi.matmul,
    "softmax": topi.nn.softmax,
    "conv2d": lambda x, w: topi.nn.conv2d_nhwc(x, w, 1, 0, 1, x.dtype),
}


@tvm.error.register_error
class DeadlinePassed(Exception):
    """Stops the search, since MetaSchedule supports only a trial budget."""


def tune_case(case: Case, seconds: float, library: Path) -> tuple[int, float]:
    """Export the best code to `library`, and return the trial count and the elapsed seconds.

    The round that is in progress at the deadline may finish.
    """
    cpu = tvm.target.codegen.llvm_get_system_cpu()
    target = tvm.target.Target({"kind": "llvm", "mcpu": cpu, "num-cores": CORE_COUNT})
    operands = [te.placeholder(array.shape, array.dtype.name) for array in case.create_inputs()]
    function = te.create_prim_func([*operands, OPERATORS[case.name](*operands)])
    database, callbacks = meta_schedule.database.MemoryDatabase(), meta_schedule.measure_callback
    start_time = time.monotonic()

    # The stock build imports every intrinsic in each of its processes, which is slow. So would a
    # function of this module's top level, which is sent by name.
    def build_module(module: Any, target: Any, parameters: object) -> Any:
        stripped_module = tvm.s_tir.transform.RemoveWeightLayoutRewriteBlock(True)(module)
        return tvm.tirx.build(stripped_module, target)

    @derived_object
    class StopInTime(callbacks.PyMeasureCallback):
        def apply(self, *ignored: object) -> None:
            if time.monotonic() - start_time >= seconds:
                raise DeadlinePassed

    timing = meta_schedule.runner.EvaluatorConfig(number=1, min_repeat_ms=50)
    with TemporaryDirectory() as logs, redirect_stdout(sys.stderr), suppress(DeadlinePassed):
        meta_schedule.tune_tir(
            function,
            target,
            logs,
            max_trials_global=1 << 30,
            num_trials_per_iter=_TRIALS_PER_ROUND,
            database=database,
            builder=meta_schedule.builder.LocalBuilder(f_build=build_module),
            runner=meta_schedule.runner.LocalRunner(timeout_sec=5, evaluator_config=timing),
            measure_callbacks=[
                callbacks.AddToDatabase(),
                callbacks.RemoveBuildArtifact(),
                StopInTime(),
                callbacks.UpdateCostModel(),
            ],
        )
    elapsed_seconds = time.monotonic() - start_time
    best = meta_schedule.tir_integration.compile_tir(database, function, target)
    tvm.tirx.build(best.mod, target).export_library(str(library))
    return len(database), elapsed_seconds


def bind_library(
    library: Path, module: ModuleType, args: Arguments, directory: Path
) -> Callable[[], Any]:
    """Return a call of `library` on arguments and a result in TVM's own aligned memory."""
    run = tvm.runtime.load_module(str(library))["main"]
    tensors = [tvm.runtime.tensor(array) for array in (*args, np.empty_like(module.kernel(*args)))]
    result = np.from_dlpack(tensors[-1])

    def call_kernel() -> Any:
        run(*tensors)
        return result

    return call_kernel
