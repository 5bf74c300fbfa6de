"""Attributes, run-time sizes and 16-bit floats that the `onnx` package's node tests leave out."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from benchmarks.networks import OnnxGraphBuilder
from compiler.ir.dtypes import DTYPE_TABLE, HALVES
from compiler.scheduling.recipe import serialize_recipe
from tests.helpers.compilation import assert_results_match, create_normal_arrays
from tests.helpers.models import ModelCase

pytestmark = pytest.mark.slow


def check_at_other_sizes(model, inputs, other_inputs, compute_expected):
    """Build `model` for `inputs`, and check that code on `other_inputs`. Return its recipe."""
    case = ModelCase(model, *inputs, hint=16)
    recipe, case.inputs = case.get_default_recipe(), other_inputs
    assert_results_match(case.compute_outputs(recipe), tuple(compute_expected(*other_inputs)))
    return serialize_recipe(recipe)


def scatter_taps(x, w, strides, dilations, pads, output_padding, group=1):
    """Return a two-dimensional transposed convolution, computed from its definition."""
    sizes, kernel, filter_count = np.array(x.shape[2:]), np.array(w.shape[2:]), w.shape[1]
    shape = (sizes - 1) * strides + (kernel - 1) * dilations + 1 + output_padding
    y = np.zeros((len(x), group * filter_count, *shape), x.dtype)
    for c, i, j, t, u in np.ndindex(len(w), *sizes, *kernel):
        row, column = np.multiply((i, j), strides) + np.multiply((t, u), dilations)
        first = c // (len(w) // group) * filter_count
        y[:, first : first + filter_count, row, column] += x[:, c, i, j, None] * w[c, :, t, u]
    return y[:, :, pads[0] : shape[0] - pads[2], pads[1] : shape[1] - pads[3]]


def test_transposed_convolution_has_runtime_sizes_and_packed_weights():
    graph = OnnxGraphBuilder()
    x, w = graph.add_input("x", ["n", 4, "h", "w"]), graph.sample_normal(4, 16, 4, 3)
    variants = [
        {"strides": [2, 3], "dilations": [1, 1], "pads": [1, 0, 1, 2], "output_padding": [0, 2]},
        {"strides": [4, 1], "dilations": [2, 2], "pads": [3, 1, 0, 0], "output_padding": [1, 0]},
    ]
    variants[1]["group"] = 2
    model = graph.build_model(*(graph.ConvTranspose(x, w, **variant) for variant in variants))
    example, other = create_normal_arrays((2, 4, 8, 9), (3, 4, 5, 6), dtype=np.float32)
    recipe = check_at_other_sizes(
        model, [example], [other], lambda x: [scatter_taps(x, w, **variant) for variant in variants]
    )
    assert {"accumulate", "pack"} <= {step["step"] for step in recipe}


def test_resize_has_runtime_sizes():
    graph = OnnxGraphBuilder(opset=19)
    x = graph.add_input("x", ["n", 3, "h", "w"])
    sizes = graph.Concat(graph.Shape(x, end=2), np.array([7, 12]), axis=0)
    model = graph.build_model(
        graph.Resize(x, "", np.float32([1, 1, 2, 0.75])),
        graph.Resize(x, "", "", sizes, mode="linear"),
        graph.Resize(graph.Cast(graph.Abs(x), to=2), "", np.float32([1, 1, 1, 2]), mode="linear"),
    )
    example, other = create_normal_arrays((2, 3, 8, 9), (3, 3, 5, 14), dtype=np.float32)
    evaluator = ReferenceEvaluator(model)
    check_at_other_sizes(model, [example], [other], lambda x: evaluator.run(None, {"x": x}))


def test_lstm_has_sequence_lengths_clipping_and_other_activations():
    graph, size = OnnxGraphBuilder(), 5
    w, r = graph.sample_normal(2, 4 * size, 3, scale=1), graph.sample_normal(2, 4 * size, size)
    x, lengths = graph.add_input("x", ["t", "n", 3]), graph.add_input("lengths", ["n"], np.int32)
    attributes = {
        "activations": ["HardSigmoid", "Softsign", "LeakyRelu"] * 2,
        "activation_alpha": [0.3, 0.1] * 2,
        "clip": 1.5,
        "direction": "bidirectional",
        "input_forget": 1,
    }
    model = graph.build_model(graph.LSTM(x, w, r, "", lengths, hidden_size=size, **attributes))

    def compute_expected(x, lengths):
        y = np.zeros((len(x), 2, len(lengths), size), np.float32)
        for d, n in np.ndindex(2, len(lengths)):
            h = c = np.zeros(size)
            for t in range(lengths[n])[:: -1 if d else 1]:
                i, o, _, g = np.split(np.clip(w[d] @ x[t, n] + r[d] @ h, -1.5, 1.5), 4)
                i, o = (np.clip(0.3 * gate + 0.5, 0, 1) for gate in (i, o))
                c = (1 - i) * c + i * g / (1 + abs(g))
                y[t, d, n] = h = o * np.where(c < 0, 0.1 * c, c)
        return [y]

    example, other = create_normal_arrays((4, 2, 3), (6, 3, 3), dtype=np.float32)
    check_at_other_sizes(
        model, [example, np.int32([4, 4])], [other, np.int32([6, 1, 4])], compute_expected
    )


@pytest.mark.parametrize("dtype", HALVES)
def test_half_operators_compute_in_float32_and_keep_their_weights(dtype):
    graph = OnnxGraphBuilder(opset=22)
    x = create_normal_arrays((9, 600), dtype=dtype)[0]
    w = graph.sample_normal(600, 32).astype(dtype)
    product = graph.MatMul(graph.add_input("x", x.shape, dtype), w)
    case = ModelCase(graph.build_model(graph.ReduceSum(product, np.array([0]))), x)
    (actual,) = case.compute_outputs(recipe := case.get_default_recipe())
    rounded = (x.astype(float) @ w.astype(float)).astype(dtype)
    expected = rounded.astype(float).sum(0, keepdims=True)
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual.astype(float), expected, DTYPE_TABLE[dtype].epsilon)
    assert "pack" in {step["step"] for step in serialize_recipe(recipe)}
