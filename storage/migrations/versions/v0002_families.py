"""Add the columns for transferring recipes between sizes and for marking superseded ones."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("kernels", sa.Column("family", sa.Text, nullable=False, server_default=""))
    op.add_column("kernels", sa.Column("names", sa.JSON, nullable=False, server_default="[]"))
    op.add_column("kernels", sa.Column("sizes", sa.JSON, nullable=False, server_default="[]"))
    op.create_index("ix_kernels_family", "kernels", ["family"])
    op.add_column("recipes", sa.Column("departures", sa.JSON, nullable=False, server_default="{}"))
    op.add_column(
        "recipes", sa.Column("is_beaten", sa.Boolean, nullable=False, server_default=sa.false())
    )
