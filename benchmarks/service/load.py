"""Load test with concurrent clients, on SQLite: `python -m benchmarks.service.load [--jobs 500]`.

Each client submits its share of the jobs, all of different kernels, and then streams their events.
"""

import argparse
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tools.servers import CommandProcess, create_deployment

CLIENT_COUNT = 50


def run_client(service: CommandProcess, job_indices: range) -> list[str]:
    """Submit a job for each index, and return their final states."""
    with service.create_client() as client:
        kernel, budget = {"source": "def f(a): return a * 2 + 1"}, {"trials": 1}
        bodies = (
            {"kernel": kernel, "arguments": {"a": f"float32[{99 + index}]"}}
            for index in job_indices
        )
        jobs = [client.submit(body | {"budget": budget})["id"] for body in bodies]
        return [list(client.events(job))[-1][1]["state"] for job in jobs]


def read_metric(url: str, name: str, label: str) -> Counter[str]:
    """Return the totals of metric `name`, grouped by the values of `label`."""
    counts = Counter[str]()
    for family in text_string_to_metric_families(httpx.get(f"{url}/metrics", timeout=60).text):
        for sample in (sample for sample in family.samples if sample.name == name):
            counts[sample.labels[label]] += int(sample.value)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--jobs", type=int, default=500)
    job_count = parser.parse_args().jobs
    with create_deployment() as servers, ThreadPoolExecutor(CLIENT_COUNT) as executor:
        url, start_time = (service := servers.start_service()).create_client().url, time.monotonic()
        futures = [
            executor.submit(run_client, service, range(index, job_count, CLIENT_COUNT))
            for index in range(CLIENT_COUNT)
        ]
        for finished_count in range(job_count // 5, job_count + 1, job_count // 5):
            while read_metric(url, "tilewright_jobs_ended_total", "state").total() < finished_count:
                if all(future.done() for future in futures):
                    break
                time.sleep(1)
            megabytes, seconds = (
                service.process.memory_info().rss / 1e6,
                time.monotonic() - start_time,
            )
            print(
                f"{finished_count} jobs after {seconds:.0f} s: "
                f"the service holds {megabytes:.0f} MB",
                flush=True,
            )
        print("Jobs:", dict(Counter(state for future in futures for state in future.result())))
        print("Replies:", dict(read_metric(url, "tilewright_request_seconds_count", "status")))
        print("Times that the database was locked:", service.output.count("is locked"))


if __name__ == "__main__":
    main()
