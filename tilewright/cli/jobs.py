"""CLI commands that inspect and manage stored jobs."""

from pathlib import Path
from typing import Annotated

import typer

from tilewright import formatting
from tilewright.cli.common import (
    AsJson,
    format_examples,
    open_client,
    print_job,
    print_json,
)
from tilewright.json_types import MAX_PAGE_SIZE

commands = typer.Typer()

JobId = Annotated[str, typer.Argument(metavar="JOB", help="A job's id.")]


@commands.command(
    "jobs", epilog=format_examples("jobs --state running", "jobs --search 'blur float32'")
)
def list_jobs(
    search: Annotated[
        str, typer.Option(help="Words in the id, function, signature or target.")
    ] = "",
    state: Annotated[
        str, typer.Option(help="queued, running, succeeded, failed or cancelled.")
    ] = "",
    limit: Annotated[
        int, typer.Option(min=1, max=MAX_PAGE_SIZE, help="Maximum number of jobs.")
    ] = 50,
    as_json: AsJson = False,
) -> None:
    """List the jobs, newest first."""
    with open_client() as client:
        page = client.jobs(limit, 0, search=search, **{"state": state} if state else {})
    (print_json if as_json else formatting.print_jobs)(page)


@commands.command("trials")
def list_trials(
    job: JobId, limit: Annotated[int, typer.Option(min=1, help="Maximum number of trials.")] = 20
) -> None:
    """List a job's fastest trials."""
    with open_client() as client:
        formatting.print_trials(client.all_trials(job), limit)


@commands.command("show")
def show_job(job: JobId, as_json: AsJson = False) -> None:
    """Print a job and its best recipe."""
    with open_client() as client:
        print_job(client, client.job(job), as_json)


@commands.command("cancel")
def cancel_job(job: JobId, as_json: AsJson = False) -> None:
    """Cancel a job, and keep its best recipe so far."""
    with open_client() as client:
        print_job(client, client.cancel(job), as_json)


@commands.command("delete")
def delete_job(job: JobId) -> None:
    """Delete a finished job with its trials, its recipe and its unshared uploads."""
    with open_client() as client:
        print(f"Deleted job {client.delete(job)['id']}.")


@commands.command("export")
def export_job(
    job: JobId,
    directory: Annotated[
        Path, typer.Argument(metavar="DIRECTORY", help="A new or empty directory.")
    ],
) -> None:
    """Write a job's best recipe as code that runs without Tilewright."""
    with open_client() as client:
        print(*client.export(job, directory), sep="\n")
