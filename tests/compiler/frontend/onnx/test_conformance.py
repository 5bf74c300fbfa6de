"""Runs the `onnx` package's node tests for each supported operator."""

import re

import pytest
from onnx import TensorProto

from compiler.errors import KernelError
from tests.compiler.frontend.onnx.conformance import (
    SUPPORTED_OPERATORS,
    check_node_test,
    load_node_tests,
)
from tests.helpers.compilation import ROOT

_DOCUMENTED_REJECTIONS = (
    "has the type|training mode|inference mode|first output|not a tensor|disagree"
)
_COSTLY_OPERATORS = ("ConvTranspose", "GRU", "LSTM", "Resize", "RNN")


def _is_costly(test):
    """Return whether `test` is scheduled only if it is its operator's first, to save time."""
    graph = test.model.graph
    types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    has_halves = not types.isdisjoint((TensorProto.FLOAT16, TensorProto.BFLOAT16))
    return has_halves or graph.node[-1].op_type in _COSTLY_OPERATORS


@pytest.mark.slow
@pytest.mark.parametrize("operator", sorted(SUPPORTED_OPERATORS))
def test_node_tests_pass_or_are_rejected_for_documented_reason(operator):
    pass_count, tests = 0, load_node_tests().values()
    for test in (test for test in tests if test.model.graph.node[-1].op_type == operator):
        try:
            check_node_test(test, with_schedule=not (pass_count and _is_costly(test)))
            pass_count += 1
        except KernelError as error:
            assert re.search(_DOCUMENTED_REJECTIONS, error.reason), test.name
    assert pass_count


def test_docs_list_supported_operators():
    table = (ROOT / "docs/models.md").read_text().partition("## Operators")[2].partition("##")[0]
    rows = re.findall(r"^\|[^|]+\|([^|]+)\|$", table, re.MULTILINE)[2:]
    assert set(" ".join(rows).split()) == SUPPORTED_OPERATORS
