"""Keep each target's peak arithmetic and bandwidth, for its roofline."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("targets", sa.Column("peaks", sa.JSON))
