"""Applies a function of scalars to each element of arrays, as `np.vectorize` does."""

from collections.abc import Callable, Sequence
from functools import partial

from compiler.errors import KernelError
from compiler.frontend.library.iteration import unpack_iterable
from compiler.frontend.library.registry import call_value, register_function
from compiler.frontend.tensors.casts import (
    as_flag,
    as_scalar_type,
    as_truth_value,
    coerce_value,
    convert_for_assignment,
)
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import (
    allocate_array,
    as_array,
    as_view,
    materialize_value,
)
from compiler.frontend.tensors.operators import apply_operator
from compiler.frontend.tensors.shapes import broadcast_element, broadcast_shape
from compiler.frontend.tensors.values import (
    Function,
    Method,
    Tensor,
    Value,
    View,
    create_scalar,
    describe_value,
    from_affine,
    get_dtype,
    get_numpy_type,
    get_scalar_type,
    is_scalar,
)
from compiler.ir.affine import Affine

type ElementFunction = Callable[[list[Value]], tuple[Value, ...]]


def as_operands(values: Sequence[Value]) -> list[Tensor]:
    """Return `values` as arrays or NumPy scalars that the function's calls cannot change."""
    arrays = map(as_array, values)
    return [as_view(array) if array.shape else materialize_value(array) for array in arrays]


def find_result_types(function: ElementFunction, operands: Sequence[Tensor]) -> list[type]:
    """Return the type of each result of `function` for elements of `operands`."""
    builder = get_builder()
    restore = builder.create_checkpoint()
    elements = [
        create_scalar(builder.allocate_scalar(get_dtype(operand.scalar_type)), operand.scalar_type)
        for operand in operands
    ]
    results = function(elements)
    restore()
    return [get_numpy_type(get_scalar_type(_check_scalar(result))) for result in results]


def map_function(
    function: ElementFunction, operands: Sequence[Tensor], result_types: Sequence[type]
) -> list[View]:
    """Return an array for each result of `function`, called on the broadcast `operands`."""
    shape = broadcast_shape(*(operand.shape for operand in operands))
    outputs = [allocate_array(shape, result_type) for result_type in result_types]
    with get_builder().enter_loop_nest(shape) as index:
        results = function(
            [
                create_scalar(broadcast_element(operand, index), operand.scalar_type)
                for operand in operands
            ]
        )
        if len(results) != len(outputs):
            raise KernelError(f"the function returns {len(results)} values, not {len(outputs)}")
        for output, result in zip(outputs, results, strict=True):
            value = convert_for_assignment(_check_scalar(result), output.scalar_type)
            output.write(index, coerce_value(value, output.scalar_type).element(()))
    return outputs


def _check_scalar(result: Value) -> Value:
    if not is_scalar(result):
        raise KernelError(
            f"a vectorised function must return numbers, not {describe_value(result)}"
        )
    return result


@register_function("numpy.vectorize")
def _vectorize(
    pyfunc: Value = None, otypes: Value = None, doc: Value = None, *, cache: Value = False
) -> Function:
    if pyfunc is None:
        return Function(partial(_vectorize, otypes=otypes))
    declared_types = otypes and list(map(as_scalar_type, unpack_iterable(otypes)))

    def call_vectorized(*args: Value, **keywords: Value) -> Value:
        def call_scalar(elements: list[Value]) -> tuple[Value, ...]:
            keyword_elements = dict(zip(keywords, elements[len(args) :], strict=True))
            result = call_value(pyfunc, *elements[: len(args)], **keyword_elements)
            return result if type(result) is tuple else (result,)

        def call_with_items(elements: list[Value]) -> tuple[Value, ...]:
            return call_scalar([call_value(Method("item", element)) for element in elements])

        operands = as_operands((*args, *keywords.values()))
        result_types = declared_types or _infer_result_types(call_scalar, operands)
        if not declared_types and not as_flag(cache, "`cache`"):
            # NumPy's additional call, which finds the types, may draw a number or change an object.
            call_scalar(list(map(_get_first_element, operands)))
        outputs = map_function(call_with_items, operands, result_types)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    return Function(call_vectorized)


def _get_first_element(array: Tensor) -> Value:
    element = array.element((Affine(),) * len(array.shape))
    return materialize_value(create_scalar(element, array.scalar_type))


def _infer_result_types(function: ElementFunction, operands: Sequence[Tensor]) -> list[type]:
    """Return the types that NumPy takes from the result for the first elements."""
    builder = get_builder()
    for size in (size for operand in operands for size in operand.shape):
        is_nonempty = as_truth_value(apply_operator("greater", from_affine(size), 0))
        builder.emit_check(is_nonempty, "ValueError", "`vectorize` needs `otypes` for empty inputs")
    join_count = builder.mixed_join_count
    result_types = find_result_types(function, operands)
    if builder.mixed_join_count > join_count:
        raise KernelError(
            "this function has numbers of different types on different paths, "
            "and `np.vectorize` takes the type of its result from the first element",
            hint="Give the type, as in `np.vectorize(function, otypes=[float])`.",
        )
    return result_types
