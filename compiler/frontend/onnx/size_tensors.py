"""Folds the arithmetic with which a model computes shapes from run-time sizes.

A size tensor is an int64 constant with at least one run-time size. It is a NumPy array of `Size`
objects.
"""

from collections.abc import Mapping

import numpy as np

from compiler.frontend.onnx.graph import ConstantArray, Node, is_size_tensor
from compiler.frontend.onnx.node_evaluation import compute_node
from compiler.frontend.tensors.size_constraints import SizeConstraints
from compiler.frontend.tensors.values import Shape
from compiler.ir.affine import Affine, Size, as_size, multiply_sizes

# The operators whose NumPy function accepts a size tensor as any input, or as the first one.
_ARITHMETIC_OPERATORS = ("Add", "Sub", "Mul", "Neg", "Concat", "Where")
_MOVING_OPERATORS = ("Identity", "Gather", "Reshape", "Slice", "Squeeze", "Unsqueeze")


def fold_shape_query(node: Node, shape: Shape) -> ConstantArray:
    """Return the output of a `Shape` or `Size` node whose input has `shape`."""
    if node.operator.name == "Size":
        return _normalize_sizes(multiply_sizes(shape))
    return _normalize_sizes(shape[node.attributes.get("start") : node.attributes.get("end")])


def fold_size_arithmetic(
    node: Node, constants: Mapping[str, ConstantArray], sizes: SizeConstraints
) -> ConstantArray | None:
    """Return the output of `node`, whose inputs include a size tensor, or None if it must run."""
    name, (first, *others) = node.operator.name, (constants[name] for name in node.inputs if name)
    has_constant_others = not any(map(is_size_tensor, others))
    if name in _ARITHMETIC_OPERATORS or (name in _MOVING_OPERATORS and has_constant_others):
        return _normalize_sizes(compute_node(node, constants)[0])
    if name == "Cast" and np.dtype(node.attributes["to"]) == np.int64:
        return first

    def decide_equality(left: Size, right: Size) -> bool:
        difference = Affine.from_value(left) - right
        if example := sizes.get_example(difference):
            return not sizes.assume_condition((difference if example > 0 else -difference) - 1)
        return sizes.assume_equality(left, right)

    if name == "Equal":
        return np.asarray(np.frompyfunc(decide_equality, 2, 1)(first, *others), bool)
    # ONNX's division truncates, which is a floor division for these signs.
    if (
        name == "Div"
        and has_constant_others
        and (others[0] > 0).all()
        and all(sizes.assume_condition(Affine.from_value(size)) for size in first.flat)
    ):
        return _normalize_sizes(first // others[0])
    return None


def _normalize_sizes(sizes: object) -> ConstantArray:
    """Return `sizes` as a size tensor, or as an int64 array if all are constants."""
    values = np.asarray(np.frompyfunc(as_size, 1, 1)(np.asarray(sizes, object)), object)
    has_sizes = any(isinstance(size, Affine) for size in values.flat)
    return values if has_sizes else values.astype(np.int64)
