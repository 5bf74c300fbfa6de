"""Evaluates a node: symbolically into the IR under construction, or on constants with NumPy.

An operator computes on 16-bit floats in float32, and only its outputs are rounded.
"""

from collections.abc import Callable, Mapping
from functools import cache
from inspect import getsource
from itertools import zip_longest
from types import ModuleType
from typing import Any

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.interpreter.functions import Interpreter, InterpreterContext, LibraryModule
from compiler.frontend.library.registry import call_value
from compiler.frontend.onnx.graph import STATIC_ROLES, ConstantArray, Node, is_size_tensor
from compiler.frontend.syntax.source_module import Source
from compiler.frontend.tensors.casts import cast_tensor
from compiler.frontend.tensors.ir_builder import get_builder
from compiler.frontend.tensors.materialization import as_array, create_constant_array, from_sequence
from compiler.frontend.tensors.shapes import reindex_array
from compiler.frontend.tensors.values import Tensor, View, from_affine, get_dtype
from compiler.ir.affine import Affine, flatten_index
from compiler.ir.dtypes import HALVES
from compiler.ir.expressions import build_const


@cache
def _get_library(module: ModuleType) -> LibraryModule:
    return LibraryModule(Source(getsource(module)))


def expand_node(
    node: Node, constants: Mapping[str, ConstantArray], get_array: Callable[[str], Tensor]
) -> list[Tensor]:
    """Build the IR for `node` and return its outputs.

    `get_array` returns each input that is not in `constants`.
    """

    def get_operand(name: str) -> Any:
        return to_constant_tensor(constants[name]) if name in constants else get_array(name)

    interpreter = Interpreter(
        InterpreterContext(lambda _: None, {}), _get_library(node.operator.module)
    )
    get_builder().position, get_builder().name_override = node.position, node.operator.name.lower()
    try:
        function = interpreter.resolve_global(node.operator.function.__name__)
        results = _call_operator(
            node, constants, get_operand, lambda *a, **k: call_value(function, *a, **k)
        )
        return list(map(as_array, results))
    except KernelError as error:
        raise KernelError(error.reason, node.position) from error


def compute_node(node: Node, constants: Mapping[str, ConstantArray]) -> list[ConstantArray]:
    """Return the outputs of `node`, computed with NumPy from `constants`."""
    try:
        with np.errstate(all="ignore"):
            results = _call_operator(node, constants, constants.__getitem__, node.operator.function)
    except (ArithmeticError, IndexError, TypeError, ValueError) as error:
        raise KernelError(str(error), node.position) from error
    return list(map(np.asarray, results))


def to_constant_tensor(values: ConstantArray) -> Tensor:
    """Return `values` as a tensor: a splat if all are bitwise equal, else a lookup table."""
    if is_size_tensor(values):
        items = tuple(map(from_affine, values.flat))
        sizes = from_sequence(items, np.int64)
        return reindex_array(
            sizes, values.shape, lambda index: (flatten_index(index, values.shape),)
        )
    if values.size and values.tobytes() == values.flat[0].tobytes() * values.size:
        value = build_const(values.flat[0], values.dtype.name)
        return Tensor(values.shape, np.dtype(values.dtype.name).type, lambda _: value)
    return create_constant_array(values)


def _call_operator(
    node: Node,
    constants: Mapping[str, ConstantArray],
    get_operand: Callable[[str], Any],
    function: Callable[..., Any],
) -> tuple[Any, ...]:
    roles = zip(node.inputs, node.operator.get_input_roles(len(node.inputs)), strict=True)
    args = [
        None
        if not name
        else _get_static_input(name, role, constants)
        if role in STATIC_ROLES
        else get_operand(name)
        for name, role in roles
    ]
    half_types = {}
    for index, (value, type_variable) in enumerate(zip(args, node.type_variables, strict=False)):
        if not node.operator.only_moves_data and (half_type := _find_half_type(value)):
            half_types[type_variable], args[index] = half_type, _widen_operand(value)
    count_argument = {"outputs": len(node.outputs)} if node.operator.takes_output_count else {}
    results = function(*args, **node.attributes, **count_argument)
    results = results if isinstance(results, tuple) else (results,)
    if len(results) < len(node.outputs):
        raise KernelError(f"only the first output of {node.operator.name} is supported")
    return tuple(
        _convert_operand(result, half_types[type_variable])
        if type_variable in half_types
        else result
        for result, type_variable in zip_longest(
            results[: len(node.outputs)], node.output_type_variables[: len(node.outputs)]
        )
    )


def _find_half_type(value: Any) -> type | None:
    """Return the scalar type of `value` if it holds 16-bit floats, and else None."""
    if not isinstance(value, Tensor | np.ndarray | np.generic):
        return None
    scalar_type = value.scalar_type if isinstance(value, Tensor) else value.dtype.type
    return scalar_type if get_dtype(scalar_type) in HALVES else None


def _widen_operand(value: Any) -> Any:
    """Return `value` as float32. A weight stays a view, so that no call copies it."""
    if not (isinstance(value, View) and all(buffer.is_weight for buffer in value.buffers)):
        return _convert_operand(value, np.float32)
    element = cast_tensor(value, np.float32).element
    return View(value.shape, np.float32, element, write=value.write, buffers=value.buffers)


def _convert_operand(value: Any, scalar_type: type) -> Any:
    return (
        cast_tensor(value, scalar_type) if isinstance(value, Tensor) else value.astype(scalar_type)
    )


def _get_static_input(name: str, role: str, constants: Mapping[str, ConstantArray]) -> Any:
    """Return a compile-time input: a tuple for the role "static", a scalar for "number"."""
    if name not in constants or constants[name].ndim > 1:
        raise KernelError(
            f"`{name}` must be a number or a list that is known before the model runs"
        )
    if role == "static":
        items = constants[name].ravel().tolist()
        return tuple(from_affine(item) if isinstance(item, Affine) else item for item in items)
    if constants[name].size != 1:
        raise KernelError(f"`{name}` must be one number, but has {constants[name].size} elements")
    number = constants[name].flat[0]
    return from_affine(number, np.int64) if isinstance(number, Affine) else number
