"""Finds, starts and stops the local service: this host's service for the data directory.

A service record may come from another host or an earlier boot. Therefore no token is sent to its
port, and no signal to its process, unless that process has the slot's lock file open and listens on
that port.
"""

import json
import logging
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from math import inf
from pathlib import Path
from tempfile import TemporaryFile
from threading import Thread
from urllib.parse import urlsplit

import psutil
from filelock import FileLock, Timeout

from tilewright.errors import TilewrightError
from tilewright.json_types import Json
from tilewright.local.data_directory import (
    get_data_directory,
    is_data_directory_writable,
    replace_file,
    require_writable_data_directory,
)
from tilewright.local.service_records import CorruptRecord, ServiceRecord, Slot, list_slots
from tilewright.machine.cpus import allow_all_cpus
from tilewright.machine.installation import build_python_path

IDLE_TIMEOUT_SECONDS = 600
# If true, a service that this process spawns starts Ray immediately instead of at its first job.
is_job_expected = False
_TIMEOUT_SECONDS = 120
_POLL_INTERVAL_SECONDS = 0.01
# A running service refreshes its record each second.
_HEARTBEAT_TIMEOUT_SECONDS = 2.5

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunningService:
    """A service whose process was verified to hold `slot` and to listen at `url`."""

    url: str
    process: psutil.Process
    slot: Slot


class Registration:
    """Maintains the record file of the slot that this process has locked."""

    def __init__(self, slot: Slot) -> None:
        self.slot, self._lock_status = slot, slot.lock_path.stat()
        self._content: bytes | None = None

    def publish_address(self, url: str) -> None:
        self._content = ServiceRecord(url, os.getpid(), os.uname().nodename).encode()
        replace_file(self.slot.record_path, self._content)

    def refresh_record(self) -> None:
        """Update the record's modification time, and restore it if it is missing or corrupt."""
        path = self.slot.record_path
        with suppress(OSError):
            if self._content and self._holds_slot():
                if path.exists() and path.read_bytes() == self._content:
                    os.utime(path)
                else:
                    replace_file(path, self._content)

    def remove_address(self) -> None:
        self._content = None
        with suppress(OSError):
            if self._holds_slot():
                self.slot.record_path.unlink()

    def _holds_slot(self) -> bool:
        """Return False if the lock file was replaced, as after removal of the data directory."""
        return os.path.samestat(self._lock_status, self.slot.lock_path.stat())


@contextmanager
def acquire_slot(directory: Path) -> Iterator[Registration]:
    """Lock a free slot in `directory`. Raise if this host already runs a service for it."""
    for _ in _poll_until_timeout(f"cannot lock a service slot in {directory}"):
        slot = _find_free_slot(directory)
        # Checked after choosing the slot, to detect a service that has just locked another slot.
        if _wait_for_service(directory):
            raise TilewrightError(
                f"a service already runs for {directory}: `tilewright stop` stops it"
            )
        with suppress(Timeout):
            (lock := FileLock(slot.lock_path)).acquire(timeout=0)
            break
    registration = Registration(slot)
    try:
        yield registration
    finally:
        registration.remove_address()
        lock.release()


def find_service() -> RunningService | None:
    """Return this host's running service or None, without blocking or writing any file."""
    for slot in list_slots(get_data_directory()):
        with suppress(CorruptRecord, OSError):
            if service := _identify_service(slot, slot.read_record()):
                return service
    return None


def ensure_service(
    build_body: Json | None = None, while_starting: Callable[[], object] = lambda: None
) -> RunningService:
    """Return the running service. If there is none, start one and call `while_starting`.

    `build_body` is that of the caller's next request, which a new service starts before it listens.
    """
    if service := find_service():
        return service
    directory = require_writable_data_directory()
    # The lock makes concurrently starting clients share one service.
    with FileLock(directory / "start.lock"):
        if service := _wait_for_service(directory):
            return service
        log_path = _find_free_slot(directory).log_path
        process = _spawn_service(directory, log_path, build_body)
        while_starting()
        for _ in _poll_until_timeout(f"the service did not start; see {log_path}"):
            if (service := find_service()) or process.poll() is not None:
                break
        if service := service or _wait_for_service(directory):
            return service
    log = log_path.read_text(errors="replace").splitlines()
    raise TilewrightError("\n".join(["the service did not start:", *log[-5:]]))


def get_url() -> str:
    """Return the URL of the running service, starting one if there is none."""
    return ensure_service().url


def stop_service() -> bool:
    """Terminate this host's service and wait for its exit. Return False if there was none."""
    service = find_service()
    if not service and is_data_directory_writable():
        with FileLock(get_data_directory() / "start.lock"):
            service = _wait_for_service(get_data_directory())
    if service:
        with suppress(psutil.NoSuchProcess):
            service.process.terminate()
            timeout_message = f"the service, process {service.process.pid}, did not stop"
            for _ in _poll_until_timeout(timeout_message):
                if not _has_lock_file_open(service.process, service.slot):
                    break
    return service is not None


def list_other_hosts() -> list[str]:
    """Return the names of the other hosts that have a record in the data directory."""
    hostnames = []
    for slot in list_slots(get_data_directory()):
        with suppress(CorruptRecord):
            if (record := slot.read_record()) and record.is_from_other_host:
                hostnames.append(str(record.hostname))
    return hostnames


def build_service_options(
    host: str, port: int, idle_timeout_seconds: float = inf, first_request: str = "unknown"
) -> list[str]:
    """Return the Python options that run a service. See `service_main` for `first_request`."""
    # `-c` instead of `-m`: multiprocessing would import a main module in each analysis subprocess.
    code = "from tilewright.local.service_main import main; main()"
    return ["-c", code, host, str(port), str(idle_timeout_seconds), first_request]


def build_launch_command(*options: str) -> tuple[list[str], dict[str, str]]:
    """Return the command and environment that run Python with `options`, for a service or node."""
    variables = {"PYTHONPATH": build_python_path(), "TILEWRIGHT_HOME": str(get_data_directory())}
    return [sys.executable, "-P", *options], os.environ | variables


def _spawn_service(
    directory: Path, log_path: Path, build_body: Json | None
) -> subprocess.Popen[bytes]:
    first_request = "job" if is_job_expected else "build" if build_body else "unknown"
    options = build_service_options("127.0.0.1", 0, IDLE_TIMEOUT_SECONDS, first_request)
    command, environment = build_launch_command(*options)
    # The service also serves later clients, so it does not inherit this one's choice of hardware.
    environment.pop("CUDA_VISIBLE_DEVICES", None)
    with log_path.open("wb") as log, TemporaryFile(dir=directory) as body_file, allow_all_cpus():
        body_file.write(json.dumps(build_body, default=repr).encode())
        body_file.seek(0)
        process = subprocess.Popen(
            command,
            stdin=body_file,
            stdout=log,
            stderr=log,
            cwd=directory,
            env=environment,
            start_new_session=True,
        )
    Thread(target=process.wait, daemon=True).start()
    return process


def _wait_for_service(directory: Path) -> RunningService | None:
    """Like `find_service`, but wait for each service that is starting or stopping."""
    for slot in list_slots(directory):
        if service := _identify_service(slot, _wait_for_record(slot)):
            return service
    return None


def _wait_for_record(slot: Slot) -> ServiceRecord | None:
    """Return the record of the slot's holder, or None once the slot is free."""
    has_warned = False
    timeout_message = f"a process holds {slot.lock_path} and writes no valid {slot.record_path}"
    for _ in _poll_until_timeout(timeout_message):
        if not _is_slot_locked(slot):
            break
        try:
            if record := slot.read_record():
                return record
        except CorruptRecord as error:
            if not has_warned:
                _log.warning("%s: waiting for its service to rewrite it", error)
            has_warned = True
    return None


def _identify_service(slot: Slot, record: ServiceRecord | None) -> RunningService | None:
    """Return the service of `record` if its process has the lock file open and owns the port."""
    if not record:
        return None
    address = urlsplit(record.url)
    with suppress(psutil.Error):
        if _has_lock_file_open(process := psutil.Process(record.pid), slot) and any(
            connection.status == psutil.CONN_LISTEN and connection.laddr.port == address.port
            for connection in process.net_connections("tcp")
        ):
            return RunningService(record.url, process, slot)
    return None


def _has_lock_file_open(process: psutil.Process, slot: Slot) -> bool:
    with suppress(psutil.Error):
        return any(file.path == str(slot.lock_path) for file in process.open_files())
    return False


def _find_free_slot(directory: Path) -> Slot:
    slots = (Slot(directory, number) for number in count(1))
    return next(slot for slot in slots if not _is_slot_locked(slot))


def _is_slot_locked(slot: Slot) -> bool:
    """Return whether a process holds the slot's lock. If not, remove any stale record."""
    try:
        with FileLock(slot.lock_path, timeout=0):
            _check_lock_is_shared(slot)
            slot.record_path.unlink(missing_ok=True)
    except Timeout:
        return True
    return False


def _check_lock_is_shared(slot: Slot) -> None:
    """Raise if another host refreshes the record while this process holds the slot's lock.

    That shows that the file system's locks are local to each host.
    """

    def get_modification_time() -> int:
        # Opening the file bypasses the attribute cache of NFS.
        with slot.record_path.open("rb") as file:
            return os.fstat(file.fileno()).st_mtime_ns

    with suppress(CorruptRecord, FileNotFoundError):
        if (record := slot.read_record()) and record.is_from_other_host:
            initial_time = get_modification_time()
            time.sleep(_HEARTBEAT_TIMEOUT_SECONDS)
            if get_modification_time() != initial_time:
                raise TilewrightError(
                    f"{record.hostname} runs a service for {slot.directory}, whose file system "
                    "does not share locks between hosts, so a second service would corrupt the "
                    "database: mount it with locking, or set TILEWRIGHT_HOME for each host"
                )


def _poll_until_timeout(timeout_message: str) -> Iterator[None]:
    """Yield once per poll interval. Raise `timeout_message` after `_TIMEOUT_SECONDS`."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        yield
        time.sleep(_POLL_INTERVAL_SECONDS)
    raise TilewrightError(timeout_message)
