"""The queue of services that have private Ray nodes on different hosts."""

from sqlalchemy import update

from storage.leases import JobQueue
from storage.models import DATABASE_CLOCK, Job, Kernel, Target
from storage.store import Store


def add_job(engine, job_id, host, target="cpu"):
    columns = {"kernel": "k", "node_pool": "cpu", "function": "f", "signature": {}, "request": {}}
    Store(engine).add_job(
        Job(id=job_id, host=host, target=target, **columns),
        Kernel(fingerprint="k", request={}),
        Target(name=target, description={}),
    )


def list_waiting(queue):
    return [job.id for job in queue.list_waiting()]


def test_hosts_with_same_cpu_claim_their_jobs_concurrently(engine):
    first, second = (JobQueue(engine, host, "run", host) for host in ("first", "second"))
    for job_id, host in [("a", "first"), ("b", "first"), ("c", "second")]:
        add_job(engine, job_id, host)
    assert first.claim_job("a")
    assert (list_waiting(first), list_waiting(second)) == ([], ["c"])
    assert second.claim_job("c")
    assert not first.claim_job("b")


def test_adopt_jobs_requires_inactive_host_and_matching_target(engine):
    def adopt_jobs():
        return Store(engine).adopt_jobs("second", lambda: {"cpu"}, 100)

    for job_id, target in [("a", "cpu"), ("b", "cuda"), ("c", "cpu")]:
        add_job(engine, job_id, "first", target)
    assert adopt_jobs() == []
    with engine.begin() as connection:
        connection.execute(update(Job).values(since=DATABASE_CLOCK - 200))
    assert JobQueue(engine, "first", "run", "first").claim_job("c")
    assert adopt_jobs() == []
    Store(engine).cancel_job("c")
    with engine.begin() as connection:
        connection.execute(update(Job).values(since=DATABASE_CLOCK - 200))
    assert adopt_jobs() == ["a"]
    assert list_waiting(JobQueue(engine, "second", "run", "second")) == ["a"]
