"""Statistics of a job: the importance of each knob, and the best recipe's roofline position."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from compiler.analysis.operation_counts import WorkEstimate
from search_spaces.core.sketch import Choice
from storage import models
from tuner.import_lock import SKLEARN_IMPORT_LOCK
from workers.hardware.peak_performance import PeakPerformance

_MIN_TRIALS_FOR_IMPORTANCE = 8


@dataclass(frozen=True)
class KnobEffect:
    """`importance` is the knob's fraction of the time variance that the knobs explain."""

    name: str
    values: list[Choice]
    importance: float | None


@dataclass(frozen=True)
class Roofline:
    """A roofline point. Rates are in 10^9 per second. Peaks are None until they are measured."""

    intensity: float
    gflops: float
    gbytes: float
    peak_gflops: float | None = None
    peak_gbytes: float | None = None


def compute_knob_effects(trials: Sequence[models.Trial]) -> list[KnobEffect]:
    """Return the effect of each knob that varies in `trials`, the most important first."""
    varied_knobs = {
        name: sorted(values, key=lambda value: (isinstance(value, str), value))
        for name in (trials[0].parameters if trials else ())
        if len(values := {trial.parameters[name] for trial in trials}) > 1
    }
    if len(trials) < _MIN_TRIALS_FOR_IMPORTANCE or not varied_knobs:
        return [KnobEffect(name, values, None) for name, values in varied_knobs.items()]
    with SKLEARN_IMPORT_LOCK:
        from sklearn.ensemble import ExtraTreesRegressor

    value_indices = [
        [values.index(trial.parameters[name]) for name, values in varied_knobs.items()]
        for trial in trials
    ]
    forest = ExtraTreesRegressor(32, max_depth=10, min_samples_leaf=2, random_state=0)
    log_times = np.log([max(trial.ms or 0, 1e-9) for trial in trials])
    importances = forest.fit(value_indices, log_times).feature_importances_
    ranked = sorted(zip(importances.tolist(), varied_knobs, strict=True), reverse=True)
    return [KnobEffect(name, varied_knobs[name], importance) for importance, name in ranked]


def compute_roofline(
    work: WorkEstimate, ms: float, peaks: PeakPerformance | None
) -> Roofline | None:
    """Return the point of code that does `work` in `ms`, or None without countable arithmetic."""
    if not ((operations := sum(work.operations.values())) and work.bytes):
        return None
    rates = operations / work.bytes, operations / ms / 1e6, work.bytes / ms / 1e6
    if not peaks:
        return Roofline(*rates)
    return Roofline(
        *rates,
        operations / peaks.compute_time_bounds(work)["compute"] / 1e6,
        peaks.get_bandwidth(work) / 1e9,
    )
