"""The small jobs that the service benchmarks submit."""

from tilewright import Client
from tilewright.json_types import Json


def build_matmul_request(rows: int, depth: int, columns: int) -> Json:
    return {
        "kernel": {"source": "def mm(A, B):\n    return A @ B\n"},
        "arguments": {"A": f"float64[{rows}, {depth}]", "B": f"float64[{depth}, {columns}]"},
    }


def run_job(client: Client, body: Json) -> Json:
    """Submit a job, and return its record once it has finished."""
    *_, (_, job) = client.events(client.submit(body)["id"])
    return job
