"""Prometheus metrics, and a structured log line for each request that writes or fails."""

import logging
import time
from contextlib import suppress

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, Gauge, Histogram, generate_latest
from sqlalchemy.exc import SQLAlchemyError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from api.dependencies import Tuner
from storage.models import JobState

_log = logging.getLogger(__name__)
_METHODS = ("GET", "HEAD", "POST", "DELETE")
_REQUEST_SECONDS = Histogram(
    "tilewright_request_seconds", "The time until a reply starts.", ["method", "route", "status"]
)
_JOBS = Gauge("tilewright_jobs", "The jobs in the database, by state.", ["state"])
_DATABASE_UP = Gauge("tilewright_database_up", "Whether the database answered this scrape.")

router = APIRouter(tags=["service"])


@router.get(
    "/metrics",
    name="metrics",
    response_class=Response,
    responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
)
def get_metrics(tuner: Tuner) -> Response:
    """For Prometheus. Needs no token, and holds nothing that users sent."""
    counts = None
    with suppress(SQLAlchemyError):
        counts = tuner.queries.count_jobs_by_state()
        for state in JobState:
            _JOBS.labels(state).set(counts.get(state, 0))
    _DATABASE_UP.set(counts is not None)
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)


class MonitoringMiddleware:
    """Records requests by route name only: the path, the query and the headers may hold a token."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time = time.perf_counter()

        async def record_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                method = scope["method"] if scope["method"] in _METHODS else "other"
                route, status = getattr(scope.get("route"), "name", "none"), message["status"]
                _REQUEST_SECONDS.labels(method, route, status).observe(
                    seconds := time.perf_counter() - start_time
                )
                level = (
                    logging.DEBUG if method in ("GET", "HEAD") and status < 400 else logging.INFO
                )
                fields = {
                    "method": method,
                    "route": route,
                    "status": status,
                    "seconds": round(seconds, 4),
                }
                _log.log(level, "a request was answered", extra=fields)
            await send(message)

        await self._app(scope, receive, record_and_send)
