"""Fixtures and Hypothesis profiles for all tests."""

import gc
import os
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings

from tilewright import Client
from tilewright.local import service_process
from tools.servers import Postgres, create_deployment

pytest.register_assert_rewrite("tests.helpers")
pytest_plugins = ["tests.helpers.tiers"]
# The compiler allocates many acyclic objects, which make frequent collections a waste of time.
gc.set_threshold(50_000, 20, 20)

_COMMON_SETTINGS = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=60, derandomize=True, **_COMMON_SETTINGS)
settings.register_profile("long", max_examples=2500, **_COMMON_SETTINGS)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def shared_data_directory(tmp_path_factory):
    """A temporary data directory, so that tests never use the user's directory or service."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("TILEWRIGHT_")]:
            patch.delenv(name)
        directory = tmp_path_factory.mktemp("home")
        patch.setenv("TILEWRIGHT_HOME", str(directory))
        yield directory
        service_process.stop_service()


@pytest.fixture
def isolated_data_directory(tmp_path):
    """A data directory with no running service, for a test that starts or stops one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEWRIGHT_HOME", str(directory := tmp_path / "a home"))
        yield directory
        service_process.stop_service()


@pytest.fixture
def client():
    with Client() as client:
        yield client


@pytest.fixture(scope="session")
def postgres():
    with closing(Postgres()) as server:
        yield server


@pytest.fixture(name="deployment")
def provide_deployment():
    """Starts services, Ray heads and workers as processes, and stops them after the test."""
    with create_deployment() as started_deployment:
        yield started_deployment
