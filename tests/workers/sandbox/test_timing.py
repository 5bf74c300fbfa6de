"""Tests that start-up costs and other load are excluded from a trial's time."""

import os
import subprocess
import sys
from itertools import chain, repeat

import pytest

from tests.helpers.compilation import create_normal_arrays
from tests.helpers.runner_sessions import measure_with_fault, open_session
from workers.sandbox.timing import CandidateTimer, RunTiming


@pytest.mark.timing
def test_first_run_start_up_cost_is_not_timed(tmp_path):
    sleep_once = "int usleep(unsigned); static int run_count; if (!run_count++) usleep(400000);"
    with open_session(tmp_path, "def f(a):\n    a *= 2", create_normal_arrays(9)) as (
        session,
        program,
    ):
        assert measure_with_fault(session, program, sleep_once).ms < 400


def test_disturbed_interval_is_discarded_and_repeated():
    timer, stalls = CandidateTimer(is_gpu=True), chain([10**10], repeat(0))

    def run_once():
        timer.thread_state.disturbed_ns += (stall := next(stalls))
        return RunTiming(0.5 if stall else 1.0)

    outcome = timer.measure_minimum(run_once, None)
    assert (outcome.ms, outcome.is_disturbed) == (1000, False)


def test_disturbed_candidate_marks_all_outcomes_disturbed():
    timer = CandidateTimer(is_gpu=True)

    def run_stalled():
        timer.thread_state.disturbed_ns += 10**10
        return RunTiming(2.0)

    outcomes = timer.compare_candidates([lambda: RunTiming(1.0), run_stalled], 0)
    assert [(outcome.ms, outcome.is_disturbed) for outcome in outcomes] == [
        (1000, True),
        (2000, True),
    ]


@pytest.mark.slow
@pytest.mark.timing
def test_timing_under_cpu_contention_is_disturbed(tmp_path):
    busy_loop = (
        "import time\nprint(flush=True)\nend = time.time() + 60\nwhile time.time() < end: pass"
    )
    with open_session(tmp_path, "def f(a):\n    a *= 2", create_normal_arrays(9)) as (
        session,
        program,
    ):
        busy_processes = [
            subprocess.Popen([sys.executable, "-S", "-c", busy_loop], stdout=subprocess.PIPE)
            for _ in range(3 * len(os.sched_getaffinity(0)))
        ]
        try:
            for process in busy_processes:
                process.stdout.readline()
            work = "for (volatile int n = 0; n < 30000000; n++);"
            assert measure_with_fault(session, program, work).is_disturbed
        finally:
            for process in busy_processes:
                process.kill()
                process.communicate()
