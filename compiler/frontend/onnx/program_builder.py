"""Builds a program for each distinct layer, and the model's program that calls them."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from compiler.frontend.onnx.constant_folding import FoldedGraph
from compiler.frontend.onnx.graph import Graph, Node
from compiler.frontend.onnx.layout_propagation import (
    AxisOrder,
    eliminate_result_copies,
    propagate_layouts,
    remove_unit_loops,
)
from compiler.frontend.onnx.node_evaluation import expand_node
from compiler.frontend.onnx.partition import NodeGroup, Partition
from compiler.frontend.parameters import finalize_program
from compiler.frontend.tensors.ir_builder import Builder, create_view
from compiler.frontend.tensors.materialization import materialize_copy
from compiler.frontend.tensors.shapes import permute_axes
from compiler.frontend.tensors.values import Tensor
from compiler.ir.nodes import (
    Buffer,
    Layer,
    LayerCall,
    Network,
    Parameter,
    Program,
    ReturnValue,
    Role,
)
from compiler.ir.routine_calls import get_routine_calls
from compiler.ir.traversal import NameGenerator, get_return_values
from compiler.normalize import normalize_program


@dataclass(frozen=True)
class _StoredTensor:
    """The buffer that holds a tensor, and the memory order of the tensor's axes."""

    buffer: Buffer
    order: AxisOrder


@dataclass(frozen=True)
class _LayerSpec:
    """A layer's nodes with the views that they need, and its input and output tensors."""

    nodes: list[Node]
    inputs: list[str]
    outputs: list[str]


class ProgramBuilder:
    """Builds a model's program from its folded graph. Identical layers are built once."""

    def __init__(
        self, graph: Graph, folded: FoldedGraph, outputs: Sequence[str], pass_count: int | None
    ) -> None:
        self._graph, self._folded, self._outputs = graph, folded, outputs
        self._pass_count = pass_count
        self._partition = partition = Partition(folded, graph.weights, outputs)
        self._c_ordered_names = {*outputs, *partition.aliases.values()}
        self._node_indices = {node: n for n, node in enumerate(folded.nodes)}
        self._materialized_names = self._c_ordered_names.union(
            *map(self._get_group_inputs, partition.groups)
        )
        self._stored_tensors: dict[str, _StoredTensor] = {}
        self._layers: list[tuple[Hashable, Layer, list[AxisOrder]]] = []
        self._layer_names = NameGenerator()

    def build_program(self, parameters: Sequence[Parameter]) -> Program:
        """Return the model's program: its distinct layers and the calls to them."""
        offsets = {
            Buffer(
                name, weight.type.dtype, weight.type.shape, "argument", is_weight=True
            ): weight.offset
            for name, weight in self._graph.weights.items()
        }
        for buffer in (
            *offsets,
            *(parameter.buffer for parameter in parameters if parameter.buffer),
        ):
            self._stored_tensors[buffer.name] = _StoredTensor(
                buffer, tuple(range(len(buffer.shape)))
            )
        calls = tuple(self._build_invocation(group) for group in self._partition.groups)
        results = tuple(ReturnValue(self._stored_tensors[name].buffer) for name in self._outputs)
        layers = tuple(layer for _, layer, _ in self._layers)
        network = Network(layers, calls, tuple(offsets.items()), self._graph.weights_bytes)
        return Program(
            tuple(parameters),
            (),
            results if len(results) > 1 else results[0],
            network=network,
            sizes=self._folded.sizes.solved,
        )

    def _get_group_inputs(self, group: NodeGroup) -> list[str]:
        """Return the tensors that `group` reads and does not produce."""
        produced = {name for node in group.nodes for name in node.outputs}
        sources = (name for node in group.nodes for name in self._partition.find_sources(node))
        return [name for name in dict.fromkeys(sources) if name not in produced]

    def _find_views(self, node: Node) -> Iterator[Node]:
        """Yield the view nodes through which `node` reads its operands."""
        pending = node.operands
        while pending:
            if view := self._partition.views.get(pending.pop()):
                pending += view.operands
                yield view

    def _get_stored_tensor(self, name: str) -> _StoredTensor:
        if name not in self._partition.aliases:
            return self._stored_tensors[name]
        rank = len(self._folded.types[name].shape)
        return _StoredTensor(
            self._stored_tensors[self._partition.aliases[name]].buffer, tuple(range(rank))
        )

    def _build_invocation(self, group: NodeGroup) -> LayerCall:
        nodes = {*group.nodes, *(view for node in group.nodes for view in self._find_views(node))}
        outputs = [
            name
            for node in group.nodes
            for name in node.outputs
            if name in self._materialized_names
        ]
        spec = _LayerSpec(
            sorted(nodes, key=self._node_indices.__getitem__),
            self._get_group_inputs(group),
            outputs,
        )
        layer_index, orders = self._find_or_build_layer(spec)
        return_values = get_return_values(self._layers[layer_index][1].program.result)
        for name, order, returned in zip(outputs, orders, return_values, strict=True):
            array_type = self._folded.types[name]
            role: Role = "result" if name in self._outputs else "temporary"
            buffer = Buffer(name, array_type.dtype, array_type.shape, role)
            # The model returns the memory that the layer allocates.
            buffer = returned.buffer if returned.buffer.role == "heap" else buffer
            self._stored_tensors[name] = _StoredTensor(buffer, order)
        arrays = tuple(self._get_stored_tensor(name).buffer for name in (*spec.inputs, *outputs))
        return LayerCall(layer_index, arrays)

    def _find_or_build_layer(self, spec: _LayerSpec) -> tuple[int, list[AxisOrder]]:
        """Return the index of the layer for `spec`, and the axis orders of its outputs.

        The layer is built unless an equivalent one exists.
        """
        key = self._compute_layer_key(spec)
        needs_c_order = [name in self._c_ordered_names for name in spec.outputs]
        for layer_index, (other_key, _, orders) in enumerate(self._layers):
            pairs = zip(orders, needs_c_order, strict=False)
            if other_key == key and all(
                list(order) == sorted(order) for order, is_required in pairs if is_required
            ):
                return layer_index, orders
        layer, orders = self._build_layer(spec)
        self._layers.append((key, layer, orders))
        return len(self._layers) - 1, orders

    def _compute_layer_key(self, spec: _LayerSpec) -> Hashable:
        """Return a key that is equal for layers that differ only in their arrays."""
        tensor_keys: dict[str, Hashable] = {
            name: (
                n,
                self._get_stored_tensor(name).order,
                self._get_stored_tensor(name).buffer.is_weight,
            )
            for n, name in enumerate(spec.inputs)
        }
        node_keys = []
        for node in spec.nodes:
            node_keys.append(self._folded.compute_node_key(node, tensor_keys))
            tensor_keys |= {name: (len(node_keys), n) for n, name in enumerate(node.outputs)}
        return *node_keys, *map(tensor_keys.get, spec.outputs)

    def _build_layer(self, spec: _LayerSpec) -> tuple[Layer, list[AxisOrder]]:
        with Builder(sizes=self._folded.sizes).activate() as layer_builder:
            layer_builder.allows_data_sizes = any(node.follows_data_sizes for node in spec.nodes)
            arrays: dict[str, Tensor] = {}
            parameters = []
            for name in spec.inputs:
                stored, array_type = self._get_stored_tensor(name), self._folded.types[name]
                layer_builder.name_override = (
                    "weights" if (is_weight := stored.buffer.is_weight) else "input"
                )
                shape = tuple(array_type.shape[n] for n in stored.order)
                buffer = Buffer(
                    layer_builder.generate_name(),
                    array_type.dtype,
                    shape,
                    "argument",
                    is_weight=is_weight,
                )
                parameters.append(Parameter(buffer.name, "", buffer))
                arrays[name] = permute_axes(
                    create_view(buffer), list(map(stored.order.index, range(len(shape))))
                )
            for node in spec.nodes:
                results = expand_node(
                    node,
                    self._folded.constants,
                    lambda name: arrays.get(name) or self._folded.create_placeholder(name),
                )
                for name, result in zip(node.outputs, results, strict=True):
                    arrays[name] = materialize_copy(result) if name in spec.outputs else result
            program = finalize_program(parameters, tuple(arrays[name] for name in spec.outputs))
        return_values = dict(zip(spec.outputs, get_return_values(program.result), strict=True))
        c_ordered_buffers = [
            return_value.buffer
            for name, return_value in return_values.items()
            if name in self._c_ordered_names
        ]
        orders: dict[Buffer, AxisOrder] = {}
        # The buffers of routines and those with sizes from data have a fixed layout.
        if not (layer_builder.allows_data_sizes or get_routine_calls(program.body)):
            program, orders = propagate_layouts(
                eliminate_result_copies(remove_unit_loops(program)),
                c_ordered_buffers,
                any(node.operator.name == "Resize" for node in spec.nodes),
            )
        main_node = max(
            spec.nodes, key=lambda node: (node.operator.is_product, not node.operator.is_view)
        )
        return Layer(
            self._layer_names.generate_name(main_node.operator.name.lower()),
            normalize_program(program, self._pass_count),
        ), [
            orders.get(return_value.buffer, tuple(range(len(return_value.buffer.shape))))
            for return_value in return_values.values()
        ]
