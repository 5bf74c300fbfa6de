"""Runs a job's trials on this machine: builds in parallel, then verifies and times serially."""

import shutil
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import geometric_mean
from threading import Event

import numpy as np
import psutil

from compiler.analysis.error_bounds import compute_error_bounds
from compiler.codegen.artifact import GeneratedModule
from compiler.codegen.manifest import build_manifest
from compiler.ir.traversal import get_written_buffers
from compiler.pipeline import emit_reference
from compiler.scheduling.recipe import Recipe
from compiler.target import Target
from tilewright.abi.example_names import format_example_prefix
from tilewright.abi.manifest import Manifest
from workers.candidate_builder import CandidateBuilder
from workers.compilation.toolchain import REFERENCE_FLAGS, BuildError, build_library
from workers.hardware.cpu import detect_host_target
from workers.hardware.gpu import find_gpu_index
from workers.hardware.peak_performance import PeakPerformance
from workers.outcome import (
    BuildResult,
    Outcome,
    TrialFailure,
    TrialState,
    WorkloadError,
    combine_outcomes,
)
from workers.runner import ExampleCall, JobSpec, compute_data_bytes, describe_memory_shortage
from workers.sandbox.dataset_setup import (
    ReferenceVariants,
    get_table_sizes,
    iterate_sensitivity_stages,
    prepare_datasets,
    prepare_small_datasets,
)
from workers.sandbox.harness import BuiltCandidate, Harness
from workers.sandbox.process import ChildStarter, Sandbox, start_interpreter
from workers.verification.datasets import Dataset
from workers.verification.reference import Workload, bind_manifest
from workers.verification.small_sizes import choose_small_sizes

_BASE_TIMEOUT_SECONDS, _SECONDS_PER_GB = 2.0, 10.0
_BASE_BUILD_TIMEOUT_SECONDS, _PEAKS_TIMEOUT_SECONDS = 6.0, 10.0
# Loading cuBLAS from a cold disk and creating its handle take seconds.
_LIBRARY_START_SECONDS = 20.0
_MAX_SLOWDOWN = 20
# A thread has 16 MiB for its stack and its local buffers, and 40 MiB for OpenBLAS.
_BASE_MEMORY_BYTES, _BYTES_PER_THREAD = 1 << 30, 56 << 20
# Two datasets and their float64 references are allocated at the same time, at most.
_MEMORY_COPIES = 8
# The CUDA driver's mappings count against RLIMIT_DATA, although they are not host memory.
_DRIVER_MEMORY_BYTES = 256 << 30


class LocalRunner:
    """A `Runner` in this process. It owns the sandbox and the directory of its session."""

    def __init__(self, start_child: ChildStarter = start_interpreter) -> None:
        self._start_child = start_child
        self._sandbox: Sandbox | None = None
        self._directory: Path | None = None
        self._stop_event = Event()

    def open(
        self, job_spec: JobSpec, initial_recipes: Sequence[Recipe] = ()
    ) -> tuple[LocalSession, list[BuildResult]]:
        self.close()
        stop_event = self._stop_event = Event()
        program, target = job_spec.program, job_spec.target
        cpu = _get_reference_target(target)
        reference = emit_reference(program, cpu)
        data_bytes = compute_data_bytes(program, reference.manifest, job_spec.calls)
        if reason := describe_memory_shortage(data_bytes, psutil.virtual_memory().total):
            raise WorkloadError(reason)
        self._directory = job_spec.directory
        job_spec.directory.mkdir(parents=True)
        workloads = [
            _create_workload(job_spec, reference.manifest, call, index)
            for index, call in enumerate(job_spec.calls)
        ]
        workload = workloads[0]
        if any(buffer.role == "heap" for buffer in get_written_buffers(program.body)):
            # Sizes from data are unknown before the run, so allow a share of the node's memory.
            data_bytes += psutil.virtual_memory().total // (2 * _MEMORY_COPIES)
        sandbox = self._sandbox = Sandbox(
            workload, _compute_memory_limit(target, data_bytes), self._start_child
        )
        sandbox.spawn_child()
        start_time = time.monotonic()
        try:
            build_library(
                reference.source,
                workload.reference,
                cpu.architecture,
                REFERENCE_FLAGS,
                stop_event=stop_event,
                requirements=reference.requirements,
            )
        except BuildError as error:
            raise WorkloadError(f"the reference could not be built: {error}") from error
        build_seconds = time.monotonic() - start_time
        # A candidate that compiles very slowly must not exhaust the job's budget.
        build_timeout = _BASE_BUILD_TIMEOUT_SECONDS + _MAX_SLOWDOWN * build_seconds
        builder = CandidateBuilder(job_spec, build_timeout, stop_event)
        overhead_seconds = _BASE_TIMEOUT_SECONDS + _SECONDS_PER_GB * data_bytes / 1e9
        # The sandbox's child dies with its parent thread, so only the builds use another thread.
        with ThreadPoolExecutor(1) as executor:
            initial_builds = executor.submit(builder.build_candidates, initial_recipes)
            timeout = job_spec.reference_timeout
            examples = [
                (example, prepare_datasets(sandbox, example, program, overhead_seconds, timeout))
                for example in workloads
            ]
            small_workloads = _create_small_workloads(job_spec, reference.manifest)
            slowest = max(examples, key=lambda example: example[1])
            examples += prepare_small_datasets(sandbox, small_workloads, *slowest)
        session = LocalSession(job_spec, examples, sandbox, builder, overhead_seconds, stop_event)
        return session, initial_builds.result()

    def interrupt(self) -> None:
        self._stop_event.set()
        if sandbox := self._sandbox:
            sandbox.interrupt()

    def close(self) -> None:
        if self._sandbox:
            self._sandbox.close()
        if self._directory:
            shutil.rmtree(self._directory, ignore_errors=True)
        self._sandbox = self._directory = None


@dataclass(frozen=True)
class _PreparedWorkload:
    """A workload whose datasets exist.

    Each of `sensitivity_stages` runs the reference many times, so it waits until a trial needs it.
    """

    workload: Workload
    reference_seconds: float
    sensitivity_stages: Iterator[bool]


class LocalSession:
    """A `RunnerSession` in this process, whose datasets exist.

    `workloads` pairs each workload with the seconds of its reference. The first are the job's
    examples, and the rest have small sizes and are not timed. A run's timeout is `overhead_seconds`
    plus a multiple of the job's best time, or of the reference's while it has none.
    """

    def __init__(
        self,
        job_spec: JobSpec,
        workloads: Sequence[tuple[Workload, float]],
        sandbox: Sandbox,
        builder: CandidateBuilder,
        overhead_seconds: float,
        stop_event: Event,
    ) -> None:
        self.builder = builder
        self._job_spec, self._overhead_seconds = job_spec, overhead_seconds
        self._sandbox, self._stop_event = sandbox, stop_event
        self._outcomes: dict[str, Outcome] = {}
        cpu = _get_reference_target(job_spec.target)
        variants = ReferenceVariants(job_spec.program, cpu, job_spec.directory)
        prepared = [
            _PreparedWorkload(
                workload,
                seconds,
                iterate_sensitivity_stages(
                    sandbox, workload, variants, self._compute_run_timeout(seconds)
                ),
            )
            for workload, seconds in workloads
        ]
        self._examples = prepared[: len(job_spec.calls)]
        self._small_workloads = prepared[len(job_spec.calls) :]

    def build_candidates(self, recipes: Sequence[Recipe]) -> list[BuildResult]:
        return self.builder.build_candidates(recipes)

    def measure_candidate(self, candidate: str, best_ms: float | None) -> Outcome:
        if candidate not in self._outcomes:
            outcome = self._verify_and_time(candidate, best_ms, is_timed=True)
            if (network := self._job_spec.program.network) and outcome.region_ms:
                layer_indices = [call.layer_index for call in network.calls]
                layer_ms = np.bincount(layer_indices, outcome.region_ms)
                outcome = replace(outcome, region_ms=tuple(layer_ms.tolist()))
            self._outcomes[candidate] = outcome
        return self._outcomes[candidate]

    def has_many_nans(self) -> bool:
        return Dataset(self._examples[0].workload, 0).has_many_nans

    def verify_library(self, module: GeneratedModule, library: bytes, is_baseline: bool) -> Outcome:
        """Verify the `library` that was built from `module` elsewhere, and do not time it."""
        candidate = self.builder.add_library(module, library, is_baseline)
        return self._verify_and_time(candidate, None, is_timed=False)

    def retime_candidates(
        self, candidates: Sequence[str], duration_seconds: float
    ) -> list[Outcome]:
        """Time verified candidates in interleaved rounds for about `duration_seconds`.

        After a failure, each is run alone to find those that fail, and the others are compared
        again.
        """
        finalists = [self.builder.built[candidate] for candidate in candidates]
        slowest_ms = max(self._outcomes[candidate].ms or 0 for candidate in candidates)
        seconds = duration_seconds / len(self._examples)
        try:
            comparisons = [
                self._sandbox.call(
                    seconds + sum(self._compute_timeout(built, ms / 1000) for built in finalists),
                    Harness.compare_candidates,
                    example.workload,
                    finalists,
                    seconds,
                )
                for example, ms in zip(
                    self._examples, self._estimate_example_ms(slowest_ms), strict=True
                )
            ]
            return list(map(combine_outcomes, zip(*comparisons, strict=True)))
        except TrialFailure as failure:
            if len(candidates) == 1:
                return [failure.outcome]
        seconds_per_candidate = duration_seconds / len(candidates)
        outcomes = {
            candidate: self.retime_candidates([candidate], seconds_per_candidate)[0]
            for candidate in candidates
        }
        passed = [candidate for candidate in candidates if outcomes[candidate].ms is not None]
        if 1 < len(passed) < len(candidates):
            outcomes |= zip(passed, self.retime_candidates(passed, duration_seconds), strict=True)
        return [outcomes[candidate] for candidate in candidates]

    def read_library(self, candidate: str) -> bytes | None:
        built = self.builder.built.get(candidate)
        return built.library.read_bytes() if built else None

    def measure_peaks(self) -> PeakPerformance | None:
        if not (target := self._job_spec.target).gpu:
            with suppress(TrialFailure):
                return self._sandbox.call(_PEAKS_TIMEOUT_SECONDS, Harness.measure_peaks, target)
        return None

    def _verify_and_time(self, candidate: str, best_ms: float | None, is_timed: bool) -> Outcome:
        if candidate not in self.builder.built:
            return Outcome(TrialState.BUILD_FAILED, message=self.builder.compiler_errors[candidate])
        for prepared in list(self._small_workloads):
            outcome = self._run_workload(prepared, candidate, None, is_timed=False)
            if outcome.state is not TrialState.OK:
                if candidate != self.builder.baseline_id:
                    return outcome
                # The untransformed program fails on these derived inputs, so they are unusable.
                self._small_workloads.remove(prepared)
        outcomes = []
        for index, example in enumerate(self._examples):
            example_ms = best_ms and self._estimate_example_ms(best_ms)[index]
            outcomes.append(self._run_workload(example, candidate, example_ms, is_timed))
            if outcomes[-1].state is not TrialState.OK:
                return outcomes[-1]
        return combine_outcomes(outcomes)

    def _run_workload(
        self, prepared: _PreparedWorkload, candidate: str, best_ms: float | None, is_timed: bool
    ) -> Outcome:
        built, workload = self.builder.built[candidate], prepared.workload
        try:
            if self._stop_event.is_set():
                raise WorkloadError("the job was interrupted")
            seconds = prepared.reference_seconds if best_ms is None else best_ms / 1000
            timeout = self._compute_timeout(built, seconds)
            if is_timed:
                return self._sandbox.call(
                    timeout, Harness.measure_candidate, workload, built, best_ms
                )
            return self._sandbox.call(timeout, Harness.check_candidate, workload, built)
        except TrialFailure as failure:
            if failure.is_inexact and next(prepared.sensitivity_stages, False):
                return self._run_workload(prepared, candidate, best_ms, is_timed)
            if candidate == self.builder.baseline_id and 1 in Dataset.list_indices(workload):
                # The untransformed program fails on the generated dataset (index 1), so discard
                # that dataset and verify again.
                Dataset.remove(workload, 1)
                return self._run_workload(prepared, candidate, best_ms, is_timed)
            pairs = zip(self._job_spec.program.sizes.sources, workload.size_values, strict=True)
            sizes = ", ".join(f"{source} = {value}" for source, value in pairs)
            message = f"{failure.message} (with {sizes})" if sizes else failure.message
            return Outcome(failure.state, message=message)

    def _estimate_example_ms(self, mean_ms: float) -> list[float]:
        """Return a time for each example, such that their geometric mean is `mean_ms`.

        Their ratios are those of the fastest candidate, or of the reference while there is none.
        """
        _, times = min(
            (
                (outcome.ms, outcome.example_ms)
                for outcome in self._outcomes.values()
                if outcome.example_ms
            ),
            default=(None, [example.reference_seconds for example in self._examples]),
        )
        return [mean_ms * example_time / geometric_mean(times) for example_time in times]

    def _compute_timeout(self, built: BuiltCandidate, expected_seconds: float) -> float:
        """Return the timeout, in seconds, for verifying and timing `built`."""
        library_seconds = _LIBRARY_START_SECONDS if built.manifest.libraries else 0
        return self._compute_run_timeout(expected_seconds) + library_seconds

    def _compute_run_timeout(self, expected_seconds: float) -> float:
        return self._overhead_seconds + _MAX_SLOWDOWN * expected_seconds


def _get_reference_target(target: Target) -> Target:
    """Return the CPU that runs the reference for `target`."""
    return detect_host_target() if target.gpu else target


def _create_small_workloads(job_spec: JobSpec, reference_manifest: Manifest) -> Iterator[Workload]:
    calls = job_spec.calls
    small_sizes = choose_small_sizes(job_spec.program.sizes, [call.size_values for call in calls])
    for index, size_values in enumerate(small_sizes, len(calls)):
        call = replace(calls[0], size_values=size_values)
        yield _create_workload(job_spec, reference_manifest, call, index)


def _create_workload(
    job_spec: JobSpec, reference_manifest: Manifest, call: ExampleCall, index: int
) -> Workload:
    program, target = job_spec.program, job_spec.target
    return Workload(
        job_spec.directory / f"workload{index}",
        bind_manifest(build_manifest(program, 0, target.architecture), call.size_values),
        job_spec.directory / "reference.so",
        bind_manifest(reference_manifest, call.size_values),
        compute_error_bounds(program, call.size_values),
        call.scalars,
        job_spec.examples,
        job_spec.seed,
        job_spec.weights,
        get_table_sizes(program),
        find_gpu_index(target, job_spec.gpu) if target.gpu else 0,
        tuple(call.size_values),
        format_example_prefix(index),
    )


def _compute_memory_limit(target: Target, data_bytes: int) -> int:
    """Return the sandbox's memory limit, in bytes."""
    return (
        _BASE_MEMORY_BYTES
        + _BYTES_PER_THREAD * target.threads
        + _MEMORY_COPIES * data_bytes
        + (_DRIVER_MEMORY_BYTES if target.gpu else 0)
    )
