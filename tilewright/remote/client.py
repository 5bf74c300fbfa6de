"""Client for the HTTP API, with one method for each endpoint."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from hashlib import file_digest
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote
from zipfile import ZipFile

import httpx

from tilewright.errors import (
    KernelError,
    RecipeError,
    RequestError,
    TilewrightError,
    create_unconditional_error,
)
from tilewright.json_types import MAX_PAGE_SIZE, Json
from tilewright.local import service_process
from tilewright.local.temporary_files import create_anonymous_file
from tilewright.remote.authentication import BearerAuth

if TYPE_CHECKING:
    import optuna

_ERROR_TYPE_BY_KIND = {"kernel": KernelError, "recipe": RecipeError}
_CHUNK_BYTES = 1 << 20
_TIMEOUT = httpx.Timeout(600, connect=10)


class Client:
    """Connects to `url`, to `TILEWRIGHT_URL`, or else to the local service, starting it if needed.

    Any service but the local one requires `token` or `TILEWRIGHT_TOKEN`. Request and response
    bodies are the JSON that docs/http.md describes.
    """

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self.url, service = url or os.environ.get("TILEWRIGHT_URL", ""), None
        if not self.url:
            self.url = (service := service_process.ensure_service()).url
        with self._translate_http_errors():
            address = httpx.URL(self.url)
        self._http = httpx.Client(
            base_url=address,
            auth=(auth := BearerAuth(address, token, service)),
            timeout=_TIMEOUT,
            trust_env=auth.allows_proxy,
            # Loading certificates takes longer than a local request.
            verify=address.scheme == "https",
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def submit(self, body: Mapping[str, Any], idempotency_key: str | None = None) -> Json:
        headers = {"Idempotency-Key": idempotency_key} if idempotency_key else {}
        return self._send_request("POST", "/v1/jobs", json=body, headers=headers)

    def job(self, job_id: str) -> Json:
        return self._send_request("GET", _format_job_path(job_id))

    def jobs(self, limit: int = 100, offset: int = 0, **filters: str) -> Json:
        """Return one page of jobs. The valid `filters` are `search`, `state` and `target`."""
        return self._send_request(
            "GET", "/v1/jobs", params={"limit": limit, "offset": offset, **filters}
        )

    def trials(self, job_id: str, limit: int = 100, offset: int = 0) -> Json:
        return self._send_request(
            "GET", f"{_format_job_path(job_id)}/trials", params={"limit": limit, "offset": offset}
        )

    def all_trials(self, job_id: str) -> list[Json]:
        trials: list[Json] = []
        while items := self.trials(job_id, MAX_PAGE_SIZE, len(trials))["items"]:
            trials += items
        return trials

    def study(self, job_id: str) -> optuna.Study:
        """Return the job's trials as an Optuna study. Trial values are times in milliseconds."""
        from tilewright.remote.optuna_study import create_study

        return create_study(self.job(job_id), self.all_trials(job_id))

    def events(self, job_id: str) -> Iterator[tuple[str, Json]]:
        """Yield the name and data of each event, from the job's start to its end."""
        with (
            self._translate_http_errors(),
            self._http.stream("GET", f"{_format_job_path(job_id)}/events") as response,
        ):
            _raise_for_status(response)
            name = ""
            for line in response.iter_lines():
                field, _, value = line.partition(": ")
                if field == "event":
                    name = value
                elif field == "data" and name == "error":
                    raise TilewrightError(json.loads(value)["detail"])
                elif field == "data":
                    yield name, json.loads(value)

    def cancel(self, job_id: str) -> Json:
        return self._send_request("POST", f"{_format_job_path(job_id)}/cancel")

    def delete(self, job_id: str) -> Json:
        return self._send_request("DELETE", _format_job_path(job_id))

    def best(self, body: Mapping[str, Any]) -> Json:
        return self._send_request("POST", "/v1/best", json=body)

    def build(self, body: Mapping[str, Any]) -> Json:
        return self._send_request("POST", "/v1/build", json=body)

    def emit(self, body: Mapping[str, Any]) -> Json:
        return self._send_request("POST", "/v1/emit", json=body)

    def emit_ir(self, body: Mapping[str, Any]) -> Json:
        return self._send_request("POST", "/v1/ir", json=body)

    def space(self, body: Mapping[str, Any]) -> Json:
        return self._send_request("POST", "/v1/spaces", json=body)

    def function(self, kernel: Mapping[str, Any]) -> Json:
        return self._send_request("POST", "/v1/functions", json=kernel)

    def upload(self, path: Path) -> str:
        """Upload an `.npz` or `.onnx` file unless the service has it, and return its SHA-256."""
        with Path(path).open("rb") as file:
            if self.has_upload(digest := file_digest(file, "sha256").hexdigest()):
                return digest
            file.seek(0)
            headers = {"Content-Length": str(os.fstat(file.fileno()).st_size)}
            chunks = iter(lambda: file.read(_CHUNK_BYTES), b"")
            return str(
                self._send_request("POST", "/v1/uploads", content=chunks, headers=headers)["hash"]
            )

    def delete_upload(self, name: str) -> Json:
        """Remove an upload that no job uses."""
        return self._send_request("DELETE", _format_upload_path(name))

    def has_upload(self, name: str) -> bool:
        with self._translate_http_errors():
            return self._http.head(_format_upload_path(name)).is_success

    def download(self, name: str, path: Path) -> None:
        """Write the upload `name`, such as a model's weights, to `path`."""
        self._download_to_file(_format_upload_path(name), path)

    def export(self, job_id: str, folder: Path) -> list[Path]:
        """Write a job's best recipe as standalone code, and return the paths of the files.

        `folder` must be a new or empty directory.
        """
        if (folder := Path(folder)).exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise RequestError(f"cannot export to {folder}: it is not an empty directory")
        with create_anonymous_file() as path:
            self._download_to_file(f"{_format_job_path(job_id)}/export", path)
            with ZipFile(path) as archive:
                return [Path(archive.extract(name, folder)) for name in archive.namelist()]

    def workers(self) -> Json:
        return self._send_request("GET", "/v1/workers")

    def link(self) -> str:
        """Return a URL that signs in to the dashboard and is valid for 15 minutes."""
        return self.url.rstrip("/") + str(self._send_request("POST", "/v1/links")["path"])

    def health(self) -> Json:
        return self._send_request("GET", "/healthz")

    def _download_to_file(self, route: str, path: Path) -> None:
        with self._translate_http_errors(), self._http.stream("GET", route) as response:
            _raise_for_status(response)
            with Path(path).open("wb") as file:
                file.writelines(response.iter_bytes())

    def _send_request(self, method: str, path: str, **options: Any) -> Json:
        try:
            if "json" in options:
                options = {
                    "content": json.dumps(
                        options["json"], allow_nan=False, default=_convert_to_json
                    ),
                    "headers": {"Content-Type": "application/json", **options.get("headers", {})},
                }
            request = self._http.build_request(method, path, **options)
        except (TypeError, ValueError) as error:
            raise RequestError(f"the request cannot be serialized as JSON: {error}") from error
        with self._translate_http_errors():
            response = self._http.send(request)
        _raise_for_status(response)
        try:
            response_body: Json = response.json()
        except ValueError as error:
            raise TilewrightError(
                f"{self.url} did not respond with JSON: is it a Tilewright service?"
            ) from error
        return response_body

    @contextmanager
    def _translate_http_errors(self) -> Iterator[None]:
        try:
            yield
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise TilewrightError(f"cannot reach the service at {self.url}: {error}") from error


def _convert_to_json(value: Any) -> Any:
    if getattr(getattr(value, "dtype", None), "kind", "O") in "biuf":
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it contains a value of type {type(value).__name__}")


def _format_job_path(job_id: str) -> str:
    if not job_id.isalnum():
        raise RequestError(f"there is no job `{job_id}`")
    return f"/v1/jobs/{quote(job_id)}"


def _format_upload_path(name: str) -> str:
    return f"/v1/uploads/{quote(name, safe='')}"


def _raise_for_status(response: httpx.Response) -> None:
    if response.is_success:
        return
    response.read()
    is_json = response.headers.get("content-type") == "application/json"
    error = response.json() if is_json else {}
    message = (
        error.get("detail")
        or f"the service responded with {response.status_code} {response.reason_phrase}"
    )
    if exception_name := error.get("exception"):
        raise create_unconditional_error(exception_name, message, error.get("line"))
    if response.status_code in (400, 404, 409, 413, 422):
        raise _ERROR_TYPE_BY_KIND.get(error.get("kind", ""), RequestError)(
            message, error.get("line")
        )
    raise TilewrightError(message)
