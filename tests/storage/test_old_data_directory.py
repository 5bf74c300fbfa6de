"""A data directory that commit e859e25 wrote still serves its recipes and trials.

`data_directory/` has that directory's uploads and a dump of its database. Its two jobs, for a
function and for an ONNX model, ran on a node that reported `TARGET`. No code is run here, so the
tests pass on any CPU.
"""

import json
import shutil
import sqlite3
from contextlib import asynccontextmanager, closing
from pathlib import Path

import httpx
import pytest

from api.app import create_app
from api.sessions import Sessions
from compiler.target import ARCHITECTURES, Target
from tuner.service import Service
from workers.cluster import Node, NodeInfo
from workers.local_cluster import LocalCluster

pytestmark = pytest.mark.anyio

FIXTURE = Path(__file__).with_name("data_directory")
TARGET = Target(ARCHITECTURES["sse2"], "Example CPU", 2, "cc 1.0")
FUNCTION_JOB, MODEL_JOB = "102ab333ec50", "ffbfa74e5089"
MODEL_HASH = "38096cf73157c9aff4a263bc78803adc3d0c10527ef278e0abba58f7c408911b"
WEIGHTS_HASH = "1ddbe3246bdfb88116cd2d4f3b2d6fe17077465a050f5e28aa013e127342af34"
FUNCTION_BODY = {
    "kernel": {"source": "def mm(A, B):\n    return A @ B\n"},
    "arguments": {"A": "float64[24, 20]", "B": "float64[20, 18]"},
}
MODEL_BODY = {"kernel": {"model": MODEL_HASH}, "sizes": {"batch": 8}}


def restore_database(path):
    connection = sqlite3.connect(path)
    connection.executescript((FIXTURE / "tilewright.sql").read_text())
    return connection


def read_old_rows(table, job_id, columns):
    """Return `columns` of the job's rows in the dump, before any migration."""
    with closing(restore_database(":memory:")) as connection:
        query = f"SELECT {', '.join(columns)} FROM {table} WHERE job = ? ORDER BY rowid"
        return [
            {
                name: json.loads(value) if name in ("parameters", "recipe") else value
                for name, value in zip(columns, row, strict=True)
            }
            for row in connection.execute(query, [job_id])
        ]


@asynccontextmanager
async def serve_old_database(directory):
    """Yield an HTTP client of a service that has finished migrating the database."""
    restore_database(directory / "tilewright.db").close()
    cluster = LocalCluster()
    cluster._node = Node("local", "", NodeInfo(TARGET, 1 << 32))
    with closing(Service(directory, cluster)) as service:
        service.migration_thread.join()
        app = create_app(service, Sessions("token", "read-token", service.logins))
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(app),
            base_url="http://localhost",
            headers={"Authorization": "Bearer token"},
        ) as http:
            yield http


async def assert_job_is_served(http, job_id, body):
    (recipe,) = read_old_rows("recipes", job_id, ["job", "recipe", "ms"])
    response = await http.post("/v1/best", json=body)
    assert response.json() == recipe | {"match": "exact"}
    columns = ["number", "state", "parameters", "recipe", "ms", "message", "elapsed_s"]
    trials = (await http.get(f"/v1/jobs/{job_id}/trials")).json()["items"]
    assert len(trials) == 3
    expected = read_old_rows("trials", job_id, columns)
    assert [{name: trial[name] for name in columns} for trial in trials] == expected


async def test_function_and_model_are_exact_matches(tmp_path):
    shutil.copytree(FIXTURE / "uploads", tmp_path / "uploads")
    async with serve_old_database(tmp_path) as http:
        await assert_job_is_served(http, FUNCTION_JOB, FUNCTION_BODY)
        await assert_job_is_served(http, MODEL_JOB, MODEL_BODY)


async def test_evicted_model_is_an_exact_match_after_another_upload(tmp_path):
    async with serve_old_database(tmp_path) as http:
        response = await http.post("/v1/best", json=MODEL_BODY)
        assert "there is no upload" in response.json()["detail"]
        model = (FIXTURE / "uploads" / MODEL_HASH).read_bytes()
        assert (await http.post("/v1/uploads", content=model)).json()["hash"] == MODEL_HASH
        await assert_job_is_served(http, MODEL_JOB, MODEL_BODY)
        weights = (FIXTURE / "uploads" / WEIGHTS_HASH).read_bytes()
        assert (await http.get(f"/v1/uploads/{WEIGHTS_HASH}")).content == weights
