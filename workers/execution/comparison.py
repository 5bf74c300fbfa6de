"""Compares a candidate's results with the reference's, within rounding tolerances."""

from dataclasses import dataclass
from math import ceil, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler.analysis.error_bounds import ErrorBound
from compiler.ir.dtypes import get_float_info, is_inexact
from compiler.ir.host_arrays import widen_array
from workers.outcome import TrialFailure, TrialState

# Results are filled with this byte before a run. As a float, it is a NaN.
POISON = 0xFF
_CHUNK_SIZE = 1 << 14
_SAMPLE_SIZE = 1 << 16
_EDITS_PER_LENGTH_CHANGE = 4
_UNSTABLE_PER_MISMATCH, _ELEMENTS_PER_MISMATCH = 8, 100


@dataclass(frozen=True)
class ExpectedOutput:
    """The reference values of one output array, with their tolerance.

    `sensitivity` is the measured effect of rounding on each element. It is infinite where rounding
    can cause an overflow or a NaN. `shape_sensitivity` is its effect on a size from data.
    """

    name: str
    values: NDArray[Any]
    rounding: ErrorBound
    typical_magnitude: float
    sensitivity: NDArray[Any] | None = None
    shape_sensitivity: int = 0

    @property
    def is_discrete(self) -> bool:
        return not is_inexact(self.values.dtype.name)

    @property
    def error_factor(self) -> float:
        """The tolerance in epsilons. Rounding errors of a sum accumulate like a random walk."""
        return 8 + 4 * sqrt(self.rounding.term_count)

    @property
    def tolerance(self) -> float:
        """The maximum relative error of a floating-point element.

        An error in float32 can change the direction of each rounding to a 16-bit float.
        """
        return self.error_factor * self.rounding.epsilon + 2 * self.rounding.storage_error

    @property
    def min_magnitude(self) -> float:
        """The minimum magnitude to which `tolerance` is relative."""
        return max(self.typical_magnitude, float(get_float_info(self.values.dtype.name).tiny))

    def check_result(self, actual: NDArray[Any]) -> None:
        """Raise `TrialFailure`, naming the index, if `actual` is outside the tolerance."""
        if self.shape_sensitivity and self._matches_with_edits(actual):
            return
        if actual.shape != self.values.shape:
            message = (
                f"`{self.name}` has the shape {actual.shape}, "
                f"and the reference has {self.values.shape}"
            )
            raise TrialFailure(TrialState.WRONG_RESULT, message, is_inexact=True)
        flat_actual, flat_expected = actual.reshape(-1), self.values.reshape(-1)
        compare = self._compare_discrete if self.is_discrete else self._compare_inexact
        allowed_mismatches = self._count_allowed_mismatches()
        with np.errstate(all="ignore"):
            for start in range(0, flat_actual.size, _CHUNK_SIZE):
                chunk = slice(start, start + _CHUNK_SIZE)
                extra_tolerance = (
                    0.0
                    if self.sensitivity is None
                    else self.error_factor * self.sensitivity.reshape(-1)[chunk]
                )
                matches = compare(flat_actual[chunk], flat_expected[chunk], extra_tolerance)
                allowed_mismatches -= matches.size - int(np.count_nonzero(matches))
                if allowed_mismatches < 0:
                    self._raise_mismatch(actual, start + int(matches.argmin()))

    def _matches_with_edits(self, actual: NDArray[Any]) -> bool:
        """Return whether the results match but for a few rows that only one of them has.

        Rounding decides whether a selection includes the values next to its threshold.
        """
        axes = np.flatnonzero(np.not_equal(actual.shape, self.values.shape)).tolist() or [0]
        if len(axes) > 1:
            return False
        sensitivity = 0.0 if self.sensitivity is None else self.error_factor * self.sensitivity
        actual_rows, expected_rows, extra_tolerances = (
            np.moveaxis(array, axes[0], 0)
            for array in (actual, self.values, np.broadcast_to(sensitivity, self.values.shape))
        )
        compare = self._compare_discrete if self.is_discrete else self._compare_inexact

        def skip_matches(actual_index: int, expected_index: int) -> tuple[int, int]:
            count = max(
                0, min(len(actual_rows) - actual_index, len(expected_rows) - expected_index)
            )
            rows = slice(expected_index, expected_index + count)
            with np.errstate(all="ignore"):
                matches = compare(
                    actual_rows[actual_index:][:count], expected_rows[rows], extra_tolerances[rows]
                )
            count = int(np.append(matches.all(tuple(range(1, actual.ndim))), False).argmin())
            return actual_index + count, expected_index + count

        position, end = skip_matches(0, 0), (len(actual_rows), len(expected_rows))
        for _ in range(_EDITS_PER_LENGTH_CHANGE * self.shape_sensitivity):
            if position == end:
                break
            starts = (position[0] + 1, position[1]), (position[0], position[1] + 1)
            position = max(
                (
                    skip_matches(*start)
                    for start in starts
                    if start[0] <= end[0] and start[1] <= end[1]
                ),
                key=sum,
            )
        return position == end

    def _count_allowed_mismatches(self) -> int:
        """Return how many integer elements may differ although no perturbation changed them.

        The few perturbed runs miss some of the unstable elements.
        """
        if self.sensitivity is None or not self.is_discrete:
            return 0
        unstable_count = int(np.count_nonzero(self.sensitivity))
        return min(
            ceil(unstable_count / _UNSTABLE_PER_MISMATCH),
            self.values.size // _ELEMENTS_PER_MISMATCH,
        )

    def _compare_discrete(
        self, actual: NDArray[Any], expected: NDArray[Any], extra_tolerance: Any
    ) -> NDArray[Any]:
        return np.asarray(compute_distance(actual, expected) <= extra_tolerance)

    def _compare_inexact(
        self, actual: NDArray[Any], expected: NDArray[Any], extra_tolerance: Any
    ) -> NDArray[Any]:
        actual, expected = widen_array(actual), widen_array(expected)
        max_error = (
            np.maximum(np.abs(expected), self.min_magnitude) * self.tolerance + extra_tolerance
        )
        # The comparison is strict, since an infinite expected value makes `max_error` infinite.
        is_close: NDArray[Any] = compute_distance(actual, expected) < max_error
        if not is_close.all():
            is_close |= (
                (actual == expected)
                | (np.isnan(actual) & np.isnan(expected))
                | np.isinf(extra_tolerance)
            )
        return is_close

    def _raise_mismatch(self, actual: NDArray[Any], offset: int) -> None:
        index = tuple(map(int, np.unravel_index(offset, actual.shape)))
        actual_value = _view_as_numbers(actual)[index]
        expected_value = _view_as_numbers(self.values)[index]
        message = (
            f"`{self.name}{list(index) or ''}` is {actual_value}, "
            f"and the reference has {expected_value}"
        )
        is_unwritten = not self.is_discrete and set(np.asarray(actual_value).tobytes()) == {POISON}
        raise TrialFailure(TrialState.WRONG_RESULT, message, is_inexact=not is_unwritten)


def compute_distance(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """Return the elementwise absolute difference, which is exact for integers of any size."""
    if is_inexact(first.dtype.name):
        return np.asarray(np.abs(widen_array(first) - widen_array(second)))
    first, second = _view_as_numbers(first), _view_as_numbers(second)
    # As one expression, this takes mypy many seconds to resolve.
    larger: Any = np.maximum(first, second)
    smaller: Any = np.minimum(first, second)
    wrapped = np.asarray(np.subtract(larger, smaller))
    return wrapped.view(f"u{wrapped.itemsize}")


def _view_as_numbers(values: NDArray[Any]) -> NDArray[Any]:
    """View a bool array as bytes, so that the poison value does not compare equal to True."""
    return values.view(np.uint8) if values.dtype == bool else values


def compute_typical_magnitude(values: NDArray[Any]) -> float:
    """Return the median magnitude of the finite, non-zero values, or 0 if there are none.

    Unlike a mean or a maximum, it is robust to outliers.
    """
    flat = widen_array(values.reshape(-1))
    for sample in (flat[:: flat.size // _SAMPLE_SIZE | 1], flat):
        if (nonzero_values := sample[np.isfinite(sample) & (sample != 0)]).size:
            return float(np.median(np.abs(nonzero_values * 1.0)))
    return 0.0
