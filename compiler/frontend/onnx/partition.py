"""Partitions a graph into layers: a product, and the cheaper operators that follow it.

Tensors that pass between layers are stored. A view is recomputed in each layer that uses it. A
reshape that splits or merges axes needs no code: the next layer reads the same memory with the new
shape. A size from data cannot pass between layers, so the nodes after one form the last layer.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from compiler.frontend.onnx.constant_folding import FoldedGraph
from compiler.frontend.onnx.graph import Node

# Restructuring a layer takes time that is quadratic in its length.
_MAX_LAYER_NODES = 20


@dataclass
class NodeGroup:
    """The `nodes` of a layer, without the views that it recomputes."""

    nodes: list[Node] = field(default_factory=list)
    product_count: int = 0
    has_weights: bool = False


class Partition:
    """The groups of nodes that become layers.

    `aliases` maps a reshaped tensor to the tensor whose memory it shares. Both are in C order.
    `views` maps each tensor that is recomputed to its node.
    """

    def __init__(
        self, folded: FoldedGraph, weights: Collection[str], outputs: Collection[str]
    ) -> None:
        self.groups: list[NodeGroup] = []
        self.aliases: dict[str, str] = {}
        self.views: dict[str, Node] = {}
        self._folded, self._weights = folded, weights
        self._group_indices: dict[str, int] = {}
        nodes = [node for node in folded.nodes if not node.follows_data_sizes]
        stored = {*outputs, *(node.inputs[0] for node in nodes if self._is_alias(node, outputs))}
        for node in nodes:
            if self._is_alias(node, outputs):
                self.aliases[node.outputs[0]] = self.aliases.get(node.inputs[0], node.inputs[0])
            elif node.operator.is_view and stored.isdisjoint(node.outputs):
                self.views |= dict.fromkeys(node.outputs, node)
            else:
                self._assign_node(node)
        if last_nodes := [node for node in folded.nodes if node.follows_data_sizes]:
            self.groups.append(NodeGroup(last_nodes))

    def find_sources(self, node: Node) -> Iterator[str]:
        """Yield the non-constant tensors that `node` reads, looking through views."""
        pending = node.operands[::-1]
        while pending:
            if (name := pending.pop()) in self.views:
                pending += self.views[name].operands
            elif name not in self._folded.constants:
                yield name

    def _is_alias(self, node: Node, outputs: Collection[str]) -> bool:
        if not node.operator.is_reshape or node.outputs[0] in outputs:
            return False
        before, after = (
            self._folded.types[names[0]].shape for names in (node.inputs, node.outputs)
        )
        is_changed = [size for size in before if size != 1] != [size for size in after if size != 1]
        return is_changed and node.inputs[0] not in self._folded.constants

    def _assign_node(self, node: Node) -> None:
        """Add `node` to the group of its latest source if possible, else to a new group."""
        sources = list(self.find_sources(node))
        stored_sources = [self.aliases.get(name, name) for name in sources]
        group_index = max(
            (self._group_indices.get(name, -1) for name in stored_sources), default=-1
        )
        is_weight_product = node.operator.is_product and any(
            name in self._weights for name in stored_sources
        )
        if group_index < 0 and self.groups and not self.groups[-1].product_count:
            group_index = len(self.groups) - 1
        group = self.groups[group_index] if group_index >= 0 else None
        if (
            not group
            or len(group.nodes) >= _MAX_LAYER_NODES
            or any(
                self._group_indices.get(self.aliases.get(name, "")) == group_index
                for name in sources
            )
            # Two products of activations, as in attention, can share their intermediate result.
            or (
                node.operator.is_product
                and (is_weight_product or group.has_weights or group.product_count != 1)
            )
        ):
            group_index = len(self.groups)
            self.groups.append(group := NodeGroup())
        group.nodes.append(node)
        group.product_count += node.operator.is_product
        group.has_weights |= is_weight_product
        self._group_indices |= dict.fromkeys(filter(None, node.outputs), group_index)
