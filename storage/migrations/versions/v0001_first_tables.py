"""Create the first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "kernels",
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("request", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("fingerprint", name="pk_kernels"),
    )
    op.create_table(
        "targets",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("description", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_targets"),
    )
    op.create_table(
        "jobs",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("kernel", sa.Text, nullable=False),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("function", sa.Text, nullable=False),
        sa.Column("signature", sa.JSON, nullable=False),
        sa.Column("request", sa.JSON, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("trial_count", sa.Integer, nullable=False),
        sa.Column("baseline_ms", sa.Double),
        sa.Column("error", sa.Text),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("started_at", sa.DateTime),
        sa.Column("finished_at", sa.DateTime),
        sa.PrimaryKeyConstraint("id", name="pk_jobs"),
        sa.ForeignKeyConstraint(["kernel"], ["kernels.fingerprint"], name="fk_jobs_kernel"),
        sa.ForeignKeyConstraint(["target"], ["targets.name"], name="fk_jobs_target"),
    )
    op.create_index("ix_jobs_created", "jobs", ["created_at"])
    op.create_index("ix_jobs_queue", "jobs", ["state", "created_at"])
    op.create_table(
        "trials",
        sa.Column("job", sa.Text, nullable=False),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("parameters", sa.JSON, nullable=False),
        sa.Column("recipe", sa.JSON, nullable=False),
        sa.Column("ms", sa.Double),
        sa.Column("message", sa.Text),
        sa.Column("elapsed_s", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("job", "number", name="pk_trials"),
        sa.ForeignKeyConstraint(["job"], ["jobs.id"], name="fk_trials_job", ondelete="CASCADE"),
    )
    op.create_table(
        "recipes",
        sa.Column("job", sa.Text, nullable=False),
        sa.Column("kernel", sa.Text, nullable=False),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("format_version", sa.Integer, nullable=False),
        sa.Column("recipe", sa.JSON, nullable=False),
        sa.Column("parameters", sa.JSON, nullable=False),
        sa.Column("ms", sa.Double, nullable=False),
        sa.Column("retimed", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("job", name="pk_recipes"),
        sa.ForeignKeyConstraint(["job"], ["jobs.id"], name="fk_recipes_job"),
        sa.ForeignKeyConstraint(["kernel"], ["kernels.fingerprint"], name="fk_recipes_kernel"),
        sa.ForeignKeyConstraint(["target"], ["targets.name"], name="fk_recipes_target"),
    )
    op.create_index("ix_recipes_lookup", "recipes", ["kernel", "target"])
