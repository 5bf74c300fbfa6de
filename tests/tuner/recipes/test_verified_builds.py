"""New code is checked against the reference before it is served."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import tilewright
from compiler.pipeline import emit_kernel
from compiler.scheduling.recipe import parse_recipe, serialize_recipe
from tests.helpers.compilation import HOST_TARGET, create_matmul_request, make_step
from tuner.recipes.lookup import RecipeMatch
from tuner.requests import BuildRequest
from tuner.service import Service
from workers.local_cluster import LocalCluster

RECIPE = [make_step("unroll", "k", factor=2)]


@pytest.fixture
def service(tmp_path):
    with closing(Service(tmp_path, LocalCluster())) as tuner_service:
        yield tuner_service


def build_with_fault(service, fault, body=None):
    request = BuildRequest.model_validate(body or create_matmul_request())
    analyzed_kernel, recipe = service.analysis_cache.analyze_kernel(request), parse_recipe(RECIPE)
    module = emit_kernel(analyzed_kernel.program, recipe, HOST_TARGET)
    head, statement, tail = module.source.rpartition("return 0;")
    module = replace(module, source=head + fault + statement + tail, object_sources=())
    return service.builds.build_library(
        analyzed_kernel, request, HOST_TARGET, RecipeMatch("exact", recipe), module
    )


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("*(double *)arrays[2] = 7;", "`result[0, 0]` is 7.0"),
        pytest.param("__builtin_abort();", "SIGABRT", marks=pytest.mark.slow),
    ],
)
def test_wrong_code_is_replaced_by_the_verified_default(service, fault, reason):
    served = build_with_fault(service, fault)
    assert (served.is_verified, served.match.kind) == (True, "model")
    assert reason in served.rejection
    assert fault not in served.module.source
    assert serialize_recipe(served.match.recipe) not in (RECIPE, [])


def test_kernel_with_slow_reference_is_served_unverified(service):
    served = build_with_fault(service, "", create_matmul_request(4000, 4000, 4000))
    assert (served.is_verified, served.needs_examples, served.rejection) == (False, False, None)


@pytest.mark.slow
def test_generated_data_that_gives_many_nans_does_not_verify(service):
    source = "def multiply_roots(A, B):\n    return np.minimum(A @ B, 9) ** 0.5"
    served = build_with_fault(service, "", create_matmul_request(kernel={"source": source}))
    assert (served.is_verified, served.needs_examples) == (False, True)


def gather_shifted(values, indices):
    return values[indices - 1000]


@pytest.mark.slow
def test_callers_arrays_verify_what_generated_data_cannot_and_are_not_stored(shared_data_directory):
    values, indices = np.arange(5.0), np.array([1004, 1000, 1002])
    uploads = set((shared_data_directory / "uploads").glob("*"))
    compiled = tilewright.best(gather_shifted, values, indices)
    assert compiled.verified
    assert compiled(values, indices).tolist() == [4, 0, 2]
    assert set((shared_data_directory / "uploads").glob("*")) - uploads <= {
        shared_data_directory / "uploads/partial"
    }
    assert not tilewright.best(gather_shifted, values, np.arange(2)).verified
