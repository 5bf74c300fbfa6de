"""Runs a Ray head or worker: `python -m workers.ray_backend ROLE ADDRESS DIRECTORY HEARTBEAT`."""

import signal
import sys
import time
from contextlib import closing
from pathlib import Path

from workers.cluster import WorkerLost
from workers.compilation.toolchain import ToolchainError
from workers.hardware.cpu import detect_host_target
from workers.ray_backend.launcher import (
    EXIT_REJECTED,
    MisconfiguredError,
    NodeSettings,
    RayProcess,
    check_token,
    probe_head,
    resolve_address,
)

_RETRY_SECONDS = 1


def run_with_restarts(role: str, address: str, work_directory: Path, heartbeat_path: str) -> int:
    """Run a node, and return its exit status.

    A worker waits for its head, and rejoins after the head restarts.
    """
    check_token()
    if role == "worker":
        print(f"This worker's target is {detect_host_target().name}", flush=True)
    last_error = ""
    while True:
        try:
            settings = _create_settings(role, address, heartbeat_path)
            with closing(RayProcess(settings, work_directory)) as process:
                if process.wait() == EXIT_REJECTED or role == "head":
                    return process.wait()
            last_error = ""
        except MisconfiguredError:
            raise
        except WorkerLost as error:
            if last_error != (last_error := str(error)):
                print(f"Waiting: {last_error}", file=sys.stderr, flush=True)
        time.sleep(_RETRY_SECONDS)


def _create_settings(role: str, address: str, heartbeat_path: str) -> NodeSettings:
    if role == "worker":
        return NodeSettings("worker", *probe_head(address), heartbeat_path=heartbeat_path)
    ip, port = resolve_address(address)
    if ip == "0.0.0.0":
        raise MisconfiguredError(
            f"the head needs an address that workers can reach, not `{address}`"
        )
    return NodeSettings("head", f"{ip}:{port}", ip, heartbeat_path=heartbeat_path)


if __name__ == "__main__":
    for signal_number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: sys.exit())
    try:
        sys.exit(run_with_restarts(sys.argv[1], sys.argv[2], Path(sys.argv[3]), sys.argv[4]))
    except (MisconfiguredError, ToolchainError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(EXIT_REJECTED)
