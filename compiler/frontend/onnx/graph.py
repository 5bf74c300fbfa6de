"""The data classes of a model's graph."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from compiler.errors import SourcePosition
from compiler.frontend.onnx.operators import Operator
from compiler.ir.signature import ArrayType, SymbolicType

type ConstantArray = NDArray[Any]
STATIC_ROLES = ("static", "number")


@dataclass(frozen=True, eq=False)
class Node:
    """An application of an operator. An omitted optional input or output has the name "".

    `type_variables` holds the ONNX type constraint of each input, and `output_type_variables` that
    of each output. Tensors with the same one have the same dtype. A node
    `follows_data_sizes` if a shape of it, or of a node on which it depends, comes from data.
    """

    operator: Operator
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    type_variables: tuple[str, ...]
    position: SourcePosition
    output_type_variables: tuple[str, ...] = ()
    follows_data_sizes: bool = False

    @property
    def operands(self) -> list[str]:
        """The inputs whose elements, or whose sizes from data, are read when the model runs."""
        read_roles = ("data", "type") if self.follows_data_sizes else ("data",)
        roles = zip(self.inputs, self.operator.get_input_roles(len(self.inputs)), strict=True)
        return [name for name, role in roles if name and role in read_roles]


@dataclass(frozen=True)
class Weight:
    """A tensor whose values the compiler never reads, at byte `offset` of the weights file."""

    type: ArrayType
    offset: int


@dataclass(frozen=True)
class Graph:
    """A model's graph, with `nodes` in topological order.

    The values of `static_inputs` determine shapes, so they are compiled in.
    """

    name: str
    inputs: Mapping[str, SymbolicType]
    static_inputs: frozenset[str]
    outputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    constants: Mapping[str, ConstantArray]
    weights: Mapping[str, Weight]
    weights_bytes: int


def is_size_tensor(values: ConstantArray) -> bool:
    """Return whether the constant `values` has run-time sizes. See `size_tensors`."""
    return bool(values.dtype == object)


def find_live_nodes(nodes: Collection[Node], outputs: Iterable[str]) -> list[Node]:
    """Return the nodes that `outputs` depend on, in their original order."""
    live_names, live_nodes = set(outputs), []
    for node in reversed(list(nodes)):
        if not live_names.isdisjoint(filter(None, node.outputs)):
            live_names.update(node.inputs)
            live_nodes.append(node)
    return live_nodes[::-1]


def find_static_tensors(nodes: Collection[Node]) -> set[str]:
    """Return the names of the tensors whose values are needed at compile time."""
    names: set[str] = set()
    for node in reversed(list(nodes)):
        roles = zip(node.inputs, node.operator.get_input_roles(len(node.inputs)), strict=True)
        names.update(name for name, role in roles if name and role in STATIC_ROLES)
        if not names.isdisjoint(node.outputs):
            names.update(node.operands)
    return names
