"""Builds one job's recipes into candidates, and compiles each distinct source once."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event

from compiler.codegen.artifact import GeneratedModule
from compiler.errors import UserError
from compiler.pipeline import emit_kernel
from compiler.scheduling.recipe import Recipe
from tilewright.machine.cpus import count_usable_cores
from workers.compilation.builder import Builder
from workers.compilation.toolchain import BuildError
from workers.outcome import BuildResult, WorkloadError
from workers.runner import JobSpec, compute_candidate_id
from workers.sandbox.harness import BuiltCandidate


class CandidateBuilder:
    """Holds a job's candidates by id: each is either in `built` or in `compiler_errors`.

    `timeout_seconds` limits each compiler process, and setting `stop_event` kills it.
    """

    def __init__(self, job_spec: JobSpec, timeout_seconds: float, stop_event: Event) -> None:
        self._job_spec, self._stop_event = job_spec, stop_event
        self._builder = Builder(
            job_spec.directory, job_spec.target.architecture, timeout_seconds, stop_event
        )
        self.built: dict[str, BuiltCandidate] = {}
        self.compiler_errors: dict[str, str] = {}
        self.baseline_id: str | None = None

    def build_candidates(self, recipes: Sequence[Recipe]) -> list[BuildResult]:
        """Emit `recipes` serially and compile them in parallel. Return one result for each."""
        compilations: dict[str, Future[str]] = {}
        sources: dict[int, str] = {}
        results: dict[int, BuildResult] = {}
        with ThreadPoolExecutor(count_usable_cores()) as executor:
            for index, recipe in enumerate(recipes):
                if self._stop_event.is_set():
                    raise WorkloadError("the job was interrupted")
                try:
                    module = emit_kernel(self._job_spec.program, recipe, self._job_spec.target)
                except UserError as error:
                    results[index] = BuildResult(None, str(error))
                    continue
                sources[index] = module.source
                if module.source not in compilations:
                    compilations[module.source] = executor.submit(self.build_module, module)
        for index, source in sources.items():
            results[index] = BuildResult(candidate := compilations[source].result())
            if not recipes[index]:
                self.baseline_id = candidate
        return [results[index] for index in range(len(recipes))]

    def build_module(self, module: GeneratedModule) -> str:
        """Compile `module` unless the same source is cached, and return its candidate id."""
        candidate = compute_candidate_id(module)
        if candidate not in self.built and candidate not in self.compiler_errors:
            built = BuiltCandidate(self._job_spec.directory / f"{candidate}.so", module.manifest)
            try:
                self._builder.build(module, built.library)
                self.built[candidate] = built
            except BuildError as error:
                self.compiler_errors[candidate] = str(error)
        return candidate

    def add_library(self, module: GeneratedModule, library: bytes, is_baseline: bool) -> str:
        """Add the `library` that was built from `module` elsewhere, and return its candidate id."""
        candidate = compute_candidate_id(module)
        built = BuiltCandidate(self._job_spec.directory / f"{candidate}.so", module.manifest)
        if not built.library.exists():
            built.library.write_bytes(library)
        self.built[candidate] = built
        if is_baseline:
            self.baseline_id = candidate
        return candidate
