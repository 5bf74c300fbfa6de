"""The progress bar of a job."""

import pytest

from tests.helpers.compilation import create_matmul_request
from tilewright import Client
from tilewright.remote.progress import run_job


class StaleBaselineClient(Client):
    """Reports a baseline time that is far from the one that the final selection measures."""

    def job(self, job_id):
        return super().job(job_id) | {"baseline_ms": 1e6}


@pytest.mark.slow
def test_finished_bar_shows_final_best_and_baseline(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    with StaleBaselineClient() as client:
        job = run_job(client, create_matmul_request(m=23, budget={"trials": 1}))
    best_ms = job["best"]["ms"]
    expected = f"best {best_ms:.4g} ms, speed-up {job['baseline_ms'] / best_ms:.1f}"
    assert capsys.readouterr().err.rstrip().endswith(expected)
