"""Trial throughput on one and on two single-core Ray nodes: `python -m benchmarks.service.nodes`.

A job has 20 s, and its rate counts from its first trial to its last. The store is PostgreSQL.
"""

import os
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.service.small_jobs import build_matmul_request
from storage.models import ACTIVE_STATES
from tilewright.json_types import Json
from tools.servers import Postgres, create_deployment, wait_until
from tuner.requests import JobRequest
from tuner.service import Service
from workers.cluster import reduce_gc_frequency
from workers.ray_backend.cluster import RayCluster
from workers.ray_backend.launcher import NodeSettings

SLEEPING_WORKER = "benchmarks.service.sleeper:SleepingWorker"
MATMUL_BODY = build_matmul_request(301, 259, 283)
ELEMENTWISE_BODY = build_matmul_request(900, 800, 900) | {
    "kernel": {"source": "def f(A, B): return 2 * A + B.T"}
}
CASES = {
    "Sleep for 200 ms": (SLEEPING_WORKER, ELEMENTWISE_BODY | {"seed": 200}),
    "Take no time": (SLEEPING_WORKER, ELEMENTWISE_BODY | {"seed": 0}),
    "Take no time, with a product's recipes": (SLEEPING_WORKER, MATMUL_BODY | {"seed": 0}),
    "Real, of that product": (NodeSettings.worker_class, MATMUL_BODY | {"seed": 0}),
}


def measure_trial_rate(
    address: str, database: str, node_count: int, worker: str, body: Json
) -> float:
    body = body | {"budget": {"seconds": 20, "trials": 100_000}}
    with TemporaryDirectory() as directory:
        cluster = RayCluster(Path(directory), address, worker)
        with closing(Service(Path(directory), cluster, database)) as service:
            wait_until(lambda: len(cluster.list_nodes()) == node_count)
            job = service.jobs.submit_job(JobRequest.model_validate(body))
            while (job := service.store.get_job(job.id)).state in ACTIVE_STATES:
                time.sleep(0.5)
            assert job.state == "succeeded", job.error
            first, *others = service.store.list_trials(job.id, job.trial_count, 0)
    return len(others) / (others[-1].elapsed_s - first.elapsed_s)


def main() -> None:
    reduce_gc_frequency()
    rates: dict[str, list[float]] = {name: [] for name in CASES}
    with closing(Postgres()) as postgres, create_deployment() as servers:
        os.environ["RAY_AUTH_TOKEN"] = servers.ray_token
        servers.start_head()
        for node_count in (1, 2):
            servers.start_worker(node_count).wait_for_output("cluster at ")
            for name, case in CASES.items():
                rates[name].append(
                    measure_trial_rate(
                        servers.address, postgres.create_database(), node_count, *case
                    )
                )
    print("| Trials | One node | Two | Ratio |\n| --- | --: | --: | --: |")
    for name, (one_node_rate, two_node_rate) in rates.items():
        print(
            f"| {name} | {one_node_rate:.3g} | {two_node_rate:.3g} | "
            f"{two_node_rate / one_node_rate:.2f} |"
        )


if __name__ == "__main__":
    main()
