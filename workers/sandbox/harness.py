"""Verifies and times built candidates, in the child process of a `Sandbox`."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from numpy.typing import NDArray

from compiler.target import Target
from tilewright.abi.manifest import ArrayEntry, Manifest, evaluate_size, free_result
from tilewright.machine.memory import MIN_PAGE_ALIGNED_RESULT_BYTES
from workers.execution.comparison import ExpectedOutput
from workers.execution.guarded_array import GuardedArray
from workers.execution.kernel_resources import KernelResources
from workers.execution.timers import GpuKernelTimer, KernelTimer
from workers.outcome import Outcome, TrialFailure, TrialState
from workers.sandbox.timing import CandidateTimer, RunTiming
from workers.verification import datasets
from workers.verification.datasets import Dataset, DatasetSummary
from workers.verification.perturbation import Perturbation, update_sensitivity
from workers.verification.reference import Workload

if TYPE_CHECKING:
    from workers.hardware.peak_performance import PeakPerformance


@dataclass(frozen=True)
class BuiltCandidate:
    """A compiled candidate: its shared library and its manifest."""

    library: Path
    manifest: Manifest


class _Array(Protocol):
    """The interface of `GuardedArray` and `GuardedGpuArray`."""

    address: int

    def check_result(self, expected: ExpectedOutput) -> None: ...
    def freeze(self, values: NDArray[Any]) -> None: ...
    def create_restorer(self, values: NDArray[Any]) -> Callable[[], None]: ...
    def poison(self, different_from: NDArray[Any] | None = None) -> None: ...
    def is_intact(self) -> bool: ...


@dataclass(frozen=True)
class _Device:
    """The array constructors and the timer class for a CPU or a GPU."""

    allocate_array: Callable[[tuple[int, ...], str], _Array]
    allocate_aligned: Callable[[tuple[int, ...], str], _Array]
    timer_class: type[KernelTimer]

    @staticmethod
    def from_workload(workload: Workload) -> _Device:
        if workload.manifest.machine != "cuda":
            return _Device(GuardedArray, partial(GuardedArray, misalignment=0), KernelTimer)
        from workers.execution.guarded_gpu_array import GuardedGpuArray, initialize_gpu

        initialize_gpu(workload.gpu_index, workload.manifest.arrays)
        return _Device(GuardedGpuArray, GuardedGpuArray, GpuKernelTimer)


def _is_page_aligned(entry: ArrayEntry) -> bool:
    """Return whether the client page-aligns this result, which the timings must reproduce."""
    return not entry.is_argument and entry.bytes >= MIN_PAGE_ALIGNED_RESULT_BYTES


class _LoadedDataset:
    """A dataset loaded into guarded memory."""

    def __init__(self, workload: Workload, dataset: Dataset, device: _Device) -> None:
        self._dataset, self._entries, self._device = dataset, workload.manifest.arrays, device
        self._arrays = [
            (device.allocate_aligned if _is_page_aligned(entry) else device.allocate_array)(
                *entry.passed_layout
            )
            for entry in self._entries
        ]
        self._descriptors = {
            index: array.array
            for index, array in enumerate(self._arrays)
            if self._entries[index].is_allocated_by_kernel and isinstance(array, GuardedArray)
        }
        self._restorers, self._workload = [], workload
        for index, values in dataset.inputs.items():
            if self._entries[index].written:
                self._restorers.append(self._arrays[index].create_restorer(values))
            else:
                self._arrays[index].freeze(values)

    def create_kernel_timer(self, candidate: BuiltCandidate, scratch: _Array) -> KernelTimer:
        addresses = [array.address for array in self._arrays]
        resources = KernelResources(candidate.library, candidate.manifest, self._workload.weights)
        scalars = self._workload.append_sizes(self._dataset.scalars)
        return self._device.timer_class(
            candidate.library, addresses, scalars, scratch.address, resources
        )

    def run_once(self, kernel_timer: KernelTimer, scratch: _Array) -> RunTiming:
        """Run on the original arguments. `scratch` is passed to keep its memory mapped."""
        timing = self._run_kernel(kernel_timer)
        for descriptor in self._descriptors.values():
            free_result(int(descriptor[0]))
        return timing

    def _run_kernel(self, kernel_timer: KernelTimer) -> RunTiming:
        for restore in self._restorers:
            restore()
        return RunTiming(kernel_timer.time_run(), kernel_timer.get_region_times())

    def verify_kernel(self, kernel_timer: KernelTimer, scratch: _Array) -> None:
        """Run once on poisoned memory. Raise `TrialFailure` on an overrun or a wrong result."""
        scratch.poison()
        for index, expected in self._dataset.expected.items():
            if not (self._entries[index].is_argument or index in self._descriptors):
                self._arrays[index].poison(expected.values if expected.is_discrete else None)
        self._run_kernel(kernel_timer)
        allocated_results = {
            index: self._entries[index].take_result(descriptor)
            for index, descriptor in self._descriptors.items()
        }
        names = [
            *(f"`{entry.name}`" for entry in self._entries),
            "its scratch memory",
            "its packed weights",
        ]
        arrays = [*self._arrays, scratch, kernel_timer.resources.prepared_memory]
        for name, array in zip(names, arrays, strict=True):
            if not array.is_intact():
                raise TrialFailure(TrialState.WRONG_RESULT, f"the kernel wrote outside {name}")
        for index, expected in self._dataset.expected.items():
            if index in allocated_results:
                expected.check_result(allocated_results[index])
            else:
                self._arrays[index].check_result(expected)


class Harness:
    """The operations that a `Sandbox` runs in its child process for one job.

    `first_workload` determines the device, which all of the job's workloads share.
    """

    def __init__(self, first_workload: Workload) -> None:
        self._device = _Device.from_workload(first_workload)
        self._timer = CandidateTimer(is_gpu=first_workload.manifest.machine == "cuda")
        self._loaded_datasets: dict[Path, list[_LoadedDataset]] = {}

    def _load_datasets(self, workload: Workload) -> list[_LoadedDataset]:
        if workload.directory not in self._loaded_datasets:
            self._loaded_datasets[workload.directory] = [
                _LoadedDataset(workload, Dataset(workload, dataset_index), self._device)
                for dataset_index in Dataset.list_indices(workload)
            ]
        return self._loaded_datasets[workload.directory]

    def create_primary_dataset(self, workload: Workload) -> DatasetSummary:
        return datasets.create_primary_dataset(workload)

    def create_secondary_dataset(
        self, workload: Workload, vary_integers: bool
    ) -> DatasetSummary | None:
        return datasets.create_secondary_dataset(workload, vary_integers)

    def create_small_dataset(self, workload: Workload, source: Workload) -> DatasetSummary | None:
        return datasets.create_small_dataset(workload, source)

    def update_sensitivity(
        self,
        workload: Workload,
        dataset_index: int,
        is_discrete: bool,
        perturbation: Perturbation,
    ) -> None:
        """Update the stored sensitivities, and invalidate the loaded datasets."""
        self._loaded_datasets.pop(workload.directory, None)
        update_sensitivity(workload, dataset_index, is_discrete, perturbation)

    def verify_candidate(
        self, workload: Workload, candidate: BuiltCandidate
    ) -> Callable[[], RunTiming]:
        """Verify on every dataset, and return a function that runs `candidate` on dataset 0."""
        scratch = self._allocate_scratch(workload, candidate)
        for dataset in reversed(self._load_datasets(workload)):
            kernel_timer = self._create_kernel_timer(dataset, candidate, scratch)
            dataset.verify_kernel(kernel_timer, scratch)
        return partial(dataset.run_once, kernel_timer, scratch)

    def check_candidate(self, workload: Workload, candidate: BuiltCandidate) -> Outcome:
        """Verify `candidate` without returning the runner function, which cannot be pickled."""
        self.verify_candidate(workload, candidate)
        return Outcome(TrialState.OK)

    def measure_candidate(
        self, workload: Workload, candidate: BuiltCandidate, best_ms: float | None
    ) -> Outcome:
        """Verify, then time. The verification run includes start-up costs, so it is not timed."""
        return self._timer.measure_minimum(self.verify_candidate(workload, candidate), best_ms)

    def compare_candidates(
        self, workload: Workload, finalists: Sequence[BuiltCandidate], duration_seconds: float
    ) -> list[Outcome]:
        """Time verified candidates in interleaved rounds, so that noise affects all equally."""
        dataset, functions = self._load_datasets(workload)[0], []
        for candidate in finalists:
            scratch = self._allocate_scratch(workload, candidate)
            kernel_timer = self._create_kernel_timer(dataset, candidate, scratch)
            functions.append(partial(dataset.run_once, kernel_timer, scratch))
            # The warm-up run absorbs start-up costs and the scratch memory's page faults.
            functions[-1]()
        return self._timer.compare_candidates(functions, duration_seconds)

    def _create_kernel_timer(
        self, dataset: _LoadedDataset, candidate: BuiltCandidate, scratch: _Array
    ) -> KernelTimer:
        self._timer.thread_state.attach_library(ctypes.CDLL(str(candidate.library)))
        return dataset.create_kernel_timer(candidate, scratch)

    def measure_peaks(self, target: Target) -> PeakPerformance:
        # This imports the whole compiler, which would double the start-up of each child.
        from workers.hardware.peak_performance import QUICK_FOOTPRINTS, QUICK_SECONDS, measure_peaks

        return measure_peaks(target, QUICK_FOOTPRINTS, QUICK_SECONDS)

    def _allocate_scratch(self, workload: Workload, candidate: BuiltCandidate) -> _Array:
        size = candidate.manifest.device_scratch_bytes or candidate.manifest.scratch_bytes
        return self._device.allocate_aligned((evaluate_size(size, workload.size_values),), "uint8")
