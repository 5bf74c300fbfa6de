"""Rejects the query parameters and bodies that FastAPI would ignore."""

from contextlib import suppress

from fastapi import HTTPException, Request
from fastapi.dependencies.utils import get_flat_params
from fastapi.params import Query
from fastapi.routing import APIRoute


async def reject_unknown_input(request: Request) -> None:
    """A dependency of every route. A route's body model rejects its own unknown fields."""
    route: APIRoute = request.scope["route"]
    if request.query_params:
        _check_query(request, route)
    has_body = route.body_field or "requestBody" in (route.openapi_extra or {})
    # A route that needs no token has no limit on its body, so that is never read.
    if not has_body and request.state.role and "/v1/" in request.scope["path"]:
        await _check_empty_body(request)


def _check_query(request: Request, route: APIRoute) -> None:
    fields = get_flat_params(route.dependant)
    names = [field.alias for field in fields if isinstance(field.field_info, Query)]
    if unknown := [f"`{name}`" for name in request.query_params if name not in names]:
        raise HTTPException(
            422,
            f"unknown query parameters: {', '.join(unknown)}; "
            f"valid parameters: {', '.join(names) or 'none'}",
        )
    for name in request.query_params:
        if len(request.query_params.getlist(name)) > 1:
            raise HTTPException(422, f"the query parameter `{name}` is given more than once")


async def _check_empty_body(request: Request) -> None:
    with suppress(RecursionError, ValueError):
        if isinstance(body := await request.json(), dict) and body:
            names = ", ".join(f"`{name}`" for name in body)
            raise HTTPException(422, f"unknown body fields: {names}; this route takes no body")
