"""Converts exceptions to error responses of one format."""

import errno
import logging
import os
from functools import partial
from json import JSONDecodeError
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from sqlalchemy.exc import SQLAlchemyError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from api.schemas import Error
from compiler.errors import KernelError, RecipeError, UserError
from storage.corruption import CorruptDatabase
from storage.errors import Conflict, NotFound
from tuner.analysis.subprocess_runner import AnalysisLimitError
from tuner.jobs.manager import QueueFull
from workers.cluster import WorkerLost
from workers.compilation.toolchain import BuildError, ToolchainError

_log = logging.getLogger(__name__)
_STATUS_DESCRIPTIONS = {
    400: "The body cannot be read.",
    401: "The bearer token is missing or wrong.",
    403: "The token is read-only.",
    404: "There is no such job or upload.",
    409: "A job's state or its use of an upload forbids this, or the Idempotency-Key is taken.",
    413: "The body exceeds its size limit.",
    422: "The request, its kernel or its recipe is rejected.",
    429: "Too many jobs or uploads are waiting.",
    503: "The service lacks its database, a worker or a C compiler.",
    507: "A disk is full.",
}
_STATUS_BY_EXCEPTION: dict[type[Exception], int] = {
    ClientDisconnect: 400,
    NotFound: 404,
    Conflict: 409,
    AnalysisLimitError: 422,
    QueueFull: 429,
    **dict.fromkeys((BuildError, ToolchainError, WorkerLost), 503),
}


def document_binary_response(media_type: str) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI `responses` entry for a binary body of `media_type`."""
    return {200: {"content": {media_type: {"schema": {"type": "string", "format": "binary"}}}}}


def document_errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI `responses` entries for the error `statuses`."""
    return {
        status: {"model": Error, "description": _STATUS_DESCRIPTIONS[status]} for status in statuses
    }


def document_stream_errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """As `document_errors`, for a streaming route, whose media type FastAPI would give a model."""
    content = {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}
    return {
        status: {"content": content, "description": _STATUS_DESCRIPTIONS[status]}
        for status in statuses
    }


def create_error_response(status: int, error: Error) -> Response:
    return Response(error.model_dump_json(), status, media_type="application/json")


def _replace_surrogates(text: str) -> str:
    return text.encode(errors="replace").decode()


def _is_not_unknown_field(field_error: dict[str, Any]) -> bool:
    return bool(field_error["type"] != "extra_forbidden")


def describe_database_error(error: SQLAlchemyError) -> Response:
    """Log `error`, and return its response: 507 for a full disk, or else 503."""
    _log.error("the database failed", extra={"reason": str(error)})
    if isinstance(error, CorruptDatabase):
        # No Retry-After: the fault is permanent.
        return create_error_response(
            503, Error(detail=_replace_surrogates(str(error)), kind="service")
        )
    if "disk is full" in str(error) or os.strerror(errno.ENOSPC) in str(error):
        return _handle_plain_error(507, None, Exception("the database's disk is full"))
    return _handle_plain_error(503, None, Exception("the database is not available: try again"))


def register_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(UserError)
    def handle_user_error(_: Request, user_error: UserError) -> Response:
        error = Error(
            detail=_replace_surrogates(str(user_error)),
            reason=_replace_surrogates(user_error.reason),
        )
        error.exception = user_error.exception_name
        if isinstance(user_error, KernelError | RecipeError):
            error.kind = "kernel" if isinstance(user_error, KernelError) else "recipe"
        if user_error.position:
            error.line, error.column = user_error.position.line, user_error.position.column + 1
        return create_error_response(422, error)

    @app.exception_handler(RequestValidationError)
    def handle_validation_error(_: Request, error: RequestValidationError) -> Response:
        if isinstance(error.body, bytes):
            detail = "the body must be JSON, sent with `Content-Type: application/json`"
            return create_error_response(422, Error(detail=detail))
        if isinstance(error.__cause__, JSONDecodeError):
            return create_error_response(
                422, Error(detail=f"the body is not valid JSON: {error.__cause__}")
            )
        messages = (
            f"{'.'.join(map(str, field_error['loc'][1:] or field_error['loc']))}: "
            f"{field_error['msg']}"
            for field_error in sorted(error.errors(), key=_is_not_unknown_field)[:5]
        )
        return create_error_response(422, Error(detail=_replace_surrogates("; ".join(messages))))

    for exception_type, status in _STATUS_BY_EXCEPTION.items():
        app.add_exception_handler(exception_type, partial(_handle_plain_error, status))

    @app.exception_handler(HTTPException)
    def handle_http_exception(_: Request, error: HTTPException) -> Response:
        response = create_error_response(
            error.status_code, Error(detail=_replace_surrogates(error.detail))
        )
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(SQLAlchemyError)
    def handle_database_error(_: Request, error: SQLAlchemyError) -> Response:
        return describe_database_error(error)

    @app.exception_handler(OSError)
    def handle_os_error(request: Request, error: OSError) -> Response:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise error
        return _handle_plain_error(507, request, Exception("the service's disk is full"))


def _handle_plain_error(status: int, _: Request | None, error: Exception) -> Response:
    response = create_error_response(
        status,
        Error(
            detail=_replace_surrogates(str(error)), kind="service" if status >= 500 else "request"
        ),
    )
    if status in (429, 503):
        response.headers["Retry-After"] = "5"
    return response
