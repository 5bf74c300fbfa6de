"""The first phase of the service's start-up, which imports neither the compiler nor FastAPI."""

import gc
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from tuner.analysis.subprocess_runner import start_forkserver
from workers.cluster import reduce_gc_frequency
from workers.ray_backend.launcher import NodeSettings, RayProcess

_STARTUP_SWITCH_SECONDS, _DEFAULT_SWITCH_SECONDS = 0.0002, sys.getswitchinterval()


class StartupError(Exception):
    """The service cannot start with its settings."""


@dataclass(frozen=True)
class ClusterOptions:
    """The arguments of the service's `RayCluster`. Without `address`, it has a private node."""

    work_directory: Path
    address: str | None
    process: RayProcess | None


def prepare_process(data_directory: Path, expects_job: bool) -> ClusterOptions:
    """Set the process-wide options, and start subprocesses, which load in the background.

    Those are the fork server and, if `expects_job`, the private Ray node. The garbage collector is
    off until `finish_startup`, since imports create no garbage.
    """
    gc.disable()
    # The thread of an early build would wait this long for the GIL after each system call.
    sys.setswitchinterval(_STARTUP_SWITCH_SECONDS)
    # Otherwise importing NumPy starts a thread for each core, and those spin.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    start_forkserver()
    work_directory = data_directory / "trials"
    if (address := os.environ.get("RAY_ADDRESS", "").strip()) not in ("", "local"):
        return ClusterOptions(work_directory, address, None)
    process = RayProcess(NodeSettings("local"), work_directory) if expects_job else None
    return ClusterOptions(work_directory, None, process)


def finish_startup() -> None:
    """Undo the start-up options. The garbage collector ignores the objects that exist now."""
    gc.freeze()
    reduce_gc_frequency()
    gc.enable()
    sys.setswitchinterval(_DEFAULT_SWITCH_SECONDS)
