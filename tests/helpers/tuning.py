"""Runs jobs and recipe lookups on an in-process service."""

import time

from storage.models import ACTIVE_STATES
from tests.helpers.compilation import (
    HOST_TARGET,
)
from tuner.analysis.analyzed_kernel import analyze_kernel
from tuner.requests import JobRequest


def tune_kernel(service, body, trials=1, **options):
    job = service.jobs.submit_job(
        JobRequest.model_validate(body | {"budget": {"trials": trials}} | options)
    )
    while (job := service.store.get_job(job.id)).state in ACTIVE_STATES:
        time.sleep(0.05)
    assert job.state == "succeeded", job.error
    return job, service.store.list_trials(job.id, 100, 0)


def find_best(service, body):
    request = JobRequest.model_validate(body)
    return service.recipe_lookup.find_best_recipe(
        analyze_kernel(request, service.uploads), request, HOST_TARGET
    )
