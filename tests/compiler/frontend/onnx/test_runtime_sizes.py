"""Models whose batch size and sequence length are run-time sizes."""

import numpy as np
import pytest

from benchmarks.networks import OnnxGraphBuilder, build_feed_forward, build_resnet
from tests.helpers.compilation import create_normal_arrays
from tests.helpers.models import ModelCase, build_attention_model


def build_shape_arithmetic_model():
    """Return a model with position ids, an expanded mask and a size as data, as exporters emit."""
    graph = OnnxGraphBuilder()
    x = graph.add_input("x", ["batch", "tokens", 4])
    batch, tokens = (graph.Gather(graph.Shape(x), np.int64(axis)) for axis in (0, 1))
    batch_list, token_list = (graph.Unsqueeze(size, np.array([0])) for size in (batch, tokens))
    positions = graph.Cast(graph.Range(np.int64(0), tokens, np.int64(1)), to=1)
    shape = graph.Concat(batch_list, np.array([-1]), token_list, axis=0)
    shape = graph.Where(graph.Equal(shape, np.int64(-1)), np.ones(3, np.int64), shape)
    shifted = graph.Add(x, graph.Transpose(graph.Expand(positions, shape), perm=[0, 2, 1]))
    row_count = graph.Div(graph.Mul(graph.Mul(batch_list, token_list), np.int64(4)), np.int64(2))
    rows = graph.Reshape(shifted, graph.Concat(row_count, np.array([2]), axis=0))
    return graph.build_model(graph.Div(rows, graph.Cast(tokens, to=1)))


def create_activations(*shape):
    return create_normal_arrays(shape, dtype=np.float32)[0]


# Each model, a function from the batch size and the length to its input, and its symbol count.
CASES = {
    "shape_arithmetic": (build_shape_arithmetic_model, lambda b, n: create_activations(b, n, 4), 2),
    "attention": (build_attention_model, lambda b, n: np.arange(b * n).reshape(b, n) % 7, 2),
    "feed_forward": (
        lambda: build_feed_forward(40, 100),
        lambda b, n: create_activations(b, n, 40),
        2,
    ),
    "resnet": (
        lambda: build_resnet(12, (8,), 10),
        lambda b, _: create_activations(b, 3, 12, 12),
        1,
    ),
}


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (name != "shape_arithmetic")) for name in CASES],
)
def test_one_build_matches_reference_at_each_size(name):
    build_model, create_input, symbol_count = CASES[name]
    case = ModelCase(build_model(), create_input(3, 11), hint=64)
    assert len(case.program.sizes.symbols) == symbol_count
    recipe = case.get_default_recipe()
    for batch_size, length in [(3, 11), (1, 1), (2, 70)]:
        case.inputs = [create_input(batch_size, length)]
        case.check_outputs(recipe)
