"""Tests that a corrupt state file or database page gives an error message with its path."""

import sqlite3
from contextlib import closing

import pytest

from tests.helpers.cli import run_command
from tests.system.jobs import run_job
from tilewright import Client, TilewrightError
from tilewright.local import service_process
from tilewright.local.service_records import CorruptRecord, Slot


def zero_table_pages(path, table):
    with closing(sqlite3.connect(path)) as connection:
        (page_size,) = connection.execute("PRAGMA page_size").fetchone()
        query = "SELECT rootpage FROM sqlite_master WHERE tbl_name = ?"
        page_numbers = [number for (number,) in connection.execute(query, [table])]
    with path.open("r+b") as file:
        for number in page_numbers:
            file.seek((number - 1) * page_size)
            file.write(bytes(page_size))


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b'{"url": "',
        b"\xff\xfe\xfd",
        b"null",
        b'{"url": "http://127.0.0.1:1"}',
        b'{"url": "http://127.0.0.1:1", "pid": -1}',
        b'{"url": "http://127.0.0.1:port", "pid": 7}',
    ],
)
def test_corrupt_record_without_service_is_removed(isolated_data_directory, content):
    isolated_data_directory.mkdir()
    (path := isolated_data_directory / "service.json").write_bytes(content)
    with pytest.raises(CorruptRecord, match=str(path)):
        Slot(isolated_data_directory, 1).read_record()
    assert (run_command("stop").stdout, path.exists()) == ("No service is running.\n", False)


@pytest.mark.slow
def test_running_service_restores_its_record(shared_data_directory, caplog):
    url, path = service_process.get_url(), shared_data_directory / "service.json"

    def read_corrupted_record():
        path.write_text('{"url": "')
        assert service_process.get_url() == url
        return f"{path} is corrupt" in caplog.text

    # The service may restore the record before the client reads it.
    assert read_corrupted_record() or read_corrupted_record()
    path.unlink()
    assert service_process.get_url() == url


@pytest.mark.slow
def test_corrupt_page_is_reported_at_startup_in_request_and_in_job(isolated_data_directory):
    service_process.get_url()
    service_process.stop_service()
    original = (path := isolated_data_directory / "tilewright.db").read_bytes()
    expected = f"the database {path} is corrupt"
    for table in ("targets", "jobs"):
        zero_table_pages(path, table)
        result = run_command("jobs")
        assert (result.exit_code, expected in result.stderr) == (1, True), result.stderr
        assert (
            "Traceback" not in result.stderr + (isolated_data_directory / "service.log").read_text()
        )
        service_process.stop_service()
        path.write_bytes(original)
    zero_table_pages(path, "trials")
    with Client() as client:
        job = run_job(client, 1)
        assert (job["state"], expected in job["error"]) == ("failed", True)
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute("UPDATE jobs SET trial_count = 1")
        with pytest.raises(TilewrightError, match=expected):
            list(client.events(job["id"]))
