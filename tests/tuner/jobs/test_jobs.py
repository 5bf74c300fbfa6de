"""Complete jobs, on an in-process runner that injects faults into the generated code."""

import time
from contextlib import closing

import pytest

from storage.models import ACTIVE_STATES
from tests.helpers.compilation import create_matmul_request
from tests.helpers.fault_injection import BUSY_LOOP, InjectingRunner
from tuner.requests import JobRequest
from tuner.service import Service
from workers.local_cluster import LocalCluster


def run_job(data_directory, runner, **options):
    with closing(Service(data_directory, LocalCluster(runner))) as service:
        job = service.jobs.submit_job(
            JobRequest.model_validate(create_matmul_request(seed=0, **options))
        )
        while (job := service.store.get_job(job.id)).state in ACTIVE_STATES:
            time.sleep(0.05)
        return job, service.store.list_trials(job.id, 100, 0)


@pytest.mark.slow
@pytest.mark.timing
def test_crash_hang_and_wrong_result_each_fail_one_trial(tmp_path):
    faults = {
        0: BUSY_LOOP,
        2: "__builtin_trap();",
        3: "for (volatile int n;; n = 0);",
        4: "*(double *)arrays[2] = 7;",
    }
    job, trials = run_job(
        tmp_path, InjectingRunner(lambda index: faults.get(index, "")), budget={"trials": 5}
    )
    assert [trial.state for trial in trials] == ["ok", "crashed", "timed_out", "wrong_result", "ok"]
    assert [trial.ms is None for trial in trials] == [False, True, True, True, False]
    assert job.state == "succeeded"
    assert job.best.retimed
    assert job.best.recipe in (trials[0].recipe, trials[4].recipe)


@pytest.mark.timing
@pytest.mark.slow
def test_baseline_wins_if_no_trial_is_faster(tmp_path):
    job, trials = run_job(
        tmp_path, InjectingRunner(lambda index: BUSY_LOOP if index else ""), budget={"trials": 2}
    )
    assert [trial.state for trial in trials] == ["ok", "ok"]
    assert (job.best.recipe, job.best.parameters, job.best.ms) == ([], {}, job.baseline_ms)


@pytest.mark.slow
def test_finalist_that_fails_when_retimed_does_not_win(tmp_path):
    class FlakyRunner(InjectingRunner):
        def retime_candidates(self, retime, candidates, seconds):
            (tmp_path / "retimed").touch()
            return super().retime_candidates(retime, candidates, seconds)

    fails_when_retimed = (
        f'int access(const char *, int); if (!access("{tmp_path}/retimed", 0)) return 1;'
    )
    runner = FlakyRunner(lambda index: fails_when_retimed if index else BUSY_LOOP)
    job, trials = run_job(tmp_path, runner, budget={"trials": 1})
    assert (trials[0].state, job.state, job.best.recipe) == ("ok", "succeeded", [])


@pytest.mark.slow
def test_slow_kernel_is_not_retimed_beyond_budget(tmp_path):
    runner = InjectingRunner(lambda index: "int usleep(unsigned); usleep(50000);")
    job, trials = run_job(tmp_path, runner, budget={"seconds": 0.01})
    assert (job.state, len(trials), job.best.retimed) == ("succeeded", 1, False)
    assert not runner.retime_calls


@pytest.mark.slow
def test_job_without_correct_candidate_fails_and_stores_no_recipe(tmp_path):
    job, _ = run_job(
        tmp_path, InjectingRunner(lambda index: "*(double *)arrays[2] = 7;"), budget={"trials": 1}
    )
    assert (job.state, job.best) == ("failed", None)
    assert "`result[0, 0]` is 7.0" in job.error


def test_job_ends_when_space_is_exhausted(tmp_path):
    body = {
        "kernel": {"source": "def f(A):\n    A *= 2"},
        "arguments": {"A": "float64[99]"},
        "sizes": {},
        "space": {"vector": [1], "unroll": [4], "threads": [1]},
    }
    job, trials = run_job(
        tmp_path, InjectingRunner(lambda index: ""), **body, budget={"trials": 50}
    )
    assert (job.state, len(trials)) == ("succeeded", 1)


@pytest.mark.parametrize("sampler", ["tpe", "random"])
@pytest.mark.slow
def test_job_runs_with_builtin_optuna_sampler(tmp_path, sampler):
    job, trials = run_job(
        tmp_path, InjectingRunner(lambda index: ""), sampler=sampler, budget={"trials": 6}
    )
    assert job.state == "succeeded"
    assert [trial.state for trial in trials] == ["ok"] * 6
    assert len({str(trial.recipe) for trial in trials}) == 6
