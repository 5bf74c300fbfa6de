"""Options and helpers that the CLI commands share."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

import tilewright
from tilewright.errors import RequestError, TilewrightError
from tilewright.formatting import describe_job
from tilewright.json_types import Json

if TYPE_CHECKING:
    from tilewright.remote.client import Client

AsJson = Annotated[bool, typer.Option("--json", help="Print the HTTP response as JSON.")]


def format_examples(*lines: str) -> str:
    """Return a help epilog that lists `lines` as example commands."""
    return "\n".join(["\b", "Examples:", *(f"  tilewright {line}" for line in lines)])


@contextmanager
def report_errors() -> Iterator[None]:
    """Print an error without a traceback, and exit with 2 for invalid input or else with 1."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (OSError, TilewrightError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise typer.Exit(2 if isinstance(error, RequestError) else 1) from error


@contextmanager
def open_client() -> Iterator[Client]:
    with report_errors(), tilewright.Client() as client:
        yield client


def print_json(response: Json) -> None:
    print(json.dumps(response, indent=2))


def print_job(client: Client, job: Json, as_json: bool) -> None:
    if as_json:
        print_json(job)
    else:
        print(describe_job(job, client.all_trials(job["id"])))
