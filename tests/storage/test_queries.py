import pytest

from storage.leases import JobQueue
from storage.queries import FailureGroup, Queries
from storage.store import Store
from tests.helpers.store_rows import add_job, create_recipe, create_trial, start_job


@pytest.fixture
def queries(engine):
    lease = start_job(Store(engine), JobQueue(engine, "home", "run"), "a")
    for number, (size, order, ms) in enumerate(
        [(16, "j", 3), (8, "i", None), (128, "k", 1), (2, "i", None)]
    ):
        failure_columns = {} if ms else {"state": "crashed", "message": "why"}
        lease.add_trial(
            create_trial(
                "a", number, parameters={"tile_é": size, "order": order}, ms=ms, **failure_columns
            )
        )
    return Queries(engine)


@pytest.mark.parametrize(
    ("key", "descending", "numbers"),
    [
        ("ms", False, [2, 0, 1, 3]),
        ("ms", True, [0, 2, 1, 3]),
        (("tile_é", int), False, [3, 1, 0, 2]),
        (("order", str), True, [2, 0, 1, 3]),
    ],
)
def test_sorted_trials_orders_by_value_with_nulls_last(queries, key, descending, numbers):
    page, total = queries.list_sorted_trials("a", key, descending, None, 3, 1)
    assert ([row.number for row in page], total) == (numbers[1:], 4)


def test_history_returns_timeline_failures_samples_and_batches(queries):
    assert queries.get_timeline("a", 2) == [(2, 1), (3, None)]
    assert queries.group_failures("a") == [FailureGroup("crashed", "why", 2, 1)]
    assert [row.number for row in queries.sample_trials("a", 5, 1)] == [2, 0]
    assert queries.list_sorted_trials("a", "number", False, "crashed", 9, 0)[1] == 2
    assert [len(batch) for batch in queries.iterate_trial_batches("a")] == [4]


def test_listed_incumbent_is_the_served_recipe(engine):
    store, queue = Store(engine), JobQueue(engine, "home", "run")
    for name, ms in [("a", 1), ("b", 2)]:
        start_job(store, queue, name).set_incumbent(create_recipe(name, ms))
    ((job, recipe_count),), total = Queries(engine).list_incumbents("", 9, 0)
    assert (job.id, recipe_count, total) == (store.list_best_recipes("k", "t")[0].job, 2, 1)
    assert [row.id for row in Queries(engine).list_competing_jobs(job, 9)] == ["b", "a"]


@pytest.mark.parametrize(
    ("search", "expected_ids"),
    [
        ("", "ab"),
        ("BLUR", "a"),
        ("float32 99", "b"),
        ("blur float32", ""),
        ("%", ""),
        ("r_", "b"),
        ("\0", ""),
    ],
)
def test_job_search_matches_literal_words(engine, search, expected_ids):
    store = Store(engine)
    add_job(store, "a", function="blurred")
    add_job(store, "b", function="layer_norm", signature={"x": "float32[99]"})
    jobs, _ = Queries(engine).list_jobs(9, 0, search)
    assert sorted(job.id for job in jobs) == list(expected_ids)
