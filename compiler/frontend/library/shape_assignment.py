"""The assignment `array.shape = ...`, which is compiled as a rebinding of the variable."""

from compiler.errors import KernelError
from compiler.frontend.library.shape_manipulation import reshape
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.values import MaybeUnbound, SelectView, Value, View

_HINT = "Write `x = x.reshape(...)` instead."


def assign_shape(array: View, shape: Value) -> View:
    """Return `array` with `shape`. Only the variable that is assigned may refer to `array`."""
    builder = get_builder()
    # Such kernels tend to filter the array in a long loop, which must not be unrolled.
    builder.require_data_sizes()
    values = (value for scope in builder.aliases.scopes for value in scope())
    options = _list_options(array)
    if sum(_count_uses(value, options) for value in values) > len(options) or any(
        map(_is_external, options)
    ):
        raise KernelError(
            "assigning `shape` would also change this array in the caller or in another variable",
            hint=_HINT,
        )
    # NumPy raises rather than copies, so a layout that is unknown here must allow a view.
    assumed_buffers = {buffer for buffer in array.buffers if buffer.role != "argument"}
    assumed_buffers -= builder.aliases.c_ordered
    builder.aliases.c_ordered |= assumed_buffers
    reshaped = reshape(array, shape)
    builder.aliases.c_ordered -= assumed_buffers
    if not isinstance(reshaped, View) or reshaped.buffers != array.buffers:
        raise KernelError("`shape` can be assigned only if that needs no copy", hint=_HINT)
    return reshaped


def _list_options(array: View) -> list[View]:
    """Return the arrays that `array` may be."""
    if isinstance(array, SelectView):
        return [view for option in array.options for view in _list_options(option)]
    return [array]


def _count_uses(value: Value, arrays: list[View]) -> int:
    if isinstance(value, tuple):
        return sum(_count_uses(item, arrays) for item in value)
    if isinstance(value, MaybeUnbound):
        return _count_uses(value.value, arrays)
    return sum(view in arrays for view in _list_options(value)) if isinstance(value, View) else 0


def _is_external(array: View) -> bool:
    """Return whether `array` may be an argument or a global, as opposed to a view of one."""
    aliases = get_builder().aliases
    return array.is_whole and any(
        buffer.role == "argument" or buffer in aliases.read_only
        for buffer in array.buffers | aliases.get_originals(array.buffers)
    )
