"""Binds a case's kernel to copies of its arguments: through CuPy, torch.compile or Tilewright."""

import time
from base64 import b64encode
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.search.workloads import ShapedCase
from benchmarks.suite.cases import Arguments
from benchmarks.timing import ContenderError
from compiler.pipeline import emit_kernel
from compiler.scheduling.recipe import Recipe
from storage.models import ACTIVE_STATES, Trial
from tilewright import Compiled
from tilewright.arguments import write_examples
from tilewright.kernel_handle import Kernel
from tuner.analysis import tasks
from tuner.requests import JobRequest
from tuner.service import Service
from workers.local_cluster import LocalCluster
from workers.local_runner import LocalRunner, LocalSession
from workers.outcome import BuildResult
from workers.runner import JobSpec

type BoundKernel = tuple[Callable[..., Any], Arguments]


class SharedGpuRunner(LocalRunner):
    """Runs trials only while it holds `gpu_lock`, so that jobs can build in parallel."""

    def __init__(self, gpu_lock: AbstractContextManager[Any]) -> None:
        super().__init__()
        self._gpu_lock = gpu_lock

    def open(
        self, job_spec: JobSpec, initial_recipes: Sequence[Recipe] = ()
    ) -> tuple[LocalSession, list[BuildResult]]:
        session, builds = super().open(job_spec, initial_recipes)
        session.measure_candidate = self._hold_gpu_lock(session.measure_candidate)
        session.retime_candidates = self._hold_gpu_lock(session.retime_candidates)
        return session, builds

    def _hold_gpu_lock[**P, R](self, method: Callable[P, R]) -> Callable[P, R]:
        def call_with_lock(*args: P.args, **kwargs: P.kwargs) -> R:
            with self._gpu_lock:
                return method(*args, **kwargs)

        return call_with_lock


def convert_arrays(arguments: Arguments, convert: Callable[[Any], Any]) -> Arguments:
    return tuple(convert(value) if isinstance(value, np.ndarray) else value for value in arguments)


def bind_cupy(case: ShapedCase, arguments: Arguments) -> BoundKernel:
    import cupy

    module = case.load_module()
    module.np = cupy
    return module.kernel, convert_arrays(arguments, cupy.asarray)


def bind_torch(case: ShapedCase, arguments: Arguments) -> BoundKernel:
    """Bind the NumPy kernel as traced by `torch.compile`, which runs on tensors with no copy."""
    import torch

    torch.set_float32_matmul_precision("highest")
    on_tensors = torch.compiler.wrap_numpy(case.load_module().kernel)
    compiled = torch.compile(on_tensors, fullgraph=True, dynamic=False)

    def call_kernel(*tensors: Any) -> Any:
        with torch.device("cuda"):
            return compiled(*tensors)

    return call_kernel, convert_arrays(arguments, lambda array: torch.from_numpy(array).cuda())


def _print_trials(name: str, trials: Sequence[Trial]) -> None:
    """Print each trial's time or failure, and the knobs in which it differs from the first."""
    for trial in trials:
        changes = dict(sorted(trial.parameters.items() - trials[0].parameters.items()))
        print(
            f"{name}: {f'{trial.ms:.3g} ms' if trial.ms else trial.message} {changes}", flush=True
        )


def bind_tilewright(
    target: str, trial_count: int, runner: LocalRunner, case: ShapedCase, arguments: Arguments
) -> BoundKernel:
    """Bind generated code, with no vendor library: a job's best, or with no trials the default."""
    kernel = Kernel.from_source(case.load_module().kernel, None, target, None, [])
    examples = kernel.bind_examples(arguments)
    body = kernel.create_request(examples) | {"budget": {"trials": max(1, trial_count)}, "seed": 0}
    with (
        TemporaryDirectory() as directory,
        closing(Service(Path(directory), LocalCluster(runner))) as service,
    ):
        # A job generates normal values itself, which do not suit every kernel.
        if trial_count and type(case) is not ShapedCase:
            write_examples(examples, path := Path(directory, "examples.npz"))
            with service.uploads.receive_upload() as upload:
                upload.write(path.read_bytes())
            body["data"] = upload.name
        request = JobRequest.model_validate(body)
        problem, hardware = (
            service.analysis_cache.analyze_kernel(request),
            service.targets.resolve_hardware(request),
        )
        if trial_count:
            job = service.jobs.submit_job(request)
            while (job := service.store.get_job(job.id)).state in ACTIVE_STATES:
                time.sleep(0.2)
            if job.state != "succeeded":
                raise ContenderError("failed", str(job.error))
            _print_trials(case.name, service.store.list_trials(job.id, trial_count, 0))
            recipe = service.recipe_lookup.find_best_recipe(problem, request, hardware).recipe
        else:
            recipe, _ = tasks.suggest_recipes(problem, request, hardware, [])
        unit = emit_kernel(problem.program, recipe, hardware)
        build = dict.fromkeys(("recipe", "match", "job", "ms", "verified")) | {
            "manifest": asdict(unit.manifest),
            "library": b64encode(service.binary_cache.get_or_build_library(unit, hardware)),
            "source": unit.source,
        }
    if target == "cuda":
        import cupy

        return Compiled(kernel, build), convert_arrays(arguments, cupy.asarray)
    return Compiled(kernel, build), convert_arrays(arguments, np.copy)
