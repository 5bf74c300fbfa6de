"""Starts a Ray node under a supervisor process. No other module starts Ray.

By default Ray listens on the LAN and contacts external addresses. `_create_private_environment`
prevents that, and tests check it in a network namespace.
"""

import json
import os
import secrets
import site
import socket
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Literal
from urllib.parse import urlsplit

from tilewright.machine.installation import build_python_path
from workers.cluster import WorkerLost
from workers.ray_backend.work_directory import WorkDirectory

DEFAULT_PORT = 6379
# The exit status of a node that would be rejected again if restarted.
EXIT_REJECTED = 2
_CONNECT_TIMEOUT_SECONDS = 2


class MisconfiguredError(WorkerLost):
    """A configuration error, which retrying would not fix."""


@dataclass(frozen=True)
class NodeSettings:
    """A node's configuration.

    A `local` node is a complete cluster. A `client` joins a cluster only to submit work.
    `worker_class` names the class that runs trials. A healthy node touches `heartbeat_path`
    regularly.
    """

    role: Literal["local", "client", "head", "worker"]
    head_address: str = ""
    ip: str = "127.0.0.1"
    worker_class: str = "workers.ray_backend.node_runner:NodeRunner"
    heartbeat_path: str = ""


class RayProcess:
    """A supervised Ray node. Trials keep their files in a subdirectory of `work_directory`."""

    def __init__(self, settings: NodeSettings, work_directory: Path) -> None:
        authentication = _create_auth_environment(settings)
        self._work_directory = WorkDirectory(work_directory)
        work_path = str(self._work_directory.path)
        # Ray's socket paths allow 43 bytes for this directory's path, which TMPDIR may exceed.
        self.session_directory = Path(mkdtemp(prefix="tilewright-", dir="/tmp"))
        python = [sys.executable, "-P", "-m"]
        supervisor_command = [*python, "workers.ray_backend.supervisor"]
        node_command = [*python, "workers.ray_backend.node_main", json.dumps(asdict(settings))]
        inherited_environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("RAY_", "TILEWRIGHT_", "PG"))
        }
        self._supervisor = subprocess.Popen(
            [*supervisor_command, str(self.session_directory), work_path, "--", *node_command],
            stdin=subprocess.PIPE,
            # Ray puts the current directory first on its workers' `sys.path`.
            cwd=self.session_directory,
            env=inherited_environment
            | _create_private_environment(self.session_directory)
            | authentication
            | {"PYTHONPATH": build_python_path(), "TILEWRIGHT_WORK": f"{work_path}/actors"},
            start_new_session=True,
        )

    @property
    def exit_status(self) -> int | None:
        return self._supervisor.poll()

    def wait(self) -> int:
        return self._supervisor.wait()

    def close(self) -> None:
        if self._supervisor.stdin:
            self._supervisor.stdin.close()
        self.wait()
        self._work_directory.remove()


def resolve_address(address: str) -> tuple[str, int]:
    """Return the IP address and the port of `HOST[:PORT]`."""
    try:
        parts = urlsplit(f"//{address}")
        if not parts.hostname or parts.path or address == "auto":
            raise ValueError
        host, port = parts.hostname, parts.port or DEFAULT_PORT
    except ValueError:
        raise MisconfiguredError(
            f"the Ray head's address must be HOST:PORT, not `{address}`"
        ) from None
    try:
        return socket.gethostbyname(host), port
    except OSError as error:
        raise WorkerLost(f"cannot find the Ray head `{host}`: {error}") from error


def probe_head(address: str) -> tuple[str, str]:
    """Connect to the head. Return its `IP:PORT`, and this machine's IP on that connection."""
    ip, port = resolve_address(address)
    try:
        with socket.create_connection((ip, port), _CONNECT_TIMEOUT_SECONDS) as connection:
            return f"{ip}:{port}", connection.getsockname()[0]
    except OSError as error:
        raise WorkerLost(f"cannot reach the Ray head at {address}: {error}") from error


def check_token() -> None:
    """Raise `MisconfiguredError` if Ray authentication is enabled and no token is set."""
    _create_auth_environment(NodeSettings("client"))


def _create_auth_environment(settings: NodeSettings) -> dict[str, str]:
    if settings.role == "local":
        return {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    if os.environ.get("RAY_AUTH_MODE") == "disabled":
        return {"RAY_AUTH_MODE": "disabled"}
    path = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray/auth_token")
    token = os.environ.get("RAY_AUTH_TOKEN") or (path.read_text() if path.is_file() else "")
    if not token.strip():
        raise MisconfiguredError(
            "set RAY_AUTH_TOKEN to one secret for the head, workers and services"
        )
    return {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token.strip()}


def _create_private_environment(directory: Path) -> dict[str, str]:
    # With this file in $HOME, Ray does not probe cloud metadata addresses.
    (directory / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        "HOME": str(directory),
        "PYTHONUSERBASE": site.getuserbase(),
        # Despite its name, this also keeps Ray on Linux from probing a public address.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        # Otherwise an orderly stop is logged as a crash.
        "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
        # Actors are otherwise niced, which distorts timings.
        "RAY_worker_niceness": "0",
        # A job chooses among all of the node's GPUs.
        "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1",
        # A node that is lost is noticed within seconds.
        "RAY_health_check_period_ms": "1000",
        "RAY_py_gcs_connect_timeout_s": "5",
    }
