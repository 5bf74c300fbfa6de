"""Creates and upgrades the schema. Only an upgrade imports Alembic, which is slow to import."""

from pathlib import Path

from sqlalchemy import (
    Column,
    Connection,
    MetaData,
    PrimaryKeyConstraint,
    String,
    Table,
    inspect,
    select,
)

from storage.models import Base

_VERSIONS_DIRECTORY = Path(__file__).with_name("migrations") / "versions"
# The table in which Alembic records the schema's revision, as Alembic defines it.
_VERSION_TABLE = Table(
    "alembic_version",
    MetaData(),
    Column("version_num", String(32), nullable=False),
    PrimaryKeyConstraint("version_num", name="alembic_version_pkc"),
)


def list_revisions() -> list[str]:
    """Return the revisions, oldest first. That of the file `v0001_first_tables.py` is `0001`."""
    return sorted(path.name[1:].partition("_")[0] for path in _VERSIONS_DIRECTORY.glob("v*.py"))


def read_revision(connection: Connection) -> str | None:
    """Return the revision of the database's schema, or None if it has no schema."""
    if not inspect(connection).has_table(_VERSION_TABLE.name):
        return None
    revision: str | None = connection.scalar(select(_VERSION_TABLE.c.version_num))
    return revision


def create_schema(connection: Connection) -> None:
    """Create the tables of the newest revision. Fail if a table has one of their names."""
    Base.metadata.create_all(connection, checkfirst=False)
    _VERSION_TABLE.create(connection, checkfirst=True)
    connection.execute(_VERSION_TABLE.insert().values(version_num=list_revisions()[-1]))


def upgrade_schema(connection: Connection) -> None:
    """Apply the migrations that follow the database's revision."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "storage:migrations")
    command.upgrade(config, "head")
