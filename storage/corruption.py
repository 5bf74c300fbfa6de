"""Distinguishes a corrupt database from an unavailable one."""

import json
import sqlite3
from typing import Any

from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import SQLAlchemyError

_SQLITE_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
# PostgreSQL's data_corrupted and index_corrupted.
_CORRUPTION_SQLSTATES = ("XX001", "XX002")


class CorruptDatabase(SQLAlchemyError):
    """The database holds invalid data, so a retry cannot succeed."""

    def __init__(self, database: str, reason: object) -> None:
        super().__init__(
            f"the database {database} is corrupt ({reason}): stop its services, then restore it "
            "from a backup, or move it away to start with an empty one"
        )


def parse_json_column(database: str, text: str) -> Any:
    """SQLite has no checksums, so a corrupt page may show only as an invalid value."""
    try:
        return json.loads(text)
    except ValueError as error:
        raise CorruptDatabase(database, "a column holds invalid JSON") from error


def raise_if_corrupt(database: str, context: ExceptionContext) -> None:
    error = context.original_exception
    primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if (
        primary_code in _SQLITE_CORRUPTION_CODES
        or getattr(error, "sqlstate", None) in _CORRUPTION_SQLSTATES
    ):
        raise CorruptDatabase(database, error)
    # The driver has no error code for this.
    if isinstance(error, sqlite3.OperationalError) and "decode to UTF-8" in str(error):
        raise CorruptDatabase(database, "a column holds invalid UTF-8")
