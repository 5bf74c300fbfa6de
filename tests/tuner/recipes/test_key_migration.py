"""Recipes stay exact matches when a new version normalises their kernels to other programs."""

from contextlib import closing
from threading import Event

import pytest

from storage import models
from tests.helpers.tuning import find_best, tune_kernel
from tuner.recipes.key_migration import rekey_kernels
from tuner.service import Service
from workers.local_cluster import LocalCluster

SOURCE = """
def f(a, h):
    for i in range(len(a)):
        a[i] = math.sqrt(a[i] * a[i] - h * h + 9) / (a[i] + 5)
"""
OLD_FINGERPRINT = "0" * 64


def create_body(source):
    return {
        "kernel": {"source": source, "function": "f"},
        "arguments": {"a": "float64[64]", "h": 0.5},
    }


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["", "_tw_decorator = 'numba.njit'\n"], ids=["plain", "numba"])
def test_lookup_finds_recipe_before_background_rekeying(suffix, tmp_path):
    with closing(Service(tmp_path, LocalCluster())) as service:
        service.migration_thread.join()
        job, _ = tune_kernel(service, create_body(SOURCE))
        request = service.store.get_kernel(job.kernel).request
        old_row = models.Kernel(fingerprint=OLD_FINGERPRINT, request=request, version="older")
        service.store.rekey_kernel(job.kernel, old_row)
        match = find_best(service, create_body(SOURCE + suffix))
        assert (match.kind, match.job) == ("exact", job.id)
        rekey_kernels(service.store, service.analysis_cache, Event())
        assert service.store.get_job(job.id).kernel == job.kernel
