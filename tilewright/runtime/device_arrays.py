"""Calls a CUDA kernel on device arrays, such as CuPy arrays and PyTorch tensors."""

import ctypes
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.abi.entry_points import bind_entry_point
from tilewright.abi.manifest import Manifest, ResultEntry, get_scalar_type
from tilewright.arguments import ARRAY_TYPES
from tilewright.errors import KernelError, TilewrightError
from tilewright.runtime.device_memory import describe_layout, is_read_only
from tilewright.runtime.layout_checks import check_c_order, check_writes
from tilewright.runtime.loader import LoadedKernel
from tilewright.runtime.strided_arguments import convert_argument

# The DLPack device types kDLCUDA and kDLCUDAManaged.
_CUDA_DEVICE_TYPES = (2, 13)
_ALIGNMENT = 16


def is_on_gpu(value: Any) -> bool:
    return (
        hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _CUDA_DEVICE_TYPES
    )


def copy_to_host(value: Any) -> Any:
    """Return a NumPy copy of a device array. Return any other value unchanged."""
    if not is_on_gpu(value):
        return value
    with use_caller_stream({"example": value}) as (views, _):
        return views["example"].get()


def create_placeholder(value: Any) -> Any:
    """Return a zero-stride NumPy array with the dtype and shape of a CuPy array.

    Any other value is returned unchanged.
    """
    return np.broadcast_to(np.empty((), value.dtype), value.shape) if is_on_gpu(value) else value


@dataclass(frozen=True)
class _TorchStream:
    """Implements the `__cuda_stream__` protocol, which older PyTorch releases lack."""

    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


@contextmanager
def use_caller_stream(arguments: Mapping[str, Any]) -> Iterator[tuple[dict[str, Any], Any]]:
    """Make the caller's device and stream current in CuPy.

    Yield `arguments` with each device array replaced by a CuPy view, and the `torch` module if the
    first device array is a PyTorch tensor, or else None.
    """
    try:
        import cupy
    except ImportError as error:
        raise TilewrightError("arrays on a GPU need CuPy: install `tilewright[cuda]`") from error
    arrays = {name: value for name, value in arguments.items() if is_on_gpu(value)}
    host_names = (name for name, value in arguments.items() if type(value) in ARRAY_TYPES)
    if host_name := next(host_names, None):
        raise KernelError(
            f"`{host_name}` is a NumPy array, and `{min(arrays)}` is on a GPU: "
            "move them to the same device"
        )
    device, *other_devices = {array.__dlpack_device__()[1] for array in arrays.values()}
    if other_devices:
        raise KernelError(
            f"the arrays are on several GPUs, {sorted([device, *other_devices])}: "
            "move them to the same device"
        )
    torch = sys.modules.get("torch")
    for name, array in arrays.items():
        if torch and torch.is_tensor(array):
            _check_tensor(name, array)
    torch = torch if torch and torch.is_tensor(next(iter(arrays.values()))) else None
    with cupy.cuda.Device(device):
        caller_stream = torch and _TorchStream(torch.cuda.current_stream(device).cuda_stream)
        with cupy.cuda.Stream.from_external(caller_stream) if caller_stream else nullcontext():
            views = {
                name: array if isinstance(array, cupy.ndarray) else cupy.from_dlpack(array)
                for name, array in arrays.items()
            }
            yield {**arguments, **views}, torch


def call_on_gpu(
    kernel: LoadedKernel,
    arguments: Mapping[str, Any],
    views: Mapping[str, Any],
    torch: Any,
) -> Any:
    """Launch `kernel` on CuPy's current stream, and return its result.

    `views` and `torch` are the values that `use_caller_stream` yields for `arguments`.
    """
    import cupy

    manifest, size_values = kernel.manifest, []
    if manifest.sizes:
        values = manifest.read_sizes([views[parameter.name] for parameter in manifest.parameters])
        assert values is not None, "the dispatcher selects a variant that accepts the sizes"
        manifest, size_values = manifest.bind_sizes(values), list(map(np.int64, values))
    entries = manifest.arrays
    originals = {
        index: views[entry.name] for index, entry in enumerate(entries) if entry.is_argument
    }
    _check_arguments(manifest, arguments, views)
    arrays = [
        _ensure_contiguous(originals[index])
        if index in originals
        else cupy.empty(entry.shape, entry.dtype)
        for index, entry in enumerate(entries)
    ]
    scalars = [
        convert_argument(parameter, views[parameter.name])
        for parameter in manifest.parameters
        if parameter.scalar is not None
    ]
    # CuPy's memory pool reuses this block only for later work on the same stream.
    scratch = cupy.empty(manifest.device_scratch_bytes, "uint8")
    # An empty array may have no address, and a failed check still reads its first element.
    addresses = [array.data.ptr or scratch.data.ptr for array in arrays]
    if manifest.weights_bytes:
        weights = ctypes.c_void_p.from_address(kernel.prepared_address).value
        weights_device = cupy.cuda.runtime.pointerGetAttributes(weights).device
        if weights_device != scratch.device.id:
            raise KernelError(
                f"the model's weights are on GPU {weights_device}: move the arrays there"
            )
    addresses.append(kernel.prepared_address)
    stream = cupy.cuda.get_current_stream().ptr
    launch = bind_entry_point(
        kernel.library.tw_launch, addresses, scalars + size_values, scratch.data.ptr, stream
    )
    status = launch()
    if status < 0:
        raise RuntimeError(f"the CUDA driver reported error {-status}")
    for index, original in originals.items():
        if entries[index].written and arrays[index] is not original:
            original[...] = arrays[index]
    if status:
        raise manifest.failures[status - 1].create_exception()

    def decode_entry(entry: ResultEntry) -> Any:
        array = arrays[entry.array]
        if entry.scalar:
            return get_scalar_type(entry.scalar)(array.get().item())
        if view := entry.window and entry.window.read_extents(arrays):
            offset, strides = view.compute_byte_layout(array.dtype.itemsize)
            array = cupy.ndarray(view.shape, array.dtype, array.data + offset, strides)
            if torch and strides and min(strides) < 0:
                # PyTorch does not support negative strides.
                array = array.copy()
        elif entry.array in originals:
            return arguments[entries[entry.array].name]
        return torch.from_dlpack(array) if torch else array

    return manifest.map_result(decode_entry)


def _ensure_contiguous(array: Any) -> Any:
    """Return `array` if it is C-contiguous and aligned, or else a copy that is."""
    is_usable = array.flags.c_contiguous and array.data.ptr % _ALIGNMENT == 0
    return array if is_usable else array.copy(order="C")


def _check_arguments(
    manifest: Manifest, arguments: Mapping[str, Any], views: Mapping[str, Any]
) -> None:
    """Apply the layout checks of NumPy arguments to `views`, the CuPy views of `arguments`."""
    entries = [entry for entry in manifest.arrays if entry.is_argument]
    written = {entry.name for entry in entries if entry.written}
    if not (written or manifest.needs_c_order):
        return
    layouts = {
        name: describe_layout(
            views[name],
            name in written
            and arguments[name] is not views[name]
            and is_read_only(arguments[name]),
        )
        for name in (entry.name for entry in entries)
    }
    if manifest.needs_c_order:
        check_c_order(layouts)
    check_writes(layouts, written)


def _check_tensor(name: str, tensor: Any) -> None:
    """Reject gradients and lazy conjugation or negation, which DLPack does not represent."""
    if tensor.requires_grad:
        raise KernelError(
            f"`{name}` requires gradients, which a kernel does not compute: pass `{name}.detach()`"
        )
    if tensor.is_conj() or tensor.is_neg():
        raise KernelError(
            f"`{name}` is a lazily conjugated or negated view: "
            f"pass `{name}.resolve_conj().resolve_neg()`"
        )
