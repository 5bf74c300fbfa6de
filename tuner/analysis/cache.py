"""Caches the analyses that requests and jobs repeat."""

from collections.abc import Hashable, Sequence
from hashlib import sha256
from operator import attrgetter
from threading import Lock
from typing import Any

from cachetools import LRUCache, cachedmethod

from compiler.analysis.operation_counts import WorkEstimate, estimate_work
from compiler.codegen.artifact import GeneratedModule
from compiler.errors import KernelError
from compiler.scheduling.recipe import Recipe
from compiler.target import Target
from storage.uploads import UploadStore
from tuner.analysis import tasks
from tuner.analysis.analyzed_kernel import AnalyzedKernel, analyze_kernel
from tuner.analysis.size_validation import check_size_names, find_kernel_size_names
from tuner.analysis.subprocess_runner import AnalysisRunner
from tuner.analysis.transfer import SimilarKernel
from tuner.requests import JobRequest, KernelRequest, SpaceRequest

_MAX_CACHED_RESULTS = 256
_get_results, _get_lock = attrgetter("_results"), attrgetter("_lock")


def _hash_request(request: KernelRequest, *extra_fields: str) -> bytes:
    fields = {"kernel", "arguments", "examples", "runtime_sizes", "data", "layouts", *extra_fields}
    return sha256(request.model_dump_json(include=fields).encode()).digest()


def _compute_kernel_key(request: KernelRequest) -> Hashable:
    return "kernel", _hash_request(request, "sizes")


def _compute_build_key(
    task_name: str, kernel: AnalyzedKernel, request: SpaceRequest, target: Target, inputs: object
) -> Hashable:
    """Return a key without `request.data`, so that a repetition with example data hits it.

    The fingerprint alone omits the source positions, which error messages in the code contain.
    """
    text = request.model_dump_json(exclude={"data", "discard_data"})
    digest = sha256(f"{text}{kernel.sizes}{inputs!r}".encode()).digest()
    return task_name, kernel.fingerprint, kernel.size_hints, target, digest


class AnalysisCache:
    """Runs analyses in `runner`, and keeps their results in one LRU cache. Errors are not kept."""

    def __init__(self, runner: AnalysisRunner, uploads: UploadStore) -> None:
        self._runner, self._uploads = runner, uploads
        self._results: LRUCache[Hashable, Any] = LRUCache(_MAX_CACHED_RESULTS)
        self._lock = Lock()

    def analyze_request(self, request: KernelRequest) -> AnalyzedKernel:
        """As `analyze_kernel`, and also check the names in `request.sizes`."""
        size_error = check_size_names(request, self._find_size_names)
        try:
            analyzed_kernel = self.analyze_kernel(request)
        except KernelError as error:
            if not size_error:
                raise
            # The unknown name may be a misspelling of one that the error reports as missing.
            hint = "\n".join(filter(None, [error.hint, str(size_error)]))
            raise KernelError(error.reason, error.position, hint, error.exception_name) from error
        if size_error:
            raise size_error
        return analyzed_kernel

    def analyze_stored_request(self, stored_request: dict[str, Any]) -> AnalyzedKernel:
        """Analyse a stored request. It holds its argument types, so it needs no example data."""
        return self.analyze_kernel(JobRequest.model_validate(stored_request | {"data": None}))

    def analyze_kernel(self, request: KernelRequest) -> AnalyzedKernel:
        """Return the analysed kernel. The cache is bypassed if one of its uploads is missing."""
        analyzed_kernel = self._analyze_cached(request)
        upload_hashes = request.data, request.kernel.model, analyzed_kernel.weights_hash
        if all(self._uploads.is_intact(name) for name in upload_hashes if name):
            return analyzed_kernel
        return self._runner.run_task(analyze_kernel, request, self._uploads)

    @cachedmethod(
        _get_results, lambda _, kernel: ("work", kernel.fingerprint, *kernel.size_values), _get_lock
    )
    def estimate_work(self, kernel: AnalyzedKernel) -> WorkEstimate:
        """Return the work of one call with the example's sizes."""
        return self._runner.run_task(estimate_work, kernel.program, kernel.size_values)

    @cachedmethod(
        _get_results,
        lambda _, kernel, steps, target: (
            "recipe",
            kernel.fingerprint,
            kernel.size_hints,
            repr(steps),
            target,
        ),
        _get_lock,
    )
    def try_apply_recipe(
        self, kernel: AnalyzedKernel, steps: object, target: Target
    ) -> Recipe | None:
        """Return the parsed `steps`, or None if they do not apply to `kernel`."""
        return self._runner.run_task(tasks.try_apply_recipe, kernel, steps, target)

    @cachedmethod(_get_results, lambda _, *args: _compute_build_key("suggest", *args), _get_lock)
    def suggest_recipes(
        self,
        kernel: AnalyzedKernel,
        request: SpaceRequest,
        target: Target,
        similar_kernels: Sequence[SimilarKernel],
    ) -> tuple[Recipe, list[tuple[Recipe, SimilarKernel]]]:
        return self._runner.run_task(
            tasks.suggest_recipes, kernel, request, target, similar_kernels
        )

    @cachedmethod(_get_results, lambda _, *args: _compute_build_key("code", *args), _get_lock)
    def generate_code(
        self, kernel: AnalyzedKernel, request: SpaceRequest, target: Target, steps: object
    ) -> tuple[Recipe, GeneratedModule]:
        return self._runner.run_task(tasks.generate_code, kernel, steps, target)

    @cachedmethod(_get_results, lambda _, request: _compute_kernel_key(request), _get_lock)
    def _analyze_cached(self, request: KernelRequest) -> AnalyzedKernel:
        key_without_data = _compute_kernel_key(request.model_copy(update={"data": None}))
        with self._lock:
            previous = self._results.get(key_without_data)
        return self._runner.run_task(analyze_kernel, request, self._uploads, previous)

    @cachedmethod(_get_results, lambda _, request: ("sizes", _hash_request(request)), _get_lock)
    def _find_size_names(self, request: KernelRequest) -> set[str]:
        return self._runner.run_task(find_kernel_size_names, request, self._uploads)
