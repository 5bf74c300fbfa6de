"""`databases/` has a dump for each schema version, of jobs that the code of that version ran."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import JSON, Column, MetaData, Table, Text, create_engine, select, text

from api.schemas import Job, Trial
from compiler.scheduling.recipe import serialize_recipe
from storage.engine import UnusableDatabase, open_database
from storage.models import Base
from storage.schema import read_revision, upgrade_schema
from tests.helpers.compilation import ROOT
from tuner.requests import JobRequest
from tuner.service import Service
from tuner.targets import parse_target_row
from workers.local_cluster import LocalCluster

DUMPS = sorted(Path(__file__).with_name("databases").glob("*.sql"))
# Each version recomputes these columns from a kernel's request and a target's description.
DERIVED_COLUMNS = {
    "name",
    "target",
    "site",
    "description",
    "fingerprint",
    "kernel",
    "family",
    "names",
    "sizes",
    "version",
    "version_num",
}


def read_rows(engine):
    (tables := MetaData()).reflect(engine)
    with engine.connect() as connection:
        return {
            name: [
                {key: value for key, value in row.items() if key not in DERIVED_COLUMNS}
                for row in connection.execute(select(table)).mappings()
            ]
            for name, table in tables.tables.items()
        }


def restore_dump(dump, request, tmp_path):
    """Load `dump` into a new database, and return its URL."""
    if "sqlite" in dump.name:
        with closing(sqlite3.connect(path := tmp_path / "old.db")) as connection:
            connection.executescript(dump.read_text())
        return f"sqlite:///{path}"
    url = request.getfixturevalue("postgres").create_database()
    subprocess.run(["psql", url, "-q", "-v", "ON_ERROR_STOP=1", "-f", dump], check=True)
    return url


def test_migrations_match_orm_schema(engine):
    with engine.begin() as connection:
        new_revision = read_revision(connection)
        Base.metadata.drop_all(connection)
        connection.execute(text("DROP TABLE alembic_version"))
        upgrade_schema(connection)
    with engine.connect() as connection:
        assert read_revision(connection) == new_revision
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
        if engine.dialect.name == "sqlite":
            assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "delete"


def test_each_schema_version_has_a_dump():
    versions = {path.name[1:5] for path in (ROOT / "storage/migrations/versions").glob("v*.py")}
    assert {path.name[:4] for path in DUMPS} == versions


@pytest.mark.parametrize(
    "dump",
    [
        pytest.param(path, id=path.stem, marks=[pytest.mark.postgres] * ("postgresql" in path.name))
        for path in DUMPS
    ],
)
def test_migration_preserves_rows_and_serves_recipes(dump, request, tmp_path):
    url = restore_dump(dump, request, tmp_path)
    before = read_rows(engine := create_engine(url.replace("postgresql:", "postgresql+psycopg:")))
    with closing(Service(tmp_path, LocalCluster(), url)) as service:
        service.migration_thread.join()
        jobs, total = service.queries.list_jobs(10, 0)
        assert total == 2
        for job in jobs:
            trials = list(map(Trial.model_validate, service.store.list_trials(job.id, 10, 0)))
            assert len(trials) == Job.model_validate(job).trial_count > 0
            job_request = JobRequest.model_validate(job.request)
            target = parse_target_row(service.store.get_target(job.target))
            match = service.recipe_lookup.find_best_recipe(
                service.analysis_cache.analyze_kernel(job_request), job_request, target
            )
            assert (match.kind, match.job) == ("exact", job.id)
            assert serialize_recipe(match.recipe) == job.best.recipe
    after = read_rows(engine)
    engine.dispose()
    for table, rows in before.items():
        assert len(after[table]) == len(rows)
        assert all(any(row.items() <= new.items() for new in after[table]) for row in rows), table


@pytest.mark.parametrize(
    "name", ["0004_sqlite.sql", pytest.param("0004_postgresql.sql", marks=pytest.mark.postgres)]
)
def test_migration_preserves_uploads_unknown_sizes_and_queued_jobs(name, request, tmp_path):
    url = restore_dump(DUMPS[0].with_name(name), request, tmp_path)
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    jobs = Table(
        "jobs", MetaData(), Column("id", Text), Column("request", JSON), Column("state", Text)
    )
    with engine.connect() as connection:
        if "sqlite" in name:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        job_id, body = connection.execute(select(jobs.c.id, jobs.c.request)).first()
        body |= {"data": "d" * 64, "sizes": {"unknown": 3}}
        statement = jobs.update().where(jobs.c.id == job_id)
        connection.execute(statement.values(request=body, state="queued"))
        connection.execute(text("UPDATE jobs SET since = 0"))
        connection.commit()
    engine.dispose()
    with closing(Service(tmp_path, LocalCluster(), url)) as service:
        service.migration_thread.join()
        job = service.store.get_job(job_id)
        assert service.store.find_referenced_uploads(["d" * 64, "e" * 64]) == {"d" * 64}
        assert service.analysis_cache.analyze_stored_request(job.request).fingerprint == job.kernel
        assert not (tmp_path / "old.db-wal").exists()
        service.store.adopt_jobs(os.uname().nodename, lambda: [job.target], 10)
        assert service.store.get_job(job_id).host == os.uname().nodename


def test_concurrent_processes_all_migrate_successfully(database_location):
    code = (
        "import sys, pathlib, storage.engine as e; print(flush=True); input(); "
        f"e.open_database({'pathlib.Path' * isinstance(database_location, Path)}(sys.argv[1]))"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": ROOT}
    processes = [
        subprocess.Popen([sys.executable, "-c", code, database_location], **pipes) for _ in range(3)
    ]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.flush()
    assert [(process.communicate(), process.returncode)[1] for process in processes] == [0] * 3


def test_newer_schema_is_rejected_and_unchanged(engine, database_location):
    with engine.begin() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    engine.dispose()
    read_content = (
        database_location.read_bytes
        if isinstance(database_location, Path)
        else lambda: read_rows(engine)
    )
    before = read_content()
    with pytest.raises(UnusableDatabase, match="9999, from a later Tilewright"):
        open_database(database_location)
    assert read_content() == before


@pytest.mark.parametrize(
    "url",
    [
        "mysql://me:hunter2@/db",
        "postgresql://me:hunter2@/db?host=/nowhere&password=hunter2",
        "hunter2",
    ],
)
def test_invalid_url_error_omits_password(url):
    with pytest.raises(UnusableDatabase) as error:
        open_database(url)
    assert "hunter2" not in str(error.value)
