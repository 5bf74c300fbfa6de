"""Infers each tensor's type, and folds those that depend on shapes and small constants alone."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from compiler.errors import KernelError
from compiler.frontend.onnx.graph import ConstantArray, Graph, Node, is_size_tensor
from compiler.frontend.onnx.node_evaluation import compute_node, expand_node
from compiler.frontend.onnx.size_tensors import fold_shape_query, fold_size_arithmetic
from compiler.frontend.tensors.casts import as_constant
from compiler.frontend.tensors.data_sizes import has_data_sizes
from compiler.frontend.tensors.ir_builder import Builder, create_view, get_builder
from compiler.frontend.tensors.size_constraints import SizeConstraints
from compiler.frontend.tensors.values import Shape, Tensor, get_dtype
from compiler.ir.affine import Affine, as_size, multiply_sizes
from compiler.ir.nodes import MAX_DATA_SIZE, Buffer
from compiler.ir.signature import ArrayType

_MAX_FOLDED_ELEMENTS = 4096


@dataclass(frozen=True)
class TensorType:
    """The dtype and the shape of a tensor, which may have run-time sizes."""

    dtype: str
    shape: Shape


@dataclass(frozen=True)
class FoldedGraph:
    """A graph after constant folding. `nodes` are those that remain to be run."""

    nodes: list[Node]
    types: dict[str, TensorType]
    constants: dict[str, ConstantArray]
    sizes: SizeConstraints

    def compute_node_key(self, node: Node, input_keys: Mapping[str, Hashable]) -> Hashable:
        """Return a key that is equal for equivalent nodes.

        `input_keys` identifies the inputs that are not constants.
        """
        inputs = (
            (self.types[name], _compute_constant_key(self.constants[name]))
            if name in self.constants
            else name and (self.types[name], input_keys.get(name))
            for name in node.inputs
        )
        attributes = repr(sorted(node.attributes.items()))
        return node.operator, attributes, len(node.outputs), *inputs

    def create_placeholder(self, name: str) -> Tensor:
        """Return an argument array with the type of the tensor `name`."""
        return create_view(Buffer(name, self.types[name].dtype, self.types[name].shape, "argument"))


def fold_graph(
    graph: Graph,
    inputs: Mapping[str, TensorType],
    static_values: Mapping[str, ConstantArray],
    sizes: SizeConstraints,
) -> FoldedGraph:
    """Infer types and fold constants, given the types of `inputs` and the `static_values`."""
    constants = {**graph.constants, **static_values}
    types = {name: TensorType(value.dtype.name, value.shape) for name, value in constants.items()}
    types |= {
        name: TensorType(weight.type.dtype, weight.type.shape)
        for name, weight in graph.weights.items()
    }
    folded = FoldedGraph([], types | dict(inputs), constants, sizes)
    output_types = dict[Hashable, list[TensorType]]()
    dependent_types = _DependentTypes(folded)
    for node in graph.nodes:
        _check_dtypes(node, folded.types)
        if node.operator.has_data_sizes and constants.keys() >= set(node.operands):
            for name, value in zip(node.outputs, compute_node(node, constants), strict=True):
                constants[name] = value
                folded.types[name] = TensorType(value.dtype.name, value.shape)
            continue
        if dependent_types.is_dependent(node):
            dependent_types.infer_types(node)
            folded.nodes.append(replace(node, follows_data_sizes=True))
            continue
        if (key := folded.compute_node_key(node, {})) not in output_types:
            with Builder(sizes=sizes).activate():
                results = expand_node(node, constants, folded.create_placeholder)
                output_types[key] = list(map(_get_tensor_type, results))
        folded.types.update(zip(node.outputs, output_types[key], strict=True))
        if (values := _fold_node(node, folded, output_types[key])) is None:
            folded.nodes.append(node)
        else:
            computed = zip(node.outputs, values, strict=True)
            constants.update((name, value) for name, value in computed if name)
    return folded


class _DependentTypes:
    """Infers the types of the tensors that follow a size from data, which they may share.

    Such a size is `MAX_DATA_SIZE` in a type.
    """

    def __init__(self, folded: FoldedGraph) -> None:
        self._folded, self._tensors = folded, dict[str, Tensor]()
        self._builder = Builder(sizes=folded.sizes)
        self._builder.allows_data_sizes = True

    def is_dependent(self, node: Node) -> bool:
        shapes = (self._folded.types[name].shape for name in node.inputs if name)
        return (
            node.operator.has_data_sizes
            or not self._tensors.keys().isdisjoint(node.operands)
            or any(MAX_DATA_SIZE in shape for shape in shapes)
        )

    def infer_types(self, node: Node) -> None:
        folded = self._folded
        with self._builder.activate():
            results = expand_node(
                node,
                folded.constants,
                lambda name: self._tensors.get(name) or folded.create_placeholder(name),
            )
        for name, tensor in zip(node.outputs, results, strict=True):
            shape = tuple(
                MAX_DATA_SIZE if has_data_sizes([size]) else size for size in tensor.shape
            )
            folded.types[name] = TensorType(get_dtype(tensor.scalar_type), shape)
            self._tensors[name] = tensor


def _get_tensor_type(tensor: Tensor) -> TensorType:
    shape = tuple(
        as_size(size) if Affine.from_value(size).is_invariant else as_constant(size, "the shape")
        for size in tensor.shape
    )
    # This checks the limits on the rank and the size.
    example = ArrayType(
        get_dtype(tensor.scalar_type), tuple(map(get_builder().sizes.get_example, shape))
    )
    return TensorType(example.dtype, shape)


def _fold_node(
    node: Node, folded: FoldedGraph, output_types: list[TensorType]
) -> list[ConstantArray] | None:
    """Return the outputs of `node`, or None unless they are small constants or size tensors."""
    constants, input_names = folded.constants, list(filter(None, node.inputs))
    counts = (multiply_sizes(output_type.shape) for output_type in output_types)
    if not (
        node.operator.is_foldable
        and constants.keys() >= set(node.operands)
        and all(isinstance(count, int) and count <= _MAX_FOLDED_ELEMENTS for count in counts)
    ):
        return None
    if node.operator.name in ("Shape", "Size"):
        return [fold_shape_query(node, folded.types[node.inputs[0]].shape)]
    values = {name: _get_value_or_placeholder(name, folded) for name in input_names}
    if not any(map(is_size_tensor, values.values())):
        return compute_node(node, values)
    output = fold_size_arithmetic(node, values, folded.sizes)
    return None if output is None else [output]


def _compute_constant_key(values: ConstantArray) -> Hashable:
    return tuple(values.flat) if is_size_tensor(values) else values.tobytes()


def _get_value_or_placeholder(name: str, folded: FoldedGraph) -> ConstantArray:
    """Return the constant `name`, or else a zero of its dtype."""
    if name in folded.constants:
        return folded.constants[name]
    return np.zeros((), folded.types[name].dtype)


def _check_dtypes(node: Node, types: Mapping[str, TensorType]) -> None:
    """Reject inputs of mixed dtypes, which ONNX forbids and NumPy would promote."""
    dtypes: dict[str, str] = {}
    for name, type_variable in zip(node.inputs, node.type_variables, strict=False):
        if name and dtypes.setdefault(type_variable, types[name].dtype) != types[name].dtype:
            reason = (
                f"`{name}` is {types[name].dtype}, "
                f"and must be {dtypes[type_variable]} like the other inputs"
            )
            raise KernelError(reason, node.position)
