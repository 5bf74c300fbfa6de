"""Calls one build with run-time sizes at several sizes, and compares each call with CPython."""

import random
from contextlib import suppress

import numpy as np
import pytest

from tests.helpers.compilation import assert_results_match, run_in_python, run_module
from tilewright.abi.manifest import evaluate_size

_ATTEMPT_COUNT = 200


def resize_arguments(manifest, args, size_values):
    """Return `args` at `size_values`. An array is truncated or repeated along each axis."""

    def resize(parameter, arg):
        if parameter.array is None:
            is_size = parameter.size is not None
            return type(arg)(evaluate_size(parameter.size, size_values)) if is_size else arg
        for axis, size in enumerate(manifest.arrays[parameter.array].shape):
            arg = arg.take(np.arange(evaluate_size(size, size_values)), axis, mode="wrap")
        return arg.copy()

    return tuple(map(resize, manifest.parameters, args, strict=True))


def sample_arguments(manifest, args, count, seed=0):
    """Return `args`, and up to `count` resized copies that `manifest` accepts.

    The candidates for a size are its smallest values, and values below and above the example's.
    """
    examples, choose = manifest.read_sizes(args), random.Random(seed).choice
    candidates = []
    for entry, size in zip(manifest.sizes, examples, strict=True):
        bound, sign = (entry.minimum, 1) if size > 0 else (entry.maximum, -1)
        candidates.append(
            [bound, bound + sign, (size + bound) // 2, size, size + sign, size + 6 * sign]
        )
    samples = {tuple(examples): args}
    for _ in range(_ATTEMPT_COUNT):
        values = tuple(map(choose, candidates))
        if len(samples) <= count and values not in samples:
            with suppress(OverflowError):
                if manifest.read_sizes(resized := resize_arguments(manifest, args, values)):
                    samples[values] = resized
    return list(samples.values())


def assert_module_matches(module, kernel, args, tolerance=None, scalar_types=True):
    """Assert that `module` gives the result of `kernel` in CPython, or raises its exception."""
    try:
        expected = run_in_python(kernel, args)
    except (ArithmeticError, AssertionError, IndexError, NameError, ValueError) as error:
        with pytest.raises(type(error)):
            run_module(module, args)
    else:
        assert_results_match(run_module(module, args), expected, tolerance, scalar_types)
