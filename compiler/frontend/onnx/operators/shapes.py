"""Operators that reshape, index or create tensors.

The targets of `for` statements are frozen: they name loops in stored keys and recipes.
"""

import math
from typing import Any

import numpy as np

from compiler.frontend.onnx.operators.annotations import Number, Static, Typed


def Identity(x: Any) -> Any:
    return x


def Shape(x: Typed, *, start: int = 0, end: Any = None) -> Any:
    return np.array(x.shape[start:end], np.int64)


def Size(x: Typed) -> Any:
    return np.int64(x.size)


def Reshape(x: Any, shape: Static, *, allowzero: int = 0) -> Any:
    return x.reshape([size if size or allowzero else x.shape[n] for n, size in enumerate(shape)])


def Flatten(x: Any, *, axis: int = 1) -> Any:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def Squeeze(x: Any, axes: Static = None) -> Any:
    return np.squeeze(x, None if axes == () else axes)


def Unsqueeze(x: Any, axes: Static) -> Any:
    return np.expand_dims(x, axes)


def Transpose(x: Any, *, perm: Any = None) -> Any:
    return np.transpose(x, perm)


def Expand(x: Any, shape: Static) -> Any:
    return np.where(np.broadcast_to(True, shape), x, x)


def Tile(x: Any, repeats: Static) -> Any:
    return np.tile(x, repeats)


def _index_axis(x: Any, axis: int, key: Any) -> Any:
    return x[(slice(None),) * range(x.ndim)[axis] + (key,)]


def Slice(x: Any, starts: Static, ends: Static, axes: Static = None, steps: Static = None) -> Any:
    for n, start in enumerate(starts):
        axis, step = axes[n] if axes else n, steps[n] if steps else 1
        # Unlike NumPy, a backward slice that starts before the first element includes that element.
        x = _index_axis(x, axis, slice(max(start, -x.shape[axis]), ends[n], step))
    return x


def Split(
    x: Any, split: Static = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> Any:
    size, count = x.shape[axis], num_outputs or outputs
    if split and sum(split) != size:
        raise ValueError("the parts do not add up to the axis")
    boundaries = [sum(split[:n]) if split else n * -(-size // count) for n in range(outputs + 1)]
    return tuple(
        _index_axis(x, axis, slice(boundaries[n], boundaries[n + 1])) for n in range(outputs)
    )


def Concat(*operands: Any, axis: int) -> Any:
    return np.concatenate(operands, axis)


def Pad(
    x: Any, pads: Static, value: Any = None, axes: Static = None, *, mode: Any = "constant"
) -> Any:
    widths = ((0, 0),) * x.ndim
    for n, axis in enumerate(axes or tuple(range(x.ndim))):
        axis = range(x.ndim)[axis]
        widths = (*widths[:axis], (pads[n], pads[n + len(pads) // 2]), *widths[axis + 1 :])
    padding = [(max(0, before), max(0, after)) for before, after in widths]
    crop_slices = tuple(slice(max(0, -before), min(0, after) or None) for before, after in widths)
    if mode != "constant":
        return np.pad(x[crop_slices], padding, mode)
    return np.pad(x, padding, constant_values=0 if value is None else np.ravel(value)[0])[
        crop_slices
    ]


def Gather(x: Any, indices: Any, *, axis: int = 0) -> Any:
    return np.take(x, indices, axis)


def GatherElements(x: Any, indices: Any, *, axis: int = 0) -> Any:
    axis = range(x.ndim)[axis]
    cropped = x[tuple(slice(None if n == axis else indices.shape[n]) for n in range(x.ndim))]
    return np.take_along_axis(cropped, indices, axis)


def GatherND(x: Any, indices: Any, *, batch_dims: int = 0) -> Any:
    rank = indices.ndim - 1
    batch = [
        np.arange(x.shape[n]).reshape((-1,) + (1,) * (rank - n - 1)) for n in range(batch_dims)
    ]
    return x[(*batch, *[indices[..., n] for n in range(indices.shape[-1])])]


def ConstantOfShape(shape: Static, *, value: Any = None) -> Any:
    return np.full(shape, np.float32(0) if value is None else value)


def Range(start: Number, limit: Number, delta: Number, *, stash_type: int = 1) -> Any:
    is_integer = start.dtype.kind != "f"
    count = (
        -((int(start) - int(limit)) // int(delta))
        if is_integer
        else np.ceil((limit - start) / delta)
    )
    return start + delta * np.arange(max(0, int(count))).astype(start.dtype)


def Trilu(x: Any, k: Number = 0, *, upper: int = 1) -> Any:
    return np.triu(x, k) if upper else np.tril(x, k)


def DepthToSpace(x: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    (n, _, height, width), b = x.shape, blocksize
    if mode == "DCR":
        blocks = x.reshape(n, b, b, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(n, -1, b, b, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(n, -1, height * b, width * b)


def SpaceToDepth(x: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    (n, channels, height, width), b = x.shape, blocksize
    blocks = x.reshape(n, channels, height // b, b, width // b, b)
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return blocks.transpose(order).reshape(n, -1, height // b, width // b)
