"""Opens the SQLite or PostgreSQL database, and migrates its schema."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, create_engine, event, func, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError

from storage.corruption import CorruptDatabase, parse_json_column, raise_if_corrupt
from storage.schema import create_schema, list_revisions, read_revision, upgrade_schema

_BUSY_TIMEOUT_SECONDS, _CONNECT_TIMEOUT_SECONDS = 30, 5
# Without these, TCP takes about 15 minutes to detect an unresponsive server.
_KEEPALIVE_OPTIONS = {"keepalives_idle": 5, "keepalives_interval": 1, "tcp_user_timeout": 10_000}
# An arbitrary advisory lock id, which all of Tilewright's processes share.
_MIGRATION_LOCK_ID = 0x74696C65


class UnusableDatabase(Exception):
    """The database cannot be opened or migrated. The message holds no password."""


def open_database(location: Path | str) -> Engine:
    """Return a migrated engine for `location`, an SQLite path or a URL.

    A database from a later version is rejected and left unchanged.
    """
    engine = _create_engine(_parse_url(location))
    is_sqlite = engine.dialect.name == "sqlite"
    try:
        # SQLite's busy timeout does not cover a change of journal mode, so use a file lock.
        with FileLock(f"{engine.url.database}.lock") if is_sqlite else nullcontext():
            with engine.begin() as connection:
                _migrate_schema(connection)
            if is_sqlite:
                # WAL needs memory that all users of the file share. The file system's type cannot
                # tell whether that holds: this host may export its local disk to others.
                with engine.connect() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode = DELETE")
    except CorruptDatabase as error:
        engine.dispose()
        raise UnusableDatabase(str(error)) from None
    except (DBAPIError, UnusableDatabase) as error:
        engine.dispose()
        reason = " ".join(str(getattr(error, "orig", error)).split())
        name = _format_name(engine.url)
        raise UnusableDatabase(f"cannot use the database {name}: {reason}") from None
    return engine


def _parse_url(location: Path | str) -> URL:
    if isinstance(location, Path):
        return URL.create("sqlite", database=str(location))
    try:
        url = make_url(location.strip())
        if url.get_backend_name() in ("postgres", "postgresql"):
            return url.set(drivername="postgresql+psycopg")
        if url.drivername == "sqlite" and Path(url.database or "").is_absolute():
            return url
    except ArgumentError, ValueError:
        pass
    raise UnusableDatabase(
        "the database's URL must be postgresql://USER@HOST/NAME or sqlite:////PATH"
    )


def _format_name(url: URL) -> str:
    """Return the path, or the URL without its password."""
    return str(url.database) if url.drivername == "sqlite" else url.set(query={}).render_as_string()


def _create_engine(url: URL) -> Engine:
    name = _format_name(url)
    if url.drivername != "sqlite":
        options = {
            "connect_timeout": _CONNECT_TIMEOUT_SECONDS,
            "client_encoding": "utf8",
        } | _KEEPALIVE_OPTIONS
        engine = create_engine(url, connect_args=options, pool_pre_ping=True, hide_parameters=True)
    else:
        engine = create_engine(
            url,
            connect_args={"timeout": _BUSY_TIMEOUT_SECONDS},
            hide_parameters=True,
            json_deserializer=partial(parse_json_column, name),
        )
        event.listen(engine, "connect", _enable_foreign_keys)
    event.listen(engine, "handle_error", partial(raise_if_corrupt, name))
    return engine


def _enable_foreign_keys(connection: Any, _: object) -> None:
    connection.execute("PRAGMA foreign_keys = ON")


def _migrate_schema(connection: Connection) -> None:
    if connection.dialect.name == "sqlite":
        # The driver would otherwise commit each schema change by itself.
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    else:
        connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK_ID)))
    revision = read_revision(connection)
    if revision is None:
        create_schema(connection)
    elif revision not in (revisions := list_revisions()):
        raise UnusableDatabase(
            f"its schema is {revision}, from a later Tilewright; "
            f"this version supports up to {revisions[-1]}"
        )
    elif revision != revisions[-1]:
        upgrade_schema(connection)
