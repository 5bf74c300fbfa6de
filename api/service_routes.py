"""Uploads, workers and links to the dashboard."""

from contextlib import ExitStack
from typing import Annotated

from fastapi import APIRouter, Path, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse

from api.dependencies import Tuner, use_slow_route_pool
from api.errors import document_binary_response, document_errors
from api.schemas import Link, Page, Upload
from tuner.requests import Hash
from tuner.responses import Worker

router = APIRouter(tags=["service"])

_BINARY_MEDIA_TYPE = "application/octet-stream"


@router.post(
    "/uploads",
    name="upload",
    status_code=201,
    responses=document_errors(403, 413, 429, 507),
    openapi_extra={
        "requestBody": {"required": True, **document_binary_response(_BINARY_MEDIA_TYPE)[200]}
    },
)
async def create_upload(request: Request, tuner: Tuner) -> Upload:
    """Store example arguments (`.npz`) or a model. Give the hash as `data` or as `kernel.model`."""
    with ExitStack() as stack:
        writer = stack.enter_context(await run_in_threadpool(tuner.admit_upload))
        async for chunk in request.stream():
            await run_in_threadpool(writer.write, chunk)
        await run_in_threadpool(stack.close)
    return Upload(hash=writer.name, bytes=writer.size)


@router.head("/uploads/{hash}", name="download", include_in_schema=False)
@router.get(
    "/uploads/{hash}",
    name="download",
    response_class=FileResponse,
    responses=document_errors(404) | document_binary_response(_BINARY_MEDIA_TYPE),
)
def download_upload(hash: Annotated[Hash, Path()], tuner: Tuner) -> FileResponse:
    """A stored file, such as a model's weights. HEAD tells whether it is there."""
    return FileResponse(tuner.get_upload_path(hash), media_type=_BINARY_MEDIA_TYPE)


@router.delete("/uploads/{hash}", responses=document_errors(403, 404, 409))
def delete_upload(hash: Annotated[Hash, Path()], tuner: Tuner) -> Upload:
    """Remove a stored file that no job uses."""
    return Upload(hash=hash, bytes=tuner.delete_upload(hash))


@router.post("/links")
async def make_link(request: Request) -> Link:
    """A link that signs in to the dashboard."""
    return Link(
        path=request.app.state.sessions.create_link(request.state.role, request.state.login)
    )


@router.get("/workers")
@use_slow_route_pool
def list_workers(tuner: Tuner) -> Page[Worker]:
    """The nodes that run trials, once for each of their targets, and those that are rejected."""
    workers = tuner.list_workers(start_cluster=True)
    return Page(items=workers, total=len(workers))
