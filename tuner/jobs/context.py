"""The components that a service shares with its jobs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from storage.store import Store
from tuner.analysis.cache import AnalysisCache
from tuner.analysis.subprocess_runner import AnalysisRunner
from tuner.measurement_lock import MeasurementLock
from tuner.recipes.binary_cache import BinaryCache
from tuner.recipes.repository import RecipeRepository
from workers.cluster import Cluster


@dataclass(frozen=True)
class JobContext:
    """The service's components that a job uses. In-process trials write to `data_directory`.

    `clock` returns monotonic seconds, for budgets, time slices and the scheduler's intervals.
    """

    store: Store
    analysis_runner: AnalysisRunner
    analysis_cache: AnalysisCache
    repository: RecipeRepository
    binary_cache: BinaryCache
    cluster: Cluster
    measurement_lock: MeasurementLock
    data_directory: Path
    clock: Callable[[], float]
