"""The middleware and the error handlers that every route has."""

from collections.abc import Iterable
from importlib.metadata import version

from fastapi import APIRouter, Depends, FastAPI
from fastapi.security import HTTPBearer

from api.auth_middleware import AuthMiddleware
from api.errors import document_errors, register_error_handlers
from api.monitoring import MonitoringMiddleware
from api.sessions import Sessions
from api.unknown_input import reject_unknown_input
from tuner.service import Service


def create_base_app(service: Service, sessions: Sessions, routers: Iterable[APIRouter]) -> FastAPI:
    """Return an application that serves `routers` under `/v1`."""
    app = FastAPI(
        title="Tilewright",
        version=version("tilewright"),
        description="Submit a Python kernel, search its recipes, and fetch the fastest code.",
        generate_unique_id_function=lambda route: route.name,
        dependencies=[Depends(reject_unknown_input)],
        # FastAPI's own pages load scripts from a CDN. The dashboard serves /docs.
        docs_url=None,
        redoc_url=None,
    )
    app.state.service, app.state.sessions = service, sessions
    app.add_middleware(AuthMiddleware, sessions=sessions)
    app.add_middleware(MonitoringMiddleware)
    register_error_handlers(app)
    for router in routers:
        app.include_router(
            router,
            prefix="/v1",
            # `AuthMiddleware` checks the token. This only puts it in the OpenAPI description.
            dependencies=[Depends(HTTPBearer(auto_error=False))],
            responses=document_errors(401, 422, 503),
        )
    return app
