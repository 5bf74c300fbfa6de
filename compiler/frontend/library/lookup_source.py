"""Kernel-language source of the NumPy functions that look values up in a sorted table."""

from typing import Any

import numpy as np

from compiler.frontend.library.intrinsics import clamp_index, estimate_length

# From this many elements, it pays to process each of the 256 values of an 8-bit array only once.
_MIN_TABULATED_SIZE = 1024
_MIN_BUCKETED_EDGE_COUNT, _BUCKETS_PER_EDGE = 8, 4


def _should_tabulate(x: Any) -> Any:
    is_8_bit = x.dtype.kind in "iu" and x.itemsize == 1
    return is_8_bit and estimate_length(x.size) >= _MIN_TABULATED_SIZE


def _list_8_bit_values(dtype: Any) -> Any:
    """Return all values of `dtype`, in the order of their bit patterns."""
    return np.arange(256).astype(dtype)


def _map_scalars(function: Any, x: Any, dtype: Any) -> Any:
    """Return an array of `dtype` that holds `function` of each element of `x`."""
    if _should_tabulate(x):
        table = _map_scalars(function, _list_8_bit_values(x.dtype), dtype)
        return table[x.astype(np.uint8, copy=False)]
    mapped = np.empty(x.shape, dtype)
    for element in np.ndindex(x.shape):
        mapped[element] = function(x[element])
    return mapped[()]


def _create_edge_counter(edges: Any, query_count: Any, is_strict: bool = False) -> Any:
    """Return a function that counts the sorted `edges` at or, if `is_strict`, below its argument.

    It is a binary search. For many queries, a table of equal-width buckets first
    narrows the range, so that evenly spaced edges need one comparison. NaN is above all edges.
    """
    edge_count = len(edges)
    is_bucketed = (
        _MIN_BUCKETED_EDGE_COUNT <= estimate_length(edge_count) <= 2 * estimate_length(query_count)
    )
    if is_bucketed:
        find_bucket, bucket_starts = _build_buckets(edges)

    def is_counted(index: Any, value: Any) -> Any:
        edge = edges[clamp_index(index, edge_count)]
        return edge < value if is_strict else edge <= value

    def count_edges(value: Any) -> Any:
        count, length = np.int64(0), np.int64(edge_count)
        if estimate_length(edge_count) < _MIN_BUCKETED_EDGE_COUNT:
            for index in range(edge_count):
                count += is_counted(index, value)
            return np.int64(edge_count) if np.isnan(value) else count
        if is_bucketed:
            bucket = find_bucket(value)
            count = bucket_starts[bucket]
            length = bucket_starts[bucket + 1] - count
        while length > 1:
            half = length >> 1
            count, length = count + half * is_counted(count + half - 1, value), length - half
        if edge_count:
            count += length & is_counted(count, value)
        return np.int64(edge_count) if np.isnan(value) else count

    return count_edges


def _create_uniform_edge_counter(edges: Any) -> Any:
    """Like `_create_edge_counter`, for two or more evenly spaced `edges`. NaN is below them."""
    origin = np.float64(edges[0])
    scale = (len(edges) - 1) / (np.float64(edges[-1]) - origin)

    def count_edges(value: Any) -> Any:
        nearest = _truncate_to_index((np.float64(value) - origin) * scale + 0.5, len(edges))
        return nearest + np.int64(edges[nearest] <= value)

    return count_edges


def _truncate_to_index(position: Any, length: Any) -> Any:
    """Return the float `position` as an index in `range(length)`. NaN gives 0."""
    position = min(max(np.float64(0), position), np.float64(length))
    return clamp_index(position.astype(np.int64), length)


def _build_buckets(edges: Any) -> Any:
    """Return a monotonic bucket function, and the index of each bucket's first edge."""
    bucket_count = _BUCKETS_PER_EDGE * len(edges) + 1
    origin = scale = np.float64(0)
    if len(edges):
        origin = np.float64(edges[0])
        scale = bucket_count / (np.float64(edges[-1]) - origin)

    def find_bucket(value: Any) -> Any:
        return _truncate_to_index((np.float64(value) - origin) * scale, bucket_count)

    bucket_sizes = np.zeros(bucket_count + 1, np.int64)
    for edge in edges:
        bucket_sizes[find_bucket(edge) + 1] += 1
    return find_bucket, np.cumsum(bucket_sizes)


def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    x, bins = np.asarray(x), np.asarray(bins)
    if bins.ndim != 1:
        raise ValueError("`bins` must be one-dimensional")
    is_increasing = np.all(bins[1:] >= bins[:-1])
    if not (is_increasing or np.all(bins[1:] <= bins[:-1])):
        raise ValueError("`bins` must be monotonically increasing or decreasing")
    edges = np.where(is_increasing, bins, bins[::-1]).astype(np.result_type(x, bins))
    count_edges = _create_edge_counter(edges, x.size, right)

    def find_bin(value: Any) -> Any:
        count = count_edges(value.astype(edges.dtype))
        return count if is_increasing else len(edges) - count

    return _map_scalars(find_bin, x, np.int64)


def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    x, xp, fp = np.asarray(x), np.asarray(xp, np.float64), np.asarray(fp)
    if xp.ndim != 1 or fp.ndim != 1 or len(xp) != len(fp):
        raise ValueError("`xp` and `fp` must be one-dimensional and of the same length")
    if len(xp) == 0:
        raise ValueError("`xp` is empty")
    if period is not None:
        return _interpolate_periodic(x, xp, fp, np.float64(abs(period)))
    left, right = fp[0] if left is None else left, fp[-1] if right is None else right
    if fp.dtype.kind != "c":
        return _interpolate_real(x, xp, fp, left, right, np.nan)
    interpolated = np.empty(x.shape, np.complex128)
    interpolated.real = _interpolate_real(x, xp, fp.real, left.real, right.real, np.nan)
    interpolated.imag = _interpolate_real(x, xp, fp.imag, left.imag, right.imag, 0.0)
    return interpolated[()]


def _interpolate_periodic(x: Any, xp: Any, fp: Any, period: Any) -> Any:
    if period == 0:
        raise ValueError("`period` must not be zero")
    xp = xp % period
    order = np.argsort(xp)
    xp, fp = xp[order], fp[order]
    xp = np.concatenate((xp[-1:] - period, xp, xp[:1] + period))
    return interp(x % period, xp, np.concatenate((fp[-1:], fp, fp[:1])))


def _interpolate_real(x: Any, xp: Any, fp: Any, left: Any, right: Any, nan_result: float) -> Any:
    count_edges, point_count = _create_edge_counter(xp, x.size), len(xp)
    first, last, left, right = xp[0], xp[-1], np.float64(left), np.float64(right)

    def interpolate(query: Any) -> Any:
        query = np.float64(query)
        count = count_edges(query)
        lower, upper = clamp_index(count - 1, point_count), clamp_index(count, point_count)
        x0, x1, y0, y1 = xp[lower], xp[upper], np.float64(fp[lower]), np.float64(fp[upper])
        slope = (y1 - y0) / (x1 - x0)
        value = slope * (query - x0) + y0
        if np.isnan(value):
            # The query is outside the table, or a sample is not finite.
            value = slope * (query - x1) + y1
            value = y0 if np.isnan(value) & (y0 == y1) else value
            value = np.float64(nan_result) if np.isnan(query) & (point_count > 1) else value
        value = y0 if query == x0 else value
        return right if query > last else left if query < first else value

    return _map_scalars(interpolate, x, np.float64)
