"""Times `best` and a page of trials as the store grows: `python -m benchmarks.service.queries`.

The store is filled with copies of a real job, each under a kernel of its own.
"""

import random
import time
from collections.abc import Callable
from contextlib import closing
from statistics import quantiles

from sqlalchemy import Engine, insert, select

from benchmarks.service.small_jobs import build_matmul_request, run_job
from storage.engine import open_database
from storage.models import Job, Kernel, Recipe, Trial
from tools.servers import Postgres, create_deployment

TOTAL_TRIAL_COUNTS = (100_000, 1_000_000)
TRIALS_PER_JOB, PAGE_SIZE, REQUEST_COUNT = 500, 100, 500
BODY = build_matmul_request(301, 259, 283)


def insert_job_copies(engine: Engine, original_id: str, copy_indices: range) -> None:
    with engine.begin() as connection:

        def select_rows(table: type, condition: object) -> list[dict[str, object]]:
            return list(map(dict, connection.execute(select(table).where(condition)).mappings()))

        (job,), (recipe,) = (
            select_rows(Job, Job.id == original_id),
            select_rows(Recipe, Recipe.job == original_id),
        )
        (kernel,) = select_rows(Kernel, Kernel.fingerprint == job["kernel"])
        trials = select_rows(Trial, Trial.job == original_id)
        for name in map(str, copy_indices):
            connection.execute(insert(Kernel), kernel | {"fingerprint": name})
            connection.execute(
                insert(Job), job | {"id": name, "kernel": name, "trial_count": TRIALS_PER_JOB}
            )
            connection.execute(insert(Recipe), recipe | {"job": name, "kernel": name})
            trial_copies = [
                trials[number % len(trials)] | {"job": name, "number": number}
                for number in range(TRIALS_PER_JOB)
            ]
            connection.execute(insert(Trial), trial_copies)


def measure_p95_milliseconds(request: Callable[[], bool]) -> float:
    """Return the 95th percentile of the latency of `request`."""
    times = []
    for _ in range(REQUEST_COUNT):
        start_time = time.perf_counter()
        assert request()
        times.append(1000 * (time.perf_counter() - start_time))
    return quantiles(times, n=20)[-1]


def measure_database(name: str, url: str | None) -> None:
    with create_deployment() as servers:
        service = servers.start_service(TILEWRIGHT_DATABASE_URL=url or "")
        client, job_count = service.create_client(), 0
        original_id = run_job(client, BODY | {"budget": {"trials": 10}})["id"]
        engine = open_database(url or service.data_directory / "tilewright.db")

        def fetch_page() -> bool:
            job, offset = (
                str(random.randrange(job_count)),
                random.randrange(TRIALS_PER_JOB - PAGE_SIZE),
            )
            return len(client.trials(job, PAGE_SIZE, offset)["items"]) == PAGE_SIZE

        for total in TOTAL_TRIAL_COUNTS:
            insert_job_copies(
                engine, original_id, range(job_count, job_count := total // TRIALS_PER_JOB)
            )
            best_ms = measure_p95_milliseconds(lambda: client.best(BODY)["match"] == "exact")
            print(
                f"| {name} | {total:,} | {best_ms:.1f} | "
                f"{measure_p95_milliseconds(fetch_page):.1f} |",
                flush=True,
            )
        engine.dispose()


def main() -> None:
    print(f"| Database | Trials | `best`, ms | {PAGE_SIZE} trials, ms |\n| --- | --: | --: | --: |")
    measure_database("SQLite", None)
    with closing(Postgres()) as postgres:
        measure_database("PostgreSQL", postgres.create_database())


if __name__ == "__main__":
    main()
