"""Mark disturbed timings, recipes that must not be served, and the code that a job verified."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    for table, name in (
        ("jobs", "is_disturbed"),
        ("trials", "is_disturbed"),
        ("recipes", "is_withheld"),
    ):
        op.add_column(table, sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("recipes", sa.Column("source_hash", sa.Text))
