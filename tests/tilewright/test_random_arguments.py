"""Generators as arguments of tuned, just-in-time and exported kernels."""

import copy
from dataclasses import dataclass

import numpy as np
import pytest

import tilewright
from tests.helpers.compilation import assert_results_match
from tests.tilewright.test_export import export_job, get_command_output, run_with_numpy_only

pytestmark = pytest.mark.slow

GLOBAL_GENERATOR = np.random.default_rng(0)


@dataclass
class Walker:
    generator: np.random.Generator
    position: np.ndarray


def draw_noise(generator, x):
    x += generator.normal(size=x.shape)
    return generator.poisson(4), generator.integers(9)


def draw_sorted(generator):
    return np.sort(generator.random(200))


def advance_walker(walker, other, limit):
    walker.position += walker.generator.random(len(walker.position)) + other.integers(9)
    if walker.position[0] > limit:
        raise ValueError("beyond the limit")


def draw_from_global(x):
    return x + GLOBAL_GENERATOR.random()


def assert_same_state(first, second):
    np.testing.assert_equal(first.bit_generator.state, second.bit_generator.state)


def test_tuned_kernel_and_its_export_continue_the_stream(tmp_path):
    args = np.random.default_rng(1), np.zeros(50)
    expected_args = copy.deepcopy(args)
    compiled = tilewright.tune(draw_noise, *args, trials=2)
    assert_same_state(args[0], expected_args[0])
    assert compiled(*args) == draw_noise(*expected_args)
    assert_same_state(args[0], expected_args[0])

    directory = export_job(compiled, tmp_path / "export")
    result, (generator, x) = run_with_numpy_only(directory, *args)
    assert_results_match((result, x), (draw_noise(*expected_args), expected_args[1]))
    assert_same_state(generator, expected_args[0])
    get_command_output(directory, "make", "-B", "example")
    assert get_command_output(directory, "./example") == "no error\n"


def test_export_with_a_sort_runs_only_through_its_loader(tmp_path):
    generator = np.random.default_rng(1)
    directory = export_job(tilewright.tune(draw_sorted, generator, trials=1), tmp_path / "export")
    assert_results_match(run_with_numpy_only(directory, generator)[0], draw_sorted(generator))
    output = get_command_output(directory, "sh", "-c", "make -s example && ! ./example")
    assert "call it through tw_draw_sorted.py" in output


def test_generators_that_share_a_bit_generator_share_its_stream_after_an_exception():
    def create_arguments():
        bit_generator = np.random.MT19937(1)
        walker = Walker(np.random.Generator(bit_generator), np.zeros(3))
        return walker, np.random.Generator(bit_generator)

    actual, expected = create_arguments(), create_arguments()
    for kernel, args in (tilewright.jit(advance_walker), actual), (advance_walker, expected):
        kernel(*args, 99.0)
        with pytest.raises(ValueError, match="beyond the limit"):
            kernel(*args, 0.0)
    assert_results_match(actual[0].position, expected[0].position)
    assert_same_state(actual[1], expected[1])


def test_global_generator_is_rejected_with_a_remedy():
    with pytest.raises(tilewright.KernelError, match="pass it as an argument"):
        tilewright.jit(draw_from_global)(1.0)
