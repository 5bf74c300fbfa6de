"""The HTTP server of the service process."""

import socket
import time
from collections.abc import Callable
from math import inf
from signal import SIGHUP, SIGINT, SIGTERM, signal

import uvicorn

from api.staged_app import StagedApplication
from api.startup import finish_startup
from tilewright.local import service_process

_TICKS_PER_IDLE_CHECK = _TICKS_PER_SECOND = 10
_LOOPBACK_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class _Server(uvicorn.Server):
    """A server that exits after `idle_timeout_seconds` with no request and no job."""

    def __init__(
        self,
        config: uvicorn.Config,
        registration: service_process.Registration,
        is_busy: Callable[[], bool],
        idle_timeout_seconds: float,
    ) -> None:
        super().__init__(config)
        self._registration, self._is_busy = registration, is_busy
        self._idle_timeout_seconds = idle_timeout_seconds
        self._request_count, self._last_active_time = 0, time.monotonic()

    async def on_tick(self, counter: int) -> bool:
        state = self.server_state
        if counter % _TICKS_PER_IDLE_CHECK == 0 and self._idle_timeout_seconds < inf:
            if state.tasks or state.total_requests != self._request_count or self._is_busy():
                self._request_count, self._last_active_time = state.total_requests, time.monotonic()
            idle_seconds = time.monotonic() - self._last_active_time
            self.should_exit |= idle_seconds > self._idle_timeout_seconds
        if self.should_exit:
            self._registration.remove_address()
        elif counter % _TICKS_PER_SECOND == 0:
            self._registration.refresh_record()
        return await super().on_tick(counter)


def run_server(
    app: StagedApplication,
    listener: socket.socket,
    host: str,
    registration: service_process.Registration,
    idle_timeout_seconds: float,
) -> None:
    """Publish the address of `listener`, and serve until a signal or the idle timeout."""
    # Asyncio sets TCP_NODELAY only on sockets that it creates.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=1,
    )
    server = _Server(config, registration, app.service.is_busy, idle_timeout_seconds)
    # Uvicorn raises a signal again after it has stopped, which would skip the clean-up.
    for signal_number in (SIGHUP, SIGINT, SIGTERM):
        signal(signal_number, server.handle_exit)
    connect_host = _LOOPBACK_BY_WILDCARD.get(host, host)
    url_host = f"[{connect_host}]" if ":" in connect_host else connect_host
    url = f"http://{url_host}:{listener.getsockname()[1]}"
    registration.publish_address(url)
    print(f"Tilewright is serving at {url}, with its API at {url}/docs", flush=True)
    if idle_timeout_seconds == inf:
        link = app.sessions.create_link("full")
        print(f"For the next 15 minutes this signs in to the dashboard: {url}{link}", flush=True)
    finish_startup()
    server.run([listener])
