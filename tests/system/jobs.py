"""Helpers that submit and monitor jobs through a client."""

from tests.helpers.compilation import create_matmul_request
from tools.servers import wait_until


def start_job(client, **budget):
    """Submit a job, wait for its first trial, and return its id."""
    request = create_matmul_request(budget=budget or {"seconds": 600, "trials": 10_000})
    job = client.submit(request)["id"]
    wait_for_trials(client, job)
    return job


def run_job(client, trial_count):
    """Submit a job, and return it from the last event of its stream."""
    job = client.submit(create_matmul_request(budget={"trials": trial_count}))["id"]
    *_, (_, finished_job) = client.events(job)
    return finished_job


def wait_for_trials(client, job, trial_count=1):
    """Wait until `job` has `trial_count` more trials."""
    expected_count = client.job(job)["trial_count"] + trial_count
    wait_until(
        lambda: (
            (current_job := client.job(job))["trial_count"] >= expected_count
            or current_job["finished_at"]
        )
    )
    assert client.job(job)["trial_count"] >= expected_count, client.job(job)


def wait_for_job(client, job):
    """Wait until `job` has finished, and return it."""
    wait_until(lambda: client.job(job)["finished_at"], 180)
    return client.job(job)


def assert_trials_consistent(client, job, earlier_trials=()):
    """Assert that no trial is missing, duplicated or failed, and return the trials.

    They must start with `earlier_trials`.
    """
    trials = client.all_trials(job)
    assert trials[: len(earlier_trials)] == list(earlier_trials)
    assert [trial["number"] for trial in trials] == list(range(len(trials)))
    assert len({str(trial["recipe"]) for trial in trials}) == len(trials)
    assert [trial for trial in trials if trial["state"] != "ok"] == []
    return trials
