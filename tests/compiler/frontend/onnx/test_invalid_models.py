"""Invalid and unsupported models are rejected with a message that names the cause."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

from benchmarks.networks import OnnxGraphBuilder
from compiler.errors import KernelError
from compiler.frontend.onnx.importer import read_model
from compiler.frontend.onnx.model import Model
from tests.helpers.models import ModelCase, build_attention_model

X = np.ones((2, 3), np.float32)


def get_error_message(build, *inputs, opset=17):
    graph = OnnxGraphBuilder(opset)
    with pytest.raises(KernelError) as caught:
        ModelCase(graph.build_model(build(graph, graph.add_input("x", ["n", 3]))), *(inputs or [X]))
    return str(caught.value)


def test_error_lists_all_unsupported_operators():
    def build(graph, x):
        return graph.Det(graph.Hardmax(graph.Relu(graph.Det(x))))

    assert "not supported: Det, Hardmax\n" in get_error_message(build)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda graph, x: graph.Add(x, np.ones(4, np.float32)), "cannot be broadcast"),
        (lambda graph, x: graph.Add(x, np.ones(3)), "is float64, and must be float32"),
        (lambda graph, x: graph.Cast(x, to=17), "the type float8e4m3fn"),
        (lambda graph, x: graph.Relu(x, slope=2), "no attribute `slope`"),
        (lambda graph, x: graph.Relu("y"), "no earlier node produces `y`"),
        (lambda graph, x: graph.Reshape(x, np.array([4, 2])), "cannot reshape"),
        (
            lambda graph, x: graph.Reshape(x, graph.ArgMax(x, keepdims=0)),
            "its values are compiled in",
        ),
        (lambda graph, x: graph.Conv(x, X), "Conv(x, constant_0)"),
        (
            lambda graph, x: graph.Conv(graph.Unsqueeze(x, np.array([1])), np.ones((1, 1, 4), "f")),
            "smaller than the kernel",
        ),
    ],
)
def test_invalid_model_error_names_cause(build, message):
    assert message in get_error_message(build)


def test_legacy_broadcasting_opset_is_rejected():
    assert "PRelu\nIt has opset 6" in get_error_message(
        lambda graph, x: graph.PRelu(x, X[0]), opset=6
    )


def test_input_must_match_declared_type():
    assert "is float64[2, 3] but is declared float32" in get_error_message(
        lambda graph, x: graph.Neg(x), X * np.ones(1)
    )
    assert "declared float32[3, 3]" in get_error_message(lambda graph, x: graph.Neg(x), X.T)


def test_external_weights_are_rejected(tmp_path):
    onnx.save(build_attention_model(), path := tmp_path / "m.onnx", save_as_external_data=True)
    with pytest.raises(KernelError, match="stored in another file"):
        read_model(path.read_bytes(), str(path))


@pytest.mark.parametrize("content", [b"", b"def f(): pass", b"version https://git-lfs.github"])
def test_non_onnx_file_is_rejected(content):
    with pytest.raises(KernelError, match="not an ONNX model"):
        read_model(content, "m.onnx")


def build_model_with_function(*body):
    graph = OnnxGraphBuilder()
    model = graph.build_model(graph.Neg(graph.add_input("x", [2, 3])))
    model.graph.node[0].op_type, model.graph.node[0].domain = "Own", "mine"
    model.opset_import.append(helper.make_opsetid("mine", 1))
    model.functions.append(
        helper.make_function("mine", "Own", ["a"], ["b"], body, model.opset_import)
    )
    return model


@pytest.mark.subprocess
def test_local_functions_are_inlined_unless_recursive():
    ModelCase(build_model_with_function(helper.make_node("Exp", ["a"], ["b"])), X).check_outputs()
    with pytest.raises(KernelError, match="more than 50,000 nodes"):
        ModelCase(
            build_model_with_function(helper.make_node("Own", ["a"], ["b"], domain="mine")), X
        )


SERIALIZED_MODEL = build_attention_model(6, 2).SerializeToString()


@settings(max_examples=150)
@given(st.integers(0, len(SERIALIZED_MODEL) - 1), st.integers(0, 255))
@pytest.mark.slow
def test_corrupt_file_compiles_or_raises_kernel_error(offset, byte):
    try:
        model = Model(
            read_model(
                SERIALIZED_MODEL[:offset] + bytes([byte]) + SERIALIZED_MODEL[offset + 1 :], "m"
            ).graph
        )
        assert model.build_program(*model.bind_arguments({}, {}, {"b": 1, "n": 2})).network.calls
    except KernelError as error:
        assert error.reason


@pytest.mark.subprocess
def test_max_pool_indices_are_rejected_only_if_used():
    graph, x = OnnxGraphBuilder(), np.arange(5, dtype="f").reshape(1, 1, 5)
    model = graph.build_model(graph.MaxPool(graph.add_input("x", x.shape), kernel_shape=[2]))
    model.graph.node[0].output.append("indices")
    assert ModelCase(model, x).compute_outputs()[0].tolist() == [[[1, 2, 3, 4]]]
    model.graph.output.add().name = "indices"
    with pytest.raises(KernelError, match="only the first output"):
        ModelCase(model, x)
