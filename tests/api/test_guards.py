"""Tests of the service's resource limits, idempotency keys and access control."""

import io
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.api.excesses import OVER_LIMIT_REQUESTS
from tests.helpers.compilation import create_matmul_request
from tests.system.jobs import wait_for_job
from tilewright.local import data_directory
from tuner.analysis import subprocess_runner
from tuner.analysis.subprocess_runner import AnalysisLimitError, run_isolated
from tuner.jobs import manager
from tuner.requests import JobRequest
from tuner.service import Service
from workers.local_cluster import LocalCluster


@pytest.mark.slow
@pytest.mark.parametrize("name", OVER_LIMIT_REQUESTS)
def test_request_over_limit_is_rejected_with_reason(http, name):
    body, expected_message = OVER_LIMIT_REQUESTS[name]
    response = http.post("/v1/jobs", json=body)
    assert (response.status_code, expected_message in response.json()["detail"]) == (422, True), (
        response.text
    )


def test_analysis_has_memory_limit():
    with pytest.raises(AnalysisLimitError, match="GiB of memory"):
        run_isolated(bytearray, subprocess_runner.MAX_MEMORY_BYTES + (1 << 28))


def test_example_data_is_rejected_by_uncompressed_size(http):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("A.npy", b"")
        archive.filelist[0].file_size = 1 << 40
    data = http.post("/v1/uploads", content=file.getvalue()).json()["hash"]
    assert (
        "unpacks to more than" in http.post("/v1/jobs", json=create_matmul_request(data=data)).text
    )


def test_full_queue_rejects_new_job_but_honors_idempotency_key(tmp_path, monkeypatch):
    monkeypatch.setattr(manager, "MAX_ACTIVE_JOBS", 1)
    request = JobRequest.model_validate(create_matmul_request(budget={"seconds": 600}))
    with closing(Service(tmp_path, LocalCluster())) as service:
        first = service.jobs.submit_job(request, "key")
        with pytest.raises(manager.QueueFull):
            service.jobs.submit_job(request)
        assert service.jobs.submit_job(request, "key").id == first.id


@pytest.mark.slow
def test_idempotency_key_returns_same_job_until_deletion(http, client):
    body, key = create_matmul_request(25, budget={"trials": 1}), {"Idempotency-Key": "once"}
    job = client.submit(body, "once")["id"]
    assert client.submit(body, "once")["id"] == job
    assert http.post("/v1/jobs", json=create_matmul_request(26), headers=key).status_code == 409
    wait_for_job(client, job)
    assert client.delete(job)["id"] == job
    assert http.get(f"/v1/jobs/{job}/trials").status_code == 404
    assert client.best(create_matmul_request(25))["job"] != job
    assert client.cancel(client.submit(body, "once")["id"])["id"] != job


def test_only_unused_upload_can_be_deleted(client, http):
    np.savez(file := io.BytesIO(), a=np.arange(23.0))
    upload = http.post("/v1/uploads", content=file.getvalue()).json()
    path = f"/v1/uploads/{upload['hash']}"
    assert http.delete(path).json() == upload
    assert (http.head(path).status_code, http.delete(path).status_code) == (404, 404)
    http.post("/v1/uploads", content=file.getvalue())
    kernel = {"source": "def negate(a):\n    return -a\n"}
    job = client.submit({"kernel": kernel, "data": upload["hash"], "budget": {"trials": 1}})
    assert (http.delete(path).status_code, http.head(path).status_code) == (409, 200)
    client.cancel(job["id"])


def test_read_only_token_allows_reads_and_rejects_writes(http):
    http.headers["Authorization"] = f"Bearer {data_directory.get_read_only_token()}"
    assert http.get("/v1/jobs").status_code == 200
    assert http.post("/v1/spaces", json=create_matmul_request()).status_code == 200
    for method, path in [
        ("POST", "jobs"),
        ("POST", "uploads"),
        ("POST", "jobs/a/cancel"),
        ("DELETE", "jobs/best"),
        ("DELETE", f"uploads/{'0' * 64}"),
    ]:
        assert http.request(method, f"/v1/{path}", json=create_matmul_request()).status_code == 403


def test_metrics_and_logs_record_requests_without_token(http, shared_data_directory):
    assert http.get(f"/v1/jobs?token={data_directory.get_token()}").status_code == 422
    assert http.get(f"/v1/jobs/{data_directory.get_token()}").status_code == 404
    text = http.get("/metrics", headers={"Authorization": ""}).text
    samples = [
        sample for family in text_string_to_metric_families(text) for sample in family.samples
    ]
    not_found_labels = {"method": "GET", "route": "get_job", "status": "404"}
    assert any(
        sample.name.endswith("_count") and sample.labels == not_found_labels for sample in samples
    )
    assert (
        sum(sample.value for sample in samples if sample.name == "tilewright_jobs")
        == http.get("/v1/jobs").json()["total"]
    )
    log = (shared_data_directory / "service.log").read_text()
    assert json.loads([line for line in log.splitlines() if "get_job" in line][-1])["status"] == 404
    assert data_directory.get_token() not in text + log


@pytest.mark.parametrize(
    ("route", "member"),
    [
        ("best", r'"kernel": {"source": "\ud800"}'),
        ("best", r'"arguments": {"A": "\ud800"}'),
        ("jobs", r'"constraints": ["\ud800"]'),
        ("jobs", '"start": ' + "[" * 300 + "]" * 300),
        ("emit", '"recipe": ' + "[" * 45_000 + "]" * 45_000),
    ],
    ids=lambda text: text[:12],
)
def test_unstorable_body_is_rejected(http, route, member):
    body = f"{json.dumps(create_matmul_request())[:-1]}, {member}}}"
    response = http.post(f"/v1/{route}", content=body, headers={"Content-Type": "application/json"})
    assert response.status_code == 422, response.text


@pytest.mark.slow
def test_concurrent_analyses_return_matching_results():
    with ThreadPoolExecutor(30) as executor:
        assert list(executor.map(partial(run_isolated, abs), range(0, -400, -1))) == list(
            range(400)
        )
