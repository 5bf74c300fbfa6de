"""The store and the job queue, on SQLite and PostgreSQL."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import update

from api import schemas
from storage.engine import open_database
from storage.errors import Conflict, NotFound
from storage.leases import LEASE_SECONDS, JobQueue, LeaseLost
from storage.models import Job, JobState, Kernel
from storage.queries import Queries
from storage.store import Store
from tests.helpers.store_rows import add_job, create_recipe, create_trial, start_job

SPECIAL_CHARACTERS = "'; DROP TABLE jobs; -- %s %(a)s \\ é😀"


@pytest.fixture
def store(engine):
    return Store(engine)


@pytest.fixture
def queue(engine):
    return JobQueue(engine, "home", "run")


def run_concurrently(task, count=8):
    with ThreadPoolExecutor(count) as executor:
        return list(executor.map(task, range(count)))


def backdate_job(engine, seconds, name):
    with engine.begin() as connection:
        connection.execute(update(Job).where(Job.id == name).values(since=Job.since - seconds))


def test_add_trial_commits_count_and_best(store, queue, database_location):
    lease = start_job(store, queue, "a")
    lease.add_trial(create_trial("a", 0), create_recipe("a", 5))
    lease.add_trial(create_trial("a", 1), create_recipe("a", 4))
    reopened = Store(engine := open_database(database_location))
    assert (reopened.get_job("a").trial_count, reopened.get_job("a").best.ms) == (2, 4)
    assert [row.number for row in reopened.list_trials("a", 10, 1)] == [1]
    with pytest.raises(LeaseLost):
        lease.add_trial(create_trial("a", 1))
    engine.dispose()


def test_stored_values_round_trip(engine, store, queue):
    request = {"z": SPECIAL_CHARACTERS + "\0\ud800", "a": 2**62, "m": [0.1]}
    assert list(add_job(store, "a", request=request).request.items()) == list(request.items())
    queue.claim_job("a").add_trial(
        create_trial("a", 0, message=SPECIAL_CHARACTERS + "\0\ud800", ms=0.1 + 0.2)
    )
    (row,) = store.list_trials("a", 10, 0)
    assert (row.message, row.ms) == (SPECIAL_CHARACTERS + "??", 0.1 + 0.2)
    (text,) = Queries(engine).list_trials_as_json("a", 10, 0)
    assert json.loads(text) == schemas.Trial.model_validate(row).model_dump()
    with pytest.raises(NotFound):
        store.get_job("a\0")


def test_cancelled_job_rejects_writes(store, queue):
    lease = start_job(store, queue, "a")
    assert [store.cancel_job("a"), store.cancel_job("a")] == [True, False]
    with pytest.raises(LeaseLost):
        lease.add_trial(create_trial("a", 0))
    with pytest.raises(LeaseLost):
        lease.finish_job(JobState.SUCCEEDED)
    assert (store.get_job("a").state, store.get_job("a").trial_count) == ("cancelled", 0)


def test_slower_or_unconfirmed_recipe_does_not_replace_best(store, queue):
    for name, ms, retimed in [("best", 10, True), ("worse", 12, True), ("lucky", 1, False)]:
        start_job(store, queue, name).add_trial(
            create_trial(name, 0), create_recipe(name, ms, retimed)
        )
    assert store.list_best_recipes("k", "t")[0].job == "best"
    assert not store.list_best_recipes("k", "another target")


def test_job_cancelled_before_first_trial_serves_no_recipe(store, queue):
    start_job(store, queue, "a").set_best(create_recipe("a", 10, retimed=False))
    store.cancel_job("a")
    assert store.get_job("a").best
    assert not store.list_best_recipes("k", "t")


def test_delete_job_promotes_next_recipe_and_removes_unused_kernel(engine, store, queue):
    for name in "ab":
        (lease := start_job(store, queue, name)).add_trial(create_trial(name, 0))
        lease.set_incumbent(create_recipe(name, 1))
        with pytest.raises(Conflict, match="cancel it first"):
            store.delete_job(name)
        lease.finish_job(JobState.SUCCEEDED)
    store.delete_job("b")
    assert [(row.job, row.is_superseded) for row in store.list_best_recipes("k", "t")] == [
        ("a", False)
    ]
    assert (store.list_trials("b", 10, 0), Queries(engine).list_jobs(10, 0)[1]) == ([], 1)
    store.delete_job("a")
    with store._transaction() as session:
        assert not session.get(Kernel, "k")


def test_concurrent_inserts_with_same_idempotency_key_create_one_job(engine, store):
    jobs = run_concurrently(lambda index: add_job(store, f"j{index}", idempotency_key="same"))
    assert len({job.id for job in jobs}) == 1
    assert Queries(engine).list_jobs(10, 0)[1] == 1


def test_concurrent_claims_grant_one_lease_per_node_pool(store, engine):
    for index in range(4):
        add_job(store, f"j{index}", node_pool="shared")
    leases = run_concurrently(
        lambda index: JobQueue(engine, f"home{index}", "run").claim_job(f"j{index % 4}")
    )
    (lease,) = filter(None, leases)
    assert not JobQueue(engine, "other", "run").list_waiting()
    lease.release()
    assert len(JobQueue(engine, "other", "run").list_waiting()) == 4


def test_expired_lease_is_reclaimed_and_rejects_writes(store, queue, engine):
    lease, other = start_job(store, queue, "a"), JobQueue(engine, "other", "run")
    assert not other.reclaim_jobs([])
    backdate_job(engine, LEASE_SECONDS + 2, "a")
    assert other.reclaim_jobs([]) == ["a"]
    assert other.claim_job("a")
    with pytest.raises(LeaseLost):
        lease.add_trial(create_trial("a", 0))
    lease.release()
    assert store.get_job("a").owner == other.owner


def test_restarted_service_reclaims_its_jobs_immediately(store, queue, engine):
    start_job(store, queue, "a")
    assert not queue.reclaim_jobs(["a"])
    assert JobQueue(engine, "home", "next run").reclaim_jobs([]) == ["a"]


def test_queue_prefers_short_jobs_without_starving_long_jobs(store, queue, engine):
    add_job(store, "long", left_s=600)
    add_job(store, "short", left_s=5)
    assert [row.id for row in queue.list_waiting()] == ["short", "long"]
    backdate_job(engine, 3600, "long")
    assert [row.id for row in queue.list_waiting()] == ["long", "short"]


def test_concurrent_writers_lose_no_trials(store, queue):
    def write_trials(index):
        lease = start_job(store, queue, f"j{index}")
        for number in range(10):
            lease.add_trial(create_trial(lease.job_id, number))

    run_concurrently(write_trials)
    assert [len(store.list_trials(f"j{index}", 99, 0)) for index in range(8)] == [10] * 8


def test_rekey_kernel_updates_jobs_and_recipes(store, queue):
    start_job(store, queue, "a").set_incumbent(create_recipe("a", 1))
    assert store.list_outdated_kernels("2") == ["k"]
    store.rekey_kernel("k", Kernel(fingerprint="new", request={}, version="2"))
    assert (store.get_job("a").kernel, store.list_best_recipes("new", "t")[0].job) == ("new", "a")
    assert not store.list_outdated_kernels("2")
