"""Saves an ONNX model and computes its reference outputs."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

TOKENS = np.arange(22).reshape(2, 11) % 7


def save_model(model, directory, name="a model.onnx", **options):
    directory.mkdir(exist_ok=True)
    onnx.save(model, directory / name, **options)
    return directory / name


def run_reference(model, *inputs):
    names = [graph_input.name for graph_input in model.graph.input]
    return ReferenceEvaluator(model).run(None, dict(zip(names, inputs, strict=True)))[0]
