"""Direct HTTP access to the local service."""

import httpx

from tilewright.local import data_directory, service_process


def create_http_client():
    """Return an HTTP client for the local service, authenticated with the full-access token."""
    headers = {"Authorization": f"Bearer {data_directory.get_token()}"}
    return httpx.Client(
        base_url=service_process.get_url(), headers=headers, timeout=60, trust_env=False
    )
