"""The main program of a Ray node. It exits when the node is no longer alive in the cluster.

It uses private Ray APIs, which is one reason why Ray's version is pinned.
"""

import ctypes
import json
import logging
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Any, NoReturn

import ray
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._raylet import GcsClient
from ray.core.generated.gcs_pb2 import GcsNodeInfo
from ray.exceptions import AuthenticationError

from workers.ray_backend.driver import serve_driver
from workers.ray_backend.launcher import EXIT_REJECTED, NodeSettings
from workers.ray_backend.version import compute_code_version, describe_version_mismatch

# Only recipes, outcomes and parts of files pass through Ray's object store.
_OBJECT_STORE_BYTES = 100 << 20
_VERSION_LABEL = "tilewright/version"
_CHECK_INTERVAL_SECONDS, _GCS_TIMEOUT_SECONDS = 1, 10


class _NodeWithoutApiServer(Node):  # type: ignore[misc]
    def start_api_server(self, **_: object) -> None:
        """Do nothing: without a dashboard, the server only reports usage and delays start-up."""


def run_node(settings: NodeSettings) -> NoReturn:
    directory = os.getcwd()
    if settings.role in ("client", "worker"):
        _check_head(settings)
    node = _start_node(settings, directory)
    if settings.role in ("local", "client"):
        ray.init(
            node.address,
            logging_level=logging.ERROR,
            log_to_driver=False,
            _temp_dir=directory,
            _node_ip_address=settings.ip,
        )
        Thread(
            target=serve_driver, args=(Path(directory), settings.worker_class), daemon=True
        ).start()
    else:
        print(f"This {settings.role} is part of the cluster at {node.address}", flush=True)
    while not node.dead_processes() and node.node_id in _get_live_nodes(node.get_gcs_client()):
        if settings.heartbeat_path:
            Path(settings.heartbeat_path).touch()
        time.sleep(_CHECK_INTERVAL_SECONDS)
    _exit_with_error(1, "this Ray node has died, or has lost the connection to its head")


def _start_node(settings: NodeSettings, directory: str) -> Any:
    is_head, runs_trials = settings.role in ("local", "head"), settings.role in ("local", "worker")
    port = int(settings.head_address.rpartition(":")[2]) if settings.role == "head" else None
    parameters = RayParams(
        node_ip_address=settings.ip,
        gcs_address=None if is_head else settings.head_address,
        gcs_server_port=port,
        num_cpus=int(runs_trials),
        num_gpus=int(runs_trials and _has_gpu()),
        resources={"TPU": 0},  # Otherwise Ray may query a metadata server for TPUs.
        labels={_VERSION_LABEL: compute_code_version()},
        object_store_memory=_OBJECT_STORE_BYTES,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
        dashboard_agent_listen_port=0,
        temp_dir=directory,
    )
    return _NodeWithoutApiServer(
        parameters, head=is_head, shutdown_at_exit=False, spawn_reaper=False
    )


def _has_gpu() -> bool:
    with suppress(OSError):
        return not ctypes.CDLL("libcuda.so.1").cuInit(0)
    return False


def _get_live_nodes(client: Any) -> dict[str, Any]:
    nodes = client.get_all_node_info(timeout=_GCS_TIMEOUT_SECONDS, state_filter=GcsNodeInfo.ALIVE)
    return {key.hex(): node for key, node in nodes.items()}


def _check_head(settings: NodeSettings) -> None:
    """Exit if the head rejects the token or has another Tilewright version.

    A head started by `ray start` has no version label. The service still checks each node.
    """
    try:
        nodes = _get_live_nodes(GcsClient(settings.head_address))
    except AuthenticationError:
        # Later, the same error would only mean that the head has been restarted.
        _exit_with_error(EXIT_REJECTED, "the Ray head rejects this RAY_AUTH_TOKEN")
    for node in nodes.values():
        head_version = node.labels.get(_VERSION_LABEL)
        if (
            node.is_head_node
            and head_version
            and (reason := describe_version_mismatch(head_version, "the head"))
        ):
            _exit_with_error(EXIT_REJECTED, reason)


def _exit_with_error(status: int, reason: str) -> NoReturn:
    """Exit immediately, since Ray's shutdown would wait for an unreachable head."""
    print(f"error: {reason}", file=sys.stderr, flush=True)
    os._exit(status)


if __name__ == "__main__":
    try:
        run_node(NodeSettings(**json.loads(sys.argv[1])))
    except Exception as error:
        _exit_with_error(1, f"the Ray node failed: {type(error).__name__}: {error}")
