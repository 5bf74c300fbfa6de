"""The tables. Every change here needs a migration in `migrations/versions`."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    MetaData,
    Text,
    TypeDecorator,
    func,
    text,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


ACTIVE_STATES = (JobState.QUEUED, JobState.RUNNING)
_HAS_OWNER = text("owner IS NOT NULL")


def get_utc_now() -> datetime:
    """Return the UTC time as a naive datetime, since SQLite cannot store a time zone."""
    return datetime.now(UTC).replace(tzinfo=None)


# The database's time in seconds, since the clocks of services on several machines may differ.
DATABASE_CLOCK = func.extract("epoch", func.now())


class _SanitizedText(TypeDecorator[str]):
    """Text with `?` for NULs, which PostgreSQL rejects, and lone surrogates, which both reject."""

    impl, cache_ok = Text, True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.encode(errors="replace").decode().replace("\0", "?")


class Base(DeclarativeBase):
    # Named constraints can be altered by later migrations, on SQLite too.
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
        }
    )
    type_annotation_map: ClassVar = {
        str: _SanitizedText,
        float: Double,
        datetime: DateTime,
        dict[str, Any]: JSON,
        list[dict[str, Any]]: JSON,
    }


class Kernel(Base):
    """A normalised program for one signature. `request` is the first one that described it.

    Kernels of one `structural_hash` differ only in their `names` and `sizes`. Tilewright's
    `version` may change what a request normalises to.
    """

    __tablename__ = "kernels"
    __table_args__ = (Index("ix_kernels_family", "family"),)

    fingerprint: Mapped[str] = mapped_column(primary_key=True)
    request: Mapped[dict[str, Any]]
    structural_hash: Mapped[str] = mapped_column("family", default="")
    names: Mapped[list[str]] = mapped_column(JSON, default=list)
    sizes: Mapped[list[int]] = mapped_column(JSON, default=list)
    version: Mapped[str] = mapped_column(default="")


class Target(Base):
    """A machine's hardware `description`, and its measured peak performance."""

    __tablename__ = "targets"

    name: Mapped[str] = mapped_column(primary_key=True)
    description: Mapped[dict[str, Any]]
    peaks: Mapped[dict[str, Any] | None]


class Job(Base):
    """A tuning job. Jobs of one `node_pool` and one `host` would disturb each other.

    `node_pool` is the CPU target of the job's nodes. `host` is the name of the machine whose
    private Ray node runs the job, or empty for a cluster. `since` is when its `owner` last renewed
    the lease, or without an owner, when it began to wait. `retry_count` counts the interruptions
    since its last trial, and `left_s` is its estimated remaining time.
    """

    __tablename__ = "jobs"
    __table_args__ = (
        Index("ix_jobs_created", "created_at"),
        Index("ix_jobs_queue", "state", "created_at"),
        Index(
            "ix_jobs_site",
            "site",
            "host",
            unique=True,
            sqlite_where=_HAS_OWNER,
            postgresql_where=_HAS_OWNER,
        ),
        Index("ix_jobs_idempotency", "idempotency_key", unique=True),
        Index("ix_jobs_kernel", "kernel"),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    kernel: Mapped[str] = mapped_column(ForeignKey(Kernel.fingerprint))
    target: Mapped[str] = mapped_column(ForeignKey(Target.name))
    function: Mapped[str]
    signature: Mapped[dict[str, Any]]
    request: Mapped[dict[str, Any]]
    state: Mapped[str] = mapped_column(default=JobState.QUEUED)
    trial_count: Mapped[int] = mapped_column(default=0)
    baseline_ms: Mapped[float | None]
    error: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(default=get_utc_now)
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]
    node_pool: Mapped[str] = mapped_column("site", default="")
    owner: Mapped[str | None]
    since: Mapped[float] = mapped_column(default=DATABASE_CLOCK)
    spent_s: Mapped[float] = mapped_column(default=0)
    left_s: Mapped[float] = mapped_column(default=1)
    retry_count: Mapped[int] = mapped_column("setbacks", default=0)
    idempotency_key: Mapped[str | None]
    request_hash: Mapped[str | None]
    host: Mapped[str] = mapped_column(default="")
    # Whether other work on the machine disturbed most trials, or the final selection.
    is_disturbed: Mapped[bool] = mapped_column(default=False)
    # The hashes of its uploads. Those of the weights are unknown for jobs from before schema 0005.
    data_hash: Mapped[str | None]
    model_hash: Mapped[str | None]
    weights_hash: Mapped[str | None]
    best: Mapped[Recipe | None] = relationship(lazy="joined")

    @property
    def budget(self) -> Any:
        return self.request["budget"]

    @property
    def examples(self) -> list[dict[str, str]]:
        """With several examples, the array types and the numbers in which each differs."""
        if not (others := self.request.get("examples")):
            return []
        first = self.request["arguments"]
        return [
            {
                name: spec if isinstance(spec, str) else str(spec["value"])
                for name, spec in example.items()
                if any(other[name] != first[name] for other in others)
            }
            for example in (first, *others)
        ]

    @property
    def uploads(self) -> set[str]:
        hashes = self.request.get("data"), self.request.get("kernel", {}).get("model")
        return set(filter(None, hashes))


class Trial(Base):
    """One candidate of a job, and its outcome. Numbers start at 0 and have no gaps."""

    __tablename__ = "trials"

    job: Mapped[str] = mapped_column(ForeignKey(Job.id, ondelete="CASCADE"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    state: Mapped[str]
    parameters: Mapped[dict[str, Any]]
    recipe: Mapped[list[dict[str, Any]]]
    ms: Mapped[float | None]
    message: Mapped[str | None]
    elapsed_s: Mapped[float]
    region_ms: Mapped[list[float]] = mapped_column(JSON, default=list)
    # With several examples, the time on each. `ms` is their geometric mean.
    example_ms: Mapped[list[float]] = mapped_column(JSON, default=list)
    is_disturbed: Mapped[bool] = mapped_column(default=False)


class Recipe(Base):
    """A job's best recipe. It is `retimed` once its time no longer comes from the search itself.

    `knob_overrides` are the parameters that differ from the default point. A recipe `is_superseded`
    once another for its kernel and target has been timed with it and is preferred. One that
    `is_withheld` may be slower than the default schedule, and is not served. `source_hash` is that
    of the code that the job verified.
    """

    __tablename__ = "recipes"
    __table_args__ = (Index("ix_recipes_lookup", "kernel", "target"),)

    job: Mapped[str] = mapped_column(ForeignKey(Job.id), primary_key=True)
    kernel: Mapped[str] = mapped_column(ForeignKey(Kernel.fingerprint))
    target: Mapped[str] = mapped_column(ForeignKey(Target.name))
    format_version: Mapped[int]
    recipe: Mapped[list[dict[str, Any]]]
    parameters: Mapped[dict[str, Any]]
    ms: Mapped[float]
    example_ms: Mapped[list[float]] = mapped_column(JSON, default=list)
    retimed: Mapped[bool]
    knob_overrides: Mapped[dict[str, Any]] = mapped_column("departures", default=dict)
    is_superseded: Mapped[bool] = mapped_column("is_beaten", default=False)
    is_withheld: Mapped[bool] = mapped_column(default=False)
    source_hash: Mapped[str | None]

    @property
    def document(self) -> dict[str, Any]:
        return {"version": self.format_version, "steps": self.recipe}


class Login(Base):
    """A browser that is signed in to the dashboard. Its cookie holds the `id`, signed."""

    __tablename__ = "logins"

    id: Mapped[str] = mapped_column(primary_key=True)
    expires_at: Mapped[datetime]
