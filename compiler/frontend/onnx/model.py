"""Builds a program from a model's graph and the shapes of its inputs."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from compiler.errors import KernelError, SourcePosition
from compiler.frontend.onnx.constant_folding import FoldedGraph, TensorType, fold_graph
from compiler.frontend.onnx.graph import ConstantArray, Graph, Node, find_live_nodes
from compiler.frontend.onnx.operators import OPERATORS
from compiler.frontend.onnx.program_builder import ProgramBuilder
from compiler.frontend.tensors.size_constraints import SizeConstraints
from compiler.ir.affine import Size
from compiler.ir.dtypes import is_inexact
from compiler.ir.nodes import Buffer, Parameter, Program, SizeSource
from compiler.ir.signature import (
    LITERAL,
    Argument,
    ArrayType,
    SymbolicType,
    format_array_type,
    resolve_types,
)
from compiler.ir.symbolic_sizes import get_symbol_names
from compiler.ir.traversal import make_unique_name

MAX_STATIC_VALUES = 64


class Model:
    """The counterpart of `Kernel` for a model. A static input is passed as a tuple of values."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.name, self.parameters = graph, graph.name, list(graph.inputs)

    def bind_arguments(
        self,
        arguments: Mapping[str, Argument],
        declared_types: Mapping[str, SymbolicType],
        sizes: Mapping[str, int],
    ) -> tuple[dict[str, Argument], dict[str, int]]:
        """Return the type or the static values of each input, and the symbolic sizes."""
        inputs, static_inputs = self.graph.inputs, self.graph.static_inputs
        if unknown := [name for name in (*arguments, *declared_types) if name not in inputs]:
            raise KernelError(
                f"the model has no input {', '.join(unknown)}; its inputs are: {', '.join(inputs)}"
            )
        declared = {
            name: [input_type, declared_types.get(name, input_type)]
            for name, input_type in inputs.items()
            if name not in static_inputs
        }
        observed = {
            name: self._get_input_type(name, arguments[name])
            for name in declared
            if name in arguments
        }
        types, sizes = resolve_types(declared, observed, sizes)
        return {
            name: types.get(name)
            or tuple(self._get_static_values(name, arguments.get(name)).ravel().tolist())
            for name in inputs
        }, sizes

    def build_program(
        self,
        arguments: Mapping[str, Argument],
        sizes: Mapping[str, int],
        pass_count: int | None = None,
        size_hints: Mapping[SizeSource, int] | None = None,
    ) -> Program:
        """Return the program for the `arguments` and `sizes` that binding returned.

        With `pass_count`, the normalisation of each layer stops after that many passes. The axes in
        `size_hints` become run-time sizes if the model declares them by a name, such as `batch`.
        """
        hints, examples = size_hints or {}, {}
        for source in hints:
            argument, declared = arguments[source.name], self.graph.inputs[source.name]
            if (
                isinstance(argument, ArrayType)
                and source.axis is not None
                and get_symbol_names(declared.shape[source.axis])
            ):
                examples[source] = argument.shape[source.axis]
        constraints = SizeConstraints.from_hints(hints, examples)
        return constraints.run_to_fixed_point(partial(self._build_network, arguments, pass_count))

    def _get_input_types(
        self, arguments: Mapping[str, Argument], sizes: SizeConstraints
    ) -> dict[str, TensorType]:
        """Return the types of the array inputs, and assume that axes of one name are equal."""
        types, size_by_name = {}, dict[object, Size]()
        for name, argument in arguments.items():
            if isinstance(argument, ArrayType):
                shape = sizes.get_shape(name, argument.shape)
                for declared, size in zip(self.graph.inputs[name].shape, shape, strict=True):
                    if (first_size := size_by_name.setdefault(declared, size)) != size:
                        sizes.assume_equality(first_size, size)
                types[name] = TensorType(argument.dtype, shape)
        return types

    def _build_network(
        self, arguments: Mapping[str, Argument], pass_count: int | None, sizes: SizeConstraints
    ) -> Program:
        types = self._get_input_types(arguments, sizes)
        static_values = {
            name: self._get_static_values(name, arguments[name])
            for name in self.graph.static_inputs
        }
        folded = fold_graph(self.graph, types, static_values, sizes)
        outputs = _make_outputs_distinct(self.graph, folded)
        folded.nodes[:] = find_live_nodes(folded.nodes, outputs)
        parameters = [
            Parameter(
                name,
                format_array_type(argument.dtype, types[name].shape),
                Buffer(name, argument.dtype, types[name].shape, "argument"),
            )
            if isinstance(argument, ArrayType)
            else Parameter(name, LITERAL, value=repr(argument))
            for name, argument in arguments.items()
        ]
        return ProgramBuilder(self.graph, folded, outputs, pass_count).build_program(parameters)

    def _get_input_type(self, name: str, argument: Argument) -> ArrayType:
        """Return the type of an input. A number counts as a zero-dimensional array."""
        if isinstance(argument, str | tuple | None):
            raise KernelError(f"the input `{name}` must be an array")
        is_array = isinstance(argument, ArrayType)
        return argument if is_array else ArrayType(self.graph.inputs[name].dtype, ())  # type: ignore[return-value]

    def _get_static_values(self, name: str, argument: Argument) -> ConstantArray:
        declared = self.graph.inputs[name]
        with suppress(OverflowError, TypeError, ValueError):
            original = np.array(argument).reshape((-1,) * len(declared.shape))
            values = original.astype(
                declared.dtype, casting="same_kind" if original.size else "unsafe"
            )
            if values.size <= MAX_STATIC_VALUES and (
                is_inexact(declared.dtype) or all(values.ravel() == original.ravel())
            ):
                return values
        raise KernelError(
            f"the input `{name}` determines shapes in the model, so its values are compiled in",
            hint=f"Pass a number, or at most {MAX_STATIC_VALUES} {declared.dtype} values.",
        )


def _make_outputs_distinct(graph: Graph, folded: FoldedGraph) -> list[str]:
    """Return the names of the outputs, each produced by a distinct node output.

    An output that is an input, a constant or another output gets an Identity node in `folded`.
    """
    unclaimed, outputs = {name for node in folded.nodes for name in node.outputs}, []
    for name in graph.outputs:
        if name not in unclaimed:
            source, name = name, make_unique_name(name, folded.types)
            position = SourcePosition(graph.name, 0, 0, source)
            is_last = any(
                node.follows_data_sizes and source in node.outputs for node in folded.nodes
            )
            identity = Node(OPERATORS["Identity"], (source,), (name,), {}, (), position)
            folded.nodes.append(replace(identity, follows_data_sizes=is_last))
            folded.types[name] = folded.types[source]
        unclaimed.discard(name)
        outputs.append(name)
    return outputs
