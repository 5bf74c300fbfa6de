"""Authenticates a request and checks its size before its body is read."""

from sqlalchemy.exc import SQLAlchemyError
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from api.errors import create_error_response, describe_database_error
from api.schemas import Error
from api.sessions import Sessions, is_same_origin

MAX_JSON_BYTES = 4 << 20
MAX_UPLOAD_BYTES = 16 << 30
# These routes use POST but store nothing, so a read-only token may call them.
_READ_ONLY_POST_ROUTES = ("best", "build", "emit", "functions", "ir", "links", "spaces")
# These respond while the database is down, also to a browser that sends a cookie.
_MONITORING_PATHS = ("/healthz", "/metrics")


class AuthMiddleware:
    """Protects `/v1`, and stores the sender's `role` and `login` in each request's state."""

    def __init__(self, app: ASGIApp, sessions: Sessions) -> None:
        self._app, self._sessions = app, sessions

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = (
            await self._authorize_request(HTTPConnection(scope))
            if scope["type"] == "http"
            else self._app
        )
        await app(scope, receive, send)

    async def _authorize_request(self, request: HTTPConnection) -> ASGIApp:
        """Return the application that handles `request`, or an error response."""
        token_role = self._sessions.authenticate_token(request)
        is_safe_method = request.scope["method"] in ("GET", "HEAD")
        try:
            login = None if token_role else await self._sessions.find_login(request)
        except SQLAlchemyError as error:
            if request.scope["path"] not in _MONITORING_PATHS:
                return describe_database_error(error)
            login = None
        request.state.login = login
        role = request.state.role = login.role if login else token_role
        if role and not (token_role or is_safe_method or is_same_origin(request)):
            return create_error_response(403, Error(detail="this request comes from another site"))
        _, api_prefix, route = request.scope["path"].partition("/v1/")
        if not api_prefix:
            return self._app
        if not role:
            detail = "the bearer token is missing or wrong: `tilewright token` prints it"
            response = create_error_response(401, Error(detail=detail))
            response.headers["WWW-Authenticate"] = "Bearer"
            return response
        if not (role == "full" or is_safe_method or route in _READ_ONLY_POST_ROUTES):
            return create_error_response(403, Error(detail="this token is read-only"))
        limit = MAX_UPLOAD_BYTES if route == "uploads" else MAX_JSON_BYTES
        if int(request.headers.get("content-length", 0)) > limit:
            return create_error_response(
                413, Error(detail=f"the body is larger than the limit of {limit >> 20} MiB")
            )
        return RequestBodyLimitMiddleware(self._app, limit)
