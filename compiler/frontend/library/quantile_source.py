"""The median and the quantiles of one row, in the kernel language. `quantiles.py` calls these.

`count` is the number of elements, and `take(*ranks)` returns the elements of the given ranks.
"""

from typing import Any

import numpy as np

# The methods of Hyndman and Fan that interpolate, with their parameters alpha and beta.
_PLOTTING_POSITIONS = (
    ("interpolated_inverted_cdf", 0, 1),
    ("hazen", 0.5, 0.5),
    ("weibull", 0, 0),
    ("median_unbiased", 1 / 3, 1 / 3),
    ("normal_unbiased", 3 / 8, 3 / 8),
)


def compute_median(sum_type: Any, count: Any, take: Any) -> Any:
    low, high = take((count - 1) // 2, count // 2)
    # NumPy's mean starts from 0, so it is never -0.0.
    return (sum_type(low) if count % 2 else (sum_type(low) + sum_type(high)) / 2) + 0


def convert_to_fraction(q: Any, scale: int, index_type: Any) -> Any:
    fraction = index_type(q) / scale
    is_valid = (fraction >= 0) & (fraction <= 1)
    if not (is_valid.all() if np.ndim(q) else is_valid):
        if scale == 1:
            raise ValueError("Quantiles must be in the range [0, 1]")
        raise ValueError("Percentiles must be in the range [0, 100]")
    return fraction


def select_quantiles(fractions: Any, method: str, count: Any, take: Any) -> Any:
    return take(*[np.int64(_compute_virtual_index(count, q, method)) for q in fractions])


def interpolate_quantiles(
    fractions: Any, method: str, result_type: Any, count: Any, take: Any
) -> Any:
    indices = [_compute_virtual_index(count, q, method) for q in fractions]
    ranks = [np.int64(np.floor(index)) for index in indices]
    neighbors = take(*ranks, *[rank + 1 for rank in ranks])
    return [
        _interpolate(neighbors[n], neighbors[len(ranks) + n], indices[n], method, result_type)
        for n in range(len(ranks))
    ]


def _compute_virtual_index(count: Any, q: Any, method: str) -> Any:
    """Return the fractional rank of the quantile `q`, with NumPy's rounding errors."""
    length, last = q.dtype.type(count), q.dtype.type(count - 1)
    if method == "linear":
        return last * q
    if method == "lower":
        return np.floor(last * q)
    if method == "higher":
        return np.ceil(last * q)
    if method == "nearest":
        return np.rint(last * q)
    if method == "midpoint":
        return 0.5 * (np.floor(last * q) + np.ceil(last * q))
    if method == "inverted_cdf":
        return np.ceil(length * q - 1)
    if method == "averaged_inverted_cdf":
        return length * q - 1
    if method == "closest_observation":
        index = length * q - 1 - 0.5
        return np.floor(index) + 1 - (index % 2 == 1)
    parameters = [(alpha, beta) for name, alpha, beta in _PLOTTING_POSITIONS if name == method]
    if not parameters:
        raise ValueError("`method` is not one of NumPy's methods for quantiles")
    alpha, beta = parameters[0]
    return length * q + (alpha + q * (1 - alpha - beta)) - 1


def _interpolate(low: Any, high: Any, index: Any, method: str, result_type: Any) -> Any:
    weight = result_type(index - np.floor(index))
    if method == "averaged_inverted_cdf":
        weight = result_type(1 - 0.5 * (weight == 0))
    difference = result_type(high - low)
    return np.where(
        weight >= 0.5,
        result_type(high) - difference * (1 - weight),
        result_type(low) + difference * weight,
    )[()]
