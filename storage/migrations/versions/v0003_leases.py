"""Let several services share the queue, and let a job go on where it was left."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("site", sa.Text, nullable=False, server_default=""))
    op.add_column("jobs", sa.Column("owner", sa.Text))
    for name, default in (("since", "0"), ("spent_s", "0"), ("left_s", "30")):
        op.add_column("jobs", sa.Column(name, sa.Double, nullable=False, server_default=default))
    op.add_column("jobs", sa.Column("setbacks", sa.Integer, nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("idempotency_key", sa.Text))
    op.add_column("jobs", sa.Column("request_hash", sa.Text))
    op.add_column("trials", sa.Column("region_ms", sa.JSON, nullable=False, server_default="[]"))
    op.add_column("kernels", sa.Column("version", sa.Text, nullable=False, server_default=""))
    op.execute(
        "UPDATE jobs SET site = target, "
        "spent_s = COALESCE((SELECT MAX(elapsed_s) FROM trials WHERE trials.job = jobs.id), 0)"
    )
    owned = sa.text("owner IS NOT NULL")
    op.create_index(
        "ix_jobs_site", "jobs", ["site"], unique=True, sqlite_where=owned, postgresql_where=owned
    )
    op.create_index("ix_jobs_idempotency", "jobs", ["idempotency_key"], unique=True)
    op.create_index("ix_jobs_kernel", "jobs", ["kernel"])
