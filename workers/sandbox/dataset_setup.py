"""Creates a job's datasets in a sandbox.

Generated values may be invalid indices or prevent a loop from terminating, so every run on them has
a timeout. Only a failure of an example's dataset 0 fails the job.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from compiler.analysis.rounding_noise import add_rounding_noise
from compiler.ir.dtypes import is_inexact
from compiler.ir.nodes import UNBOUNDED, Load, Loop, Program
from compiler.ir.traversal import get_reads, get_stores, walk_nodes
from compiler.pipeline import emit_kernel
from compiler.target import Target
from tilewright.abi.manifest import Manifest
from workers.compilation.toolchain import build_library
from workers.outcome import ExampleDataRequired, TrialFailure, TrialState, WorkloadError
from workers.sandbox.harness import Harness
from workers.sandbox.process import Sandbox
from workers.verification.datasets import Dataset, DatasetSummary, get_example_indices
from workers.verification.perturbation import (
    COARSE_PERTURBATIONS,
    DIRECTED_ROUNDINGS,
    FINE_PERTURBATIONS,
    ROUNDING_NOISE_STAGES,
    Perturbation,
)
from workers.verification.reference import KernelRaisedError, Workload

REFERENCE_TIMEOUT_SECONDS = 3600.0
# The timeout of an unbounded loop on generated data, in addition to the time to generate it.
UNBOUNDED_LOOP_TIMEOUT_SECONDS = 30.0
# Every trial also runs on dataset 1, so that must not take much longer than dataset 0.
_SECONDARY_TIME_RATIO, _SECONDARY_BASE_SECONDS = 5, 0.1
# Every trial also runs at the small sizes, so each must take a fraction of an example's time.
_SMALL_TIME_RATIO, _SMALL_BASE_SECONDS = 0.25, 0.05
_SMALL_OVERHEAD_SECONDS = 0.5
# Code with rounding noise is scalar, and draws a random number for each operation.
_NOISY_SLOWDOWN = 5
_NOISY_FLAGS = ("-O1", "-ffp-contract=off")


def prepare_datasets(
    sandbox: Sandbox,
    workload: Workload,
    program: Program,
    overhead_seconds: float,
    reference_timeout: float,
) -> float:
    """Create the datasets, and return the run time of the reference in seconds.

    `overhead_seconds` is the time allowed for a sandbox call in addition to that run.
    """
    argument_count = sum(entry.is_argument for entry in workload.manifest.arrays)
    example_count = len(get_example_indices(workload))
    may_not_terminate = example_count < argument_count and _has_unbounded_loop(program)
    try:
        timeout_seconds = overhead_seconds + min(
            reference_timeout,
            UNBOUNDED_LOOP_TIMEOUT_SECONDS if may_not_terminate else reference_timeout,
        )
        primary = sandbox.call(timeout_seconds, Harness.create_primary_dataset, workload)
    except KernelRaisedError as error:
        if example_count < argument_count:
            raise _create_example_data_error(f"raises an exception\n{error}") from error
        raise WorkloadError(f"on the example data, the kernel raises {error}") from error
    except TrialFailure as failure:
        if may_not_terminate and failure.state is TrialState.TIMED_OUT:
            raise _create_example_data_error(
                f"does not end within {timeout_seconds:.0f} s"
            ) from failure
        raise WorkloadError(f"the reference could not be run: {failure.message}") from failure
    secondary = _try_create_secondary(
        sandbox,
        workload,
        overhead_seconds,
        _SECONDARY_BASE_SECONDS + _SECONDARY_TIME_RATIO * primary.reference_seconds,
    )
    is_degenerate = primary.is_degenerate and (secondary or primary).is_degenerate
    if is_degenerate and not example_count and _reads_arguments(program):
        raise _create_example_data_error("gives only zeros, infinities or NaN")
    return primary.reference_seconds


def prepare_small_datasets(
    sandbox: Sandbox, workloads: Iterable[Workload], source: Workload, source_seconds: float
) -> Iterator[tuple[Workload, float]]:
    """Yield each of `workloads` whose reference returns quickly, with that time in seconds.

    The inputs derive from those of `source`, whose reference takes `source_seconds`. `workloads`
    grow in size, so a timeout or a crash also skips the rest.
    """
    max_seconds = _SMALL_BASE_SECONDS + _SMALL_TIME_RATIO * source_seconds
    with suppress(TrialFailure):
        for workload in workloads:
            summary = sandbox.call(
                _SMALL_OVERHEAD_SECONDS + max_seconds,
                Harness.create_small_dataset,
                workload,
                source,
            )
            if summary and summary.reference_seconds <= max_seconds:
                yield workload, summary.reference_seconds


class ReferenceVariants:
    """The libraries and manifests that measure sensitivities. Each is built at its first use."""

    def __init__(self, program: Program, target: Target, directory: Path) -> None:
        self._program, self._target, self._directory = program, target, directory

    @cached_property
    def noisy(self) -> tuple[Path, Manifest]:
        unit = emit_kernel(add_rounding_noise(self._program), [], self._target)
        library = self._directory / "noisy.so"
        build_library(
            unit.source,
            library,
            self._target.architecture,
            _NOISY_FLAGS,
            requirements=unit.requirements,
        )
        return library, unit.manifest

    @cached_property
    def untransformed(self) -> tuple[Path, Manifest]:
        unit = emit_kernel(self._program, [], self._target)
        library = self._directory / "untransformed.so"
        build_library(
            unit.source, library, self._target.architecture, requirements=unit.requirements
        )
        return library, unit.manifest


def iterate_sensitivity_stages(
    sandbox: Sandbox, workload: Workload, variants: ReferenceVariants, timeout_seconds: float
) -> Iterator[bool]:
    """Measure the outputs' sensitivity to rounding, one more stage for each `next`.

    `timeout_seconds` limits each run.
    """

    def run_perturbations(
        variant: Workload,
        is_discrete: bool,
        perturbations: list[Perturbation],
        run_timeout: float = timeout_seconds,
    ) -> None:
        for dataset_index in Dataset.list_indices(workload):
            with suppress(TrialFailure):
                for perturbation in perturbations:
                    sandbox.call(
                        run_timeout,
                        Harness.update_sensitivity,
                        variant,
                        dataset_index,
                        is_discrete,
                        perturbation,
                    )

    arrays = workload.manifest.arrays
    has_floats = any(entry.is_argument and is_inexact(entry.dtype) for entry in arrays)
    run_perturbations(
        workload,
        False,
        FINE_PERTURBATIONS if has_floats else FINE_PERTURBATIONS + DIRECTED_ROUNDINGS,
    )
    yield True
    noisy_workload = workload.replace_reference(*variants.noisy)
    for perturbations in ROUNDING_NOISE_STAGES:
        run_perturbations(noisy_workload, False, perturbations, _NOISY_SLOWDOWN * timeout_seconds)
        yield True
    run_perturbations(workload, False, COARSE_PERTURBATIONS)
    if any(entry.written and not is_inexact(entry.dtype) for entry in arrays):
        # The reference's higher precision would hide ties that depend on the kernel's precision.
        untransformed = workload.replace_reference(*variants.untransformed)
        run_perturbations(
            untransformed, True, [Perturbation(), *COARSE_PERTURBATIONS, *DIRECTED_ROUNDINGS]
        )
    yield True


def get_table_sizes(program: Program) -> tuple[int, ...]:
    """Return the sizes of the weights' axes that have data-dependent indices."""
    return tuple(
        size
        for load in _iterate_loads(program)
        for size, index in zip(load.buffer.shape, load.index, strict=True)
        if load.buffer.is_weight and index.opaques and isinstance(size, int)
    )


def _try_create_secondary(
    sandbox: Sandbox, workload: Workload, overhead_seconds: float, max_seconds: float
) -> DatasetSummary | None:
    """Create dataset 1 if the reference runs on it within `max_seconds`, or return None."""
    for vary_integers in (True, False):
        with suppress(TrialFailure):
            secondary = sandbox.call(
                overhead_seconds + max_seconds,
                Harness.create_secondary_dataset,
                workload,
                vary_integers,
            )
            if secondary and secondary.reference_seconds <= max_seconds:
                return secondary
        Dataset.remove(workload, 1)
    return None


def _create_example_data_error(reason: str) -> ExampleDataRequired:
    return ExampleDataRequired(
        f"trials cannot be verified, so submit example data: on random inputs this kernel {reason}"
    )


def _has_unbounded_loop(program: Program) -> bool:
    """Return whether a loop has no static bound. Its `UNBOUNDED` stop may have been shifted."""
    nodes = walk_nodes(program.body)
    return any(isinstance(node, Loop) and node.stop.constant > UNBOUNDED // 2 for node in nodes)


def _reads_arguments(program: Program) -> bool:
    return any(load.buffer.role == "argument" for load in _iterate_loads(program))


def _iterate_loads(program: Program) -> Iterator[Load]:
    return (
        load
        for part in program.subprograms
        for store in get_stores(part.body)
        for load in get_reads(store)
    )
