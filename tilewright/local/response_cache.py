"""On-disk cache of the local service's responses, so a cached kernel loads without a service.

The service invalidates entries by touching a file in `changes/` when a kernel's recipes change.
"""

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from tilewright.abi.manifest import parse_manifest
from tilewright.json_types import Json
from tilewright.local.data_directory import get_data_directory, is_data_directory_writable
from tilewright.local.file_cache import find_entry, store_entry
from tilewright.local.service_records import has_record_of_this_host
from tilewright.local.weights_cache import has_cached_weights
from tilewright.machine.cpus import count_usable_cores
from tilewright.machine.installation import list_source_files

# If any of these is set, recipes can change without a record in the data directory.
_EXTERNAL_STATE_VARIABLES = ("TILEWRIGHT_URL", "TILEWRIGHT_DATABASE_URL", "RAY_ADDRESS")
_LOCATION_KEYS = ("filename", "first_line")
# An argument of these types is never a compile-time constant, and a captured value rarely is.
_INEXACT_TYPE_PREFIXES = ("float", "complex")


def get_cached_response(request: Json, send_request: Callable[[], Json]) -> Json:
    """Return the cached response to `request`, or call `send_request` and cache its result.

    The cache is bypassed if this host's service is running or was killed, because a job may be in
    progress. A read-only data directory is the exception.
    """
    if any(map(os.environ.get, _EXTERNAL_STATE_VARIABLES)):
        return send_request()
    directory, kernel = get_data_directory(), request.get("kernel", request)
    source_digest = _compute_digest(kernel | {"captures": None})
    captures = kernel.get("captures", {})
    captured_values = {name: capture.get("value") for name, capture in captures.items()}
    build_environment = _get_installation_mtime(), os.environ.get("CC")
    cache_key = _compute_digest([_normalize_request(request), build_environment])
    # No service can start in a read-only data directory, and an outdated recipe is still correct.
    is_read_only = not is_data_directory_writable()
    is_stopped = (directory / "tilewright.db").exists() and not has_record_of_this_host(directory)
    if (is_read_only or is_stopped) and (entry := _read_entry(cache_key)):
        request_time_ns, stored_source_digest, response, stored_values = entry
        if "match" not in response or (
            _is_loadable(response, stored_source_digest == source_digest)
            and _accepts_captured_values(response, stored_values, captured_values)
            and (is_read_only or _is_current(response, request_time_ns))
        ):
            return dict(response)
    entry = [time.time_ns(), source_digest, response := send_request(), captured_values]
    with suppress(OSError):
        text = json.dumps([*entry, _compute_digest([cache_key, entry])])
        store_entry("answers", cache_key, lambda path: path.write_text(text))
    return response


def _read_entry(cache_key: str) -> list[Any] | None:
    """Return the fields of the entry for `cache_key`, or None if it is missing or corrupt.

    An entry ends in a checksum, because loading a corrupt library would crash this process.
    """
    entry: list[Any] = []

    def parse_entry(path: Path) -> bool:
        with suppress(RecursionError, TypeError, ValueError):
            *entry[:], checksum = json.loads(path.read_bytes())
            return bool(checksum == _compute_digest([cache_key, entry]))
        return False

    return entry if find_entry("answers", cache_key, parse_entry) else None


def _is_loadable(build: Json, is_same_location: bool) -> bool:
    """Return whether the cached `build` has valid source locations and cached weights."""
    manifest = parse_manifest(build["manifest"])
    # Run-time error messages and `fixed_sizes` embed the kernel's filename and line number.
    if (manifest.failures or build.get("fixed_sizes")) and not is_same_location:
        return False
    return not manifest.weights_bytes or has_cached_weights(build["weights"])


def _accepts_captured_values(build: Json, stored_values: Json, values: Json) -> bool:
    """Return whether each entry of `values` is unchanged or a run-time parameter of `build`."""
    parameters = parse_manifest(build["manifest"]).parameters
    runtime_names = {parameter.name for parameter in parameters if parameter.value is None}
    return all(
        name in runtime_names or repr(value) == repr(stored_values[name])
        for name, value in values.items()
    )


def _is_current(build: Json, request_time_ns: int) -> bool:
    """Return whether a new service would still respond with `build`."""
    # A service with fewer cores than this process selected recipes for a different target.
    if build["target_threads"] < count_usable_cores():
        return False
    # Without an exact match, any job may add a similar kernel to transfer a recipe from. A job at
    # other sizes may also change `tuned_signatures`, or a recipe that was not timed at these sizes.
    is_from_other_sizes = build.get("job") and not build["ms"]
    is_exact = build["match"] == "exact" and not (is_from_other_sizes or build.get("runtime_sizes"))
    stamp_name = build["kernel"] if is_exact else "any"
    stamp_path = get_data_directory() / "changes" / stamp_name
    return not stamp_path.exists() or stamp_path.stat().st_mtime_ns < request_time_ns


def _normalize_request(request: Json) -> Json:
    """Return `request` without the fields that do not affect the generated code."""
    if "kernel" not in request:
        modules = {
            name: _normalize_request(module) for name, module in request.get("modules", {}).items()
        }
        captures = {
            name: _omit_inexact_value(capture | {"content": None})
            for name, capture in request.get("captures", {}).items()
        }
        return request | dict.fromkeys(_LOCATION_KEYS) | {"modules": modules, "captures": captures}
    arguments = {
        name: _omit_inexact_value(argument) for name, argument in request["arguments"].items()
    }
    return request | {"kernel": _normalize_request(request["kernel"]), "arguments": arguments}


def _omit_inexact_value(specification: Any) -> Any:
    is_inexact = isinstance(specification, dict) and specification["type"].startswith(
        _INEXACT_TYPE_PREFIXES
    )
    return [specification["type"]] if is_inexact else specification


@cache
def _get_installation_mtime() -> int:
    """Return the newest modification time of the source files that affect generated code.

    Unlike a version number, it also changes in a checkout. It is truncated to whole seconds, the
    resolution that a container image preserves.
    """
    packages = ("compiler", "search_spaces", "tilewright", "workers")
    paths = (path for package in packages for path in list_source_files(package))
    return int(max(path.stat().st_mtime for path in paths))


def _compute_digest(value: object) -> str:
    return sha256(json.dumps(value, default=repr).encode()).hexdigest()
