"""Imports an ONNX file as a graph and its weights."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import sympy
from google.protobuf.message import DecodeError
from onnx import AttributeProto, TensorProto
from onnx.defs import OpSchema, SchemaError

from compiler.errors import KernelError, SourcePosition
from compiler.frontend.onnx.graph import (
    ConstantArray,
    Graph,
    Node,
    Weight,
    find_live_nodes,
    find_static_tensors,
)
from compiler.frontend.onnx.operators import find_operator
from compiler.ir.dtypes import DTYPE_TABLE, is_inexact
from compiler.ir.signature import ArrayType, SymbolicType
from compiler.ir.symbolic_sizes import build_symbol
from compiler.target import align_to_cache_line

MAX_NODES = 50_000
# Before this opset, operators have different broadcasting rules.
_MIN_SCHEMA_OPSET = 7
# Integer tensors up to this size are compiled in, since shapes and indices are computed from them.
_MAX_CONSTANT_ELEMENTS = 4096
_STANDARD_DOMAINS = ("", "ai.onnx")
_DTYPES_BY_ONNX_NAME = {entry.onnx_name: name for name, entry in DTYPE_TABLE.items()}


@dataclass(frozen=True)
class ImportedModel:
    """A model's graph, and the tensors that hold its weights."""

    graph: Graph
    _tensors: dict[str, TensorProto]

    def iter_weight_chunks(self) -> Iterator[bytes]:
        """Yield the weights file in consecutive chunks, with alignment padding."""
        for name in self.graph.weights:
            content = _read_tensor(name, self._tensors[name]).tobytes()
            yield from (content, bytes(align_to_cache_line(len(content)) - len(content)))


def read_model(content: bytes, filename: str) -> ImportedModel:
    """Parse and validate an ONNX file. Raise `KernelError` if it cannot be compiled."""
    model = _parse_model(content)
    graph, opset = model.graph, _get_opset(model)
    if graph.sparse_initializer:
        raise KernelError("sparse initializers are not supported", hint="Save them as dense ones.")
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    tensors |= {
        node.output[0]: _get_constant_tensor(node) for node in graph.node if _is_constant(node)
    }
    inputs = {
        value.name: _get_declared_type(value) for value in graph.input if value.name not in tensors
    }
    if not (outputs := tuple(value.name for value in graph.output)):
        raise KernelError("the model has no outputs")
    numbered_nodes = [(n, node) for n, node in enumerate(graph.node, 1) if not _is_constant(node)]
    _reject_unsupported_operators([node for _, node in numbered_nodes], opset)
    nodes = [
        _convert_node(node, opset, SourcePosition(filename, n, 0, _format_node(node)))
        for n, node in numbered_nodes
    ]
    _check_topological_order(nodes, {*tensors, *inputs}, outputs)

    nodes = find_live_nodes(nodes, outputs)
    static_tensors = find_static_tensors(nodes)
    used = {*outputs, *(name for node in nodes for name in node.inputs)}
    nodes = [_drop_unused_indices(node, used) for node in nodes]
    constants: dict[str, ConstantArray] = {}
    weights, weights_bytes = {}, 0
    for name, tensor in tensors.items():
        if name not in used:
            continue
        array_type = ArrayType(_convert_dtype(name, tensor.data_type), tuple(tensor.dims))
        values = _read_tensor(name, tensor)
        max_elements = (
            1
            if is_inexact(array_type.dtype) and name not in static_tensors
            else _MAX_CONSTANT_ELEMENTS
        )
        if prod(array_type.shape) <= max_elements:
            constants[name] = values
        else:
            weights[name] = Weight(array_type, weights_bytes)
            weights_bytes += align_to_cache_line(values.nbytes)
    name = filename.rpartition("/")[2].removesuffix(".onnx")
    static_inputs = frozenset(static_tensors & inputs.keys())
    return ImportedModel(
        Graph(
            name, inputs, static_inputs, outputs, tuple(nodes), constants, weights, weights_bytes
        ),
        tensors,
    )


def _parse_model(content: bytes) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError as error:
        hint = "If it comes from Git LFS, fetch the file that this one points to."
        is_pointer = content.startswith(b"version https://git-lfs")
        raise KernelError(
            "the file is not an ONNX model, or it is truncated", hint=hint * is_pointer
        ) from error
    if model.functions:
        _check_node_count(_count_inlined_nodes(model))
        try:
            model = onnx.inliner.inline_local_functions(model)
        except (RuntimeError, onnx.checker.ValidationError) as error:
            raise KernelError(f"the model's functions cannot be inlined: {error}") from error
    _check_node_count(len(model.graph.node))
    # Protocol Buffers return text that is not UTF-8 as bytes.
    if not all(isinstance(name, str) for name in _iter_names(model.graph)):
        raise KernelError("the model is corrupt: a name in it is not UTF-8")
    return model


def _iter_names(graph: onnx.GraphProto) -> Iterator[object]:
    yield from (value.name for value in (*graph.input, *graph.output))
    yield from (value.name for value in graph.initializer)
    yield from (
        size.dim_param for value in graph.input for size in value.type.tensor_type.shape.dim
    )
    for node in graph.node:
        yield from (node.op_type, node.domain, *node.input, *node.output)
        yield from (attribute.name for attribute in node.attribute)


def _count_inlined_nodes(model: onnx.ModelProto) -> int:
    """Return the node count after function inlining.

    Counting stops past `MAX_NODES`, since nested calls can multiply the count without bound.
    """
    bodies = {
        (function.domain, function.name, function.overload): function.node
        for function in model.functions
    }
    pending, count = list(model.graph.node), 0
    while pending and count + len(pending) <= MAX_NODES:
        node, count = pending.pop(), count + 1
        pending += bodies.get((node.domain, node.op_type, node.overload), ())
        pending += (
            inner
            for attribute in node.attribute
            for subgraph in (attribute.g, *attribute.graphs)
            for inner in subgraph.node
        )
    return count + len(pending)


def _check_node_count(node_count: int) -> None:
    if node_count > MAX_NODES:
        raise KernelError(f"the model has more than {MAX_NODES:,} nodes")


def _get_opset(model: onnx.ModelProto) -> int:
    if not model.HasField("graph"):
        raise KernelError("the file is not an ONNX model: it holds no graph")
    max_opset = onnx.defs.onnx_opset_version()
    opset = max(
        (
            opset_import.version
            for opset_import in model.opset_import
            if opset_import.domain in _STANDARD_DOMAINS
        ),
        default=0,
    )
    if opset > max_opset:
        raise KernelError(
            f"the model uses opset {opset}, and the `onnx` package supports up to {max_opset}",
            hint="Upgrade `onnx`, or export the model with an older opset.",
        )
    return opset


def _convert_dtype(name: str, data_type: int) -> str:
    is_defined = data_type in TensorProto.DataType.values()
    label = TensorProto.DataType.Name(data_type) if is_defined else str(data_type)
    if label not in _DTYPES_BY_ONNX_NAME:
        raise KernelError(
            f"`{name}` has the type {label.lower()}, which is not supported",
            hint="Export the model in float32, float16 or bfloat16.",
        )
    return _DTYPES_BY_ONNX_NAME[label]


def _read_tensor(name: str, tensor: TensorProto) -> ConstantArray:
    if tensor.data_location == TensorProto.EXTERNAL:
        raise KernelError(
            f"`{name}` is stored in another file, and the service reads no external data",
            hint="Upload the model as one file. The Python client and the command line do that.",
        )
    _convert_dtype(name, tensor.data_type)
    try:
        return onnx.numpy_helper.to_array(tensor)
    except ValueError as error:
        raise KernelError(f"`{name}` has data that does not match its shape: {error}") from error


def _get_declared_type(value: onnx.ValueInfoProto) -> SymbolicType:
    tensor = value.type.tensor_type
    if not (value.type.HasField("tensor_type") and tensor.HasField("shape")):
        raise KernelError(f"the input `{value.name}` is not a tensor with a declared rank")
    sizes = (
        sympy.Integer(size.dim_value)
        if size.HasField("dim_value") and size.dim_value >= 0
        else build_symbol(size.dim_param.strip("? ") or f"{value.name}_{axis}")
        for axis, size in enumerate(tensor.shape.dim)
    )
    return SymbolicType(_convert_dtype(value.name, tensor.elem_type), tuple(sizes))


def _is_constant(node: onnx.NodeProto) -> bool:
    is_plain = len(node.output) == len(node.attribute) == 1 and node.domain in _STANDARD_DOMAINS
    return is_plain and node.op_type == "Constant"


def _get_constant_tensor(node: onnx.NodeProto) -> TensorProto:
    (attribute,) = node.attribute
    if attribute.type == AttributeProto.TENSOR:
        return attribute.t
    dtypes = dict.fromkeys((AttributeProto.FLOAT, AttributeProto.FLOATS), "float32")
    dtypes |= dict.fromkeys((AttributeProto.INT, AttributeProto.INTS), "int64")
    if attribute.type not in dtypes or attribute.ref_attr_name:
        raise KernelError(f"the constant `{node.output[0]}` is not a dense tensor of numbers")
    value = onnx.helper.get_attribute_value(attribute)
    return onnx.numpy_helper.from_array(np.array(value, dtypes[attribute.type]))


def _find_schema(node: onnx.NodeProto, opset: int) -> OpSchema | None:
    if node.domain not in _STANDARD_DOMAINS or not find_operator(node.op_type, opset):
        return None
    try:
        schema = onnx.defs.get_schema(node.op_type, max(opset, _MIN_SCHEMA_OPSET))
    except SchemaError:
        return None
    return schema if schema.since_version <= opset else None


def _reject_unsupported_operators(nodes: list[onnx.NodeProto], opset: int) -> None:
    names = {
        f"{node.domain}.{node.op_type}".lstrip(".")
        for node in nodes
        if not _find_schema(node, opset)
    }
    if names:
        raise KernelError(
            f"the model uses operators that are not supported: {', '.join(sorted(names))}",
            hint="Cut them off with `onnx.utils.extract_model`, and compute them in the caller."
            if opset >= _MIN_SCHEMA_OPSET
            else f"It has opset {opset}: `onnx.version_converter` converts it to a later opset.",
        )


def _format_node(node: onnx.NodeProto) -> str:
    return f"{', '.join(node.output)} = {node.op_type}({', '.join(node.input)})"[:300]


def _convert_node(node: onnx.NodeProto, opset: int, position: SourcePosition) -> Node:
    schema, operator = _find_schema(node, opset), find_operator(node.op_type, opset)
    assert schema and operator, "unsupported operators have been rejected"
    inputs, outputs = _strip_trailing_empty(node.input), _strip_trailing_empty(node.output)
    try:
        if not (
            schema.min_input <= len(inputs) <= schema.max_input
            and all(inputs[: schema.min_input])
            and 1 <= len(outputs) <= schema.max_output
        ):
            raise KernelError(
                f"{node.op_type} lacks a required input, "
                f"or cannot have {len(inputs)} inputs and {len(outputs)} outputs"
            )
        attributes = {
            attribute.name: _convert_attribute(attribute, schema) for attribute in node.attribute
        }
    except KernelError as error:
        raise KernelError(error.reason, position, error.hint) from error
    input_variables, output_variables = (
        tuple(formals[min(n, len(formals) - 1)].type_str for n in range(len(names)))
        for formals, names in ((schema.inputs, inputs), (schema.outputs, outputs))
    )
    return Node(operator, inputs, outputs, attributes, input_variables, position, output_variables)


def _drop_unused_indices(node: Node, used: set[str]) -> Node:
    """Drop MaxPool's second output, which exporters may name though it is not `used`."""
    has_unused_indices = node.operator.name == "MaxPool" and used.isdisjoint(node.outputs[1:])
    return replace(node, outputs=node.outputs[:1]) if has_unused_indices else node


def _strip_trailing_empty(names: Any) -> tuple[str, ...]:
    return tuple(names[: max((n + 1 for n, name in enumerate(names) if name), default=0)])


def _convert_attribute(attribute: AttributeProto, schema: OpSchema) -> Any:
    """Return the attribute as a value of the kernel language.

    A tensor attribute is the single fill value of ConstantOfShape, and becomes a scalar.
    """
    name, expected = attribute.name, schema.attributes.get(attribute.name)
    if not expected or int(expected.type) != attribute.type or attribute.ref_attr_name:  # type: ignore[call-overload]
        raise KernelError(f"{schema.name} has no attribute `{name}` of this type")
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, TensorProto):
        if (values := _read_tensor(name, value)).size != 1:
            raise KernelError(f"`{name}` must hold one value, not {values.size}")
        return values.flat[0]
    if name == "to":
        return np.dtype(_convert_dtype(name, value)).type
    if name == "activations":
        return tuple(_decode_text(item).lower() for item in value)
    return tuple(value) if isinstance(value, list) else _decode_text(value)


def _decode_text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _check_topological_order(
    nodes: list[Node], defined: set[str], outputs: tuple[str, ...]
) -> None:
    for node in nodes:
        if missing := [name for name in node.inputs if name and name not in defined]:
            raise KernelError(f"no earlier node produces `{missing[0]}`", node.position)
        for name in filter(None, node.outputs):
            if name in defined:
                raise KernelError(f"`{name}` is defined twice", node.position)
            defined.add(name)
    if missing := [name for name in outputs if name not in defined]:
        raise KernelError(f"no node produces the output `{missing[0]}`")
