"""CLI commands that start, inspect and stop a service and its nodes."""

import os
from pathlib import Path
from typing import Annotated

import typer

from tilewright import formatting
from tilewright.cli.common import (
    AsJson,
    format_examples,
    open_client,
    print_json,
    report_errors,
)
from tilewright.local import data_directory

commands = typer.Typer()

HeadAddress = Annotated[
    str,
    typer.Option(metavar="HOST:PORT", envvar="RAY_ADDRESS", help="The address of the head node."),
]
Heartbeat = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Touched each second while the node is healthy.")
]


@commands.command("serve")
def run_service(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="With 0, any free port.")] = 8000,
) -> None:
    """Run the service in the foreground."""
    from tilewright.local import service_process

    _exec_python(*service_process.build_service_options(host, port))


@commands.command("dashboard")
def print_dashboard_link() -> None:
    """Print a link that signs in to the dashboard."""
    with open_client() as client:
        print(client.link())


@commands.command("head")
def run_head(address: HeadAddress = "127.0.0.1:6379", heartbeat: Heartbeat = None) -> None:
    """Run the head of a Ray cluster, which workers and services join. It runs no trials."""
    _exec_node("head", address, heartbeat)


@commands.command("worker", epilog=format_examples("worker --address 10.0.0.1:6379"))
def run_worker(address: HeadAddress, heartbeat: Heartbeat = None) -> None:
    """Join a cluster, and run trials on this machine's CPU and GPU."""
    _exec_node("worker", address, heartbeat)


def _exec_node(role: str, address: str, heartbeat: Path | None) -> None:
    work_directory = str(data_directory.get_data_directory() / "node")
    heartbeat_path = str(heartbeat.absolute()) if heartbeat else ""
    _exec_python("-m", "workers.ray_backend", role, address, work_directory, heartbeat_path)


def _exec_python(*options: str) -> None:
    """Replace this process with a Python interpreter that runs in the data directory."""
    from tilewright.local import service_process

    with report_errors():
        command, environment = service_process.build_launch_command(*options)
        os.chdir(data_directory.require_writable_data_directory())
        os.execve(command[0], command, environment)


@commands.command("workers")
def list_workers(as_json: AsJson = False) -> None:
    """List the nodes that run trials, and their targets."""
    with open_client() as client:
        (print_json if as_json else formatting.print_workers)(client.workers())


@commands.command("token")
def print_token(
    read_only: Annotated[
        bool, typer.Option("--read-only", help="Print the token that cannot submit jobs.")
    ] = False,
) -> None:
    """Print the bearer token of the data directory."""
    with report_errors():
        print(data_directory.get_read_only_token() if read_only else data_directory.get_token())


@commands.command("stop")
def stop_service() -> None:
    """Stop this host's service for the data directory."""
    from tilewright.local import service_process

    with report_errors():
        print("Stopped." if service_process.stop_service() else "No service is running.")
        if hostnames := service_process.list_other_hosts():
            print(f"This does not stop the services on: {', '.join(hostnames)}.")
