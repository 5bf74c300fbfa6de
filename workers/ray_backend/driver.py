"""The Ray driver. It maintains an actor on each node that has a CPU, and relays calls to it."""

import secrets
import time
from dataclasses import replace
from pathlib import Path
from threading import Event, Thread
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from workers.cluster import WorkerLost
from workers.ray_backend.actor import TrialWorker
from workers.ray_backend.protocol import ActorStatus, serve_calls
from workers.ray_backend.version import describe_version_mismatch

_POLL_SECONDS = 0.5
_RETRY_SECONDS = 30
# Several services may each have an actor on a node. Their leases keep their jobs from overlapping.
_GPU_FRACTION = 0.01


class _RayDriver:
    """The implementation of `Driver`."""

    def __init__(self, worker_class: str) -> None:
        self._statuses: dict[str, ActorStatus] = {}
        self._actors: dict[str, Any] = {}
        self._worker_class, self._change_event = worker_class, Event()

    def list_statuses(self) -> list[ActorStatus]:
        return list(self._statuses.values())

    def reconcile_actors(self) -> None:
        """Remove the actors of dead nodes, and create actors on new nodes."""
        live_nodes = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
        for status in self.list_statuses():
            if status.node_id not in live_nodes:
                self._remove_actor(status)
        for node_id, node in live_nodes.items():
            if node["Resources"].get("CPU") and node_id not in self._statuses:
                status = self._statuses[node_id] = ActorStatus(
                    node_id, node["NodeManagerAddress"], secrets.token_hex(8)
                )
                self._actors[status.key] = self._create_actor(node)
                Thread(target=self._handshake_actor, args=(status,), daemon=True).start()

    def reconcile_forever(self) -> None:
        while True:
            self._change_event.wait(_POLL_SECONDS)
            self._change_event.clear()
            self.reconcile_actors()

    def call_actor(self, key: str, request: bytes) -> bytes:
        if not (actor := self._actors.get(key)):
            raise WorkerLost("the worker was lost (its node left the cluster)")
        try:
            reply: bytes = ray.get(actor.call.remote(request))
        except RayError as error:
            for status in self.list_statuses():
                if status.key == key:
                    self._remove_actor(status)
            raise WorkerLost(f"the worker was lost ({type(error).__name__})") from error
        return reply

    def _create_actor(self, node: dict[str, Any]) -> Any:
        # The second thread allows `interrupt` to be called while a trial runs.
        options = {
            "num_cpus": 0,
            "num_gpus": _GPU_FRACTION if node["Resources"].get("GPU") else 0,
            "max_concurrency": 2,
            "scheduling_strategy": NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
        }
        return ray.remote(TrialWorker).options(**options).remote(self._worker_class)

    def _handshake_actor(self, status: ActorStatus) -> None:
        """Check a new actor's version and fetch its `NodeInfo`. Retry a rejected node later."""
        actor, node_info = self._actors.get(status.key), b""
        try:
            reason = (
                describe_version_mismatch(ray.get(actor.get_version.remote()), "the node")
                if actor
                else "the node left the cluster"
            )
            if actor and not reason:
                node_info = ray.get(actor.get_node_info.remote())
        except RayError as error:
            last_line = str(error).strip().splitlines()[-1]
            reason = f"Tilewright failed to start on the node: {last_line}"
        if self._statuses.get(status.node_id) is status:
            status = self._statuses[status.node_id] = replace(
                status, node_info=node_info, rejection_reason=reason
            )
        if reason:
            time.sleep(_RETRY_SECONDS)
            self._remove_actor(status)

    def _remove_actor(self, status: ActorStatus) -> None:
        if actor := self._actors.pop(status.key, None):
            self._statuses.pop(status.node_id, None)
            ray.kill(actor)
            self._change_event.set()


def serve_driver(directory: Path, worker_class: str) -> None:
    """Create the actors, and serve the service's calls on a socket in `directory`."""
    (driver := _RayDriver(worker_class)).reconcile_actors()
    Thread(target=driver.reconcile_forever, daemon=True).start()
    serve_calls(directory, driver)
