"""Tests of docker-compose.yml that need no Docker engine."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.helpers.compilation import ROOT
from tests.system.composed import ADDRESSES
from tests.system.namespace import run_isolated

pytestmark = pytest.mark.slow

SECRETS = {
    "POSTGRES_PASSWORD": "p@ss/w:rd%",
    "RAY_AUTH_TOKEN": "r" * 32,
    "TILEWRIGHT_TOKEN": "t" * 32,
}


def run_compose_config(secrets):
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    command = [*compose, "--env-file", os.devnull, "--profile", "gpu", "config", "--format", "json"]
    environment = {"PATH": os.environ["PATH"], **secrets}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("name", SECRETS)
def test_secrets_have_no_default(name):
    result = run_compose_config(SECRETS | {name: ""})
    assert (result.returncode, name in result.stderr) == (1, True), result.stderr


def test_only_api_has_external_network_access():
    config = json.loads(run_compose_config(SECRETS).stdout)
    services = config["services"]
    assert [name for name, service in services.items() if "ports" in service] == ["api"]
    assert [
        name for name, service in services.items() if [*service["networks"]] != ["private"]
    ] == ["api"]
    assert config["networks"]["private"]["internal"]
    assert all(service["healthcheck"] for service in services.values())
    assert services["gpu-worker"]["command"] == services["worker"]["command"]


def test_service_commands_run_job_and_contact_only_each_other(tmp_path):
    command = [sys.executable, "-m", "tests.system.composed", tmp_path]
    _, calls = run_isolated(
        command, tmp_path / "calls", input=run_compose_config(SECRETS).stdout, cwd=ROOT
    )
    contacted_hosts = {str(host) for call, host in calls if call != "bind" and not host.is_loopback}
    assert contacted_hosts == {ADDRESSES["head"]}
