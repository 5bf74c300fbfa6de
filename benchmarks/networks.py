"""ONNX models with seeded random weights."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class OnnxGraphBuilder:
    """Builds an ONNX graph by calls that are named after operators.

    `builder.Relu(x)` adds a node and returns its output's name. An array argument becomes an
    initializer.
    """

    def __init__(self, opset=17):
        self.random, self._opset = np.random.default_rng(0), opset
        self._nodes, self._initializers, self._inputs = [], [], []

    def add_input(self, name, shape, dtype=np.float32):
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._inputs.append(helper.make_tensor_value_info(name, element_type, shape))
        return name

    def sample_normal(self, *shape, scale=0.1):
        return scale * self.random.standard_normal(shape, np.float32)

    def __getattr__(self, operator):
        def add_node(*inputs, **attributes):
            output = f"{operator}_{len(self._nodes)}"
            names = list(map(self._get_value_name, inputs))
            self._nodes.append(helper.make_node(operator, names, [output], **attributes))
            return output

        return add_node

    def build_model(self, *outputs):
        results = [
            helper.make_tensor_value_info(output, TensorProto.UNDEFINED, None) for output in outputs
        ]
        graph = helper.make_graph(self._nodes, "graph", self._inputs, results, self._initializers)
        imports = [helper.make_opsetid("", self._opset)]
        return onnx.shape_inference.infer_shapes(
            helper.make_model(graph, opset_imports=imports, ir_version=10)
        )

    def _get_value_name(self, value):
        if isinstance(value, str):
            return value
        name = f"constant_{len(self._initializers)}"
        self._initializers.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def build_resnet(size=224, widths=(64, 128, 256, 512), classes=1000):
    """Return a model with ResNet-18's architecture and unfused batch normalisation nodes."""
    builder = OnnxGraphBuilder()

    def add_convolution(x, depth, width, kernel_size, stride):
        weights = builder.sample_normal(
            width, depth, kernel_size, kernel_size, scale=(depth * kernel_size**2) ** -0.5
        )
        x = builder.Conv(x, weights, strides=[stride] * 2, pads=[kernel_size // 2] * 4)
        scale, bias, mean, variance = (builder.sample_normal(width) for _ in range(4))
        return builder.BatchNormalization(x, 1 + scale, bias, mean, 1 + np.abs(variance))

    x = builder.Relu(
        add_convolution(builder.add_input("image", ["batch", 3, size, size]), 3, widths[0], 7, 2)
    )
    x, depth = builder.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), widths[0]
    for width in (stage_width for stage_width in widths for _ in range(2)):
        stride = 1 if width == depth else 2
        y = add_convolution(
            builder.Relu(add_convolution(x, depth, width, 3, stride)), width, width, 3, 1
        )
        x = builder.Relu(
            builder.Add(y, x if stride == 1 else add_convolution(x, depth, width, 1, 2))
        )
        depth = width
    x = builder.Flatten(builder.GlobalAveragePool(x))
    weights = builder.sample_normal(classes, depth, scale=depth**-0.5)
    return builder.build_model(builder.Gemm(x, weights, builder.sample_normal(classes), transB=1))


def build_feed_forward(width=768, hidden=3072, blocks=1):
    """Return a transformer's feed-forward blocks: dense, GELU, dense, residual and layer norm."""
    builder = OnnxGraphBuilder()

    def add_dense(x, depth, output_count):
        return builder.Add(
            builder.MatMul(x, builder.sample_normal(depth, output_count, scale=depth**-0.5)),
            builder.sample_normal(output_count),
        )

    x = builder.add_input("x", ["batch", "tokens", width])
    for _ in range(blocks):
        activations = add_dense(x, width, hidden)
        gate = builder.Add(builder.Erf(builder.Div(activations, np.float32(2**0.5))), np.float32(1))
        activations = builder.Mul(builder.Mul(activations, gate), np.float32(0.5))
        x = builder.Add(add_dense(activations, hidden, width), x)
        x = builder.LayerNormalization(
            x, 1 + builder.sample_normal(width), builder.sample_normal(width)
        )
    return builder.build_model(x)
