"""The application that the service process runs, which loads most routes on first use."""

from functools import cached_property

from fastapi import FastAPI
from starlette.types import Receive, Scope, Send

from api import kernel_routes
from api.base_app import create_base_app
from api.sessions import Sessions
from tuner.service import Service


class StagedApplication:
    """An ASGI application that serves builds, and creates the complete one for any other request.

    The other routes and the dashboard would delay the first call of a kernel.
    """

    def __init__(self, service: Service, token: str, read_token: str) -> None:
        self.service, self.sessions = service, Sessions(token, read_token, service.logins)
        self._kernel_app = create_base_app(service, self.sessions, [kernel_routes.router])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._kernel_app if scope["path"] == "/v1/build" else self._complete_app
        await app(scope, receive, send)

    @cached_property
    def _complete_app(self) -> FastAPI:
        from api.app import create_app

        return create_app(self.service, self.sessions)
