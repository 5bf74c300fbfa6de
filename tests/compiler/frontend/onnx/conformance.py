"""Runs the `onnx` package's node tests. Run as a module, it prints a report."""

import warnings
from collections import Counter
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

from compiler.errors import KernelError
from compiler.frontend.onnx.operators import OPERATORS
from compiler.ir.dtypes import DTYPE_TABLE, HALVES, is_inexact, is_real_float
from compiler.ir.host_arrays import widen_array
from tests.helpers.models import ModelCase

SUPPORTED_OPERATORS = {operator.name for operator in OPERATORS.values()} | {"Constant"}


@cache
def load_node_tests():
    """Return, by name, the node tests that use only supported operators.

    The "_expanded" tests define another operator in terms of these. The few whose expansion cannot
    meet its tolerance are excluded: the `onnx` reference evaluator fails them too.
    """
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    return {
        test.name: test
        for test in cases
        if all(
            node.op_type in SUPPORTED_OPERATORS and not node.domain
            for node in test.model.graph.node
        )
        and not ("_expanded" in test.name and _fails_on_reference_evaluator(test))
    }


def _to_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _fails_on_reference_evaluator(test):
    ((inputs, expected),) = test.data_sets
    names = [value.name for value in test.model.graph.input]
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        feeds = dict(zip(names, map(_to_array, inputs), strict=True))
        results = ReferenceEvaluator(test.model).run(None, feeds)
    return not all(
        _is_close(test, actual, expected_array)
        for actual, expected_array in zip(results, map(_to_array, expected), strict=True)
        if is_real_float(expected_array.dtype.name)
    )


def _get_relative_tolerance(test, dtype):
    """Allow two ulps for bfloat16, as `onnx.backend.test.runner` does.

    So for an expanded test in float16, whose expected values have the reference's own roundings.
    """
    is_coarse = dtype.name in (HALVES if "_expanded" in test.name else ["bfloat16"])
    return max(test.rtol, 2 * DTYPE_TABLE[dtype.name].epsilon * is_coarse)


def _is_close(test, actual, expected):
    pair = map(widen_array, map(np.asarray, (actual, expected)))
    return np.allclose(*pair, _get_relative_tolerance(test, expected.dtype), test.atol, True)


def check_node_test(test, with_schedule=True):
    """Check `test` with the empty recipe and, if `with_schedule`, with the default schedule.

    Raise `KernelError` if the model is rejected.
    """
    for inputs, expected in test.data_sets:
        case = ModelCase(
            test.model,
            *(_to_array(value) for value in inputs if not isinstance(value, list | None)),
        )
        for recipe in ([], case.get_default_recipe()) if with_schedule else ([],):
            for actual, expected_array in zip(
                case.compute_outputs(recipe), map(_to_array, expected), strict=True
            ):
                assert (actual.dtype, actual.shape) == (expected_array.dtype, expected_array.shape)
                if is_inexact(actual.dtype.name):
                    rtol = _get_relative_tolerance(test, actual.dtype)
                    pair = map(widen_array, (actual, np.asarray(expected_array)))
                    np.testing.assert_allclose(*pair, rtol, test.atol)
                else:
                    np.testing.assert_array_equal(actual, expected_array)


def run_node_test(name):
    """Return the status of the node test `name`, and the reason if it did not pass."""
    try:
        check_node_test(load_node_tests()[name])
    except KernelError as rejection:
        return "rejected", rejection.reason
    except Exception as error:
        return "failed", f"{type(error).__name__}: {error}"
    return "passed", ""


if __name__ == "__main__":
    from multiprocessing import Pool

    names = list(load_node_tests())
    with Pool() as pool:
        outcomes = pool.map(run_node_test, names, 8)
    for name, (state, reason) in zip(names, outcomes, strict=True):
        if state != "passed":
            print(state, name, " ".join(reason.split())[:200])
    print(f"onnx {onnx.__version__}:", dict(Counter(state for state, _ in outcomes)))
