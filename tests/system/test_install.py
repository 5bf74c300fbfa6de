"""Tests that an installed copy works outside the checkout, beside user packages such as `api`."""

import os
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from tests.helpers.compilation import ROOT
from tests.system.jobs import run_job
from tilewright import Client
from tools.servers import TOKEN, wait_until

pytestmark = pytest.mark.slow

PRIVATE_PACKAGES = ("api", "compiler", "search_spaces", "storage", "tuner", "workers")
PROGRAM = """
import numpy as np
import tilewright

def product(A, B):
    return A @ B

A, B = np.random.default_rng(0).random((2, 50, 50))
fast = tilewright.tune(product, A, B, trials=2)
np.testing.assert_allclose(fast(A, B), A @ B)

import api, compiler, search_spaces, storage, tuner, workers
packages = api, compiler, search_spaces, storage, tuner, workers
print(*{package.OWNER for package in packages}, len(fast.trials))
"""


def run_command(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def create_user_packages(directory, owner):
    """Create a package with the name of each private package."""
    for package in PRIVATE_PACKAGES:
        (directory / package).mkdir(parents=True)
        (directory / package / "__init__.py").write_text(f"OWNER = {owner!r}\n")


class VirtualEnvironment:
    """A new virtual environment, whose commands run in `project_directory`."""

    def __init__(self, directory):
        run_command(sys.executable, "-m", "venv", "--without-pip", directory / "venv")
        self.python = directory / "venv/bin/python"
        (self.site_packages,) = directory.glob("venv/lib/*/site-packages")
        self.project_directory = directory / "a project"
        self.project_directory.mkdir()
        (self.project_directory / "main.py").write_text(PROGRAM)

    def install(self, *arguments):
        pip_command = [sys.executable, "-m", "pip", "--python", self.python, "install"]
        options = ["--no-compile", "--constraint", ROOT / "constraints.txt"]
        run_command(*pip_command, *options, *arguments)

    def install_without_dependencies(self, *arguments):
        """Install Tilewright, and reuse the dependencies that run this test."""
        self.install("--no-deps", *arguments)
        # The `.pth` files in that directory, such as the checkout's, are not processed.
        dependency_directory = Path(pytest.__file__).parents[1]
        (self.site_packages / "dependencies.pth").write_text(str(dependency_directory))

    def run(self, program, *arguments, python_path=""):
        environment = os.environ | {"PYTHONPATH": str(python_path)}
        executable = self.python.with_name(program)
        return run_command(executable, *arguments, cwd=self.project_directory, env=environment)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    run_command(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", directory, ROOT)
    return next(directory.glob("*.whl"))


@pytest.fixture
def venv(tmp_path, isolated_data_directory):
    return VirtualEnvironment(tmp_path)


def test_wheel_has_single_top_level_package(wheel):
    with ZipFile(wheel) as archive:
        top_level_names = {name.partition("/")[0] for name in archive.namelist()}
    assert {name for name in top_level_names if not name.endswith(".dist-info")} == {"tilewright"}


def test_wheel_and_git_installations_work_with_declared_dependencies(wheel, venv):
    create_user_packages(venv.project_directory, "project")
    venv.install(wheel)
    assert_api_and_cli_tune(venv)
    venv.install("--force-reinstall", "--no-deps", f"git+{ROOT.as_uri()}")
    assert_api_and_cli_tune(venv)


def test_editable_installation_imports_checkout(venv):
    venv.install_without_dependencies("--editable", ROOT)
    code = "import api, tilewright; print(api.__file__, tilewright.__file__, sep='\\n')"
    paths = venv.run("python", "-c", code).splitlines()
    assert [Path(path).parents[1] for path in paths] == [ROOT, ROOT]


def test_user_packages_neither_break_wheel_nor_are_shadowed(wheel, venv):
    venv.install_without_dependencies(wheel)
    create_user_packages(venv.site_packages, "site-packages")
    assert venv.run("python", "main.py") == "site-packages 2\n"
    assert venv.run("tilewright", "stop") == "Stopped.\n"
    create_user_packages(venv.project_directory, "project")
    assert_api_and_cli_tune(venv)


def test_wheel_service_and_worker_join_head_from_checkout(wheel, venv, deployment, monkeypatch):
    venv.install_without_dependencies(wheel)
    create_user_packages(venv.site_packages, "site-packages")
    create_user_packages(venv.project_directory, "project")
    deployment.start_head()
    monkeypatch.setattr(sys, "executable", str(venv.python))
    monkeypatch.chdir(venv.project_directory)
    environment = {"PYTHONPATH": str(venv.project_directory), "RAY_ADDRESS": deployment.address}
    deployment.start_worker(**environment).wait_for_output("cluster at ")
    url = deployment.start_service(**environment).wait_for_output("serving at ")
    with Client(url, TOKEN) as client:
        wait_until(lambda: client.workers()["total"])
        assert run_job(client, 1)["state"] == "succeeded"


def assert_api_and_cli_tune(venv):
    """Tune by API with the project on PYTHONPATH, and by CLI with it as the working directory."""
    assert venv.run("python", "main.py", python_path=venv.project_directory) == "project 2\n"
    assert venv.run("tilewright", "stop") == "Stopped.\n"
    options = ["--arg", "A=float32[9, 9]", "--arg", "B=float32[9, 9]", "--trials", "1"]
    assert "succeeded" in venv.run("tilewright", "tune", "main.py", *options)
    venv.run("tilewright", "stop")
