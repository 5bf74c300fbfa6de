"""Fixtures that import source text and record build requests."""

import importlib.util
import textwrap
from base64 import b64encode
from dataclasses import asdict
from itertools import count

import pytest

from compiler.pipeline import emit_kernel
from tests.helpers.compilation import HOST_TARGET, compile_library
from tilewright.kernel_handle import Kernel
from tuner.analysis.analyzed_kernel import analyze_kernel
from tuner.requests import BuildRequest


@pytest.fixture
def import_source(tmp_path):
    """Return a function that writes source text to a new file and imports it."""
    module_numbers = count()

    def import_text(text):
        path = tmp_path / f"module{next(module_numbers)}.py"
        path.write_text("import numpy as np\nimport tilewright\n" + textwrap.dedent(text))
        spec = importlib.util.spec_from_file_location(path.stem, path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module

    return import_text


@pytest.fixture
def local_builds(monkeypatch):
    """Build untransformed programs in this process, and return the list of build requests."""
    requests = []

    def build_locally(kernel, arguments, recipe=None):
        requests.append(body := kernel.create_request(arguments))
        fields = {name: body[name] for name in ("kernel", "arguments", "sizes")}
        fields |= {"runtime_sizes": kernel.runtime_sizes, "layouts": kernel.layouts}
        generated_module = emit_kernel(
            analyze_kernel(BuildRequest(**fields), None).program, [], HOST_TARGET
        )
        library = b64encode(compile_library(generated_module).read_bytes())
        return {
            "manifest": asdict(generated_module.manifest),
            "library": library,
            "match": "model",
            "ms": None,
            "runtime_sizes": kernel.runtime_sizes,
        }

    monkeypatch.setattr(Kernel, "request_build", build_locally)
    return requests


@pytest.fixture
def service_builds(monkeypatch):
    """Return a list that records the response to each build request."""
    responses, request_build = [], Kernel.request_build

    def record_build(*args):
        responses.append(response := request_build(*args))
        return response

    monkeypatch.setattr(Kernel, "request_build", record_build)
    return responses
