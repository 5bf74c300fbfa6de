"""Looks up the best known recipe for a kernel: stored, transferred or default."""

from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cache
from hashlib import sha256
from math import exp, inf
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Condition, Lock
from typing import Literal

from cachetools import LRUCache, cachedmethod

from compiler.scheduling.recipe import Recipe
from compiler.target import Target
from storage.store import Store
from tuner.analysis.analyzed_kernel import AnalyzedKernel
from tuner.analysis.cache import AnalysisCache
from tuner.analysis.transfer import SimilarKernel
from tuner.measurement_lock import MeasurementLock
from tuner.recipes.forked_runner import create_forked_runner
from tuner.recipes.key_migration import find_older_incumbent
from tuner.recipes.repository import RecipeRepository
from tuner.recipes.tuned_signatures import find_related_incumbent, list_tuned_signatures
from tuner.requests import SpaceRequest
from tuner.responses import TunedSignature
from workers.local_cluster import detect_node_info
from workers.outcome import WorkloadError

# `best` must respond quickly, so it verifies no kernel whose reference would take longer.
_MAX_REFERENCE_MS = 3000
_RETIME_SECONDS = 0.2
_ASSUMED_NEST_DEPTH = 3
_MAX_CACHED_MATCHES = 256

type MatchKind = Literal["exact", "nearest", "model"]

_get_local_node_info = cache(detect_node_info)


@dataclass(frozen=True)
class RecipeMatch:
    """A lookup result. `source_hash` is that of the code verified for `recipe`, if any."""

    kind: MatchKind
    recipe: Recipe
    ms: float | None = None
    job: str | None = None
    source_hash: str | None = None


class RecipeLookup:
    """Finds recipes. A transferred one is verified on this machine, so as not to wait for a job."""

    def __init__(
        self,
        store: Store,
        repository: RecipeRepository,
        analysis_cache: AnalysisCache,
        measurement_lock: MeasurementLock,
    ) -> None:
        self._store, self._repository = store, repository
        self._analysis_cache = analysis_cache
        self._measurement_lock = measurement_lock
        self._nearest_matches: LRUCache[object, RecipeMatch | None] = LRUCache(_MAX_CACHED_MATCHES)
        self._nearest_condition = Condition()
        # Concurrent lookups would disturb each other's timings.
        self._timing_lock = Lock()

    def find_best_recipe(
        self, analyzed_kernel: AnalyzedKernel, request: SpaceRequest, target: Target
    ) -> RecipeMatch:
        """Return the stored recipe, else the fastest verified transferred one, else the default.

        The request's `space` and `constraints` do not restrict an exact match.
        """
        match, model = self._find_match(analyzed_kernel, request, target), request.kernel.model
        # Another model's job would export other weights.
        if model and match.job and model not in self._store.get_job(match.job).uploads:
            return replace(match, job=None)
        return match

    def list_tuned_signatures(
        self, analyzed_kernel: AnalyzedKernel, request: SpaceRequest, target: Target
    ) -> list[TunedSignature]:
        return list_tuned_signatures(self._store, analyzed_kernel, request, target)

    def _find_match(
        self, analyzed_kernel: AnalyzedKernel, request: SpaceRequest, target: Target
    ) -> RecipeMatch:
        repository, libraries = self._repository, request.allowed_libraries
        incumbent = repository.find_incumbent(analyzed_kernel, target, libraries=libraries)
        if incumbent := incumbent or find_older_incumbent(
            self._store, self._analysis_cache, repository, analyzed_kernel, request, target
        ):
            row = incumbent.row
            return RecipeMatch("exact", incumbent.recipe, row.ms, row.job, row.source_hash)
        if related := find_related_incumbent(
            self._store, self._analysis_cache, repository, analyzed_kernel, request, target
        ):
            incumbent, accepts_sizes = related
            kind: MatchKind = "exact" if accepts_sizes else "nearest"
            return RecipeMatch(kind, incumbent.recipe, job=incumbent.row.job)
        similar_kernels = repository.find_similar_kernels(analyzed_kernel, target)
        default_recipe, transferred = self._analysis_cache.suggest_recipes(
            analyzed_kernel, request, target, similar_kernels
        )
        if (
            transferred
            and _has_fast_reference(transferred[0][1])
            and (local_target := find_local_target(target))
            and (
                nearest := self._select_nearest(
                    analyzed_kernel, request, target, transferred, default_recipe
                )
            )
        ):
            return nearest if local_target == target else replace(nearest, ms=None)
        return RecipeMatch("model", default_recipe)

    @cachedmethod(
        lambda self: self._nearest_matches,
        key=lambda _, analyzed_kernel, request, target, *recipes: (
            analyzed_kernel.fingerprint,
            analyzed_kernel.size_hints,
            target,
            sha256(repr(recipes).encode()).digest(),
        ),
        condition=lambda self: self._nearest_condition,
    )
    def _select_nearest(
        self,
        analyzed_kernel: AnalyzedKernel,
        request: SpaceRequest,
        target: Target,
        transferred: list[tuple[Recipe, SimilarKernel]],
        default_recipe: Recipe,
    ) -> RecipeMatch | None:
        """Return the fastest recipe that passes verification. Concurrent calls share one run."""
        recipes = [(recipe, similar.job) for recipe, similar in transferred]
        # The default is a candidate too, attributed to the nearest similar kernel's job.
        recipes.append((default_recipe, transferred[0][1].job))
        with self._timing_lock, self._measurement_lock.hold_for_request():
            return _select_transferred_recipe(analyzed_kernel, request, target, recipes)


def _has_fast_reference(similar: SimilarKernel) -> bool:
    scale = exp(min(_ASSUMED_NEST_DEPTH * similar.distance, 100))
    return (similar.baseline_ms or inf) * scale <= _MAX_REFERENCE_MS


def find_local_target(target: Target) -> Target | None:
    """Return this machine's target if it can run the code of `target`, or else None."""
    node_info, architecture = _get_local_node_info(), target.architecture
    if target.gpu:
        return target if target in node_info.gpu_targets else None
    local_architecture = node_info.cpu.architecture
    return (
        node_info.cpu
        if not target.is_generic
        and architecture.is_supported_by(local_architecture.machine, local_architecture.features)
        else None
    )


def _select_transferred_recipe(
    analyzed_kernel: AnalyzedKernel,
    request: SpaceRequest,
    target: Target,
    recipes_with_jobs: list[tuple[Recipe, str]],
) -> RecipeMatch | None:
    """Return the fastest recipe that passes verification on this machine. The default is last.

    Unlike a job's `FinalSelection`, this times the recipes once and stores nothing.
    """
    recipes = [recipe for recipe, _ in recipes_with_jobs]
    with (
        TemporaryDirectory() as directory,
        closing(create_forked_runner()) as runner,
        suppress(WorkloadError),
    ):
        job_spec = analyzed_kernel.create_job_spec(
            target, 0, Path(directory, "trials"), request.caller
        )
        session, builds = runner.open(job_spec, recipes)
        candidates = [build.candidate for build in builds]
        verified: dict[str, tuple[Recipe, str]] = {}
        for candidate, (recipe, job) in zip(candidates, recipes_with_jobs, strict=True):
            if candidate and session.measure_candidate(candidate, None).ms is not None:
                verified.setdefault(candidate, (recipe, job))
        outcomes = session.retime_candidates(list(verified), _RETIME_SECONDS) if verified else []
        timed = [
            RecipeMatch("nearest", recipe, outcome.ms, job, candidate)
            for (candidate, (recipe, job)), outcome in zip(verified.items(), outcomes, strict=True)
            if outcome.ms is not None
        ]
        if any(outcome.is_disturbed for outcome in outcomes):
            # Disturbed times cannot show that a transferred recipe beats the default (the last).
            timed = [match for match in timed if match.source_hash == candidates[-1]] or timed
        return min(timed, key=lambda match: match.ms or 0, default=None)
    return None
