"""Kernel-language source of NumPy's histograms."""

from typing import Any

import numpy as np

from compiler.frontend.library.composites import _align_with_axis
from compiler.frontend.library.intrinsics import clamp_index, refuse_call
from compiler.frontend.library.lookup_source import (
    _create_edge_counter,
    _create_uniform_edge_counter,
    _list_8_bit_values,
    _should_tabulate,
)


def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    x = np.asarray(x)
    if x.dtype.kind not in "biu":
        raise TypeError("`bincount` needs an array of integers")
    if x.ndim != 1:
        raise ValueError("`bincount` needs a one-dimensional array")
    if minlength < 0:
        raise ValueError("`minlength` must not be negative")
    # A negative integer becomes a huge one, so that one pass finds both.
    largest = np.max(x.astype(np.uint64) if x.dtype.kind == "i" else x, initial=0)
    if largest.astype(np.int64) < 0:
        raise ValueError("`bincount` needs integers that are not negative")
    bin_count = max(int(largest) + min(len(x), 1), int(minlength))
    weights = _check_weights(weights, x.shape)
    if weights is not None and weights.dtype.kind == "c":
        raise TypeError("the `weights` of `bincount` must be real")
    counts = np.zeros(bin_count, np.int64 if weights is None else np.float64)
    for element in range(len(x)):
        counts[np.int64(x[element])] += 1 if weights is None else weights[element]
    return counts


def _check_weights(weights: Any, shape: Any) -> Any:
    if weights is None:
        return None
    weights = np.asarray(weights)
    if weights.shape != shape:
        raise ValueError("`weights` must have one element for each sample")
    return weights


def _sum_by_bin(locators: Any, samples: Any, weights: Any, shape: Any) -> Any:
    """Return the total weight in each bin of `shape`. Each axis has a locator and a sample."""
    is_integral = weights is None or weights.dtype.kind in "biu"
    totals = np.zeros(shape, np.int64 if is_integral else np.result_type(weights, np.float64))
    for element in np.ndindex(samples[0].shape):
        index = tuple(
            clamp_index(locate(sample[element]), size)
            for locate, sample, size in zip(locators, samples, shape, strict=True)
        )
        totals[index] += 1 if weights is None else weights[element].astype(totals.dtype)
    return totals


def _create_locator(edges: Any, sample: Any, bins: Any) -> Any:
    """Return a function from a value to its bin. The first and last bins are for outliers."""
    edges = np.asarray(edges, np.result_type(edges, sample))
    if np.ndim(bins):
        count_edges = _create_edge_counter(edges, sample.size)
    else:
        count_edges = _create_uniform_edge_counter(edges)
    last_edge = edges[-1]

    def locate(value: Any) -> Any:
        value = value.astype(edges.dtype)
        return count_edges(value) - (value == last_edge)

    return locate


def _get_outer_edges(sample: Any, limits: Any) -> Any:
    if limits is not None:
        first, last = limits
        if first > last:
            raise ValueError("the maximum of `range` must not be below its minimum")
    elif sample.size == 0:
        first, last = sample.dtype.type(0), sample.dtype.type(1)
    else:
        first, last = sample.min(), sample.max()
    if not (np.isfinite(first) & np.isfinite(last)):
        raise ValueError("the range of the histogram is not finite")
    return first, last


def _build_edges(sample: Any, bins: Any, limits: Any, matches_dtype: bool) -> Any:
    """Return the edges for `bins`. With `matches_dtype`, `sample` takes part in their promotion."""
    if isinstance(bins, str):
        refuse_call("a string for `bins` is not supported", "Pass a number of bins, or the edges.")
    if np.ndim(bins):
        edges = np.asarray(bins)
        if edges.ndim != 1 or np.any(edges[:-1] > edges[1:]):
            raise ValueError("`bins` must be one-dimensional, and increase monotonically")
        return edges
    if bins < 1:
        raise ValueError("`bins` must be positive")
    first, last = _get_outer_edges(sample, limits)
    dtype = np.result_type(first, last, sample, 1.0) if matches_dtype else None
    first, last = first * 1.0, last * 1.0
    if first == last:
        first, last = first - 0.5, last + 0.5
    return np.linspace(first, last, bins + 1, dtype=dtype)


def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    edges = _build_edges(np.asarray(a), bins, range, True)
    if not np.ndim(bins) and np.any(edges[:-1] >= edges[1:]):
        raise ValueError("there are too many `bins` for the range of the data")
    return edges


def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    a = np.asarray(a)
    weights, edges = _check_weights(weights, a.shape), histogram_bin_edges(a, bins, range)
    dtype = np.int64 if weights is None else weights.dtype
    if _should_tabulate(a):
        weights = _sum_by_bin((lambda value: value.astype(np.uint8),), (a,), weights, (256,))
        a = _list_8_bit_values(a.dtype)
    totals = _sum_by_bin((_create_locator(edges, a, bins),), (a,), weights, (len(edges) + 1,))
    # For given edges NumPy subtracts cumulative sums, which spread a weight that is not finite.
    counts = (np.diff(np.cumsum(totals[:-1])) if np.ndim(bins) else totals[1:-1]).astype(dtype)
    return counts / np.diff(edges).astype(np.float64) / counts.sum() if density else counts, edges


def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if isinstance(sample, np.ndarray):
        columns = [sample] if sample.ndim == 1 else list(sample.T)
    else:
        columns = [np.asarray(column) for column in sample]
        dtype = np.result_type(*columns)
        columns = [np.asarray(column, dtype) for column in columns]
    rank = len(columns)
    bins = bins if _is_sequence(bins) else (bins,) * rank
    limits = (None,) * rank if range is None else range
    if len(bins) != rank or len(limits) != rank:
        raise ValueError("`bins` and `range` must have one item for each dimension")
    for column in columns:
        if column.ndim != 1 or len(column) != len(columns[0]):
            raise ValueError("the coordinates must be one-dimensional and of the same length")
    edges = [
        _build_edges(column, bins[axis], limits[axis], False) for axis, column in enumerate(columns)
    ]
    totals = _sum_by_bin(
        [_create_locator(edges[axis], column, bins[axis]) for axis, column in enumerate(columns)],
        columns,
        _check_weights(weights, columns[0].shape),
        tuple(len(axis_edges) + 1 for axis_edges in edges),
    )
    counts = totals[(slice(1, -1),) * rank].astype(np.float64)
    if density:
        total = counts.sum()
        for axis, axis_edges in enumerate(edges):
            counts /= _align_with_axis(np.diff(axis_edges), axis, rank)
        counts /= total
    return counts, edges


def _is_sequence(value: Any) -> Any:
    return isinstance(value, (tuple, list)) or np.ndim(value) > 0


def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if _is_sequence(bins) and len(bins) > 2:
        bins = (bins, bins)
    counts, (x_edges, y_edges) = histogramdd((x, y), bins, range, density, weights)
    return counts, x_edges, y_edges
