"""Unknown sizes, fields and query parameters are rejected by name."""

import json

import numpy as np
import onnx
import pytest

import tilewright
from benchmarks.networks import build_feed_forward
from tests.helpers.cli import run_command
from tests.helpers.compilation import MATMUL_SOURCE, create_matmul_request, make_step

DACE_TEMPLATE = "import dace\n{}\n@dace.program\ndef f(a):\n    return a * N\n"


def double_values(values):
    return values * 2


@pytest.mark.parametrize(
    ("method", "path", "name"),
    [
        ("GET", "/v1/jobs?status=failed", "status"),
        ("GET", "/v1/jobs?state=failed&state=queued", "state"),
        ("GET", "/v1/jobs/a?id=b", "id"),
        ("GET", "/v1/jobs/a/trials?state=ok", "state"),
        ("GET", "/v1/jobs/a/events?last_event_id=3", "last_event_id"),
        ("GET", "/v1/workers?limit=1", "limit"),
        ("GET", "/?status=failed", "status"),
        ("DELETE", "/v1/jobs/a?force=1", "force"),
        ("POST", "/v1/uploads?name=a", "name"),
    ],
)
def test_unknown_query_parameter_is_rejected(http, method, path, name):
    response = http.request(method, path)
    assert (response.status_code, f"`{name}`" in response.json()["detail"]) == (422, True)


@pytest.mark.parametrize(
    ("route", "body", "name"),
    [
        ("links", {"role": "read_only"}, "role"),
        ("jobs/a/cancel", {"force": True}, "force"),
        ("jobs", create_matmul_request(budget={"secnods": 1}), "secnods"),
        ("jobs", create_matmul_request(arguments={"A": {"type": "int", "valeu": 1}}), "valeu"),
        ("jobs", create_matmul_request(start={"version": 1, "steps": [], "note": ""}), "note"),
        ("emit", create_matmul_request(recipe={"verison": 1, "steps": []}), "verison"),
        ("emit", create_matmul_request(recipe=[make_step("tile", "i", szie=2)]), "szie"),
        *(
            (route, create_matmul_request(sizes={"M": 3, "K": 3, "n": 3}), "unknown sizes: `n`")
            for route in ("jobs", "best", "build", "emit", "ir", "spaces")
        ),
    ],
)
def test_unknown_body_field_is_rejected(http, route, body, name):
    response = http.post(f"/v1/{route}", json=body)
    assert (response.status_code, name in response.json()["detail"]) == (422, True), response.text


@pytest.mark.parametrize(
    "source",
    [
        "def f(a):\n    return a * N",
        "def f(a, N):\n    return a * N",
        "def f(a: 'float64[N]'):\n    return a * 2",
        DACE_TEMPLATE.format("N = dace.symbol('N')"),
        DACE_TEMPLATE.format("M, N = (dace.symbol(name) for name in ('M', 'N'))"),
    ],
)
def test_size_used_by_source_is_accepted(client, source):
    body = {"kernel": {"source": source}, "arguments": {"a": "float64[8]"}, "sizes": {"N": 8}}
    assert "tw_run" in client.emit(body | {"recipe": []})["source"]


@pytest.mark.parametrize("name", ["LENGTH", "a", "factor", "total", "np", "float64", "f"])
def test_other_identifier_is_rejected_as_size(client, name):
    source = (
        "LENGTH = 4\ndef f(a, factor):\n    total = np.sum(a[:LENGTH])\n    return total * factor"
    )
    body = {"kernel": {"source": source}, "arguments": {"a": "float64[8]", "factor": 2}}
    with pytest.raises(tilewright.KernelError, match=f"sizes: `{name}`\nValid sizes: none"):
        client.emit(body | {"sizes": {name: 8}})


def test_unknown_model_size_is_rejected(client, tmp_path):
    onnx.save(build_feed_forward(20, 30), path := tmp_path / "model.onnx")
    body = {"kernel": {"model": client.upload(path)}, "sizes": {"batch": 1, "token": 9}}
    with pytest.raises(tilewright.KernelError, match="`token`\nValid sizes: batch, tokens"):
        client.best(body)


def test_python_and_cli_errors_name_unknown_input(client, tmp_path):
    with pytest.raises(tilewright.KernelError, match="`Q`"):
        tilewright.best(double_values, np.ones(8), sizes={"Q": 3})
    with pytest.raises(tilewright.RequestError, match="`status`"):
        client.jobs(status="failed")
    (kernel := tmp_path / "kernel.py").write_text(MATMUL_SOURCE)
    (recipe := tmp_path / "recipe.json").write_text(json.dumps({"version": 1, "setps": []}))
    arguments = ["--arg", "A=float64[8, 8]", "--arg", "B=float64[8, 8]"]
    for options, name in [(["--size", "Q=3"], "`Q`"), (["--recipe", recipe], "`setps`")]:
        result = run_command("emit", kernel, *arguments, *options)
        assert (result.exit_code, name in result.stderr) == (2, True), result.stderr


def test_infinity_in_job_file_error_names_path(tmp_path):
    (path := tmp_path / "job.json").write_text('{"budget": {"seconds": Infinity}}')
    result = run_command("submit", path)
    assert (result.exit_code, f"{path}: Infinity is not" in result.stderr) == (2, True)
