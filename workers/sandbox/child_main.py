"""The main program of a sandbox's child process."""

import ctypes
import errno
import os
import resource
import signal
import sys
from multiprocessing.connection import Connection

import numpy as np

from workers.outcome import TrialFailure, TrialState, WorkloadError
from workers.sandbox.harness import Harness

_PR_SET_PDEATHSIG = 1


def serve_requests(connection: Connection) -> None:
    """Apply the resource limits, then execute `Harness` calls from `connection` until killed.

    An expected exception is sent as the reply. Any other is reported as a crashed trial.
    """
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    # OpenMP reads these when the first kernel is loaded.
    for name in [name for name in os.environ if name.startswith("OMP_")]:
        del os.environ[name]
    workload, memory_bytes = connection.recv()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
    limit = memory_bytes if hard_limit == resource.RLIM_INFINITY else min(hard_limit, memory_bytes)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    np.seterr(all="ignore")
    harness = Harness(workload)
    connection.send(None)
    while True:
        method, args, kwargs = connection.recv()
        try:
            connection.send(method(harness, *args, **kwargs))
        except (TrialFailure, WorkloadError) as error:
            connection.send(error)
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                connection.send(error)
                continue
            connection.send(TrialFailure(TrialState.CRASHED, f"{type(error).__name__}: {error}"))


if __name__ == "__main__":
    serve_requests(Connection(int(sys.argv[1])))
