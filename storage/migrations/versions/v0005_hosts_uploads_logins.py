"""Record each job's host and uploads, and the dashboard's logins."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "logins",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("expires_at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_logins"),
    )
    op.add_column("jobs", sa.Column("host", sa.Text, nullable=False, server_default=""))
    op.drop_index("ix_jobs_site", "jobs")
    is_owned = sa.text("owner IS NOT NULL")
    op.create_index(
        "ix_jobs_site",
        "jobs",
        ["site", "host"],
        unique=True,
        sqlite_where=is_owned,
        postgresql_where=is_owned,
    )
    hash_columns = ("data_hash", "model_hash", "weights_hash")
    for name in hash_columns:
        op.add_column("jobs", sa.Column(name, sa.Text))
    jobs = sa.table(
        "jobs", sa.column("id"), sa.column("request", sa.JSON), *map(sa.column, hash_columns)
    )
    # In Python, since PostgreSQL's JSON operators fail on a source that holds a NUL.
    connection = op.get_bind()
    job_hashes = [
        (job_id, request.get("data"), request["kernel"].get("model"))
        for job_id, request in connection.execute(sa.select(jobs.c.id, jobs.c.request))
    ]
    for job_id, data_hash, model_hash in job_hashes:
        if data_hash or model_hash:
            change = jobs.update().where(jobs.c.id == job_id)
            connection.execute(change.values(data_hash=data_hash, model_hash=model_hash))
