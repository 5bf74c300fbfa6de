"""Compiles and runs models in the test's own process."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from benchmarks.networks import OnnxGraphBuilder
from compiler.frontend.onnx.importer import read_model
from compiler.frontend.onnx.model import Model
from compiler.ir.nodes import SizeSource
from compiler.ir.signature import ArrayType
from compiler.pipeline import emit_kernel
from search_spaces.space import SearchSpace
from tests.helpers.compilation import (
    TWO_CORE_TARGET,
    assert_results_match,
    compile_library,
    run_module,
)
from workers.execution import entry_points
from workers.execution.kernel_resources import KernelResources


class ModelCase:
    """A model with its inputs, and the program compiled for them."""

    def __init__(self, proto: onnx.ModelProto, *inputs, hint=None):
        """With a `hint`, each named axis of an input is a run-time size."""
        self.proto, self.inputs = proto, list(map(np.asarray, inputs))
        self._contents = read_model(proto.SerializeToString(), "model.onnx")
        model = Model(graph := self._contents.graph)
        arguments = {
            name: tuple(array.ravel().tolist())
            if name in graph.static_inputs
            else ArrayType(array.dtype.name, array.shape)
            for name, array in zip(graph.inputs, self.inputs, strict=True)
        }
        hints = {
            SizeSource(name, axis): hint
            for name, array in zip(graph.inputs, self.inputs, strict=True)
            for axis in range(array.ndim if hint else 0)
        }
        self.program = model.build_program(*model.bind_arguments(arguments, {}, {}), None, hints)

    @property
    def called_layer_names(self):
        network = self.program.network
        return [network.layers[call.layer_index].name for call in network.calls]

    def get_default_recipe(self, target=TWO_CORE_TARGET):
        space = SearchSpace(self.program, target)
        return space.build_recipe(space.initial_points[0])

    def compute_outputs(self, recipe=(), target=TWO_CORE_TARGET):
        result, _ = run_module(
            emit_kernel(self.program, recipe, target), self.inputs, self._call_library
        )
        return result if isinstance(result, tuple) else (result,)

    def check_outputs(self, recipe=(), target=TWO_CORE_TARGET):
        """Assert that the outputs match those of the `onnx` reference evaluator."""
        names = self._contents.graph.inputs
        expected = ReferenceEvaluator(self.proto).run(
            None, dict(zip(names, self.inputs, strict=True))
        )
        assert_results_match(self.compute_outputs(recipe, target), tuple(map(np.asarray, expected)))

    def _call_library(self, module, arrays, scalars, scratch):
        library = compile_library(module)
        with tempfile.NamedTemporaryFile() as weights:
            Path(weights.name).write_bytes(b"".join(self._contents.iter_weight_chunks()))
            resources = KernelResources(library, module.manifest, Path(weights.name))
        addresses = [array.address for array in arrays]
        status = entry_points.bind_kernel(
            library, addresses, scalars, scratch.address, "tw_run", resources.addresses
        )()
        assert resources.prepared_memory.is_intact()
        return status


def build_attention_model(width=24, heads=3):
    """Return a model of embeddings and self-attention that computes shapes as exporters do."""
    graph = OnnxGraphBuilder(opset=12)
    x = graph.Gather(
        graph.sample_normal(7, width, scale=1), graph.add_input("token ids:0", ["b", "n"], np.int64)
    )

    def reshape_trailing_axes(y, *trailing_sizes):
        sizes = [
            graph.Unsqueeze(graph.Gather(graph.Shape(y), np.int64(n)), axes=[0]) for n in (0, 1)
        ]
        return graph.Reshape(y, graph.Concat(*sizes, np.array(trailing_sizes), axis=0))

    def add_dense_layer(y):
        return graph.Add(
            graph.MatMul(y, graph.sample_normal(width, width, scale=0.3)),
            graph.sample_normal(width),
        )

    orders = ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    q, k, v = (
        graph.Transpose(reshape_trailing_axes(add_dense_layer(x), heads, -1), perm=order)
        for order in orders
    )
    context = graph.MatMul(graph.Softmax(graph.Div(graph.MatMul(q, k), np.float32(3)), axis=3), v)
    return graph.build_model(
        add_dense_layer(reshape_trailing_axes(graph.Transpose(context, perm=[0, 2, 1, 3]), width))
    )
