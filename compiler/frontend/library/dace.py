"""The functions of DaCe's dialect. Maps and tasklets are interpreted as statements."""

from dataclasses import replace

from compiler.errors import KernelError
from compiler.frontend.library.creation import numpy_full
from compiler.frontend.library.iteration import build_range
from compiler.frontend.library.registry import (
    FUNCTIONS,
    SUBSCRIPT_HANDLERS,
    call_value,
    register_function,
    register_handler,
)
from compiler.frontend.tensors.casts import coerce_value, get_only_element
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import (
    allocate_array,
    as_array,
    as_view,
    assign_array,
    fill_array,
    materialize_copy,
)
from compiler.frontend.tensors.shapes import as_axes, as_tuple, drop_axes, require_equal_sizes
from compiler.frontend.tensors.values import (
    IterationGrid,
    IterationRange,
    Subscript,
    Value,
    View,
    create_scalar,
    describe_value,
)
from compiler.ir.affine import Affine, maximum
from compiler.ir.nodes import Expr
from compiler.ir.symbolic_sizes import build_symbol

# The functions that a DaCe program may call without an import, with their qualified names.
IMPLICIT_IMPORTS = {
    **{
        name: f"numpy.{name}"
        for name in ("exp", "log", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    **{
        name: f"numpy.{name}"
        for name in (
            "asin",
            "acos",
            "atan",
            "atan2",
            "floor",
            "ceil",
            "fabs",
            "conj",
            "real",
            "imag",
            "log2",
            "log10",
        )
    },
}


@register_function("dace.symbol")
def _symbol(name: Value, dtype: Value = None, **assumptions: Value) -> Value:
    if not isinstance(name, str):
        raise KernelError(f"the `name` of a symbol must be a string, not {describe_value(name)}")
    return build_symbol(name)


@register_function("dace.define_local", "dace.ndarray")
def _define_local(shape: Value, dtype: Value = "float32", **placement: Value) -> View:
    return numpy_full(shape, 0, dtype)


FUNCTIONS["dace.define_local_scalar"] = lambda dtype="float32", **placement: numpy_full(
    (1,), 0, dtype
)


@register_handler(SUBSCRIPT_HANDLERS, "dace.map")
def _map(key: Value) -> IterationRange | IterationGrid:
    if not all(isinstance(bounds, slice) and bounds.stop is not None for bounds in as_tuple(key)):
        raise KernelError("`dace.map` needs slices with a stop, such as `0:N`")
    axes = [
        build_range(
            0 if bounds.start is None else bounds.start,
            bounds.stop,
            1 if bounds.step is None else bounds.step,
        )
        for bounds in as_tuple(key)
    ]
    parallel_axes = [replace(axis, declared_parallel=True) for axis in axes]
    return IterationGrid(tuple(parallel_axes)) if len(parallel_axes) > 1 else parallel_axes[0]


def build_conflict_resolution_view(target: View, combine: Value) -> View:
    """Return a view of `target` in which a write stores `combine(old value, new value)`."""

    def write(index: Subscript, value: Expr) -> None:
        operands = (
            create_scalar(target.element(index), target.scalar_type),
            create_scalar(value, target.scalar_type),
        )
        result = get_only_element(call_value(combine, *operands), "the function's result")
        target.write(index, coerce_value(result, target.scalar_type).element(()))

    return replace(target, write=write)


@register_function("dace.reduce")
def _reduce(
    redfunction: Value,
    in_array: Value,
    out_array: Value = None,
    axis: Value = None,
    identity: Value = None,
) -> Value:
    source = as_array(in_array)
    axes = as_axes(axis, len(source.shape))
    kept_axes = [n for n in range(len(source.shape)) if n not in axes]
    shape = tuple(source.shape[n] for n in kept_axes)
    result = (
        allocate_array(shape or (1,), source.scalar_type)
        if out_array is None
        else as_view(as_array(out_array))
    )
    if not isinstance(source, View) or source.buffers & result.buffers:
        source = materialize_copy(source)
    message = f"cannot reduce {describe_value(source)} into {describe_value(result)}"
    target = as_view(drop_axes(result, [n for n, size in enumerate(result.shape) if size == 1]))
    non_unit_axes = [n for n in kept_axes if source.shape[n] != 1]
    if len(non_unit_axes) != len(target.shape):
        raise KernelError(message)
    loop_sizes = list(source.shape)
    for n, size in zip(non_unit_axes, target.shape, strict=True):
        loop_sizes[n] = require_equal_sizes(size, loop_sizes[n], message)
    starts_from_first = identity is None and out_array is None
    if starts_from_first:
        for n in axes:
            get_builder().emit_check(
                Affine.from_value(loop_sizes[n]) - 1,
                "ValueError",
                "an empty reduction needs an identity",
            )
        fill_array(
            target, drop_axes(source, [n for n in range(len(loop_sizes)) if n not in non_unit_axes])
        )
    elif identity is not None:
        assign_array(target, identity)
    with get_builder().enter_loop_nest(tuple(loop_sizes)) as index:
        is_after_first = (
            maximum(Affine(-1), *(index[n] - 1 for n in axes)) if starts_from_first else Affine()
        )
        with get_builder().enter_guard(is_after_first):
            element = coerce_value(
                create_scalar(source.element(index), source.scalar_type), target.scalar_type
            ).element(())
            build_conflict_resolution_view(target, redfunction).write(
                tuple(index[n] for n in non_unit_axes), element
            )
    get_builder().aliases.record_write(target.buffers)
    return result if out_array is None else None


FUNCTIONS["dace.unroll"] = lambda generator, /: generator
