"""Convolution and pooling. Padding is never stored: taps that fall on it are skipped.

The targets of `for` statements are frozen: they name loops in stored keys and recipes.
"""

from typing import Any

import numpy as np


def _resolve_window(
    rank: int, kernel: Any, strides: Any, dilations: Any, pads: Any, auto_pad: str
) -> Any:
    """Check these attributes, and return `strides`, `dilations` and `pads` or their defaults."""
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    pads = pads if pads and auto_pad == "NOTSET" else (0,) * 2 * rank
    if (len(kernel), len(strides), len(dilations), len(pads)) != (rank, rank, rank, 2 * rank):
        raise ValueError("the kernel, strides, dilations or pads do not fit the input's rank")
    if min(*kernel, *strides, *dilations) < 1 or min(pads) < 0:
        raise ValueError("the kernel, strides and dilations must be positive, and no pad negative")
    if auto_pad not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise ValueError("this `auto_pad` is not defined")
    return strides, dilations, pads


def _compute_axes(
    sizes: Any,
    kernel: Any,
    strides: Any,
    dilations: Any,
    pads: Any,
    auto_pad: str,
    ceil_mode: int = 0,
) -> Any:
    """Return each axis's size, stride, dilation, two pads and window count."""
    rank = len(sizes)
    strides, dilations, pads = _resolve_window(rank, kernel, strides, dilations, pads, auto_pad)

    def compute_axis(
        size: int, tap_count: int, stride: int, dilation: int, pad_before: int, pad_after: int
    ) -> Any:
        window_size = (tap_count - 1) * dilation + 1
        if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
            total_padding = max(0, (size - 1) // stride * stride + window_size - size)
            pad_before = (total_padding + (auto_pad == "SAME_LOWER")) // 2
            pad_after = total_padding - pad_before
        padded_size = size + pad_before + pad_after
        window_count = (padded_size - window_size + ceil_mode * (stride - 1)) // stride + 1
        if ceil_mode:
            window_count = min(window_count, (size + pad_before - 1) // stride + 1)
        if size and window_count < 1:
            raise ValueError("the input with its pads is smaller than the kernel")
        return size, stride, dilation, pad_before, pad_after, window_count

    return [
        compute_axis(*axis)
        for axis in zip(sizes, kernel, strides, dilations, pads[:rank], pads[rank:], strict=True)
    ]


def _visit_taps(axes: Any, kernel: Any, visit: Any, include_pads: int = 0) -> None:
    """Call `visit` with each output index, kernel tap index and matching input index."""

    def visit_axis(p: Any, t: Any, input_index: Any) -> None:
        n = len(input_index)
        if n == len(axes):
            visit(p, t, input_index)
        else:
            size, stride, dilation, pad_before, pad_after, _ = axes[n]
            index = p[n] * stride + t[n] * dilation - pad_before
            if -include_pads * pad_before <= index < size + include_pads * pad_after:
                visit_axis(p, t, (*input_index, index))

    for p in np.ndindex(*[axis[-1] for axis in axes]):
        for t in np.ndindex(*kernel):
            visit_axis(p, t, ())


def _add_bias(sums: Any, bias: Any) -> Any:
    """Add `bias` and move the channels to axis 1. They stay last in memory, for SIMD."""
    return np.moveaxis(sums if bias is None else sums + bias, -1, 1)


def Conv(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Any:
    (filter_count, group_channels), kernel = w.shape[:2], w.shape[2:]
    if (
        group < 1
        or x.shape[1] != group * group_channels
        or filter_count % group
        or kernel != (kernel_shape or kernel)
    ):
        raise ValueError("the weights do not fit the channels, the groups or `kernel_shape`")
    axes = _compute_axes(x.shape[2:], kernel, strides, dilations, pads, auto_pad)
    group_filters = filter_count // group
    sums = np.zeros((len(x), *[axis[-1] for axis in axes], filter_count), x.dtype)

    def accumulate(p: Any, t: Any, input_index: Any) -> None:
        for g, c, m in np.ndindex(group, group_channels, group_filters):
            term = x[(n, g * group_channels + c, *input_index)] * w[(g * group_filters + m, c, *t)]
            sums[(n, *p, g * group_filters + m)] += term

    for n in range(len(x)):  # noqa: B007
        _visit_taps(axes, kernel, accumulate)
    return _add_bias(sums, bias)


def _compute_transposed_axis(
    size: int,
    tap_count: int,
    stride: int,
    dilation: int,
    pads: Any,
    output_padding: int,
    output_size: Any,
    auto_pad: str,
) -> Any:
    """Return the output size of one axis of a transposed convolution, and its first pad."""
    full_size = stride * (size - 1) + output_padding + (tap_count - 1) * dilation + 1
    if output_size is not None:
        total_padding = max(0, full_size - output_size)
    elif auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        output_size, total_padding = size * stride, full_size - size * stride
    else:
        return full_size - sum(pads), pads[0]
    return output_size, (total_padding + (auto_pad != "SAME_UPPER")) // 2


def ConvTranspose(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    output_padding: Any = None,
    output_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Any:
    (channel_count, group_filters), kernel, sizes = w.shape[:2], w.shape[2:], x.shape[2:]
    if (
        group < 1
        or x.shape[1] != channel_count
        or channel_count % group
        or kernel != (kernel_shape or kernel)
    ):
        raise ValueError("the weights do not fit the channels, the groups or `kernel_shape`")
    rank, group_channels = len(sizes), channel_count // group
    strides, dilations, pads = _resolve_window(rank, kernel, strides, dilations, pads, auto_pad)
    counts, first_pads = zip(
        *[
            _compute_transposed_axis(
                sizes[a],
                kernel[a],
                strides[a],
                dilations[a],
                pads[a::rank],
                output_padding[a] if output_padding else 0,
                output_shape[a - rank] if output_shape else None,
                auto_pad,
            )
            for a in range(rank)
        ],
        strict=True,
    )
    # The outputs of a phase are a stride apart and have the same taps, so each phase is an ordinary
    # convolution. With a stride, a dilated kernel is taken as a longer one that has gaps.
    spacings = [dilations[a] if strides[a] > 1 else 1 for a in range(rank)]
    tap_counts = [(kernel[a] - 1) * spacings[a] // strides[a] + 1 for a in range(rank)]
    positions = [-(-counts[a] // strides[a]) for a in range(rank)]
    filter_count = group * group_filters
    # Each output axis is split into a position and a phase.
    split_shape = [(positions, strides)[a % 2][a // 2] for a in range(2 * rank)]
    sums = np.zeros((len(x), *split_shape, filter_count), x.dtype)

    def accumulate(tap_index: Any, input_index: Any) -> None:
        a = len(input_index)
        if a == rank:
            for g, c, m in np.ndindex(group, group_channels, group_filters):
                channel = g * group_channels + c
                term = x[(n, channel, *input_index)] * w[(channel, m, *tap_index)]
                sums[(n, *p, g * group_filters + m)] += term
        else:
            shift, first_tap = divmod(p[2 * a + 1] + first_pads[a], strides[a])
            tap, gap = divmod(first_tap + t[a] * strides[a], spacings[a])
            index = p[2 * a] + shift - t[a] * (dilations[a] // spacings[a])
            if gap == 0 and tap < kernel[a] and 0 <= index < sizes[a]:
                accumulate((*tap_index, tap), (*input_index, index))

    for n in range(len(x)):  # noqa: B007
        for p in np.ndindex(*split_shape):  # noqa: B007
            for t in np.ndindex(*tap_counts):  # noqa: B007
                accumulate((), ())
    merged = sums.reshape(len(x), *[positions[a] * strides[a] for a in range(rank)], filter_count)
    return _add_bias(merged[(slice(None), *[slice(count) for count in counts])], bias)


def _reduce_windows(x: Any, axes: Any, kernel: Any, combine: Any, identity: Any) -> Any:
    pooled = np.full((*x.shape[:2], *[axis[-1] for axis in axes]), identity, x.dtype)

    def update_output(p: Any, t: Any, input_index: Any) -> None:
        for n, c in np.ndindex(*x.shape[:2]):
            pooled[(n, c, *p)] = combine(pooled[(n, c, *p)], x[(n, c, *input_index)])

    _visit_taps(axes, kernel, update_output)
    return pooled


def MaxPool(
    x: Any,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Any = None,
    kernel_shape: Any,
    pads: Any = None,
    storage_order: int = 0,
    strides: Any = None,
) -> Any:
    axes = _compute_axes(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return _reduce_windows(x, axes, kernel_shape, np.maximum, lowest)


def AveragePool(
    x: Any,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Any = None,
    kernel_shape: Any,
    pads: Any = None,
    strides: Any = None,
) -> Any:
    axes = _compute_axes(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    if (
        count_include_pad
        and ceil_mode
        and axes != _compute_axes(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    ):
        raise ValueError(
            "with `count_include_pad`, runtimes disagree on a window that `ceil_mode` adds"
        )
    counts = np.zeros([axis[-1] for axis in axes], x.dtype)

    def count_tap(p: Any, t: Any, input_index: Any) -> None:
        counts[p] += 1

    _visit_taps(axes, kernel_shape, count_tap, int(bool(count_include_pad)))
    return _reduce_windows(x, axes, kernel_shape, np.add, 0) / counts
