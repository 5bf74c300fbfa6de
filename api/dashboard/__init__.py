"""The dashboard at `/`: server-rendered pages, with scripts that refresh them and draw charts."""

import json
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles

from api.dashboard import job_pages, list_pages
from api.dashboard.rendering import render_page
from api.sessions import Sessions

_public_router = APIRouter(include_in_schema=False)


def install_dashboard(app: FastAPI) -> None:
    """Add the dashboard to `app`.

    Call this after registering the exception handlers, since it wraps them to render error pages.
    """
    for module in (job_pages, list_pages):
        app.include_router(
            module.router, dependencies=[Depends(_require_login)], include_in_schema=False
        )
    app.include_router(_public_router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    app.mount("/plotly", _serve_package_directory("plotly", "package_data"))
    app.mount("/swagger", _serve_package_directory("fastapi_offline", "static"))
    for error_type, handler in list(app.exception_handlers.items()):
        app.add_exception_handler(error_type, partial(_render_error, handler))


def _serve_package_directory(package: str, directory: str) -> StaticFiles:
    spec = find_spec(package)
    assert spec and spec.origin, f"the dependency {package} is not installed"
    return StaticFiles(directory=Path(spec.origin).with_name(directory))


async def _require_login(request: Request) -> None:
    if not request.state.role:
        raise HTTPException(401, "")


@_public_router.get("/docs")
def show_api_docs(request: Request) -> Response:
    return render_page(request, "docs")


@_public_router.get("/login")
def sign_in(request: Request, ticket: str = "") -> Response:
    sessions: Sessions = request.app.state.sessions
    if not (grant := sessions.authenticate_ticket(ticket)):
        raise HTTPException(401, "This link has expired, or is another service's." * bool(ticket))
    sessions.begin_session(request, response := RedirectResponse("/", 303), grant)
    return response


@_public_router.post("/logout")
def sign_out(request: Request) -> Response:
    response = RedirectResponse("/", 303)
    if request.state.role:
        request.app.state.sessions.end_session(request, response)
    return response


def _render_error(handler: Callable[..., Any], request: Request, error: Exception) -> Response:
    """Return the response of `handler`, as an HTML page if a browser requested a non-API path."""
    response: Response = handler(request, error)
    if "/v1/" in request.scope["path"] or "text/html" not in request.headers.get("accept", ""):
        return response
    template_name = "login" if response.status_code == 401 else "error"
    return render_page(
        request,
        template_name,
        response.status_code,
        detail=json.loads(bytes(response.body))["detail"],
    )
