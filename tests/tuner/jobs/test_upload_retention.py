"""Removal of uploads by job deletion and by eviction."""

import os
from contextlib import closing

import numpy as np
import pytest
from sqlalchemy import update

from benchmarks.networks import build_feed_forward
from storage import uploads
from storage.engine import open_database
from storage.models import Job, Recipe
from tuner.requests import JobRequest
from tuner.service import Service
from workers.local_cluster import LocalCluster


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def database(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/tilewright.db"
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture
def engine(database):
    yield (database_engine := open_database(database))
    database_engine.dispose()


@pytest.fixture
def service(tmp_path, database):
    """A service whose node has no runner, so jobs wait until they are cancelled."""
    cluster = LocalCluster()
    cluster.is_local = False
    cluster.get_runners = lambda *_: {}
    with closing(Service(tmp_path, cluster, database)) as tuner_service:
        yield tuner_service


def upload_bytes(service, content):
    with service.uploads.receive_upload() as writer:
        writer.write(content)
    return writer.name


def add_ended_job(service, body):
    return service.jobs.cancel_job(service.jobs.submit_job(JobRequest.model_validate(body)).id)


def add_model_job(service, first_weight):
    weights = (model := build_feed_forward(20, 30)).graph.initializer[0]
    weights.raw_data = np.float32(first_weight).tobytes() + weights.raw_data[4:]
    kernel = {"model": upload_bytes(service, model.SerializeToString())}
    return add_ended_job(service, {"kernel": kernel, "sizes": {"batch": 1, "tokens": 2}})


def list_uploads(data_directory):
    return {path.name for path in (data_directory / "uploads").glob("?" * 64)}


def test_example_data_is_removed_with_its_last_job(service, tmp_path):
    np.savez(path := tmp_path / "data.npz", a=np.ones(8))
    data, unrelated = upload_bytes(service, path.read_bytes()), upload_bytes(service, b"other")
    body = {"kernel": {"source": "def f(a): return -a"}, "data": data}
    first, second = (add_ended_job(service, body) for _ in range(2))
    service.jobs.delete_job(first.id)
    assert list_uploads(tmp_path) == {data, unrelated}
    service.jobs.delete_job(second.id)
    assert list_uploads(tmp_path) == {unrelated}


@pytest.mark.parametrize(
    "has_recorded_weights", [True, pytest.param(False, marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_model_and_weights_are_removed_with_their_last_job(
    service, engine, tmp_path, has_recorded_weights
):
    first, duplicate, retrained = (add_model_job(service, weight) for weight in (1, 1, 2))
    assert first.kernel == retrained.kernel
    if not has_recorded_weights:
        with engine.begin() as connection:
            connection.execute(update(Job).values(weights_hash=None))
    (cached_weights := tmp_path / "weights" / first.weights_hash).parent.mkdir()
    cached_weights.touch()
    service.jobs.delete_job(first.id)
    assert (len(list_uploads(tmp_path)), cached_weights.exists()) == (4, True)
    service.jobs.delete_job(duplicate.id)
    assert list_uploads(tmp_path) == {retrained.model_hash, retrained.weights_hash}
    assert not cached_weights.exists()
    stored_request = service.store.get_kernel(retrained.kernel).request
    kernel = service.analysis_cache.analyze_stored_request(stored_request)
    assert kernel.fingerprint == retrained.kernel
    service.jobs.delete_job(retrained.id)
    assert list_uploads(tmp_path) == set()


@pytest.mark.parametrize("has_recipe", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_eviction_keeps_only_models_that_have_a_recipe(
    service, engine, tmp_path, monkeypatch, has_recipe
):
    job = add_model_job(service, 1)
    upload_bytes(service, b"other")
    keys = {"job": job.id, "kernel": job.kernel, "target": job.target, "format_version": 1}
    if has_recipe:
        with engine.begin() as connection:
            values = {"recipe": [], "parameters": {}, "ms": 1, "retimed": True}
            connection.execute(Recipe.__table__.insert(), keys | values)
    for name in list_uploads(tmp_path):
        os.utime(tmp_path / "uploads" / name, (0, 0))
    monkeypatch.setattr(uploads, "RETAINED_BYTES", 0)
    service.jobs.prune_uploads()
    assert list_uploads(tmp_path) == ({job.model_hash, job.weights_hash} if has_recipe else set())
