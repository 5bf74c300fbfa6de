"""Finds the stored recipes of a kernel and of similar kernels."""

from collections.abc import Set
from dataclasses import dataclass
from itertools import chain

from compiler.scheduling.recipe import Recipe, get_required_libraries
from compiler.target import Target
from storage import models
from storage.store import Store
from tuner.analysis.analyzed_kernel import AnalyzedKernel
from tuner.analysis.cache import AnalysisCache
from tuner.analysis.transfer import SimilarKernel

_MAX_SIMILAR_KERNELS = 3
# Added to the log-size distance for another machine with the same instruction set.
_OTHER_TARGET_DISTANCE = 0.7
# A GPU job has no baseline, so its reference is assumed to take this multiple of its best time.
_ASSUMED_GPU_SPEEDUP = 500


@dataclass(frozen=True)
class Incumbent:
    """The recipe that is served for exactly this kernel and target."""

    recipe: Recipe
    row: models.Recipe


class RecipeRepository:
    """The stored recipes, queried by analysed kernel and target."""

    def __init__(self, store: Store, analysis_cache: AnalysisCache) -> None:
        self._store, self._analysis_cache = store, analysis_cache

    def find_incumbent(
        self,
        analyzed_kernel: AnalyzedKernel,
        target: Target,
        excluded_job: str | None = None,
        libraries: Set[str] | None = None,
    ) -> Incumbent | None:
        """Return the preferred stored recipe that still applies, if any.

        The recipe of `excluded_job` is skipped. With `libraries`, so is one that calls another
        library.
        """
        fingerprints = analyzed_kernel.fingerprint, *analyzed_kernel.specialized_fingerprints
        recipe_lists = (self._store.list_best_recipes(name, target.name) for name in fingerprints)
        for row in chain.from_iterable(recipe_lists):
            if row.job == excluded_job:
                continue
            recipe = self._analysis_cache.try_apply_recipe(analyzed_kernel, row.document, target)
            if recipe is not None and (
                libraries is None or get_required_libraries(recipe) <= libraries
            ):
                return Incumbent(recipe, row)
        return None

    def find_similar_kernels(
        self, analyzed_kernel: AnalyzedKernel, target: Target
    ) -> list[SimilarKernel]:
        """Return tuned kernels of the same structure and architecture, the nearest first."""
        key = analyzed_kernel.structural_key
        rows = self._store.list_similar_recipes(key.structural_hash)
        nearest: dict[object, SimilarKernel] = {}
        for recipe, kernel, other_target, baseline_ms in rows:
            if other_target.description["architecture"]["name"] != target.architecture.name:
                continue
            is_same_target = other_target.name == target.name
            target_distance = 0 if is_same_target else _OTHER_TARGET_DISTANCE
            similar = SimilarKernel(
                recipe.job,
                kernel.names,
                recipe.knob_overrides,
                is_same_target,
                key.compute_distance(kernel.sizes) + target_distance,
                _ASSUMED_GPU_SPEEDUP * recipe.ms if target.gpu else baseline_ms,
            )
            nearest.setdefault((kernel.fingerprint, other_target.name), similar)
        return sorted(nearest.values(), key=lambda similar: similar.distance)[:_MAX_SIMILAR_KERNELS]
