"""The call of NumPy's Fourier transforms along an axis, and the functions of `scipy.fft`.

`fft_source` has the functions of `numpy.fft`.
"""

from functools import partial

from compiler.arithmetic import ceil_div
from compiler.frontend.library.registry import FUNCTIONS, register_function
from compiler.frontend.library.shape_manipulation import to_shape
from compiler.frontend.library.sources import get_library_function
from compiler.frontend.tensors.casts import as_constant, as_flag, as_scalar_type, fold_constants
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import allocate_array, as_array
from compiler.frontend.tensors.routine_calls import call_routine
from compiler.frontend.tensors.shapes import as_axes, as_axis, as_tuple, reindex_array
from compiler.frontend.tensors.values import Shape, Tensor, Value, View
from compiler.ir.affine import Affine, as_size, estimate_size

_MIN_CHUNK_ROWS, _MIN_CHUNK_ELEMENTS = 16, 4096


def _move_axis_last(array: Tensor, axis: int) -> Tensor:
    shape = (*array.shape[:axis], *array.shape[axis + 1 :], array.shape[axis])
    return reindex_array(array, shape, lambda index: (*index[:axis], index[-1], *index[axis:-1]))


def _choose_chunk_size(shape: Shape) -> int:
    """Return how many rows share a call, which computes its twiddle factors anew."""
    *batch, length = (max(1, estimate_size(get_builder().get_max_size(size))) for size in shape)
    if len(batch) == 1 and batch[0] < 2 * _MIN_CHUNK_ROWS and length >= _MIN_CHUNK_ELEMENTS:
        # Few long rows are still worth two threads.
        return max(2, ceil_div(batch[0], 2))
    return max(_MIN_CHUNK_ROWS, 2 * (_MIN_CHUNK_ELEMENTS // (2 * length)))


def transform_axis(
    name: str, a: Value, length: Value, axis: Value, scale: Value, dtype: Value
) -> View:
    """Return `scale` times the transform `name` of `a`, cropped or padded to `length` points."""
    array = as_array(a)
    axis, (size,) = as_axis(axis, len(array.shape)), to_shape(length)
    point_count = Affine.from_value(size)
    result_size = as_size(point_count // 2 + 1) if name == "rfft" else size
    shape = (*array.shape[:axis], result_size, *array.shape[axis + 1 :])
    result = allocate_array(shape, as_scalar_type(dtype))
    rows, result_rows = _move_axis_last(array, axis), _move_axis_last(result, axis)
    assert isinstance(result_rows, View)
    chunk_size = _choose_chunk_size(result_rows.shape)
    # A real transform derives its length from that of its result, which has lost the parity.
    conditions = (
        {"rfft_n_even": -(point_count % 2), "rfft_n_odd": point_count % 2 - 1}
        if name == "rfft"
        else {name: Affine()}
    )
    for routine, condition in conditions.items():
        if get_builder().simplify_condition(condition) is False:
            continue
        with get_builder().enter_guard(condition):
            call_routine(f"fft.{routine}", [rows, scale], [result_rows], len(shape) - 1, chunk_size)
    return result


def _transform_one_axis(
    name: str,
    /,
    x: Value,
    n: Value = None,
    axis: Value = -1,
    norm: Value = None,
    overwrite_x: Value = False,
    workers: Value = None,
) -> Value:
    return get_library_function("fft_source", name).call(x, n, axis, norm)


def _transform_axes(
    name: str,
    /,
    x: Value,
    s: Value = None,
    axes: Value = ...,
    norm: Value = None,
    overwrite_x: Value = False,
    workers: Value = None,
) -> Value:
    if axes is ...:
        axes = (-2, -1) if name.endswith("2") else None
    array = as_array(x)
    return get_library_function("fft_source", name).call(
        array,
        None if s is None else as_tuple(s),
        None if axes is None else tuple(as_axes(axes, len(array.shape))),
        norm,
    )


def _call_helper(name: str, /, *args: Value, **keywords: Value) -> Value:
    return get_library_function("fft_source", name).call(*args, **keywords)


for _handler, _names in (
    (_transform_one_axis, "fft ifft rfft irfft hfft ihfft"),
    (_transform_axes, "fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"),
    (_call_helper, "fftfreq rfftfreq fftshift ifftshift"),
):
    FUNCTIONS.update({f"scipy.fft.{name}": partial(_handler, name) for name in _names.split()})


@register_function("scipy.fft.next_fast_len")
def _next_fast_len(target: Value, real: Value = False) -> Value:
    # Importing SciPy would delay the first compilation of every other kernel.
    from scipy.fft import next_fast_len

    return fold_constants(next_fast_len, as_constant(target, "`target`"), as_flag(real, "`real`"))
