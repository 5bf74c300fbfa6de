"""Entry point of the service process.

Its arguments are `HOST PORT IDLE_TIMEOUT_SECONDS FIRST_REQUEST`. The last is `job`, `build` or
`unknown`. For `build`, standard input holds the body of that request.

Each phase imports its modules only after the previous one has started its background work.
"""

import logging
import os
import socket
import sys
from contextlib import closing

from pythonjsonlogger.json import JsonFormatter

from api.startup import ClusterOptions, StartupError, prepare_process
from tilewright.errors import TilewrightError
from tilewright.local.data_directory import (
    get_data_directory,
    get_read_only_token,
    get_token,
    require_writable_data_directory,
)
from tilewright.local.file_cache import clear_cache


def main() -> None:
    host, port, idle_timeout_seconds, first_request = sys.argv[1:]
    cluster_options = prepare_process(get_data_directory(), first_request == "job")
    build_body = sys.stdin.buffer.read() if first_request == "build" else None
    try:
        _run_service(host, int(port), float(idle_timeout_seconds), cluster_options, build_body)
    except (StartupError, OSError, TilewrightError) as error:
        sys.exit(f"error: {error}")


def _run_service(
    host: str,
    port: int,
    idle_timeout_seconds: float,
    cluster_options: ClusterOptions,
    build_body: bytes | None,
) -> None:
    """Lock a slot, open the database, and serve until a signal or the idle timeout."""
    from api.service_setup import create_service, start_early_build
    from tilewright.local.service_process import acquire_slot

    directory, tokens = require_writable_data_directory(), (get_token(), get_read_only_token())
    os.chdir(directory)
    if not (directory / "tilewright.db").exists():
        clear_cache("answers")
    # The database holds users' source and the uploads their data.
    os.umask(0o077)
    _configure_json_logging()
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with (
        acquire_slot(directory) as registration,
        socket.create_server((host, port), family=family) as listener,
        closing(create_service(directory, registration.slot.number, cluster_options)) as service,
    ):
        if build_body:
            start_early_build(service, build_body)
        from api.staged_app import StagedApplication
        from tilewright.local.http_server import run_server

        app = StagedApplication(service, *tokens)
        run_server(app, listener, host, registration, idle_timeout_seconds)


def _configure_json_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter("%(levelname)s %(name)s %(message)s", timestamp=True))
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    # If the disk is full, do not print a traceback for each failed log write.
    logging.raiseExceptions = False
    for package in ("api", "tuner"):
        logging.getLogger(package).setLevel(logging.INFO)
