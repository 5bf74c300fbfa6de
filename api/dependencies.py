"""The FastAPI dependencies and decorators that routes share."""

from collections.abc import Awaitable, Callable
from functools import partial, wraps
from typing import Annotated

from anyio import CapacityLimiter, to_thread
from fastapi import Depends, Request

from tuner.service import Service

_SLOW_ROUTE_LIMITER = CapacityLimiter(64)


async def _get_service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Tuner = Annotated[Service, Depends(_get_service)]


def use_slow_route_pool[**P, R](route: Callable[P, R]) -> Callable[P, Awaitable[R]]:
    """Run a route that may wait for an analysis or a build in a separate thread pool.

    FastAPI's default pool then stays free for the other routes.
    """

    @wraps(route)
    async def run_in_pool(*args: P.args, **kwargs: P.kwargs) -> R:
        return await to_thread.run_sync(
            partial(route, *args, **kwargs), limiter=_SLOW_ROUTE_LIMITER
        )

    return run_in_pool
