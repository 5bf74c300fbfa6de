"""Builds the code that is served, and checks it against the reference before its first use."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from compiler.codegen.artifact import GeneratedModule
from compiler.errors import UserError
from compiler.scheduling.recipe import serialize_recipe
from compiler.target import Target
from tuner.analysis import tasks
from tuner.analysis.analyzed_kernel import AnalyzedKernel
from tuner.analysis.cache import AnalysisCache
from tuner.analysis.subprocess_runner import AnalysisRunner
from tuner.measurement_lock import MeasurementLock
from tuner.recipes.binary_cache import BinaryCache
from tuner.recipes.forked_runner import create_forked_runner
from tuner.recipes.lookup import RecipeMatch, find_local_target
from tuner.requests import SpaceRequest
from workers.local_runner import LocalSession
from workers.outcome import ExampleDataRequired, TrialState, WorkloadError
from workers.runner import compute_candidate_id

_log = logging.getLogger(__name__)

MAX_REFERENCE_SECONDS = 2.0
# No core exceeds these rates with the reference, so a larger kernel is not even tried.
_MAX_OPERATIONS_PER_SECOND, _MAX_BYTES_PER_SECOND = 2e10, 1e10
# Verification must leave most of the free memory to the caller.
_MIN_FREE_MEMORY_RATIO = 8


class VerificationError(UserError):
    """No schedule gives the reference's result on the caller's data."""


@dataclass(frozen=True)
class ServedBuild:
    """With `needs_examples`, generated data did not suit the kernel, but the caller's may.

    `rejection` says why the requested recipe was replaced by that of `match`.
    """

    match: RecipeMatch
    module: GeneratedModule
    library: bytes
    is_verified: bool = False
    needs_examples: bool = False
    rejection: str | None = None


class VerifyingBuilder:
    """Builds and verifies libraries on the service's machine, so as not to wait for a job."""

    def __init__(
        self,
        analysis_runner: AnalysisRunner,
        analysis_cache: AnalysisCache,
        binary_cache: BinaryCache,
        measurement_lock: MeasurementLock,
    ) -> None:
        self._analysis_runner, self._analysis_cache = analysis_runner, analysis_cache
        self._binary_cache, self._measurement_lock = binary_cache, measurement_lock

    def build_library(
        self,
        analyzed_kernel: AnalyzedKernel,
        request: SpaceRequest,
        target: Target,
        match: RecipeMatch,
        module: GeneratedModule,
    ) -> ServedBuild:
        """Build `module`, the code of `match`, or else the first fallback that is verified."""
        source_hash = compute_candidate_id(module)
        is_verified = source_hash == match.source_hash or self._binary_cache.is_verified(
            source_hash
        )
        if is_verified or not (
            find_local_target(target) and self._may_have_fast_reference(analyzed_kernel)
        ):
            return ServedBuild(
                match, module, self._binary_cache.get_or_build_library(module, target), is_verified
            )
        with (
            self._measurement_lock.hold_for_request(),
            TemporaryDirectory() as directory,
            closing(create_forked_runner()) as runner,
            ThreadPoolExecutor(1) as builder,
        ):
            library = builder.submit(self._binary_cache.get_or_build_library, module, target)
            job_spec = analyzed_kernel.create_job_spec(
                target, 0, Path(directory, "trials"), request.caller
            )
            try:
                session, _ = runner.open(replace(job_spec, reference_timeout=MAX_REFERENCE_SECONDS))
            except WorkloadError as error:
                needs_examples = isinstance(error, ExampleDataRequired)
                return ServedBuild(match, module, library.result(), needs_examples=needs_examples)
            requested = ServedBuild(match, module, library.result())
            return self._choose_passing_build(session, analyzed_kernel, request, target, requested)

    def _may_have_fast_reference(self, analyzed_kernel: AnalyzedKernel) -> bool:
        counts = self._analysis_cache.estimate_work(analyzed_kernel)
        return (
            sum(counts.operations.values()) < MAX_REFERENCE_SECONDS * _MAX_OPERATIONS_PER_SECOND
            and counts.bytes < MAX_REFERENCE_SECONDS * _MAX_BYTES_PER_SECOND
            and counts.footprint * _MIN_FREE_MEMORY_RATIO < psutil.virtual_memory().available
        )

    def _choose_passing_build(
        self,
        session: LocalSession,
        analyzed_kernel: AnalyzedKernel,
        request: SpaceRequest,
        target: Target,
        requested: ServedBuild,
    ) -> ServedBuild:
        rejection = None
        for build in chain([requested], self._build_fallbacks(analyzed_kernel, request, target)):
            outcome = session.verify_library(build.module, build.library, not build.match.recipe)
            if outcome.state is TrialState.OK:
                if not analyzed_kernel.examples and session.has_many_nans():
                    return replace(build, needs_examples=True, rejection=rejection)
                self._binary_cache.add_library(
                    compute_candidate_id(build.module), build.library, is_verified=True
                )
                return replace(build, is_verified=True, rejection=rejection)
            if outcome.state is TrialState.TIMED_OUT:
                # A slow schedule is not a wrong one.
                return replace(build, rejection=rejection)
            _log.warning("a build failed verification", extra={"reason": outcome.message})
            rejection = rejection or outcome.message
        if analyzed_kernel.examples:
            raise VerificationError(f"no schedule passes verification on this data: {rejection}")
        # The untransformed program also fails on the generated data, so that data is unusable.
        return replace(requested, needs_examples=True)

    def _build_fallbacks(
        self, analyzed_kernel: AnalyzedKernel, request: SpaceRequest, target: Target
    ) -> Iterator[ServedBuild]:
        default, _ = self._analysis_runner.run_task(
            tasks.suggest_recipes, analyzed_kernel, request, target, []
        )
        for steps in (serialize_recipe(default), []):
            recipe, module = self._analysis_runner.run_task(
                tasks.generate_code, analyzed_kernel, steps, target
            )
            yield ServedBuild(
                RecipeMatch("model", recipe),
                module,
                self._binary_cache.get_or_build_library(module, target),
            )
