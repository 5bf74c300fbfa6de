"""Selects the bearer token that a client sends, and restricts where it is sent."""

from collections.abc import Generator

import httpx

from tilewright.errors import TilewrightError
from tilewright.local import data_directory, service_process

_LOOPBACK_HOSTS = ("127.0.0.1", "::1", "localhost", "0.0.0.0")


class BearerAuth(httpx.Auth):
    """Sends the `token` argument or TILEWRIGHT_TOKEN, or else the data directory's token.

    The data directory's token is sent only to the process that serves that directory on this host.
    A loopback address is not sufficient, since it may be a tunnel or another user's server. If the
    client has no explicit URL, `service` is that process, and no request is sent after it has
    exited and released its port.
    """

    def __init__(
        self, url: httpx.URL, token: str | None, service: service_process.RunningService | None
    ) -> None:
        self._url, self._service, self._requires_service = url, service, service is not None
        self._token = data_directory.validate_token(token or "", "`token`")
        self._token = self._token or data_directory.read_token_variable("TILEWRIGHT_TOKEN")
        self._local_token = data_directory.get_token() if service else ""

    @property
    def allows_proxy(self) -> bool:
        """False for a loopback address or the local service, whose traffic no proxy may see."""
        return self._url.host not in _LOOPBACK_HOSTS and not self._is_local_service()

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response]:
        if self._requires_service and not self._is_local_service():
            raise TilewrightError(f"cannot reach the service at {self._url}: it has stopped")
        token = self._token or (self._local_token if self._is_local_service() else "")
        if token:
            header = b"Authorization", b"Bearer " + token.encode()
            request.headers = httpx.Headers([*request.headers.raw, header])
        response = yield request
        if response.status_code == httpx.codes.UNAUTHORIZED and not self._token:
            raise TilewrightError(self._describe_rejection(has_sent_token=bool(token)))

    def _describe_rejection(self, has_sent_token: bool) -> str:
        if has_sent_token:
            return (
                f"the service was started with a different "
                f"token than {data_directory.get_token_path()}: "
                "set TILEWRIGHT_TOKEN to the service's token, or run `tilewright stop`"
            )
        return (
            f"the service at {self._url} needs its token in TILEWRIGHT_TOKEN or `token`: "
            f"{data_directory.get_token_path()} is sent only to the local service"
        )

    def _is_local_service(self) -> bool:
        if self._service and self._service.process.is_running():
            return True
        service = service_process.find_service()
        self._service = service if service and self._is_address_of(service) else None
        self._local_token = data_directory.get_token() if self._service else ""
        return self._service is not None

    def _is_address_of(self, service: service_process.RunningService) -> bool:
        address = httpx.URL(service.url)
        aliases = ("localhost", "0.0.0.0") if address.host in _LOOPBACK_HOSTS else ()
        return self._url.port == address.port and self._url.host in (address.host, *aliases)
