"""The runner that verifies recipes on the service's machine, outside any job."""

from functools import partial

from tuner.analysis.subprocess_runner import ForkedProcess
from workers.local_runner import LocalRunner
from workers.sandbox.child_main import serve_requests


def create_forked_runner() -> LocalRunner:
    """Return a runner whose sandbox is a child of the fork server, and so imports nothing."""
    return LocalRunner(partial(ForkedProcess, serve_requests))
