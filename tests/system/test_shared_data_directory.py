"""Tests of a data directory that several hosts share, and of stale records after a reboot."""

import json
import os
import shlex
import socket
import sqlite3
import subprocess
from contextlib import closing

import psutil
import pytest
from filelock import FileLock

from tests.system.hosts import boot_host
from tilewright import Client, TilewrightError
from tilewright.local import service_process
from tools.servers import is_alive, wait_until
from workers.ray_backend.work_directory import WorkDirectory

CLIENT_SCRIPT = """
import sys, numpy as np, tilewright

def triple(values):
    return values * 3

options = {"trials": 1} if sys.argv[1] == "tune" else {}
compiled = getattr(tilewright, sys.argv[1])(triple, np.ones(77), **options)
print(compiled.match, compiled.job, compiled(np.ones(77))[0])
"""
# An unrelated process that occupies the process id and the port of another host's service.
UNRELATED_PROCESS_SCRIPT = """
import json, select, socket, subprocess, sys, urllib.parse

record = json.load(open(sys.argv[1]))
listener = socket.create_server(("127.0.0.1", urllib.parse.urlsplit(record["url"]).port))
pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
while (process := subprocess.Popen(["cat"], **pipes)).pid < record["pid"]:
    process.kill()
print(process.pid == record["pid"], flush=True)
sys.stdin.read()
print("connections:", len(select.select([listener], [], [], 0)[0]), "status:", process.poll())
"""
WORKER_SCRIPT = """
import pathlib, sys
from workers.ray_backend.work_directory import WorkDirectory

directory = WorkDirectory(pathlib.Path(sys.argv[1]))
print(directory.path, flush=True)
sys.stdin.read()
"""
ADVANCE_PROCESS_IDS = "for _ in $(seq 30); do /bin/true; done"


@pytest.mark.slow
def test_hosts_run_separate_services_and_share_recipes(isolated_data_directory, tmp_path):
    (program := tmp_path / "program.py").write_text(CLIENT_SCRIPT)
    with boot_host("login", ADVANCE_PROCESS_IDS) as login, boot_host("compute") as compute:
        login.run_tilewright("jobs")
        login_record = (isolated_data_directory / "service.json").read_text()
        with compute.start_python(
            "-c", UNRELATED_PROCESS_SCRIPT, isolated_data_directory / "service.json"
        ) as unrelated_process:
            assert unrelated_process.stdout.readline() == "True\n"
            assert compute.run_tilewright("stop") == (
                "No service is running.\nThis does not stop the services on: login.\n"
            )
            tuned = compute.run_python(program, "tune")
            assert compute.run_tilewright("stop").startswith("Stopped.")
            assert unrelated_process.communicate()[0] == "connections: 0 status: None\n"
        assert (isolated_data_directory / "service.json").read_text() == login_record
        assert "time slice began" in (isolated_data_directory / "service.2.log").read_text()
        assert "time slice began" not in (isolated_data_directory / "service.log").read_text()
        assert compute.run_python(program, "best") == tuned
        assert not (isolated_data_directory / "service.2.json").exists(), (
            "a stored kernel needs no service"
        )
        assert login.run_python(program, "best") == tuned
        with closing(sqlite3.connect(isolated_data_directory / "tilewright.db")) as connection:
            assert connection.execute("PRAGMA journal_mode").fetchone() == ("delete",)
    assert (isolated_data_directory / "service.json").read_text() == login_record
    with (
        boot_host("login") as rebooted,
        rebooted.start_python(
            "-c", UNRELATED_PROCESS_SCRIPT, isolated_data_directory / "service.json"
        ) as unrelated_process,
    ):
        assert unrelated_process.stdout.readline() == "True\n"
        assert rebooted.run_tilewright("stop") == "No service is running.\n"
        assert unrelated_process.communicate()[0] == "connections: 0 status: None\n"
    assert not (isolated_data_directory / "service.json").exists()


@pytest.mark.slow
def test_second_host_is_rejected_if_locks_are_not_shared(isolated_data_directory, tmp_path):
    service_process.get_url()
    (private_lock := tmp_path / "lock").touch()
    mount = shlex.join(
        ["mount", "--bind", str(private_lock), str(isolated_data_directory / "service.lock")]
    )
    with boot_host("compute", mount) as compute:
        assert "does not share locks" in compute.run_tilewright("jobs", expected_status=1)
    assert service_process.stop_service()


@pytest.mark.slow
def test_recent_work_directory_of_other_host_is_retained_without_lock(tmp_path):
    with (
        boot_host("compute") as compute,
        compute.start_python("-c", WORKER_SCRIPT, tmp_path) as worker,
    ):
        directory = tmp_path / worker.stdout.readline().strip()
        os.utime(directory, (0, 0))
        WorkDirectory(tmp_path)
        assert directory.exists(), "its lock is held"
        (directory / "lock").unlink()
        WorkDirectory(tmp_path)
        assert directory.exists(), "it is recent"
        os.utime(directory, (0, 0))
        WorkDirectory(tmp_path)
        assert not directory.exists()


@pytest.mark.parametrize("is_locked", [False, True])
def test_unrelated_process_in_record_gets_no_signal_or_token(isolated_data_directory, is_locked):
    isolated_data_directory.mkdir()
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[listener.fileno()]) as process,
        FileLock(isolated_data_directory / ("service.lock" if is_locked else "other.lock")),
    ):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (isolated_data_directory / "service.json").write_text(
            json.dumps({"url": url, "pid": process.pid})
        )
        assert service_process.find_service() is None
        assert not service_process.stop_service()
        assert process.poll() is None
    assert process.returncode == 0


@pytest.mark.slow
def test_client_does_not_connect_to_port_of_killed_service(isolated_data_directory):
    with Client() as client:
        client.jobs()
        process = psutil.Process(
            json.loads((isolated_data_directory / "service.json").read_text())["pid"]
        )
        process.kill()
        wait_until(lambda: not is_alive(process))
        with socket.create_server(("127.0.0.1", int(client.url.rpartition(":")[2]))) as listener:
            with pytest.raises(TilewrightError, match="it has stopped"):
                client.jobs()
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                listener.accept()
