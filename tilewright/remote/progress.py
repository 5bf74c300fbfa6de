"""Runs a job to completion, with a progress bar on standard error."""

from typing import TYPE_CHECKING

from tilewright.errors import TilewrightError
from tilewright.json_types import Json

if TYPE_CHECKING:
    from tilewright.remote.client import Client


TIMING_NOISE_WARNING = "Other work on the machine disturbed the timings, so they may be too high."


class JobInterrupted(KeyboardInterrupt):
    """A KeyboardInterrupt that has cancelled `job`."""

    def __init__(self, job: Json) -> None:
        super().__init__(f"job {job['id']} was cancelled, and keeps its best recipe so far")
        self.job = job


def set_job_expected() -> None:
    """Make a newly spawned service start Ray immediately. Call this before the first request."""
    from tilewright.local import service_process

    service_process.is_job_expected = True


def run_job(client: Client, body: Json) -> Json:
    """Submit a job and return its final state. A KeyboardInterrupt cancels the job."""
    job = client.submit(body)
    try:
        return _wait_for_job(client, job)
    except TilewrightError as error:
        raise TilewrightError(
            f"{error}\nThe job resumes when the service is running: "
            f"check it with `tilewright show {job['id']}`."
        ) from error
    except KeyboardInterrupt:
        raise JobInterrupted(client.cancel(job["id"])) from None


def _wait_for_job(client: Client, job: Json) -> Json:
    # Imported lazily, so that a program that only calls kernels starts faster.
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    budget, baseline_ms = job["budget"], None
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=16),
        TimeElapsedColumn(),
        TextColumn("{task.fields[trials]} trials, {task.fields[status]}"),
    )
    # Redrawing disturbs the timings, so the refresh rate is low.
    with Progress(
        *columns, console=Console(stderr=True), refresh_per_second=2, redirect_stdout=False
    ) as bar:
        task = bar.add_task(f"Tuning {job['function']}", total=1, trials=0, status="queued")
        for name, data in client.events(job["id"]):
            if name == "state":
                bar.update(task, status=data["state"])
            elif name == "trial":
                trial_count = data["number"] + 1
                budget_fractions = [
                    used / budget[key]
                    for key, used in (("trials", trial_count), ("seconds", data["elapsed_s"]))
                    if budget.get(key)
                ]
                bar.update(task, trials=trial_count, completed=min(0.99, max(budget_fractions)))
            elif name == "best":
                baseline_ms = baseline_ms or client.job(job["id"])["baseline_ms"]
                bar.update(task, status=_format_best(data["ms"], baseline_ms))
            elif name == "end":
                # The final selection times the baseline again, so `baseline_ms` is stale.
                best = data["best"]
                status = _format_best(best["ms"], data["baseline_ms"]) if best else data["state"]
                bar.update(task, completed=1, status=status)
                if data["is_disturbed"]:
                    bar.console.print(TIMING_NOISE_WARNING)
                return data
    raise TilewrightError(f"the event stream of job {job['id']} closed before the job ended")


def _format_best(best_ms: float, baseline_ms: float | None) -> str:
    speedup_text = f", speed-up {baseline_ms / best_ms:.1f}" if baseline_ms else ""
    return f"best {best_ms:.4g} ms{speedup_text}"
