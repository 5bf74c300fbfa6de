"""Authentication by a bearer token, or by a cookie that a signed link has set."""

from dataclasses import dataclass, field
from hmac import compare_digest
from typing import Literal, NamedTuple

from itsdangerous import BadData, URLSafeTimedSerializer
from starlette.concurrency import run_in_threadpool
from starlette.requests import HTTPConnection
from starlette.responses import Response

from storage.logins import LoginStore

type Role = Literal["full", "read_only"]

# A link is printed, and may end up in a log. So it holds no token, and soon expires.
LINK_SECONDS = 15 * 60
_COOKIE_SECONDS = 30 * 24 * 3600


class Grant(NamedTuple):
    """The signed content of a cookie or a link. A link from a bearer token has no `login_id`."""

    role: Role
    login_id: str | None = None


@dataclass(frozen=True)
class Sessions:
    """Verifies tokens, cookies and links. Changing either token invalidates all sessions."""

    token: str = field(repr=False)
    read_token: str = field(repr=False)
    logins: LoginStore

    def authenticate_token(self, request: HTTPConnection) -> Role | None:
        """Return the role of the request's bearer token, or None if it is missing or wrong."""
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        tokens = self.token, self.read_token
        is_full, may_read = (
            compare_digest(credentials.encode("latin-1"), token.encode()) for token in tokens
        )
        if scheme.lower() != "bearer" or not (is_full or may_read):
            return None
        return "full" if is_full else "read_only"

    async def find_login(self, request: HTTPConnection) -> Grant | None:
        """Return the grant of the request's cookie, unless its login has ended."""
        grant = self._verify_grant(
            "cookie", request.cookies.get(_get_cookie_name(request), ""), _COOKIE_SECONDS
        )
        if grant and grant.login_id:
            return grant if await run_in_threadpool(self.logins.is_active, grant.login_id) else None
        return None

    def authenticate_ticket(self, ticket: str) -> Grant | None:
        """Return the grant of a link's `ticket`, unless it is invalid or its login has ended."""
        grant = self._verify_grant("link", ticket, LINK_SECONDS)
        if grant and grant.login_id and not self.logins.is_active(grant.login_id):
            return None
        return grant

    def create_link(self, role: Role, login: Grant | None = None) -> str:
        """Return the path of a sign-in link.

        A link that a `login` requests ends with that login, or a copied cookie could outlive it.
        """
        return f"/login?ticket={self._create_signer('link').dumps(login or Grant(role))}"

    def begin_session(self, request: HTTPConnection, response: Response, grant: Grant) -> None:
        """Set the cookie for `grant`, and end the login whose cookie it replaces."""
        if request.state.login != grant:
            self._delete_login(request)
        login = Grant(grant.role, grant.login_id or self.logins.create_login(_COOKIE_SECONDS))
        _set_cookie(request, response, self._create_signer("cookie").dumps(login), _COOKIE_SECONDS)

    def end_session(self, request: HTTPConnection, response: Response) -> None:
        self._delete_login(request)
        _set_cookie(request, response, "", 0)

    def _delete_login(self, request: HTTPConnection) -> None:
        if login := request.state.login:
            self.logins.delete_login(login.login_id)

    def _create_signer(self, purpose: str) -> URLSafeTimedSerializer:
        return URLSafeTimedSerializer(f"{self.token} {self.read_token}", salt=f"{purpose} grant")

    def _verify_grant(self, purpose: str, signed: str, max_age_seconds: int) -> Grant | None:
        try:
            return Grant(*self._create_signer(purpose).loads(signed, max_age_seconds))
        except BadData:
            return None


def _set_cookie(request: HTTPConnection, response: Response, value: str, max_age: int) -> None:
    # Uvicorn reads this header only from loopback, and a proxy reaches a container from elsewhere.
    # A forged one affects only its sender. Of a list, the first item is the browser's protocol.
    protocol = request.headers.get("x-forwarded-proto", request.url.scheme).partition(",")[0]
    is_secure = protocol.strip().lower() == "https"
    response.set_cookie(
        _get_cookie_name(request), value, max_age, secure=is_secure, httponly=True, samesite="lax"
    )


def is_same_origin(request: HTTPConnection) -> bool:
    """Return whether the request is same-origin. SameSite would admit another port of this host."""
    if fetch_site := request.headers.get("sec-fetch-site"):
        return fetch_site == "same-origin"
    return request.headers.get("origin", "").partition("://")[2] == request.headers.get("host")


def _get_cookie_name(request: HTTPConnection) -> str:
    """Return a name that includes the port, since browsers share cookies among a host's ports."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"tilewright{port if port.isascii() and port.isdigit() else ''}"
