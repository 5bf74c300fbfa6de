"""Tests of starting, sharing and stopping the local service."""

import gc
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import closing

import psutil
import pytest

from tests.helpers.compilation import MATMUL_SOURCE, create_matmul_request
from tests.system.jobs import run_job
from tilewright import Client, TilewrightError
from tilewright.local import service_process
from tools.servers import is_alive, wait_until
from workers.ray_backend.cluster import RayCluster

CONNECT_COMMAND = [sys.executable, "-c", "import tilewright; print(tilewright.Client().url)"]


def get_service_processes(data_directory):
    service = psutil.Process(json.loads((data_directory / "service.json").read_text())["pid"])
    return [service, *service.children(recursive=True)]


def assert_processes_exit(processes):
    wait_until(lambda: not any(map(is_alive, processes)), 30)


@pytest.mark.slow
def test_best_recipe_persists_across_restart(isolated_data_directory):
    with Client() as client:
        job = run_job(client, 3)
    processes = get_service_processes(isolated_data_directory)
    assert service_process.stop_service()
    assert_processes_exit(processes)

    with Client() as client:
        best = client.best(create_matmul_request())
        assert (best["match"], best["recipe"], best["ms"]) == (
            "exact",
            job["best"]["recipe"],
            job["best"]["ms"],
        )
        assert client.jobs() == {"items": [job], "total": 1}


@pytest.mark.slow
def test_terminating_tune_command_cancels_job(client, tmp_path):
    (path := tmp_path / "kernel.py").write_text(MATMUL_SOURCE.replace("mm", "terminated"))
    type_options = ["--arg", "A=float64[30, 30]", "--arg", "B=float64[30, 30]"]
    command = [sys.executable, "-m", "tilewright", "tune", path, *type_options, "--seconds", "600"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            while not (jobs := client.jobs(1)["items"]) or jobs[0]["function"] != "terminated":
                assert process.poll() is None
                time.sleep(0.1)
            next(name for name, _ in client.events(jobs[0]["id"]) if name == "trial")
        finally:
            process.terminate()
    assert client.job(jobs[0]["id"])["state"] == "cancelled"


@pytest.mark.slow
def test_data_directory_may_contain_user_files(isolated_data_directory):
    (isolated_data_directory / "trials").mkdir(parents=True)
    (isolated_data_directory / "trials/mine.csv").touch()
    (isolated_data_directory / "workers.py").write_text("raise RuntimeError")
    with Client() as client:
        assert run_job(client, 1)["state"] == "succeeded"
    service_process.stop_service()
    assert os.listdir(isolated_data_directory / "trials") == ["mine.csv"]


@pytest.mark.slow
def test_concurrent_clients_share_single_service(isolated_data_directory):
    clients = [
        subprocess.Popen(CONNECT_COMMAND, stdout=subprocess.PIPE, text=True) for _ in range(3)
    ]
    assert {client.communicate()[0].strip() for client in clients} == {service_process.get_url()}


@pytest.mark.slow
def test_serve_runs_in_foreground_and_accepts_clients(isolated_data_directory):
    command = [sys.executable, "-m", "tilewright", "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        first_line = server.stdout.readline()
        assert service_process.get_url() in first_line
        second = subprocess.run(command, capture_output=True, text=True)
        assert (second.returncode, "already runs" in second.stderr) == (1, True)
        with (
            Client(service_process.get_url(), "wrong") as client,
            pytest.raises(TilewrightError, match="token"),
        ):
            client.jobs()
        service_process.stop_service()
        assert server.wait(30) == 0


@pytest.mark.slow
def test_service_that_expects_job_starts_ray_once(isolated_data_directory, monkeypatch):
    monkeypatch.setattr(service_process, "is_job_expected", True)
    with Client() as client:
        client.jobs()
        (work_directory,) = (isolated_data_directory / "trials").iterdir()
        assert run_job(client, 1)["state"] == "succeeded"
        assert list((isolated_data_directory / "trials").iterdir()) == [work_directory]


def test_ray_cluster_does_not_change_gc_thresholds(tmp_path):
    thresholds = gc.get_threshold()
    with closing(RayCluster(tmp_path)):
        assert gc.get_threshold() == thresholds


@pytest.mark.slow
def test_on_demand_service_exits_when_idle(isolated_data_directory, monkeypatch):
    monkeypatch.setattr(service_process, "IDLE_TIMEOUT_SECONDS", 1)
    service_process.get_url()
    assert_processes_exit(get_service_processes(isolated_data_directory))
    assert not (isolated_data_directory / "service.json").exists()


@pytest.mark.slow
def test_service_with_removed_data_directory_keeps_successor_record(isolated_data_directory):
    service_process.get_url()
    old_service, *_ = get_service_processes(isolated_data_directory)
    shutil.rmtree(isolated_data_directory)
    try:
        url = service_process.get_url()
    finally:
        old_service.terminate()
    assert_processes_exit([old_service])
    assert (isolated_data_directory / "service.json").exists()
    assert service_process.get_url() == url


@pytest.mark.slow
def test_missing_compiler_error_names_compiler(isolated_data_directory, monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")
    with Client() as client, pytest.raises(TilewrightError, match="C compiler `no-such-cc`"):
        client.submit(create_matmul_request())


def test_client_imports_no_service_modules():
    code = "import sys, tilewright.cli; from tilewright import *; print(*sys.modules)"
    loaded_modules = set(
        subprocess.check_output([sys.executable, "-c", code], text=True, env=os.environ).split()
    )
    assert not loaded_modules & {
        "api",
        "compiler",
        "search_spaces",
        "storage",
        "tuner",
        "workers",
        "sympy",
        "islpy",
        "ray",
    }
