"""The interface through which the tuner accesses its workers."""

import gc
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from compiler.target import Target
from workers.hardware.gpu_device import GpuDevice

if TYPE_CHECKING:
    # The runner imports the compiler, which must not delay the start of Ray.
    from workers.runner import Runner


class WorkerLost(Exception):
    """A worker's process exited, or could not be started or reached."""


@dataclass(frozen=True)
class NodeInfo:
    """A node's hardware. If `gpu_devices` is empty, `gpu_error` gives the reason."""

    cpu: Target
    memory_bytes: int
    gpu_devices: tuple[GpuDevice, ...] = ()
    gpu_error: str = ""

    @property
    def gpu_targets(self) -> list[Target]:
        return list(dict.fromkeys(device.target for device in self.gpu_devices))


@dataclass(frozen=True)
class Node:
    """A cluster node. A rejected node has a `rejection_reason` and no `info`."""

    id: str
    address: str
    info: NodeInfo | None
    rejection_reason: str | None = None

    @property
    def node_pool(self) -> str:
        """The name of the group of nodes that runs one job at a time.

        Nodes are grouped by CPU target, also for jobs that run on their GPUs.
        """
        return self.info.cpu.name if self.info else ""

    def can_run(self, target: Target, node_pool: str) -> bool:
        return target in self.targets and node_pool == self.node_pool

    @property
    def targets(self) -> list[Target]:
        return [self.info.cpu, *self.info.gpu_targets] if self.info else []


def find_largest_node_pool(nodes: Iterable[Node], target: Target) -> str | None:
    """Return the node pool with the most nodes that support `target`, or None."""
    counts = Counter(sorted(node.node_pool for node in nodes if target in node.targets))
    return max(counts, key=counts.__getitem__, default=None)


class Cluster(Protocol):
    """A set of worker nodes. If `is_local`, they share their CPU cores with the service."""

    is_local: bool

    def list_known_nodes(self) -> list[Node]:
        """Return the nodes as `list_nodes` does, but without starting a local cluster."""

    def list_nodes(self) -> list[Node]: ...

    def get_runners(self, target: Target, node_pool: str) -> Mapping[str, Runner]:
        """Return a runner for each node of `node_pool` that supports `target`.

        A node's key changes when its worker process is replaced.
        """

    def close(self) -> None: ...


def reduce_gc_frequency() -> None:
    """Make cyclic garbage collection less frequent in this process.

    The compiler allocates millions of small objects and no cycles, and the default thresholds cost
    a quarter of its run time.
    """
    gc.set_threshold(50_000, 20, 20)
