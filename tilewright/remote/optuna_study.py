"""Converts a job's trials to an Optuna study."""

from collections import defaultdict
from datetime import datetime, timedelta

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import TrialState

from tilewright.json_types import Json


def create_study(job: Json, trials: list[Json]) -> optuna.Study:
    values_by_knob = defaultdict[str, set[int | str]](set)
    for trial in trials:
        for name, value in trial["parameters"].items():
            values_by_knob[name].add(value)
    distributions = {name: _infer_distribution(values) for name, values in values_by_knob.items()}
    study = optuna.create_study(study_name=f"{job['function']}-{job['id']}")
    # Optuna uses naive datetimes in local time.
    end_time = start_time = (
        datetime.fromisoformat(job["started_at"] or job["created_at"])
        .astimezone()
        .replace(tzinfo=None)
    )
    for trial in trials:
        frozen_trial = optuna.create_trial(
            state=TrialState.FAIL if trial["ms"] is None else TrialState.COMPLETE,
            value=trial["ms"],
            params=trial["parameters"],
            distributions={name: distributions[name] for name in trial["parameters"]},
            user_attrs={name: trial[name] for name in ("state", "message", "recipe")},
        )
        frozen_trial.datetime_start = end_time
        end_time = start_time + timedelta(seconds=trial["elapsed_s"])
        frozen_trial.datetime_complete = end_time
        study.add_trial(frozen_trial)
    return study


def _infer_distribution(values: set[int | str]) -> BaseDistribution:
    numbers = [value for value in values if isinstance(value, int)]
    if len(numbers) < len(values):
        return CategoricalDistribution(sorted(values, key=str))
    return IntDistribution(min(numbers), max(numbers), log=min(numbers) > 0)
