"""Checks and times every contender on one kernel."""

import pickle
import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

import tilewright
from benchmarks.suite.cases import Arguments, Case
from benchmarks.suite.comparison import ReferenceResult
from benchmarks.suite.peers import PEERS, Binder
from benchmarks.timing import ContenderError, Timing, TimingOptions, Workload, compare_contenders

TILEWRIGHT = "tilewright"
LIBRARY_CALL_NOTE = "the recipe calls OpenBLAS"
TIMING_OPTIONS = TimingOptions(round_count=5, round_seconds=0.2, timeout_seconds=90)


def benchmark_case(
    case: Case, peers: Sequence[str], seconds: float | None, options: TimingOptions = TIMING_OPTIONS
) -> dict[str, Timing]:
    """Time the applicable `peers`, and Tilewright after `seconds` of search unless that is None."""
    applicable_peers = [
        name for name in peers if PEERS[name].supports_scalar_loops or not case.has_scalar_loops
    ]
    binders = {name: PEERS[name].bind for name in applicable_peers}
    timings, calls_library = {}, False
    if seconds is not None:
        try:
            binders[TILEWRIGHT] = create_binder(tuned := _tune_case(case, seconds))
            calls_library = any(step["step"] == "library" for step in tuned.recipe)
        except tilewright.TilewrightError as error:
            is_rejected = isinstance(error, tilewright.KernelError)
            timings[TILEWRIGHT] = ContenderError(
                "rejected" if is_rejected else "failed", error
            ).timing
    timings |= compare_binders(case, binders, applicable_peers, options)
    if calls_library and timings[TILEWRIGHT].ms:
        timings[TILEWRIGHT].note = LIBRARY_CALL_NOTE
    return timings


def compare_binders(
    case: Case,
    binders: Mapping[str, Binder],
    peers: Sequence[str] = (),
    options: TimingOptions = TIMING_OPTIONS,
) -> dict[str, Timing]:
    """Check each binder's kernel against the reference result, and time them interleaved."""
    with TemporaryDirectory() as directory:
        reference_path = Path(directory, "answer.pickle")
        reference_path.write_bytes(
            pickle.dumps(ReferenceResult.compute(case, reference_path.parent))
        )
        contenders = {
            name: partial(prepare_workload, case, bind, reference_path)
            for name, bind in binders.items()
        }
        return compare_contenders(contenders, peers=peers, options=options)


def _tune_case(case: Case, seconds: float) -> tilewright.Compiled:
    kernel, args = case.load_module().kernel, case.create_inputs()
    if not seconds:
        return tilewright.best(kernel, *args)
    return tilewright.tune(kernel, *args, seconds=seconds)


def create_binder(compiled: tilewright.Compiled) -> Binder:
    return partial(_bind_compiled, compiled)


def _bind_compiled(
    compiled: tilewright.Compiled, module: ModuleType, args: Arguments, directory: Path
) -> Callable[[], Any]:
    return partial(compiled, *args)


def prepare_workload(case: Case, bind: Binder, reference_path: Path) -> Workload:
    """Bind the kernel, check its result and return its workload, in the contender's process."""
    warnings.simplefilter("ignore")
    args = case.create_inputs()
    before = deepcopy(args)
    try:
        run = bind(case.load_module(), args, reference_path.parent)
    except Exception as error:
        raise ContenderError(
            "failed" if isinstance(error, ImportError) else "rejected", error
        ) from error
    reference: ReferenceResult = pickle.loads(reference_path.read_bytes())
    reference.check(run(), before, args)
    originals = {index: before[index] for index in reference.modified_arguments}

    # Run again on its own output, a kernel may overflow, decay into denormals or do less work.
    def restore_arguments() -> None:
        for index, original in originals.items():
            np.copyto(args[index], original)

    libraries = (library for library in threadpool_info() if library["internal_api"] == "openblas")
    note = ", ".join(
        f"OpenBLAS {library['version']} {library['architecture']}" for library in libraries
    )
    return Workload(run, restore_arguments, note)
