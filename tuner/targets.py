"""Resolves a request's target name, and converts targets to and from database rows."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from pydantic import TypeAdapter

from compiler.errors import UserError
from compiler.target import ARCHITECTURES, Gpu, Target
from storage import models
from storage.store import Store
from tuner.requests import KernelRequest
from workers.cluster import Cluster, Node, WorkerLost
from workers.hardware.gpu_device import select_gpu
from workers.hardware.peak_performance import PeakPerformance

_CAPABILITIES = (75, 80, 86, 89, 90, 100, 120)
_GENERIC_TARGETS = {
    **{f"cpu:{architecture.name}": Target(architecture) for architecture in ARCHITECTURES.values()},
    **{f"cuda:sm_{capability}": Target.from_gpu(capability, Gpu()) for capability in _CAPABILITIES},
}
_TARGET_ADAPTER, _PEAKS_ADAPTER = TypeAdapter(Target), TypeAdapter(PeakPerformance)
_MAX_PEAK_RUNS, _MIN_JOB_SECONDS_FOR_RETRY = 5, 15


class TargetError(UserError):
    """A target that no worker has."""


def create_target_row(target: Target) -> models.Target:
    return models.Target(name=target.name, description=asdict(target))


def parse_target_row(row: models.Target) -> Target:
    return _TARGET_ADAPTER.validate_python(row.description, extra="forbid")


def parse_peaks(row: models.Target) -> PeakPerformance | None:
    return _PEAKS_ADAPTER.validate_python(row.peaks) if row.peaks else None


def should_measure_peaks(row: models.Target, job_seconds: float) -> bool:
    """Return whether to measure the target's peak performance after a job of `job_seconds`.

    A busy machine gives peaks that are too low, so the first few long jobs measure them again.
    """
    return not row.peaks or (
        row.peaks["runs"] < _MAX_PEAK_RUNS and job_seconds > _MIN_JOB_SECONDS_FOR_RETRY
    )


def merge_peaks(row: models.Target, new: PeakPerformance) -> dict[str, Any]:
    """Return the `peaks` column with the maximum of each stored and `new` peak."""
    old = parse_peaks(row) or new
    return {
        "flops": {name: max(peak, old.flops.get(name, 0)) for name, peak in new.flops.items()},
        "bandwidths": {
            key: max(peak, old.bandwidths.get(key, 0)) for key, peak in new.bandwidths.items()
        },
        "runs": row.peaks["runs"] + 1 if row.peaks else 1,
    }


class TargetResolver:
    """Maps a request's `target` to a worker's, a stored or a generic target."""

    def __init__(self, cluster: Cluster, store: Store) -> None:
        self._cluster, self._store = cluster, store

    def resolve_with_nodes(self, request: KernelRequest) -> tuple[Target, list[Node]]:
        """Return a target that workers have now, and those workers' nodes."""
        nodes = self._cluster.list_known_nodes()
        if not any(node.info for node in nodes):
            reasons = (f"a node is rejected: {node.rejection_reason}" for node in nodes)
            raise WorkerLost(next(reasons, "no worker has joined"))
        available = [target for node in nodes for target in node.targets]
        devices = [gpu for node in nodes if node.info for gpu in node.info.gpu_devices]
        if request.target == "cuda" and devices and self._cluster.is_local:
            available = [select_gpu(devices, request.caller.gpu if request.caller else "").target]
        if not (target := _select_target(request, available)):
            raise _create_target_error(request, nodes)
        return target, [node for node in nodes if target in node.targets]

    def resolve_hardware(self, request: KernelRequest) -> Target:
        """Return a worker's target, or else a stored one, whose recipes are still served."""
        try:
            return self.resolve_with_nodes(request)[0]
        except TargetError, WorkerLost:
            rows = [] if self._cluster.is_local else self._store.list_targets()
            stored = list(map(parse_target_row, rows))
            if target := _select_target(request, stored):
                return target
            raise

    def resolve_any(self, request: KernelRequest) -> Target:
        """As `resolve_hardware`, or an architecture's generic target, which gives source only."""
        try:
            return _GENERIC_TARGETS.get(request.target) or self.resolve_hardware(request)
        except TargetError as error:
            hint = f"{error.hint}, and for source alone {', '.join(_GENERIC_TARGETS)}"
            raise TargetError(error.reason, hint=hint) from error

    def resolve_for_source(self, request: KernelRequest) -> Target:
        """As `resolve_any`, but `cuda` needs no GPU."""
        with suppress(*((TargetError, WorkerLost) if request.target == "cuda" else ())):
            return self.resolve_any(request)
        return _GENERIC_TARGETS["cuda:sm_80"]


def _select_target(request: KernelRequest, available: Sequence[Target]) -> Target | None:
    """Return the matching target that is most like the caller's CPU, then has the most nodes."""
    caller = request.caller if request.target == "cpu" else None
    counts = Counter(
        target
        for target in available
        if request.target in (target.device, target.name)
        and (not caller or target.architecture.is_supported_by(caller.machine, caller.features))
    )

    def compute_preference(target: Target) -> tuple[object, ...]:
        similarity = (
            (target.model.startswith(caller.model), len(target.architecture.features))
            if caller
            else ()
        )
        return *similarity, counts[target], target.threads, target.name

    return max(counts, key=compute_preference, default=None)


def _create_target_error(request: KernelRequest, nodes: Sequence[Node]) -> TargetError:
    names = {
        name for node in nodes for target in node.targets for name in (target.device, target.name)
    }
    reason = f"no worker has the target `{request.target}`"
    if request.target == "cpu":
        reason = "no worker has a CPU whose code would run on the caller's"
    elif request.target.startswith("cuda") and "cuda" not in names:
        reason = f"no worker has a GPU: {next(node.info.gpu_error for node in nodes if node.info)}"
    return TargetError(reason, hint=f"Targets: {', '.join(sorted(names))}")
