"""The tuner's interface to a worker, and the description of the job that it runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Protocol

import numpy as np

from compiler.analysis.size_binding import count_bytes
from compiler.codegen.artifact import GeneratedModule
from compiler.ir.nodes import Program
from compiler.ir.traversal import get_abi_arrays
from compiler.scheduling.recipe import Recipe
from compiler.target import Target
from tilewright.abi.manifest import Manifest, evaluate_size
from workers.hardware.peak_performance import PeakPerformance
from workers.outcome import BuildResult, Outcome
from workers.sandbox.dataset_setup import REFERENCE_TIMEOUT_SECONDS

_COPIES_TO_VERIFY = 3


@dataclass(frozen=True)
class ExampleCall:
    """The run-time scalars and the run-time sizes of one of a job's examples."""

    scalars: list[np.generic]
    size_values: Sequence[int] = ()


@dataclass(frozen=True)
class JobSpec:
    """A job's description for a worker, which creates and removes `directory`.

    Trials are timed on each of `calls`, whose arrays are in the file `examples` or are generated.
    `gpu` is an entry of `CUDA_VISIBLE_DEVICES`: the device to use, if it matches `target`.
    """

    program: Program
    target: Target
    calls: Sequence[ExampleCall]
    examples: Path | None
    seed: int
    directory: Path
    weights: Path | None = None
    gpu: str = ""
    reference_timeout: float = REFERENCE_TIMEOUT_SECONDS

    @property
    def files(self) -> tuple[Path | None, Path | None]:
        """The paths of the example data and the weights. Each file's name is its hash."""
        return self.examples, self.weights


def compute_data_bytes(program: Program, reference: Manifest, calls: Sequence[ExampleCall]) -> int:
    """Return the size of the weights, and of the arguments, results and scratch of all `calls`."""
    return reference.weights_bytes + sum(
        sum(count_bytes(array, call.size_values) for array in get_abi_arrays(program))
        + evaluate_size(reference.scratch_bytes, call.size_values)
        for call in calls
    )


def describe_memory_shortage(data_bytes: int, memory_bytes: int) -> str | None:
    """Return an error message if `memory_bytes` is too little to verify `data_bytes`, else None."""
    if _COPIES_TO_VERIFY * data_bytes <= memory_bytes:
        return None
    return (
        f"the arrays take {data_bytes / 1e9:,.1f} GB; "
        f"verifying needs {_COPIES_TO_VERIFY} times that, "
        f"and the worker has {memory_bytes / 1e9:.1f} GB"
    )


def compute_candidate_id(module: GeneratedModule) -> str:
    """Return the hash of the source, which includes the name of its architecture."""
    return sha256(module.source.encode()).hexdigest()[:24]


class RunnerSession(Protocol):
    """One job on one worker. A candidate's id is the hash of its source."""

    def build_candidates(self, recipes: Sequence[Recipe]) -> list[BuildResult]:
        """Build `recipes` in parallel, and return one result for each."""

    def measure_candidate(self, candidate: str, best_ms: float | None) -> Outcome:
        """Verify and time `candidate`, or return its cached outcome.

        `best_ms` is the job's best time so far, from which the timeout is derived.
        """

    def retime_candidates(
        self, candidates: Sequence[str], duration_seconds: float
    ) -> list[Outcome]:
        """Time verified candidates in interleaved rounds for about `duration_seconds`."""

    def read_library(self, candidate: str) -> bytes | None:
        """Return the shared library of `candidate`, or None if it was not built."""

    def measure_peaks(self) -> PeakPerformance | None:
        """Return the CPU's peak performance, or None for a GPU or after a failure."""


class Runner(Protocol):
    """A worker. It has at most one session, which the next `open` or `close` ends."""

    def open(
        self, job_spec: JobSpec, initial_recipes: Sequence[Recipe] = ()
    ) -> tuple[RunnerSession, list[BuildResult]]:
        """Create the datasets while building `initial_recipes`. Return the session and builds."""

    def interrupt(self) -> None:
        """Abort the `open`, the builds or the trial that another thread is running."""

    def close(self) -> None:
        """End the session, if there is one, and remove its files."""
