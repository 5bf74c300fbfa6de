"""Runs models with `TopK` and `NonZero` beyond what the `onnx` package's node tests cover."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from benchmarks.networks import OnnxGraphBuilder
from tests.helpers.compilation import create_normal_arrays
from tests.helpers.models import ModelCase

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("k", "axis", "largest"), [(5, 1, 1), (20, 0, 0), (30, -1, 1)])
def test_top_k_breaks_ties_by_index(k, axis, largest):
    node = helper.make_node("TopK", ["x", "k"], ["values", "indices"], axis=axis, largest=largest)
    graph = helper.make_graph(
        [node],
        "graph",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", "columns"])],
        [
            helper.make_tensor_value_info("values", TensorProto.FLOAT, [None, None]),
            helper.make_tensor_value_info("indices", TensorProto.INT64, [None, None]),
        ],
        [helper.make_tensor("k", TensorProto.INT64, [1], [k])],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    (x,) = create_normal_arrays((40, 300), dtype=np.float32)
    case = ModelCase(model, x.round(1), hint=100 if k == 30 else None)
    case.check_outputs(case.get_default_recipe())


@pytest.mark.parametrize(("threshold", "hint"), [(0.1, None), (0.1, 50), (99.0, None)])
def test_nodes_after_non_zero_have_sizes_from_data(threshold, hint):
    graph = OnnxGraphBuilder()
    scores = graph.MatMul(graph.add_input("x", ["n", 8]), graph.sample_normal(8, 200))
    coordinates = graph.NonZero(graph.Greater(scores, np.float32(threshold)))
    selected = graph.GatherND(scores, graph.Transpose(coordinates, perm=[1, 0]))
    unused = graph.NonZero(scores)
    model = graph.build_model(
        coordinates, graph.Tanh(selected), graph.ReduceSum(selected), graph.Shape(unused), scores
    )
    case = ModelCase(model, *create_normal_arrays((9, 8), dtype=np.float32), hint=hint)
    case.check_outputs(case.get_default_recipe())
