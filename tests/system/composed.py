"""Runs the services of a JSON Compose configuration as processes, and runs a job on them.

It needs private network and mount namespaces, in which each service's name resolves to an address.
"""

import json
import os
import socket
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

from tests.helpers.compilation import create_matmul_request
from tests.system.jobs import assert_trials_consistent, wait_for_job
from tilewright import Client
from tools.servers import Postgres, create_deployment, wait_until

ADDRESSES = {"head": "10.9.0.2", "postgres": "127.0.0.1"}


def is_healthy(service, data_directory):
    test_type, *command = (
        argument.replace("$$", "$") for argument in service["healthcheck"]["test"]
    )
    environment = os.environ | {"TILEWRIGHT_HOME": str(data_directory)}
    command = ["sh", "-c", *command] if test_type == "CMD-SHELL" else command
    return not subprocess.run(command, env=environment, capture_output=True).returncode


def main(services, directory):
    subprocess.run(["ip", "address", "add", ADDRESSES["head"], "dev", "lo"], check=True)
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    hosts = {**ADDRESSES, "localhost": "127.0.0.1", socket.gethostname(): ADDRESSES["head"]}
    (directory / "hosts").write_text("".join(f"{ip} {name}\n" for name, ip in hosts.items()))
    subprocess.run(["mount", "--bind", directory / "hosts", "/etc/hosts"], check=True)
    settings, unprivileged_prefix = (
        services["postgres"]["environment"],
        ["unshare", "--map-user=1000"],
    )
    database = Postgres(5432, settings["POSTGRES_PASSWORD"], unprivileged_prefix)
    with closing(database), create_deployment() as started_deployment:
        database.create_database(settings["POSTGRES_USER"])
        assert is_healthy(services["postgres"], directory)
        for name in ("head", "worker", "worker", "api"):
            (data_directory := directory / f"{name}{len(os.listdir(directory))}").mkdir()
            service = services[name]
            assert not is_healthy(service, data_directory)
            command = started_deployment.start_command(
                *service["command"],
                data_directory=data_directory,
                command_prefix=["env", "-C", data_directory],
                **service["environment"],
            )
            command.wait_for_output(" at ")
            wait_until(partial(is_healthy, service, data_directory))
        with Client("http://127.0.0.1:8000", service["environment"]["TILEWRIGHT_TOKEN"]) as client:
            wait_until(lambda: client.workers()["total"] == 2)
            assert {worker["address"] for worker in client.workers()["items"]} == {
                ADDRESSES["head"]
            }
            job = client.submit(create_matmul_request(budget={"trials": 6}))["id"]
            assert wait_for_job(client, job)["state"] == "succeeded"
            assert len(assert_trials_consistent(client, job)) == 6


if __name__ == "__main__":
    main(json.load(sys.stdin)["services"], Path(sys.argv[1]))
