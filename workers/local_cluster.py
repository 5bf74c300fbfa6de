"""A single-node cluster without Ray: trials are run from the caller's process."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import psutil

from compiler.target import Target
from workers.cluster import Node, NodeInfo
from workers.hardware.cpu import detect_host_target
from workers.hardware.gpu import NoGpuError, list_gpus
from workers.local_runner import LocalRunner
from workers.runner import Runner


def detect_node_info() -> NodeInfo:
    """Return this machine's CPU, GPUs and memory size, which a cgroup may limit."""
    memory_bytes = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        memory_bytes = min(memory_bytes, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    try:
        return NodeInfo(detect_host_target(), memory_bytes, tuple(list_gpus()))
    except NoGpuError as error:
        return NodeInfo(detect_host_target(), memory_bytes, gpu_error=str(error))


class LocalCluster:
    """A `Cluster` whose only node is this machine."""

    is_local = True

    def __init__(self, runner: Runner | None = None) -> None:
        self.runner = runner or LocalRunner()

    @cached_property
    def _node(self) -> Node:
        return Node("local", "127.0.0.1", detect_node_info())

    def list_nodes(self) -> list[Node]:
        return [self._node]

    def list_known_nodes(self) -> list[Node]:
        return self.list_nodes()

    def get_runners(self, target: Target, node_pool: str) -> Mapping[str, Runner]:
        return {"local": self.runner} if self._node.can_run(target, node_pool) else {}

    def close(self) -> None:
        pass
