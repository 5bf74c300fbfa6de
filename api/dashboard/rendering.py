"""Renders a template as an HTML response."""

from urllib.parse import quote

from fastapi import Request
from fastapi.responses import HTMLResponse
from starlette.datastructures import URL

PAGE_SIZE = 50
_HEADERS = {
    # Plotly sets styles inline.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data: blob:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def render_page(
    request: Request, template_name: str, status: int = 200, **context: object
) -> HTMLResponse:
    """Render the template `template_name` with `context`, and add the security headers."""
    # Jinja and Pygments load with the first page, not with the service.
    from api.dashboard.template_environment import TEMPLATES

    base_context = {
        "PAGE_SIZE": PAGE_SIZE,
        "role": request.state.role,
        "status": status,
        "current_url": URL("/" + quote(request.scope["path"].lstrip("/"))).replace(
            query=request.url.query
        ),
    }
    text = TEMPLATES.get_template(f"{template_name}.html").render(base_context | context)
    return HTMLResponse(text.encode(errors="replace"), status, _HEADERS)
