"""Measures the sensitivity of an ill-conditioned kernel's outputs to rounding, by perturbation."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler.ir.dtypes import is_inexact
from workers.execution.comparison import ExpectedOutput, compute_distance
from workers.verification.datasets import Dataset
from workers.verification.reference import KernelRaisedError, Workload, run_reference

_MAX_RELATIVE_NOISE = 1e-3
# FE_UPWARD and FE_DOWNWARD.
_ROUNDING_MODES = {"x86_64": (0x800, 0x400), "aarch64": (0x400000, 0x800000)}.get(
    platform.machine(), ()
)


@dataclass(frozen=True)
class Perturbation:
    """Relative noise on the inputs, in ulps or in output tolerances, or a rounding mode.

    `noise_seed` applies to a program instrumented with rounding noise, and 0 disables that noise.
    """

    seed: int = 0
    ulps: int = 0
    tolerances: int = 0
    rounding_mode: int = 0
    noise_seed: int | None = None


# Measures how the outputs amplify an input error.
FINE_PERTURBATIONS = [Perturbation(seed, ulps=4) for seed in range(4)]
# Finds discontinuous outputs. One of two opposite perturbations crosses any nearby threshold.
COARSE_PERTURBATIONS = [
    Perturbation(seed, tolerances=size) for seed in range(4) for size in (4, -4)
]
# Affects floats that depend on no input, but overestimates the error of a long sum.
DIRECTED_ROUNDINGS = [Perturbation(rounding_mode=mode) for mode in _ROUNDING_MODES]
# An element may differ by this multiple of its largest deviation under rounding noise. A correct
# element exceeds that with a probability of about 1e-4 after the first stage, and 1e-12 after both.
_NOISE_MARGIN = 8
ROUNDING_NOISE_STAGES = [
    [Perturbation(noise_seed=seed) for seed in seeds] for seeds in (range(5), range(5, 17))
]
_SEED_MULTIPLIER = 0x9E3779B97F4A7C15


def update_sensitivity(
    workload: Workload, dataset_index: int, is_discrete: bool, perturbation: Perturbation
) -> None:
    """Run the reference once under `perturbation`, and raise the stored sensitivities to match.

    `is_discrete` selects the integer and bool outputs, or else the floating-point ones. A run that
    raises an exception is ignored.
    """
    dataset = Dataset(workload, dataset_index)
    outputs = {
        index: output
        for index, output in dataset.expected.items()
        if output.is_discrete == is_discrete
    }
    if not outputs:
        return
    noise = perturbation.ulps * max(output.rounding.epsilon for output in outputs.values())
    tolerance = max(output.tolerance for output in outputs.values())
    noise += perturbation.tolerances * min(tolerance, _MAX_RELATIVE_NOISE)
    rng = np.random.default_rng([workload.seed, perturbation.seed])
    inputs = {
        index: _perturb_values(values, noise, rng) for index, values in dataset.inputs.items()
    }
    # An integral value may be a count or an exponent.
    scalars = [
        scalar if _is_integral(scalar) else _perturb_values(np.asarray(scalar), noise, rng).flat[0]
        for scalar in dataset.scalars
    ]
    library = ctypes.CDLL(str(workload.reference))
    if perturbation.noise_seed is not None and hasattr(library, "tw_noise"):
        ctypes.c_uint64.in_dll(library, "tw_noise").value = (
            perturbation.noise_seed * _SEED_MULTIPLIER
        )
    try:
        with _use_rounding_mode(perturbation.rounding_mode):
            results, _ = run_reference(workload, inputs, scalars)
    except KernelRaisedError:
        return
    for index, output in outputs.items():
        changes = np.abs(np.subtract(results[index].shape, output.values.shape))
        if (length_change := int(changes.max(initial=0))) > output.shape_sensitivity:
            dataset.save_shape_sensitivity(index, length_change)
    dataset.save_sensitivities(
        {
            index: _compute_sensitivity(output, results[index], perturbation)
            for index, output in outputs.items()
            if results[index].shape == output.values.shape
        }
    )


def _is_integral(scalar: np.generic) -> bool:
    number = complex(scalar.item())
    return number.real.is_integer() and number.imag.is_integer()


def _perturb_values(values: NDArray[Any], noise: float, rng: np.random.Generator) -> NDArray[Any]:
    if not (noise and is_inexact(values.dtype.name)):
        return values
    factors = 1 + noise * rng.uniform(-1, 1, values.shape)
    return np.asarray(values * factors, values.dtype)


def _compute_sensitivity(
    expected: ExpectedOutput, result: NDArray[Any], perturbation: Perturbation
) -> NDArray[Any]:
    """Return the maximum of the stored sensitivity and the scaled deviation of `result`."""
    deviation: NDArray[Any] = np.nan_to_num(compute_distance(result, expected.values), posinf=0)
    if perturbation.tolerances and not expected.is_discrete:
        # The check multiplies a sensitivity by `error_factor`, which this noise already includes.
        deviation = deviation * (2 / expected.error_factor)
    elif perturbation.noise_seed is not None:
        # Without noise, the difference is the exact error of the kernel's own precision and order.
        deviation = deviation * (
            (_NOISE_MARGIN if perturbation.noise_seed else 2) / expected.error_factor
        )
        deviation = np.where(np.isfinite(result) == np.isfinite(expected.values), deviation, np.inf)
    return (
        deviation if expected.sensitivity is None else np.maximum(expected.sensitivity, deviation)
    )


@contextmanager
def _use_rounding_mode(mode: int) -> Iterator[None]:
    set_mode = ctypes.CDLL(None).fesetround
    set_mode(mode)
    try:
        yield
    finally:
        set_mode(0)
