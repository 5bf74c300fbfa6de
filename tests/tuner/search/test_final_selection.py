"""What a job stores and what is served afterwards, with scripted times in place of a machine."""

from contextlib import closing
from dataclasses import replace

import pytest
from sqlalchemy import text

from benchmarks.service.sleeper import SleepingRunner, SleepingSession
from compiler.scheduling.recipe import serialize_recipe
from storage.engine import open_database
from tests.helpers.compilation import TWO_CORE_TARGET, create_matmul_request, make_step
from tests.helpers.tuning import tune_kernel
from tuner.requests import JobRequest
from tuner.service import Service
from workers.cluster import Node, NodeInfo
from workers.local_cluster import LocalCluster
from workers.outcome import BuildResult, Outcome, TrialState, combine_outcomes

BODY = create_matmul_request(300, 300, 300, libraries=[], seed=0)
SERIAL = {"threads": [1]}


class ScriptedSession(SleepingSession):
    """`get_time(kind)` returns the milliseconds of a kind of recipe, and whether disturbed."""

    def __init__(self, get_time):
        self.get_time = get_time

    def build_candidates(self, recipes):
        return [BuildResult(repr(serialize_recipe(recipe))) for recipe in recipes]

    def measure_candidate(self, candidate, best_ms):
        # The nest that fills the result with zeros is always parallel.
        kind = "parallel" if candidate.count("'parallel'") > 1 else "serial"
        if "openblas" in candidate:
            return Outcome(TrialState.OK, 0.5)
        ms, is_disturbed = self.get_time("untransformed" if candidate == "[]" else kind)
        return Outcome(
            TrialState.OK, ms, is_disturbed=is_disturbed, parallelism=2 if kind == "parallel" else 1
        )

    def retime_candidates(self, candidates, seconds):
        outcomes = [self.measure_candidate(candidate, None) for candidate in candidates]
        is_disturbed = any(outcome.is_disturbed for outcome in outcomes)
        return [replace(outcome, is_disturbed=is_disturbed) for outcome in outcomes]


class ScriptedRunner(SleepingRunner):
    def open(self, job_spec, initial_recipes=()):
        session = ScriptedSession(self.get_time)
        return session, session.build_candidates(initial_recipes)


@pytest.fixture
def service(tmp_path):
    cluster = LocalCluster(ScriptedRunner())
    cluster._node = Node("local", "", NodeInfo(TWO_CORE_TARGET, 1 << 40))
    with closing(Service(tmp_path, cluster)) as tuner_service:
        yield tuner_service


def run_job(service, untransformed, serial, parallel, disturbed=(), trials=2, **options):
    times = {"untransformed": untransformed, "serial": serial, "parallel": parallel}
    service.cluster.runner.get_time = lambda kind: (times[kind], kind in disturbed)
    return tune_kernel(service, BODY, trials, **options)[0]


def get_served_job(service, **options):
    request = JobRequest.model_validate(BODY | options)
    analyzed_kernel, libraries = (
        service.analysis_cache.analyze_kernel(request),
        request.allowed_libraries,
    )
    incumbent = service.repository.find_incumbent(
        analyzed_kernel, TWO_CORE_TARGET, libraries=libraries
    )
    return incumbent and incumbent.row.job


def test_fastest_recipe_with_an_allowed_library_is_served(service):
    generated = run_job(service, 30, 2, 1)
    start = [make_step("library", "i", name="openblas")]
    vendor = run_job(service, 30, 2, 1, trials=1, libraries=None, start=start)
    assert get_served_job(service, libraries=["OpenBLAS"]) == vendor.id
    assert get_served_job(service, libraries=[]) == generated.id


@pytest.mark.slow
def test_start_that_is_slower_than_the_default_is_returned_but_not_served(service):
    start = [make_step("unroll", "k", factor=2)]
    assert run_job(service, 30, 2, 1, trials=1, start=start).best.recipe == start
    assert get_served_job(service) is None


def test_narrowed_job_is_served_only_if_it_is_as_fast_as_the_default(service):
    slower = run_job(service, 30, 2, 1, space=SERIAL)
    assert (slower.best.ms, slower.best.parameters["threads"]) == (2, 1)
    assert get_served_job(service) is None
    faster = run_job(service, 30, 1, 2, space=SERIAL)
    assert get_served_job(service) == faster.id


def test_stored_best_that_is_slower_than_the_default_is_no_longer_served(service):
    assert run_job(service, 30, 1, 2, space=SERIAL).id == get_served_job(service)
    run_job(service, 30, 2, 1, space=SERIAL)
    assert get_served_job(service) is None


def test_disturbed_job_is_flagged_and_does_not_prefer_fewer_threads(service):
    undisturbed_job = run_job(service, 30, 2, 1)
    all_kinds = ("untransformed", "serial", "parallel")
    disturbed_job = run_job(service, 30, 2, 2.5, all_kinds, space=SERIAL)
    assert (undisturbed_job.is_disturbed, disturbed_job.is_disturbed) == (False, True)
    assert all(trial.is_disturbed for trial in service.store.list_trials(disturbed_job.id, 9, 0))
    assert get_served_job(service) == undisturbed_job.id


def test_disturbed_job_keeps_a_faster_stored_recipe_with_fewer_threads(service):
    undisturbed_job = run_job(service, 30, 1, 1.5, space=SERIAL)
    run_job(service, 30, 1, 1.5, ("untransformed", "serial", "parallel"), trials=1)
    assert get_served_job(service) == undisturbed_job.id


def test_disturbed_job_never_ends_slower_than_the_untransformed_program(service):
    job = run_job(service, 3, 600, 600, ("serial", "parallel"))
    assert (job.best.recipe, job.best.ms, job.baseline_ms) == ([], 3, 3)


def test_illegal_recipes_are_stored_as_illegal_trials_and_the_baseline_wins(service, monkeypatch):
    def build_candidates(session, recipes):
        return [BuildResult(None, "no") if recipe else BuildResult("[]") for recipe in recipes]

    monkeypatch.setattr(ScriptedSession, "build_candidates", build_candidates)
    job = run_job(service, 30, 2, 1)
    trials = service.store.list_trials(job.id, 9, 0)
    assert [(trial.state, trial.message) for trial in trials] == [("illegal", "no")] * 2
    assert job.best.recipe == []


@pytest.mark.slow
def test_undisturbed_time_does_not_supersede_disturbed_time(service):
    serial_recipe = run_job(service, 30, 2, 1, space=SERIAL).best.recipe
    job = run_job(service, 30, 2, 2.5, ("parallel",), trials=6, start=serial_recipe)
    assert job.best.parameters["threads"] == 2
    assert job.is_disturbed


@pytest.mark.slow
def test_job_without_time_to_retime_still_compares_with_stored_best(service):
    stored = run_job(service, 9000, 800, 900, space=SERIAL)
    run_job(service, 9000, 800, 900, budget={"seconds": 0.001})
    assert get_served_job(service) == stored.id
    faster = run_job(service, 9000, 800, 700, budget={"seconds": 0.001})
    assert (get_served_job(service), faster.best.retimed) == (faster.id, False)


def test_only_final_selection_replaces_incumbent(service, tmp_path):
    incumbent = run_job(service, 30, 2, 1)
    engine = open_database(tmp_path / "tilewright.db")
    with engine.begin() as connection:
        connection.execute(text("UPDATE recipes SET ms = 1000"))
    # With this budget there is no time for retiming.
    assert run_job(service, 30, 2, 1, space=SERIAL, budget={"seconds": 0.001}).best.ms == 2
    assert get_served_job(service) == incumbent.id
    with engine.begin() as connection:
        connection.execute(text("UPDATE recipes SET ms = 1000"))
    engine.dispose()
    assert run_job(service, 30, 2, 1, space=SERIAL).best.ms == 2
    assert get_served_job(service) == incumbent.id


def test_recipes_that_win_on_different_examples_become_cases(service, monkeypatch):
    def measure_examples(session, candidate, best_ms):
        is_parallel, has_cases = "'parallel'" in candidate, "'case'" in candidate
        times = (1, 50) if has_cases else (4, 50) if is_parallel else (1, 100)
        return combine_outcomes([Outcome(TrialState.OK, ms) for ms in times])

    monkeypatch.setattr(ScriptedSession, "measure_candidate", measure_examples)
    service.cluster.runner.get_time = None
    body = {
        "kernel": {"source": "def double(x):\n    return 2 * x\n"},
        "arguments": {"x": "float64[N]"},
        "sizes": {"N": [100, 1_000_000]},
    }
    job, _ = tune_kernel(service, body, 2)
    steps = [step for step in job.best.recipe if step["step"] in ("case", "parallel")]
    assert steps[:2] == [
        {"step": "case", "sizes": ["x.shape[0]"], "below": 10001},
        {"step": "case"},
    ]
    assert [step["step"] for step in steps[2:]] == ["parallel"]
    assert job.best.example_ms == [1, 50]
