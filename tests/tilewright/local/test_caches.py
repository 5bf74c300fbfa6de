"""Corrupt cache entries, read-only data directories, and temporary files of a killed client."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from tests.helpers.compilation import assert_results_match
from tests.helpers.manifests import create_manifest_json
from tests.helpers.model_files import TOKENS, run_reference, save_model
from tests.helpers.models import build_attention_model
from tilewright import best
from tilewright.dispatch import dispatcher
from tilewright.local import file_cache, response_cache, service_process
from tilewright.local.data_directory import get_data_directory
from tilewright.local.temporary_files import remove_abandoned_directories
from tilewright.runtime.loader import load_caller_module
from tools.servers import wait_until

READ_ONLY_SCRIPT = """
import sys, numpy as np, tilewright

def double_values(values):
    return values * 2

values = np.ones(int(sys.argv[1]))
print(tilewright.best(double_values, values)(values).sum())
"""
# Each case stops in the middle of a write and reports that.
BLOCKING_WRITER_SCRIPT = """
import pathlib, sys, numpy as np, tilewright.tuning
from tilewright.local import file_cache, temporary_files

def write_and_wait(*arguments):
    arguments[-1].write_bytes(b"user data")
    print("writing", flush=True)
    sys.stdin.read()

if sys.argv[1] == "examples":
    tilewright.tuning.write_examples = write_and_wait
    tilewright.tune(pathlib.Path(sys.argv[2]), np.ones(8))
elif sys.argv[1] == "cache":
    file_cache.store_entry("weights", "0" * 64, write_and_wait)
else:
    write_and_wait(temporary_files.get_process_directory() / "library")
"""
MOUNT_READ_ONLY = 'mount --bind -o ro "$TILEWRIGHT_HOME" "$TILEWRIGHT_HOME" && exec "$@"'


def flip_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    # A new inode, since this process may have mapped the file.
    path.unlink()
    path.write_bytes(content)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda text: text.replace("AAAA", "AAAB"),
        lambda text: json.dumps(json.loads(text)[:3]),
        lambda text: text[:40],
        lambda _: "null",
        lambda _: "[]",
        lambda _: "{}",
        lambda _: "[" * 100_000,
    ],
)
def test_response_cache_refetches_corrupt_entry(isolated_data_directory, corrupt):
    build = {
        "match": "model",
        "target_threads": 1024,
        "library": "AAAA",
        "manifest": create_manifest_json(),
    }
    requests = []

    def get_response():
        return response_cache.get_cached_response(
            {"source": ""}, lambda: requests.append(1) or build
        )

    (get_data_directory() / "tilewright.db").touch()
    assert (get_response(), get_response(), len(requests)) == (build, build, 1)
    (path,) = (isolated_data_directory / "answers").iterdir()
    path.write_text(corrupt(path.read_text()))
    assert (get_response(), get_response(), len(requests)) == (build, build, 2)


@pytest.mark.slow
def test_corrupt_weights_libraries_and_uploads_are_replaced(isolated_data_directory, tmp_path):
    # A process loads its extensions once, so their libraries would not be replaced.
    dispatcher._load_module()
    load_caller_module()
    shutil.rmtree(get_data_directory() / "libraries", ignore_errors=True)
    path, expected = (
        save_model(model := build_attention_model(), tmp_path),
        run_reference(model, TOKENS),
    )
    assert_results_match(best(path, TOKENS)(TOKENS), expected)
    originals = {
        entry: entry.read_bytes()
        for cache_name in ("libraries", "weights", "uploads")
        for entry in (isolated_data_directory / cache_name).glob("[0-9a-f]*")
    }
    assert len(originals) == 4
    for is_running in (True, False):
        if not is_running:
            service_process.stop_service()
        for entry in originals:
            flip_byte(entry)
        assert_results_match(best(path, TOKENS)(TOKENS), expected)
        assert {entry: entry.read_bytes() for entry in originals} == originals


@pytest.mark.parametrize(("compiled_value", "request_count"), [(None, 1), ("2.0", 2)])
def test_response_cache_ignores_captured_values_unless_constant(
    isolated_data_directory, compiled_value, request_count
):
    build = {
        "match": "model",
        "target_threads": 1024,
        "manifest": create_manifest_json({"scale": compiled_value, "table": None}, can_fail=True),
    }
    requests = []
    (get_data_directory() / "tilewright.db").touch()
    for scale, content in (2.0, "AA=="), (2.0, "AQ=="), (3.0, "AQ=="):
        captures = {
            "scale": {"type": "float", "value": scale},
            "table": {"type": "uint8[1]", "content": content},
        }
        request = {"kernel": {"source": "", "captures": captures}, "arguments": {}}
        assert (
            response_cache.get_cached_response(request, lambda: requests.append(1) or build)
            == build
        )
    assert len(requests) == request_count


@pytest.mark.slow
def test_read_only_data_directory_loads_cached_kernels(isolated_data_directory, tmp_path):
    def run_read_only(size):
        prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", MOUNT_READ_ONLY, "-"]
        command = [*prefix, sys.executable, program, size]
        return subprocess.run(command, capture_output=True, text=True)

    (program := tmp_path / "program.py").write_text(READ_ONLY_SCRIPT)
    subprocess.run([sys.executable, program, "8"], check=True)
    record = (isolated_data_directory / "service.json").read_bytes()
    service_process.stop_service()
    assert run_read_only("8").stdout == "16.0\n"
    # As in an image that was made while the service ran, and after another kernel's job.
    (isolated_data_directory / "service.json").write_bytes(record)
    (isolated_data_directory / "changes").mkdir()
    (isolated_data_directory / "changes/any").touch()
    for library in list((isolated_data_directory / "libraries").iterdir()):
        flip_byte(library)
    assert run_read_only("8").stdout == "16.0\n"
    assert f"{isolated_data_directory} is not a writable directory" in run_read_only("9").stderr


def test_file_cache_falls_back_to_temporary_directory(isolated_data_directory):
    (get_data_directory() / "libraries").touch()
    path = file_cache.get_or_create_entry(
        "libraries", "name", os.path.exists, lambda path: path.write_text("code")
    )
    assert (path.read_text(), path.is_relative_to(isolated_data_directory)) == ("code", False)
    shutil.rmtree(path.parent)


@pytest.mark.parametrize(
    ("case", "signal_number"),
    [
        ("examples", signal.SIGKILL),
        ("cache", signal.SIGKILL),
        pytest.param("examples", signal.SIGTERM, marks=pytest.mark.slow),
        pytest.param("cache", signal.SIGTERM, marks=pytest.mark.slow),
        pytest.param("process", signal.SIGKILL, marks=pytest.mark.slow),
    ],
)
def test_killed_client_leaves_no_temporary_files(
    shared_data_directory, tmp_path, case, signal_number
):
    def list_temporary_files():
        paths = [
            *shared_data_directory.glob("**/tilewright-draft-*"),
            *shared_data_directory.glob("tmp*"),
        ]
        return [*paths, *temporary_directory.iterdir()]

    (temporary_directory := tmp_path / "tmp").mkdir()
    (kernel := tmp_path / "kernel.py").write_text("def negate(values):\n    return -values\n")
    service_process.get_url()
    with subprocess.Popen(
        [sys.executable, "-c", BLOCKING_WRITER_SCRIPT, case, kernel],
        env=os.environ | {"TMPDIR": str(temporary_directory)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        process_group=0,
    ) as process:
        assert process.stdout.readline() == b"writing\n"
        assert bool(list_temporary_files()) == (case != "examples")
        os.killpg(process.pid, signal_number)
        assert process.wait() == -signal_number
    wait_until(lambda: not list_temporary_files(), 20)


def test_remove_abandoned_directories_removes_only_old_temporary_directories(tmp_path):
    for name in ("tilewright-draft-old", "tilewright-draft-new", "unrelated"):
        (tmp_path / name / "draft").mkdir(parents=True)
    for name in ("tilewright-draft-old", "unrelated"):
        os.utime(tmp_path / name, (0, 0))
    remove_abandoned_directories(tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["tilewright-draft-new", "unrelated"]


def test_response_cache_refetches_entry_built_for_fewer_cores(isolated_data_directory):
    manifest = create_manifest_json()
    builds = [
        {"match": "model", "target_threads": count, "manifest": manifest} for count in (0, 9999)
    ]
    (get_data_directory() / "tilewright.db").touch()
    request_build = iter(builds).__next__
    results = [
        response_cache.get_cached_response({"source": "text"}, request_build) for _ in range(3)
    ]
    assert results == [builds[0], builds[1], builds[1]]
