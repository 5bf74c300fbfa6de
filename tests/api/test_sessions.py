"""Tests of login links and session cookies."""

import time

import httpx
import pytest

from api.sessions import LINK_SECONDS, Sessions
from tests.helpers.compilation import create_matmul_request
from tilewright import Client
from tilewright.local import data_directory


def sign_in(http, token):
    del http.headers["Authorization"]
    with Client(token=token) as client:
        link = client.link()
    assert token not in link
    return http.get(link)


def test_login_link_sets_http_only_same_origin_cookie(http):
    cookie = sign_in(http, data_directory.get_token()).headers["Set-Cookie"]
    assert (
        "HttpOnly" in cookie,
        "SameSite=lax" in cookie,
        data_directory.get_token() in cookie,
    ) == (
        True,
        True,
        False,
    )
    assert http.get("/").status_code == http.get("/v1/jobs").status_code == 200
    origin = str(http.base_url).rstrip("/")
    for headers, status in [
        ({}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": origin, "Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": origin}, 404),
        ({"Sec-Fetch-Site": "same-origin"}, 404),
    ]:
        assert http.post("/v1/jobs/none/cancel", headers=headers).status_code == status, headers


def test_read_only_token_creates_read_only_session(http):
    sign_in(http, data_directory.get_read_only_token())
    assert "read-only" in http.get("/").text
    http.headers["Sec-Fetch-Site"] = "same-origin"
    http.get(http.post("/v1/links").json()["path"])
    assert http.post("/v1/jobs", json=create_matmul_request()).status_code == 403


@pytest.mark.parametrize(
    "path",
    [
        "/",
        "/new",
        "/recipes",
        "/recipes/a",
        "/workers",
        "/jobs/a",
        "/jobs/a/recipe.json",
        "/jobs/a/timeline",
        "/login?ticket=a.b.c",
    ],
)
def test_pages_require_authentication(http, path):
    response = http.get(path, headers={"Authorization": "", "Accept": "text/html"})
    assert (response.status_code, "Sign in" in response.text) == (401, True)


def test_login_link_expires_and_is_bound_to_token(monkeypatch):
    ticket = (sessions := Sessions("a", "b", logins=None)).create_link("full").partition("=")[2]
    assert sessions.authenticate_ticket(ticket).role == "full"
    assert Sessions("c", "b", logins=None).authenticate_ticket(ticket) is None
    monkeypatch.setattr(time, "time", lambda now=time.time(): now + LINK_SECONDS + 2)  # noqa: B008
    assert sessions.authenticate_ticket(ticket) is None


@pytest.mark.parametrize("path", ["/nowhere", "/%2F%5B", "/jobs/%00"])
def test_unknown_path_returns_not_found_page(http, path):
    response = http.get(path, headers={"Accept": "text/html"})
    assert (response.status_code, "Not found" in response.text) == (404, True)


def get_status_with_cookie(url, cookies):
    """Return the status of a request with `cookies`. The Host header fixes the cookie's name."""
    (cookie,) = cookies.values()
    headers = {"Host": "tuner", "Cookie": f"tilewright={cookie}"}
    return httpx.get(f"{url}/v1/jobs", headers=headers, trust_env=False).status_code


def test_logout_revokes_only_its_session_and_derived_links(http, client):
    other_cookies = httpx.get(client.link(), trust_env=False).cookies
    cookies = sign_in(http, data_directory.get_token()).cookies
    http.headers["Sec-Fetch-Site"] = "same-origin"
    link = client.url + http.post("/v1/links").json()["path"]
    derived_cookies = httpx.get(link, trust_env=False).cookies
    assert get_status_with_cookie(client.url, cookies) == 200
    assert get_status_with_cookie(client.url, derived_cookies) == 200
    http.post("/logout")
    assert not http.cookies
    assert get_status_with_cookie(client.url, cookies) == 401
    assert get_status_with_cookie(client.url, derived_cookies) == 401
    assert httpx.get(link, trust_env=False).status_code == 401
    assert get_status_with_cookie(client.url, other_cookies) == 200


def test_new_login_revokes_previous_session(http, client):
    previous_cookies = sign_in(http, data_directory.get_token()).cookies
    cookies = http.get(client.link()).cookies
    assert get_status_with_cookie(client.url, previous_cookies) == 401
    assert get_status_with_cookie(client.url, cookies) == 200


@pytest.mark.slow
def test_services_with_shared_database_share_sessions_across_restarts(deployment, postgres):
    environment = {"TILEWRIGHT_DATABASE_URL": postgres.create_database()}
    services = [deployment.start_service(**environment) for _ in range(2)]
    first, second = (service.create_client() for service in services)
    revoked_cookies, valid_cookies = (
        httpx.get(first.link(), trust_env=False).cookies for _ in range(2)
    )
    assert get_status_with_cookie(second.url, revoked_cookies) == 200
    headers = {"Sec-Fetch-Site": "same-origin"}
    httpx.post(f"{first.url}/logout", cookies=revoked_cookies, headers=headers, trust_env=False)
    assert get_status_with_cookie(second.url, revoked_cookies) == 401
    services[0].close()
    restarted = deployment.start_service(services[0].data_directory, **environment).create_client()
    assert get_status_with_cookie(restarted.url, revoked_cookies) == 401
    assert get_status_with_cookie(restarted.url, valid_cookies) == 200
    postgres.crash()
    try:
        assert get_status_with_cookie(restarted.url, valid_cookies) == 503
    finally:
        postgres.start()


@pytest.mark.parametrize(
    ("protocol", "is_secure"), [("https", True), ("https, http", True), ("http", False)]
)
def test_cookie_is_secure_behind_https_proxy_at_any_address(client, protocol, is_secure):
    # Uvicorn itself trusts only 127.0.0.1, and Compose's proxy arrives from Docker's gateway.
    with httpx.Client(transport=httpx.HTTPTransport(local_address="127.0.0.2")) as proxy:
        response = proxy.get(client.link(), headers={"X-Forwarded-Proto": protocol})
    assert ("; Secure" in response.headers["Set-Cookie"]) == is_secure


def test_api_docs_use_dashboard_content_security_policy(http):
    policy = "Content-Security-Policy"
    assert http.get("/docs").headers[policy] == http.get("/").headers[policy]
    assert http.get("/redoc").status_code == 404
