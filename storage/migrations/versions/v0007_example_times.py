"""Store the time of a trial and of a recipe on each of a job's examples."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    for table in ("trials", "recipes"):
        op.add_column(table, sa.Column("example_ms", sa.JSON, nullable=False, server_default="[]"))
