"""Matrix and tensor products. Each is lowered to a contraction over labelled axes."""

from collections.abc import Sequence
from functools import reduce
from itertools import combinations
from math import prod
from string import ascii_letters

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.library.data_sized import call_matrix_product
from compiler.frontend.library.elementwise import store_result, ufunc_outer
from compiler.frontend.library.registry import register_function
from compiler.frontend.library.shape_manipulation import ravel
from compiler.frontend.tensors.casts import as_constant, cast_tensor
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import (
    as_array,
    as_result,
    as_view,
    create_filled_array,
)
from compiler.frontend.tensors.shapes import (
    as_axes,
    broadcast_shape,
    reindex_array,
    require_equal_sizes,
)
from compiler.frontend.tensors.ufuncs import (
    apply_numpy_ufunc,
    build_ufunc_expr,
    map_elements,
    resolve_loop_types,
)
from compiler.frontend.tensors.values import (
    Tensor,
    Value,
    format_shape,
    get_dtype,
    get_numpy_type,
    promote_types,
)
from compiler.ir.affine import Affine, Size, estimate_size
from compiler.ir.dtypes import DOUBLE_PRECISION_DTYPES, HALVES, get_compute_dtype
from compiler.ir.expressions import build_cast

# Summed sequentially in float32, longer contractions would be less accurate than BLAS's.
MAX_FLOAT32_CONTRACTION_LENGTH = 1 << 14
# A factor of 16-bit floats is copied as float32 if each element is in this many products.
_MIN_USES_TO_WIDEN = 16

# An array, and a label for each axis. A label's first letter names its loop.
Factor = tuple[Tensor, Sequence[str]]


def contract_factors(
    factors: Sequence[Factor], output_labels: Sequence[str], scalar_type: type | None = None
) -> Tensor:
    """Return the product of `factors`, summed over the labels not in `output_labels`."""
    scalar_type = scalar_type or get_numpy_type(
        promote_types(*(array.scalar_type for array, _ in factors))
    )
    sizes_by_label: dict[str, list[Size]] = {}
    for array, labels in factors:
        for label, size in zip(labels, array.shape, strict=True):
            sizes_by_label.setdefault(label, []).append(size)
    sizes = {
        label: broadcast_shape(*((size,) for size in label_sizes))[0]
        for label, label_sizes in sizes_by_label.items()
    }
    summed_labels = [label for label in sizes if label not in output_labels]
    loop_order = (
        [*output_labels[:-1], *summed_labels, *output_labels[-1:]]
        if len(output_labels) > 1
        else [*output_labels, *summed_labels]
    )

    def broadcast_factor(array: Tensor, labels: Sequence[str]) -> Tensor:
        loop_indices = [
            None if size == 1 else loop_order.index(label)
            for label, size in zip(labels, array.shape, strict=True)
        ]
        shape = tuple(sizes[label] for label in loop_order)
        return reindex_array(
            array,
            shape,
            lambda index: tuple(Affine() if n is None else index[n] for n in loop_indices),
        )

    def orient_matrix(factor: Factor, order: Sequence[str]) -> Tensor:
        array, labels = factor
        matrix = reindex_array(
            array,
            tuple(sizes[label] for label in order),
            lambda index: tuple(index[order.index(label)] for label in labels),
        )
        return cast_tensor(matrix, scalar_type)

    orders = [loop_order[:2], loop_order[1:]]
    if (
        (len(output_labels), len(summed_labels)) == (2, 1)
        and [sorted(labels) for _, labels in factors] == list(map(sorted, orders))
        and all(1 not in array.shape for array, _ in factors)
        and (product := call_matrix_product(*map(orient_matrix, factors, orders, strict=True)))
    ):
        return product

    def store_if_reused(array: Tensor, labels: Sequence[str]) -> Tensor:
        bounds = (
            get_builder().get_max_size(sizes[label]) for label in sizes if label not in labels
        )
        use_count = prod(map(estimate_size, bounds))
        if get_dtype(array.scalar_type) in HALVES and use_count >= _MIN_USES_TO_WIDEN:
            return as_view(cast_tensor(array, np.float32))
        return array if len(labels) == len(loop_order) else as_view(array)

    def multiply_factors(dtype: str) -> Tensor:
        operands = [
            broadcast_factor(store_if_reused(array, labels), labels) for array, labels in factors
        ]
        return map_elements(
            operands,
            scalar_type,
            lambda *parts: reduce(
                lambda x, y: build_ufunc_expr("multiply", x, y),
                (build_cast(part, dtype) for part in parts),
            ),
        )

    dtype = get_dtype(scalar_type)
    if not summed_labels:
        return multiply_factors(dtype)
    dtype = get_compute_dtype(dtype)
    if dtype in DOUBLE_PRECISION_DTYPES and get_builder().may_exceed(
        (sizes[label] for label in summed_labels), MAX_FLOAT32_CONTRACTION_LENGTH
    ):
        dtype = DOUBLE_PRECISION_DTYPES.get(dtype, dtype)
    terms = multiply_factors(dtype)
    result = create_filled_array(
        tuple(sizes[label] for label in output_labels), 0, get_numpy_type(dtype)
    )
    with get_builder().enter_loop_nest(terms.shape, [label[0] for label in loop_order]) as index:
        output_index = tuple(index[loop_order.index(label)] for label in output_labels)
        result.write(
            output_index,
            build_ufunc_expr("add", result.element(output_index), terms.element(index)),
        )
    return as_result(
        result if result.scalar_type is scalar_type else cast_tensor(result, scalar_type)
    )


def _make_labels(letter: str, count: int, last: int = 0) -> list[str]:
    """Return `count` labels that start with `letter`, numbered up to `last - 1`."""
    return [f"{letter}{number}" for number in range(last - count, last)]


def _check_contracted_axes(
    left: Tensor, left_axes: Sequence[int], right: Tensor, right_axes: Sequence[int]
) -> None:
    message = (
        f"the shapes {format_shape(left.shape)} and "
        f"{format_shape(right.shape)} cannot be multiplied"
    )
    if len(left_axes) != len(right_axes) or not ((left.shape and right.shape) or not left_axes):
        raise KernelError(message)
    for left_axis, right_axis in zip(left_axes, right_axes, strict=True):
        require_equal_sizes(left.shape[left_axis], right.shape[right_axis], message)


@register_function("numpy.matmul")
def matmul(x1: Value, x2: Value, /, out: Value = None) -> Value:
    left, right = as_array(x1), as_array(x2)
    ranks = len(left.shape), len(right.shape)
    _check_contracted_axes(left, [-1], right, [-min(2, ranks[1])])
    rows, columns = ["i"][: ranks[0] - 1], ["j"][: ranks[1] - 1]
    factors = [
        (left, [*_make_labels("b", ranks[0] - 2), *rows, "k"]),
        (right, [*_make_labels("b", ranks[1] - 2), "k", *columns]),
    ]
    output_labels = [*_make_labels("b", max(ranks) - 2), *rows, *columns]
    # This differs from the promoted type for bfloat16, which `matmul` has no loop for.
    scalar_type = resolve_loop_types(np.matmul, (left.scalar_type, right.scalar_type))[-1]
    return store_result(out, contract_factors(factors, output_labels, scalar_type))


@register_function("numpy.tensordot")
def _tensordot(a: Value, b: Value, axes: Value = 2) -> Tensor:
    left, right = as_array(a), as_array(b)
    if not isinstance(axes, tuple):
        count = min(as_constant(axes, "`axes`"), len(left.shape) + 1)
        axes = tuple(range(-count, 0)), tuple(range(count))
    if len(axes) != 2:
        raise KernelError(f"`axes` must be a number or a pair, not {len(axes)} values")
    pairs = as_axes(axes[0], len(left.shape)), as_axes(axes[1], len(right.shape))
    _check_contracted_axes(left, pairs[0], right, pairs[1])
    factors = [
        (
            array,
            [
                f"k{contracted_axes.index(n)}" if n in contracted_axes else f"{letter}{n}"
                for n in range(len(array.shape))
            ],
        )
        for array, contracted_axes, letter in zip((left, right), pairs, "ij", strict=True)
    ]
    return contract_factors(
        factors, [label for _, labels in factors for label in labels if label[0] != "k"]
    )


def _dot_along_axis(axis: int, a: Value, b: Value) -> Value:
    left, right = as_array(a), as_array(b)
    if not (left.shape and right.shape):
        return apply_numpy_ufunc(np.multiply, left, right)
    return _tensordot(left, right, (-1, max(axis, -len(right.shape))))


@register_function("numpy.dot", method=True)
def _dot(a: Value, b: Value, out: Value = None) -> Value:
    return store_result(out, _dot_along_axis(-2, a, b))


@register_function("numpy.inner")
def _inner(a: Value, b: Value, /) -> Value:
    return _dot_along_axis(-1, a, b)


@register_function("numpy.vdot")
def _vdot(a: Value, b: Value, /) -> Value:
    left = ravel(a)
    right = ravel(b)
    product = matmul(
        apply_numpy_ufunc(np.conjugate, left)
        if np.issubdtype(left.scalar_type, np.complexfloating)
        else left,
        right,
    )
    return cast_tensor(product, promote_types(left.scalar_type, right.scalar_type))


@register_function("numpy.outer")
def _outer(a: Value, b: Value, out: Value = None) -> Value:
    return ufunc_outer(np.multiply, ravel(a), ravel(b), out)


@register_function("numpy.linalg.multi_dot")
def _multi_dot(arrays: Value, *, out: Value = None) -> Value:
    if not isinstance(arrays, tuple) or len(arrays) < 2:
        raise KernelError("`multi_dot` needs a list or a tuple of at least two arrays")
    if len(arrays) == 2:
        return _dot(*arrays, out=out)
    factors: list[Factor] = []
    for index, array in enumerate(map(as_array, arrays)):
        labels = [f"i{index}", f"i{index + 1}"]
        if len(array.shape) == 1 and index in (0, len(arrays) - 1):
            del labels[bool(index)]
        if len(labels) != len(array.shape):
            raise KernelError(
                f"array {index} of `multi_dot` has {len(array.shape)} dimensions instead of 2",
                exception_name="LinAlgError",
            )
        if factors:
            _check_contracted_axes(factors[-1][0], [-1], array, [0])
        factors.append((array, labels))
    ends = [*factors[0][1][:-1], *factors[-1][1][1:]]
    scalar_type = get_numpy_type(promote_types(*(array.scalar_type for array, _ in factors)))
    while len(factors) > 2:
        factors = _contract_cheapest_pair(factors, ends, scalar_type)
    return store_result(out, contract_factors(factors, ends, scalar_type))


@register_function("numpy.einsum")
def _einsum(
    subscripts: Value, /, *operands: Value, out: Value = None, optimize: Value = False
) -> Value:
    if not isinstance(subscripts, str):
        raise KernelError("`einsum` needs its subscripts as a string")
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if len(terms := inputs.split(",")) != len(operands):
        raise KernelError(
            f"`{subscripts}` has {len(terms)} input terms for {len(operands)} operands"
        )
    arrays = list(map(as_array, operands))
    factors: list[Factor] = [
        (array, _parse_subscripts(term, len(array.shape)))
        for array, term in zip(arrays, terms, strict=True)
    ]
    input_labels = [label for _, labels in factors for label in labels]
    batch_labels = _make_labels("b", len({label for label in input_labels if len(label) > 1}))
    output_labels = (
        _parse_subscripts(output, len(output.replace("...", "")) + len(batch_labels))
        if arrow
        else batch_labels
        + sorted(
            label for label in input_labels if len(label) == 1 and input_labels.count(label) == 1
        )
    )
    if len(set(output_labels)) < len(output_labels) or not set(output_labels) <= set(input_labels):
        raise KernelError(
            f"the output of `{subscripts}` repeats a letter or has one that no input has"
        )
    get_builder().aliases.has_transposed = True
    scalar_type = get_numpy_type(promote_types(*(array.scalar_type for array in arrays)))
    array, labels = factors[0]
    if len(factors) == 1 and set(output_labels) == set(labels):
        return store_result(out, as_result(_build_einsum_view(array, labels, output_labels)))
    if get_dtype(scalar_type) == "bfloat16":
        raise KernelError(
            "NumPy has no `einsum` for bfloat16", hint="Convert with `.astype(np.float32)`."
        )
    while len(factors) > 2:
        factors = _contract_cheapest_pair(factors, output_labels, scalar_type)
    return store_result(out, contract_factors(factors, output_labels, scalar_type))


def _build_einsum_view(
    array: Tensor, labels: Sequence[str], output_labels: Sequence[str]
) -> Tensor:
    """Return the view that `einsum` returns when no label is summed."""
    message = "the axes that share a letter differ in size"
    shape = tuple(
        reduce(
            lambda x, y: require_equal_sizes(x, y, message),
            (
                size
                for axis_label, size in zip(labels, array.shape, strict=True)
                if axis_label == label
            ),
        )
        for label in output_labels
    )
    return reindex_array(
        array, shape, lambda index: tuple(index[output_labels.index(label)] for label in labels)
    )


def _parse_subscripts(term: str, rank: int) -> list[str]:
    """Return a label for each of `rank` axes. An ellipsis in `term` expands to batch labels."""
    before, ellipsis, after = term.partition("...")
    batch_rank = rank - len(before + after)
    if (
        batch_rank < 0
        or (batch_rank and not ellipsis)
        or not set(before + after) <= set(ascii_letters)
    ):
        raise KernelError(f"the subscripts `{term}` do not match {rank} dimensions")
    return [*before, *_make_labels("b", batch_rank), *after]


def _contract_cheapest_pair(
    factors: list[Factor], output_labels: Sequence[str], scalar_type: type
) -> list[Factor]:
    """Return `factors` with the pair that takes the fewest operations contracted.

    A pair that shares an axis is preferred.
    """
    sizes = {
        label: estimate_size(get_builder().get_max_size(size))
        for array, labels in factors
        for label, size in zip(labels, array.shape, strict=True)
        if size != 1
    }

    def get_cost(pair: tuple[int, int]) -> tuple[bool, int]:
        first, second = (set(factors[n][1]) for n in pair)
        return first.isdisjoint(second), prod(sizes.get(label, 1) for label in first | second)

    pair = min(combinations(range(len(factors)), 2), key=get_cost)
    others = [factor for n, factor in enumerate(factors) if n not in pair]
    live_labels = {*output_labels, *(label for _, labels in others for label in labels)}
    labels = list(
        dict.fromkeys(label for n in pair for label in factors[n][1] if label in live_labels)
    )
    return [*others, (contract_factors([factors[n] for n in pair], labels, scalar_type), labels)]
