"""Fault injection tests against a real service with its private Ray cluster."""

import os
import socket
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest

import tilewright
from tests.helpers.compilation import create_matmul_request
from tests.system.jobs import assert_trials_consistent, start_job, wait_for_job, wait_for_trials
from tilewright import TilewrightError
from tilewright.local import service_process
from tools.servers import TOKEN, is_alive, wait_until

LONG_RUNNING_SOURCE = "def f(a):\n    for n in range(10**13):\n        a[0] = a[0] * 0.5 + a[1]"


@pytest.mark.slow
def test_killed_service_leaves_no_process_and_job_resumes(deployment):
    service = deployment.start_service()
    job = start_job(client := service.create_client(), trials=14)
    earlier_trials = client.all_trials(job)
    service.kill()
    assert not os.listdir(service.data_directory / "trials")

    client = deployment.start_service(service.data_directory).create_client()
    assert wait_for_job(client, job)["state"] == "succeeded"
    assert len(assert_trials_consistent(client, job, earlier_trials)) == 14


@pytest.mark.slow
def test_resumed_job_gets_only_remaining_time_budget(deployment):
    service = deployment.start_service()
    job = start_job(client := service.create_client(), seconds=6000, trials=10_000)
    earlier_trials = client.all_trials(job)
    service.close()
    with closing(sqlite3.connect(service.data_directory / "tilewright.db")) as database, database:
        ((spent_seconds,),) = database.execute("SELECT spent_s FROM jobs")
        assert spent_seconds >= earlier_trials[-1]["elapsed_s"]
        database.execute("UPDATE jobs SET spent_s = 5985")

    client = deployment.start_service(service.data_directory).create_client()
    assert wait_for_job(client, job)["state"] == "succeeded"
    assert assert_trials_consistent(client, job, earlier_trials)[-1]["elapsed_s"] > 5985


@pytest.mark.slow
def test_job_survives_failure_of_each_ray_process(deployment):
    service = deployment.start_service()
    job = start_job(client := service.create_client())
    for process_name in ("ray::Trial", "raylet", "gcs_server"):
        (process,) = service.find_processes(process_name)
        process.kill()
        wait_until(
            lambda process_name=process_name, process=process: (
                set(service.find_processes(process_name)) - {process}
            )
        )
        wait_for_trials(client, job, 2)
    assert_trials_consistent(client, job)
    assert client.workers()["total"] == 1
    service.kill()


@pytest.mark.slow
def test_job_and_event_stream_survive_postgresql_crash(deployment, postgres):
    service = deployment.start_service(TILEWRIGHT_DATABASE_URL=postgres.create_database())
    job = start_job(client := service.create_client(), trials=30)
    earlier_trials, events = client.all_trials(job), client.events(job)
    next(events)
    postgres.crash()
    try:
        with pytest.raises(TilewrightError, match="database is not available"):
            client.job(job)
        assert "tilewright_database_up 0" in httpx.get(f"{client.url}/metrics").text
        wait_until(lambda: "the queue cannot be served" in service.output)
    finally:
        postgres.start()
    remaining_events = list(events)
    assert remaining_events[-1][1]["state"] == "succeeded"
    streamed_trials = [data for name, data in remaining_events if name == "trial"]
    assert streamed_trials == assert_trials_consistent(client, job, earlier_trials)


@pytest.mark.slow
def test_full_disk_is_reported_without_data_loss(deployment, tmp_path):
    mount = 'mount -t tmpfs -o size=24m none "$TILEWRIGHT_HOME" && exec "$@"'
    service = deployment.start_service(
        command_prefix=["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "-"]
    )
    job = start_job(client := service.create_client())
    earlier_trials = client.all_trials(job)
    filler_path = Path(f"/proc/{service.process.pid}/root{service.data_directory}/filler")
    np.savez(data := tmp_path / "data.npz", a=np.ones(1 << 20))

    def fill_disk():
        with suppress(OSError), filler_path.open("ab", buffering=0) as file:
            while file.write(bytes(4096)):
                pass

    def has_hit_full_disk():
        fill_disk()
        return client.job(job)["finished_at"] or "disk is full" in service.output

    wait_until(has_hit_full_disk)
    fill_disk()
    with pytest.raises(TilewrightError, match="disk is full"):
        client.upload(data)
    filler_path.unlink()
    if (final_job := client.cancel(job))["state"] == "failed":
        assert "No space left on device" in final_job["error"]
    assert_trials_consistent(client, job, earlier_trials)
    assert client.best(create_matmul_request())["match"] == "exact"
    assert client.upload(data)
    next_job = client.submit(create_matmul_request(budget={"trials": 1}))["id"]
    assert wait_for_job(client, next_job)["state"] == "succeeded"


def halve(a):
    return a / 2


@pytest.mark.parametrize("size_fraction", [0, 0.5])
def test_truncated_library_is_fetched_again(shared_data_directory, size_fraction):
    existing_libraries = set(shared_data_directory.glob("libraries/*"))
    tilewright.best(halve, a := np.ones(11 + int(10 * size_fraction)))
    # The extensions that call it have Python's suffix.
    (library,) = (
        path
        for path in set(shared_data_directory.glob("libraries/*")) - existing_libraries
        if path.suffixes == [".so"]
    )
    content = library.read_bytes()
    # The file that this process has mapped stays as it is.
    library.unlink()
    library.write_bytes(content[: int(size_fraction * len(content))])
    assert tilewright.best(halve, a)(a)[0] == 0.5
    assert library.read_bytes() == content


@pytest.mark.slow
def test_client_disconnect_leaves_no_error_or_partial_upload(client, shared_data_directory):
    address = httpx.URL(service_process.get_url())
    job = client.submit(create_matmul_request(23, budget={"trials": 2}))["id"]
    headers = (
        f"HTTP/1.1\r\nHost: a\r\nAuthorization: "
        f"Bearer {tilewright.local.data_directory.get_token()}\r\n"
    )
    for request in (
        f"GET /v1/jobs/{job}/events {headers}\r\n",
        f"POST /v1/jobs {headers}Content-Length: 999\r\n\r\n{{",
        f"POST /v1/uploads {headers}Content-Length: 999\r\n\r\nabc",
    ):
        with socket.create_connection((address.host, address.port)) as connection:
            connection.sendall(request.encode())
            if "uploads" in request:
                wait_until(lambda: os.listdir(shared_data_directory / "uploads/partial"))
    assert wait_for_job(client, job)["state"] == "succeeded"
    wait_until(lambda: not os.listdir(shared_data_directory / "uploads/partial"))
    assert "Traceback" not in (shared_data_directory / "service.log").read_text()


@pytest.mark.slow
def test_cancel_kills_sandbox_process_before_returning(deployment):
    client = (service := deployment.start_service()).create_client()
    job = client.submit(
        {"kernel": {"source": LONG_RUNNING_SOURCE}, "arguments": {"a": "float64[2]"}}
    )["id"]

    def find_busy_children():
        with suppress(psutil.NoSuchProcess):
            children = (
                process
                for process in service.get_process_tree()
                if "workers.sandbox.child_main" in process.cmdline()
            )
            return [process for process in children if process.cpu_times().user > 1.5]

    (child,) = wait_until(find_busy_children)
    assert client.cancel(job)["state"] == "cancelled"
    assert not is_alive(child)
    assert TOKEN not in service.output


@pytest.mark.slow
def test_short_job_preempts_long_job(deployment):
    client = (service := deployment.start_service()).create_client()
    long_job = start_job(client)
    short_job = client.submit(create_matmul_request(24, budget={"trials": 3}))["id"]
    assert wait_for_job(client, short_job)["state"] == "succeeded"
    wait_for_trials(client, long_job)
    assert_trials_consistent(client, long_job)
    is_long_job_slice = [
        long_job in line for line in service.output.splitlines() if "time slice began" in line
    ]
    assert is_long_job_slice == [True, False, True]
