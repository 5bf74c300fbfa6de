"""Where the data directory's token is sent, and that errors do not disclose an invalid token."""

import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import httpx
import pytest

from tilewright import Client, TilewrightError
from tilewright.local import data_directory, service_process

SECRET = "s3cret-t0ken"


@pytest.fixture
def sent_headers(monkeypatch):
    """Return the Authorization headers that reach a mock transport, which responds with 401."""
    headers = []

    def handle_request(_, request):
        headers.append(request.headers.get("authorization"))
        return httpx.Response(401, json={"detail": "wrong token"})

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", handle_request)
    return headers


@pytest.mark.parametrize("host", ["tuner.invalid", "127.0.0.1.invalid", "127.0.0.2"])
def test_other_host_receives_only_explicit_token(host, sent_headers, monkeypatch):
    url = service_process.get_url().replace("127.0.0.1", host)
    monkeypatch.setenv("TILEWRIGHT_URL", url)
    for arguments in ([], [url]):
        with Client(*arguments) as client, pytest.raises(TilewrightError, match="TILEWRIGHT_TOKEN"):
            client.jobs()
    with Client(url, "argument") as client, pytest.raises(TilewrightError, match="wrong token"):
        client.jobs()
    monkeypatch.setenv("TILEWRIGHT_TOKEN", "variable")
    with Client() as client, pytest.raises(TilewrightError, match="wrong token"):
        client.jobs()
    assert sent_headers == [None, None, "Bearer argument", "Bearer variable"]


def test_other_loopback_server_does_not_receive_token():
    headers = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            headers.append(self.headers["Authorization"])
            self.send_error(401)

    service_process.get_url()
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.handle_request).start()
        with (
            Client(f"http://127.0.0.1:{server.server_port}") as client,
            pytest.raises(TilewrightError, match="only to the local service"),
        ):
            client.jobs()
    assert headers == [None]


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_local_service_url_needs_no_explicit_token(host):
    with Client(service_process.get_url().replace("127.0.0.1", host)) as client:
        assert "total" in client.jobs()


def test_token_mismatch_error_names_token_file(sent_headers, shared_data_directory):
    with (
        Client() as client,
        pytest.raises(TilewrightError, match=str(shared_data_directory / "token")),
    ):
        client.jobs()
    assert sent_headers == [f"Bearer {data_directory.get_token()}"]


@pytest.mark.parametrize("content", [f"{SECRET}\r\n", f"\ufeff{SECRET}", f"\n {SECRET}\t\n\n"])
def test_token_file_may_have_bom_and_whitespace(isolated_data_directory, content):
    data_directory.get_token_path().write_text(content, "utf-8")
    assert data_directory.get_token() == SECRET


@pytest.mark.parametrize(
    "content",
    [
        b"",
        bytes(43),
        SECRET.encode("utf-16"),
        SECRET.encode("utf-16-le"),
        SECRET.encode() + b"\xff",
        SECRET.encode() + b"\nsecond line",
    ],
)
def test_corrupt_token_error_names_file_and_omits_content(isolated_data_directory, content):
    data_directory.get_token_path().write_bytes(content)
    with pytest.raises(TilewrightError, match=str(isolated_data_directory / "token")) as error:
        data_directory.get_token()
    assert SECRET not in "".join(traceback.format_exception(error.value))


@pytest.mark.parametrize("suffix", ["\nsecond line", "\x7f", "\udcff"])
def test_invalid_token_error_omits_token(suffix, monkeypatch):
    url = service_process.get_url()
    with pytest.raises(TilewrightError, match="`token` must be") as argument_error:
        Client(url, SECRET + suffix)
    monkeypatch.setenv("TILEWRIGHT_TOKEN", SECRET + suffix)
    with pytest.raises(TilewrightError, match="TILEWRIGHT_TOKEN must be") as variable_error:
        Client(url)
    assert SECRET not in f"{argument_error.value} {variable_error.value}"
