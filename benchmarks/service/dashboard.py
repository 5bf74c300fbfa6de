"""Times a job of 50,000 trials in Chromium: `python -m benchmarks.service.dashboard`.

A real job's trials are repeated with random times.
"""

import random
import time
from statistics import median

from playwright.sync_api import Browser
from sqlalchemy import Engine, insert, select, update

from benchmarks.service.small_jobs import build_matmul_request, run_job
from storage.engine import open_database
from storage.models import Job, Trial
from tools.browser import launch_chromium
from tools.servers import create_deployment

TRIAL_COUNT, LOAD_COUNT = 50_000, 5
# For each page: its path, and a CSS selector that matches once it has rendered.
PAGES = {
    "The job's figures and failures": ("", "#failures"),
    "With its trials over time": ("", "#timeline .point"),
    "With all four charts": ("", ".grid:has(#roofline .point):has(#parallel .js-line)"),
    "Its trials, by time": ("/trials", "tbody tr"),
    "Its trials, by a knob": ("/trials?sort=tile_k", "tbody tr"),
    "Its recipe and code": ("/recipe", "#code pre"),
}


def add_synthetic_trials(engine: Engine, job_id: str, trial_count: int) -> None:
    with engine.begin() as connection:
        real_trials = list(
            map(dict, connection.execute(select(Trial).where(Trial.job == job_id)).mappings())
        )
        rows = [
            (template := random.choice(real_trials))
            | {
                "number": number,
                "elapsed_s": real_trials[-1]["elapsed_s"] + number / 5,
                "ms": template["ms"] * random.lognormvariate(0.2, 0.2),
            }
            for number in range(len(real_trials), trial_count)
        ]
        connection.execute(insert(Trial), rows)
        connection.execute(update(Job).where(Job.id == job_id).values(trial_count=trial_count))


def measure_page_loads(browser: Browser, job_list_url: str, url: str, selector: str) -> list[float]:
    """Return the seconds of a cold and a warm load of `url`, each starting from the job list."""
    times = []
    with browser.new_context() as context:
        page = context.new_page()
        for _ in range(2):
            page.goto(job_list_url, wait_until="networkidle")
            start_time = time.perf_counter()
            page.goto(url, wait_until="commit")
            page.wait_for_function("css => document.querySelector(css)", arg=selector)
            times.append(time.perf_counter() - start_time)
    return times


def main() -> None:
    with create_deployment() as servers, launch_chromium() as browser:
        client = (service := servers.start_service()).create_client()
        job_id = run_job(client, build_matmul_request(301, 259, 283) | {"budget": {"trials": 30}})[
            "id"
        ]
        add_synthetic_trials(
            open_database(service.data_directory / "tilewright.db"), job_id, TRIAL_COUNT
        )
        print("| Page | First visit, s | Later, s |\n| --- | --: | --: |")
        for name, (path, selector) in PAGES.items():
            url = f"{client.url}/jobs/{job_id}{path}"
            loads = [
                measure_page_loads(browser, client.link(), url, selector) for _ in range(LOAD_COUNT)
            ]
            cold_seconds, warm_seconds = map(median, zip(*loads, strict=True))
            print(f"| {name} | {cold_seconds:.2f} | {warm_seconds:.2f} |", flush=True)


if __name__ == "__main__":
    main()
