"""Tests that no process listens on, or connects to, an address other than loopback."""

import os
import sys
from ipaddress import ip_address

import pytest

from tests.system.namespace import can_isolate, run_isolated

JOB_SCRIPT = """
import socket, tilewright
from tilewright.local import service_process

socket.socket().connect_ex(("127.0.0.77", 9))
with tilewright.Client() as client:
    body = {"kernel": {"source": "def f(a): return a @ a"}, "arguments": {"a": "float64[40, 40]"}}
    job = client.submit(body | {"budget": {"seconds": 5}})
    print(list(client.events(job["id"]))[-1][1]["state"])
service_process.stop_service()
"""


@pytest.mark.slow
@pytest.mark.skipif(
    not (os.environ.get("REQUIRE_NETWORK_TEST") or can_isolate()),
    reason="needs strace, ip and unprivileged namespaces",
)
def test_job_uses_only_loopback(isolated_data_directory, tmp_path):
    output, calls = run_isolated([sys.executable, "-c", JOB_SCRIPT], tmp_path / "calls")
    assert output == "succeeded\n"
    assert ("connect", ip_address("127.0.0.77")) in calls, "a failed attempt must be recorded too"
    assert ("bind", ip_address("127.0.0.1")) in calls
    assert [(call, host) for call, host in calls if not host.is_loopback] == []
