"""Tests of the rule that selects a recipe by the run-time sizes."""

from tuner.search.case_rule import choose_cases


def describe_cases(sizes, times):
    return [(case.sizes, case.below, recipe) for case, recipe in choose_cases(sizes, times)]


def test_gain_within_noise_adds_no_case():
    assert describe_cases([{"n": 10}, {"n": 1000}], [[1.02, 50], [1, 60]]) == [([], None, 0)]


def test_limit_lies_between_the_examples():
    sizes = [{"m": side, "n": side} for side in (10, 1000, 100)]
    times = [[1, 900, 20], [3, 400, 19], [2, 2000, 90]]
    assert describe_cases(sizes, times) == [(["m", "n"], 1001, 0), ([], None, 1)]


def test_single_size_separates_examples_of_equal_work():
    sizes = [{"m": 4, "n": 4096}, {"m": 4096, "n": 4}]
    assert describe_cases(sizes, [[1, 5], [5, 1]]) == [(["m"], 129, 0), ([], None, 1)]


def test_negative_size_is_not_a_factor():
    sizes = [{"shift": -2, "n": 10}, {"shift": -7, "n": 1000}]
    assert describe_cases(sizes, [[1, 5], [5, 1]]) == [(["n"], 101, 0), ([], None, 1)]
