"""Submitting, watching, exporting, cancelling and deleting jobs."""

import asyncio
from collections.abc import AsyncIterable, Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated
from zipfile import ZipFile

from fastapi import APIRouter, Depends, Header, Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, StreamingResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from sqlalchemy.exc import SQLAlchemyError

from api.csv_export import generate_csv
from api.dependencies import Tuner, use_slow_route_pool
from api.errors import document_binary_response, document_errors, document_stream_errors
from api.schemas import Error, Job, Page, Trial
from storage.corruption import CorruptDatabase
from storage.errors import NotFound
from storage.models import ACTIVE_STATES, JobState
from tuner.requests import JobRequest

MAX_PAGE_SIZE = 1000
_MAX_OFFSET = (1 << 31) - 1
_POLL_SECONDS = 0.2

router = APIRouter(prefix="/jobs", tags=["jobs"])

Limit = Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE, description="The most items to return.")]
Search = Annotated[str, Query(description="Words in the id, function, signature or target.")]
Offset = Annotated[int, Query(ge=0, le=_MAX_OFFSET, description="How many items to skip.")]


def _load_job(id: str, tuner: Tuner) -> Job:
    return Job.model_validate(tuner.queries.get_job(id))


PathJob = Annotated[Job, Depends(_load_job)]


def _create_temporary_directory() -> Iterator[Path]:
    """Yield a directory that exists until the response has been sent."""
    with TemporaryDirectory() as directory:
        yield Path(directory)


def _load_trials(tuner: Tuner, job: Job, limit: int, offset: int) -> list[str]:
    # Stop at the job's `trial_count`, so that the trials and the total are consistent.
    return tuner.queries.list_trials_as_json(job.id, min(limit, job.trial_count - offset), offset)


@router.post("", status_code=202, responses=document_errors(400, 403, 409, 413, 429, 507))
@use_slow_route_pool
def submit_job(
    request: JobRequest,
    tuner: Tuner,
    idempotency_key: Annotated[
        str | None,
        Header(max_length=256, description="A repeat with the same key gives the same job."),
    ] = None,
) -> Job:
    """Queue a search. A kernel that cannot be compiled is rejected with its line and the reason."""
    return Job.model_validate(tuner.jobs.submit_job(request, idempotency_key or None))


@router.get("")
def list_jobs(
    tuner: Tuner,
    limit: Limit = 100,
    offset: Offset = 0,
    search: Search = "",
    state: JobState | None = None,
    target: str | None = None,
) -> Page[Job]:
    """The jobs, newest first."""
    rows, total = tuner.queries.list_jobs(limit, offset, search, state=state, target=target)
    return Page(items=[Job.model_validate(row) for row in rows], total=total)


@router.get("/{id}", responses=document_errors(404))
def get_job(job: PathJob) -> Job:
    """A job's state, and its best so far."""
    return job


@router.delete("/{id}", responses=document_errors(403, 404, 409))
def delete_job(job: PathJob, tuner: Tuner) -> Job:
    """Remove a job that has ended, with its trials, its recipe and the uploads that only it uses.

    Returns the job as it was before the deletion.
    """
    tuner.jobs.delete_job(job.id)
    return job


@router.get("/{id}/trials", response_model=Page[Trial], responses=document_errors(404))
def list_trials(id: str, tuner: Tuner, limit: Limit = 100, offset: Offset = 0) -> Response:
    """A job's trials, in the order in which they ran."""
    items = ",".join(_load_trials(tuner, job := _load_job(id, tuner), limit, offset))
    return Response(
        f'{{"items": [{items}], "total": {job.trial_count}}}', media_type="application/json"
    )


@router.get(
    "/{id}/trials.csv",
    name="trials_as_csv",
    response_class=StreamingResponse,
    responses=document_errors(404) | document_binary_response("text/csv"),
)
def get_trials_csv(job: PathJob, tuner: Tuner) -> StreamingResponse:
    """All of a job's trials, with a column for each knob."""
    headers = {"Content-Disposition": f'attachment; filename="trials-{job.id}.csv"'}
    return StreamingResponse(
        generate_csv(tuner.queries.iterate_trial_batches(job.id)), 200, headers, "text/csv"
    )


@router.post("/{id}/cancel", responses=document_errors(403, 404))
def cancel_job(job: PathJob, tuner: Tuner) -> Job:
    """Stop a job. Its best so far is kept. A job that has ended stays as it is."""
    return Job.model_validate(tuner.jobs.cancel_job(job.id))


@router.get(
    "/{id}/export",
    response_class=FileResponse,
    responses=document_errors(404, 409) | document_binary_response("application/zip"),
)
@use_slow_route_pool
def export_job(
    id: str, tuner: Tuner, directory: Annotated[Path, Depends(_create_temporary_directory)]
) -> FileResponse:
    """A zip file of the job's best: source, header, library, recipe and a Python loader."""
    (files := directory / "files").mkdir()
    tuner.reports.export_best(tuner.queries.get_job(id), files)
    with ZipFile(directory / "export.zip", "w", strict_timestamps=False) as archive:
        for path in sorted(filter(Path.is_file, files.rglob("*"))):
            archive.write(path, path.relative_to(files))
    return FileResponse(directory / "export.zip", filename=f"tilewright-{id}.zip")


@router.get(
    "/{id}/events",
    name="job_events",
    response_class=EventSourceResponse,
    responses=document_stream_errors(401, 404, 422, 503),
)
async def stream_job_events(
    job: PathJob,
    tuner: Tuner,
    last_event_id: Annotated[
        int, Header(ge=-1, lt=_MAX_OFFSET, description="Resume after this trial.")
    ] = -1,
) -> AsyncIterable[ServerSentEvent]:
    """Server-sent events, from the job's start.

    `state` and `end` carry the job, `trial` a trial, and `best` the job's new best. `error`
    ends the stream if the database is corrupt.
    """
    try:
        async for event in _generate_events(job, tuner, last_event_id + 1):
            yield event
    except CorruptDatabase as error:
        yield ServerSentEvent(event="error", data=Error(detail=str(error), kind="service"))


async def _generate_events(
    job: Job, tuner: Tuner, next_number: int
) -> AsyncIterable[ServerSentEvent]:
    best, state = None, None
    while True:
        if job.state != state and (state := job.state) in ACTIVE_STATES:
            yield ServerSentEvent(event="state", data=job)
        while next_number < job.trial_count:
            trials = await _read_with_retry(_load_trials, tuner, job, MAX_PAGE_SIZE, next_number)
            if not trials:
                return
            for trial in trials:
                yield ServerSentEvent(event="trial", id=str(next_number), raw_data=trial)
                next_number += 1
        if job.best and job.best != best:
            yield ServerSentEvent(event="best", data=(best := job.best))
        if job.state not in ACTIVE_STATES:
            yield ServerSentEvent(event="end", data=job)
            return
        await asyncio.sleep(_POLL_SECONDS)
        if not (latest := await _read_with_retry(_load_job, job.id, tuner)):
            return
        job = latest


async def _read_with_retry[**P, R](
    read: Callable[P, R], *args: P.args, **kwargs: P.kwargs
) -> R | None:
    """Call `read`, retrying while the database is unavailable. Return None for a deleted job."""
    while True:
        try:
            return await run_in_threadpool(read, *args, **kwargs)
        except NotFound:
            return None
        except CorruptDatabase:
            raise
        except SQLAlchemyError:
            await asyncio.sleep(1)
