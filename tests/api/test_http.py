"""Tests of the HTTP API's routes and error responses."""

import io
from base64 import b64decode
from types import SimpleNamespace

import numpy as np
import pytest

from api.auth_middleware import MAX_JSON_BYTES
from tests.helpers.compilation import HOST_TARGET, create_matmul_request, create_normal_arrays
from tests.helpers.http_client import create_http_client
from tilewright import Client
from tilewright.local import data_directory


def encode_npz(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def list_operations(http):
    paths = http.get("/openapi.json").json()["paths"]
    return [
        (method, path, operation)
        for path, methods in paths.items()
        for method, operation in methods.items()
    ]


def test_every_v1_route_requires_token(http):
    protected_routes = [
        (method, path) for method, path, _ in list_operations(http) if path.startswith("/v1")
    ]
    assert len(protected_routes) >= 13
    for method, path in protected_routes:
        for header in ("", "Bearer wrong", data_directory.get_token(), b"Bearer \xff"):
            response = http.request(method, path, content=b"{", headers={"Authorization": header})
            assert response.status_code == 401, (method, path)
    assert http.get("/healthz", headers={"Authorization": ""}).json() == {"status": "ok"}


def test_openapi_describes_every_route(http):
    for _, path, operation in list_operations(http):
        assert operation["description"]
        for response in operation["responses"].values():
            (content,) = response["content"].values()
            assert content.get("schema") or content.get("itemSchema"), path
        if path.startswith("/v1"):
            assert operation["security"]
            assert "401" in operation["responses"]


@pytest.fixture(scope="session")
def finished_job():
    """A job of 6 trials, with its request body, its events and the lookup result before it ran."""
    # No other test tunes a kernel of this structure, so there is no recipe to transfer.
    kernel = {"source": "def f(A, B):\n    return np.abs(A @ B)"}
    body = create_matmul_request(41, 43, 47, kernel=kernel)
    with create_http_client() as http, Client() as client:
        default_match = http.post("/v1/best", json=body).json()
        submission = http.post("/v1/jobs", json=body | {"budget": {"trials": 6}})
        events = list(client.events(submission.json()["id"]))
    return SimpleNamespace(
        body=body,
        default_match=default_match,
        submission=submission,
        events=events,
        job=events[-1][1],
        url=f"/v1/jobs/{submission.json()['id']}",
    )


def test_best_returns_default_schedule_before_tuning(finished_job):
    match = finished_job.default_match
    assert (match["match"], match["ms"], bool(match["recipe"])) == ("model", None, True)


def test_submitted_job_succeeds_with_requested_trial_count(finished_job):
    job = finished_job.job
    assert finished_job.submission.status_code == 202
    assert (job["state"], job["trial_count"], job["error"]) == ("succeeded", 6, None)
    assert job["best"]["ms"] > 0 < job["baseline_ms"]


def test_event_stream_reports_trials_best_and_end(finished_job):
    names = [name for name, _ in finished_job.events]
    assert names.count("trial") == 6
    assert "best" in names
    assert names[-1] == "end"


def test_event_stream_resumes_after_last_event_id(http, finished_job):
    resumed = http.get(f"{finished_job.url}/events", headers={"Last-Event-ID": "4"})
    assert resumed.text.count("event: trial") == 1


def test_trials_are_distinct_and_start_with_default_schedule(http, finished_job):
    trials = http.get(f"{finished_job.url}/trials").json()["items"]
    assert {trial["state"] for trial in trials} == {"ok"}
    assert trials[0]["recipe"] == finished_job.default_match["recipe"]
    assert len({str(trial["recipe"]) for trial in trials}) == 6


def test_trial_pages_match_trial_events(http, finished_job):
    trials = [data for name, data in finished_job.events if name == "trial"]
    assert http.get(f"{finished_job.url}/trials").json()["items"] == trials
    page = http.get(f"{finished_job.url}/trials?limit=2&offset=3").json()
    assert page == {"items": trials[3:5], "total": 6}


def test_job_list_starts_with_newest_job(http, client, finished_job):
    newest_id = client.submit(create_matmul_request(budget={"seconds": 600}))["id"]
    newest_job = client.cancel(newest_id)
    assert http.get("/v1/jobs?limit=1").json()["items"] == [newest_job]
    assert finished_job.job in http.get("/v1/jobs").json()["items"]


def test_build_returns_library_of_best_recipe(http, finished_job):
    built, best = http.post("/v1/build", json=finished_job.body).json(), finished_job.job["best"]
    assert (built["match"], built["recipe"], built["ms"]) == ("exact", best["recipe"], best["ms"])
    assert b64decode(built["library"]).startswith(b"\x7fELF")
    assert built["manifest"]["arrays"][2]["shape"] == [41, 47]


def test_best_transfers_recipe_to_other_size(http, finished_job):
    body = create_matmul_request(41, 43, 48, kernel=finished_job.body["kernel"])
    assert http.post("/v1/best", json=body).json()["match"] == "nearest"


def test_cancel_keeps_best_recipe_and_frees_worker(client):
    running = client.submit(create_matmul_request(budget={"seconds": 600}))["id"]
    queued = client.submit(create_matmul_request(budget={"seconds": 600}))["id"]
    next(name for name, _ in client.events(running) if name == "trial")
    assert client.workers()["items"][0]["load"] == 1
    assert client.cancel(queued)["state"] == "cancelled"
    job = client.cancel(running)
    assert (job["state"], bool(job["best"])) == ("cancelled", True)

    next_job = client.submit(create_matmul_request(budget={"trials": 1}))["id"]
    assert list(client.events(next_job))[-1][1]["state"] == "succeeded"
    assert client.cancel(next_job)["state"] == "succeeded"
    assert client.job(running) == job
    assert client.job(queued)["trial_count"] == 0


def test_example_data_provides_types_and_trial_inputs(http, client):
    kernel = {"source": "def f(a, n, shift):\n    return np.sqrt(a[:n] - shift)"}
    data = http.post(
        "/v1/uploads", content=encode_npz(a=np.arange(900, 999, dtype=">f4"), n=50, shift=800.0)
    )
    job = client.submit({"kernel": kernel, "data": data.json()["hash"], "budget": {"trials": 1}})
    assert job["signature"] == {"a": "float32[99]", "n": "int = 50", "shift": "float"}
    assert list(client.events(job["id"]))[-1][1]["state"] == "succeeded"

    job = client.submit(
        {"kernel": kernel, "arguments": {"a": "float32[99]", "n": 50, "shift": 800.0}}
    )
    assert "submit example data" in list(client.events(job["id"]))[-1][1]["error"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"not a zip", "not a readable .npz"),
        (encode_npz(A=np.array([None]), B=np.ones(1)), "`A` in the example data: arrays of object"),
        (encode_npz(A=create_normal_arrays((31, 30))[0]), "is declared float64[31, 29]"),
        (encode_npz(Z=np.ones(1)), "no parameter Z"),
    ],
    ids=["garbage", "pickle", "shape", "name"],
)
def test_invalid_example_data_is_rejected(http, content, message):
    data = http.post("/v1/uploads", content=content).json()["hash"]
    response = http.post("/v1/jobs", json=create_matmul_request(data=data))
    assert response.status_code == 422
    assert message in response.json()["detail"]


def test_invalid_source_error_has_line_and_reason(http):
    response = http.post(
        "/v1/jobs",
        json=create_matmul_request(kernel={"source": "def f(A, B):\n    x = 1\n    open(A)"}),
    )
    error = response.json()
    assert (response.status_code, error["kind"], error["line"], error["column"]) == (
        422,
        "kernel",
        3,
        5,
    )
    assert error["reason"] == "`open` is not supported"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sizes": {"M": 3}}, "missing sizes: K, N"),
        ({"arguments": {"A": "float128[3]", "B": "float64[3]"}}, "arrays of float128"),
        ({"arguments": {"A": "float64", "B": 1}}, "argument `A`: `float64` is not an array type"),
        ({"arguments": {"A": {"type": "int8", "value": 300}}}, "not a valid int8"),
        ({"arguments": {"A": {"type": "complex64", "value": "1+"}}}, "not a valid complex64"),
        ({"arguments": {"A": {"type": "literal", "value": "[1]"}}}, "is not None, a string"),
        (
            {"kernel": {"source": "", "modules": {f"m{n}": {"source": ""} for n in range(257)}}},
            "kernel.modules",
        ),
        ({"target": "tpu"}, "no worker has the target `tpu`"),
        ({"budget": {"seconds": -1}}, "budget.seconds"),
        ({"budjet": {}}, "budjet"),
        ({"space": {"tile_q": [4]}}, "no knob `tile_q`"),
        ({"data": "0" * 64}, "no upload"),
        ({"data": "../tilewright.db"}, "data"),
        ({"kernel": {"source": "def f(A, B):\n    return " + "-" * 5000 + "A"}}, "nested"),
        ({"kernel": {"source": "x = 1\0"}}, "not valid Python"),
    ],
)
def test_invalid_request_is_rejected_with_reason(http, change, message):
    response = http.post("/v1/jobs", json=create_matmul_request() | change)
    assert response.status_code == 422
    assert message in response.json()["detail"]


@pytest.mark.parametrize(
    ("content", "content_type", "message"),
    [
        (b"{}", "application/x-www-form-urlencoded", "Content-Type: application/json"),
        (b'{\n"sizes": }', "application/json", "not valid JSON: Expecting value: line 2"),
    ],
)
def test_non_json_body_is_rejected(http, content, content_type, message):
    response = http.post("/v1/jobs", content=content, headers={"Content-Type": content_type})
    assert (response.status_code, message in response.json()["detail"]) == (422, True), (
        response.text
    )


def test_unknown_job_and_oversized_request_return_errors(http):
    for path in ("", "/trials", "/events"):
        assert http.get(f"/v1/jobs/none{path}").status_code == 404
    assert http.get("/v1/jobs?limit=1001").status_code == 422
    assert http.post("/v1/jobs", content=bytes(MAX_JSON_BYTES + 1)).status_code == 413
    assert http.post("/v1/jobs", content=iter([bytes(MAX_JSON_BYTES + 1)])).status_code == 413


def test_space_and_worker_routes_describe_knobs_and_host(client):
    space = client.space(
        create_matmul_request(space={"unroll_k": [2]}, constraints=["tile_i <= M"])
    )
    assert {"name": "unroll_k", "kind": "unroll", "values": [2]} in space["knobs"]
    assert "tile_i <= M" in space["constraints"]
    assert 10**6 < space["size"] <= np.prod([len(knob["values"]) for knob in space["knobs"]])
    (worker,) = client.workers()["items"]
    assert (worker["address"], worker["target"]) == ("127.0.0.1", HOST_TARGET.name)
    assert client.best(create_matmul_request(target=worker["target"]))["recipe"]


def test_emit_accepts_target_without_worker(client):
    assert "arm_sve.h" in client.emit(create_matmul_request(target="cpu:sve"))["source"]


def test_kernel_routes_accept_job_request_body(client):
    body = create_matmul_request(19, 18, 17, space={"unroll_k": [2]}, constraints=["tile_i <= M"])
    body |= {"seed": 1, "libraries": []}
    assert client.space(body)["knobs"]
    assert client.best(body)["recipe"] == client.build(body)["recipe"]
