"""A pytest plugin that derives markers, enforces `unit` and serializes timings."""

import fcntl
import os
import subprocess
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import pytest

from tests.helpers import build_cache

TEST_ROOT = Path(__file__).parents[1]
# A test under one of these paths is a unit test, unless it has one of `_NON_UNIT_MARKERS`.
_UNIT_PATHS = [
    TEST_ROOT / path
    for path in (
        "compiler/frontend/onnx/test_invalid_models.py",
        "compiler/frontend/test_kernel_errors.py",
        "compiler/golden",
        "compiler/ir",
        "compiler/test_stages.py",
        "search_spaces",
        "storage/test_corruption.py",
        "storage/test_queries.py",
        "storage/test_store.py",
        "storage/test_stored_keys.py",
        "storage/test_uploads.py",
        "tilewright/runtime/test_result_pool.py",
        "tuner/search/test_budget.py",
        "tuner/test_job_statistics.py",
        "tuner/test_measurement_lock.py",
    )
]
_MARKER_BY_FIXTURE = {"postgres": "postgres", "browser": "browser"}
_EXTENDED_MARKERS = {"slow", "postgres", "browser", "qemu", "clang"}
_NON_UNIT_MARKERS = _EXTENDED_MARKERS | {"subprocess", "cuda_emulation", "timing", "gpu", "numba"}


def pytest_ignore_collect(collection_path, config):
    """Skip the import of modules without unit tests if only those are selected."""
    if config.option.markexpr == "unit" and not any(
        collection_path.is_relative_to(path) or path.is_relative_to(collection_path)
        for path in _UNIT_PATHS
    ):
        return True
    return None


@cache
def _is_unit_path(path):
    return any(map(path.is_relative_to, _UNIT_PATHS))


def pytest_itemcollected(item):
    """Add the markers that follow from the fixtures, other markers and path of `item`."""
    for fixture_name in _MARKER_BY_FIXTURE.keys() & item.fixturenames:
        item.add_marker(_MARKER_BY_FIXTURE[fixture_name])
    marker_names = {marker.name for marker in item.iter_markers()}
    if marker_names & _EXTENDED_MARKERS:
        item.add_marker("extended")
    if not marker_names & _NON_UNIT_MARKERS and _is_unit_path(item.path):
        item.add_marker("unit")


def pytest_collection_modifyitems(items):
    """Run `timing` tests first, so that they do not wait for the longest tests."""
    items.sort(key=lambda item: not item.get_closest_marker("timing"))


@pytest.fixture(autouse=True)
def enforce_unit_marker(request):
    """Fail a unit test that starts a process, such as a compiler or a service, or needs a build."""

    def fail_test(*args, **kwargs):
        pytest.fail("a unit test started a process or a build: mark it `subprocess`")

    with pytest.MonkeyPatch.context() as patch:
        if request.node.get_closest_marker("unit"):
            patch.setattr(subprocess.Popen, "__init__", fail_test)
            patch.setattr(os, "fork", fail_test)
            patch.setattr(build_cache, "get_entry_path", fail_test)
        yield


@contextmanager
def _hold_lock(path, mode):
    with path.open("a") as file:
        fcntl.flock(file, mode)
        try:
            yield
        finally:
            # Closing the file would not release the lock if a forked child has inherited it.
            fcntl.flock(file, fcntl.LOCK_UN)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    """Under xdist, run a `timing` test only while no other worker runs a test."""
    if not hasattr(item.config, "workerinput"):
        return (yield)
    run_directory = Path(item.config.option.basetemp).parent
    mode = fcntl.LOCK_EX if item.get_closest_marker("timing") else fcntl.LOCK_SH
    with ExitStack() as stack:
        # Holding the queue lock while waiting keeps readers from starving a writer.
        with _hold_lock(run_directory / "queue.lock", fcntl.LOCK_EX):
            stack.enter_context(_hold_lock(run_directory / "timing.lock", mode))
        return (yield)
