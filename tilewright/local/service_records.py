"""The files in which the services of a data directory publish their addresses.

Hosts that share a data directory run one service each. A service holds a slot: the first slot has
`service.lock`, `service.json` and `service.log`, the second `service.2.lock` and so on.
"""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from urllib.parse import urlsplit

from tilewright.errors import TilewrightError


class CorruptRecord(TilewrightError):
    """A file does not hold a `ServiceRecord`."""


@dataclass(frozen=True)
class ServiceRecord:
    """`url` and `pid` are meaningful only on the host, and in the boot, that wrote them."""

    url: str
    pid: int
    hostname: str | None = None

    @property
    def is_from_other_host(self) -> bool:
        return self.hostname not in (None, os.uname().nodename)

    def encode(self) -> bytes:
        return json.dumps(asdict(self)).encode()


@dataclass(frozen=True)
class Slot:
    """The numbered lock, record and log files of one service."""

    directory: Path
    number: int

    @property
    def lock_path(self) -> Path:
        return self._get_path("lock")

    @property
    def record_path(self) -> Path:
        return self._get_path("json")

    @property
    def log_path(self) -> Path:
        return self._get_path("log")

    def read_record(self) -> ServiceRecord | None:
        """Return the record, or None if it is missing. Raise `CorruptRecord` if it is invalid."""
        try:
            content = self.record_path.read_bytes()
        except FileNotFoundError:
            return None
        with suppress(RecursionError, ValueError):
            match fields := json.loads(content):
                case {"url": str(url), "pid": int(pid)} if 0 < pid < 1 << 31 and urlsplit(url).port:
                    return ServiceRecord(url, pid, fields.get("hostname"))
        raise CorruptRecord(f"{self.record_path} is corrupt")

    def _get_path(self, extension: str) -> Path:
        infix = f".{self.number}" if self.number > 1 else ""
        return self.directory / f"service{infix}.{extension}"


def list_slots(directory: Path) -> list[Slot]:
    """Return the first slot and those that have been used. Lock files are never removed."""
    suffixes = (path.suffixes[0][1:] for path in directory.glob("service.*.lock"))
    numbers = {1, *(int(suffix) for suffix in suffixes if suffix.isdecimal())}
    return [Slot(directory, number) for number in sorted(numbers)]


def has_record_of_this_host(directory: Path) -> bool:
    """Return whether this host's service is running or was killed. A corrupt record counts."""
    try:
        records = [slot.read_record() for slot in list_slots(directory)]
    except CorruptRecord, OSError:
        return True
    return any(record and not record.is_from_other_host for record in records)
