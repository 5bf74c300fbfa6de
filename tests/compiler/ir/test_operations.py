"""The operation table, checked against NumPy and against each printer."""

import numpy as np
import pytest

from compiler.ir.affine import Affine
from compiler.ir.dtypes import DTYPES, get_compute_dtype, load_dtype
from compiler.ir.expressions import widen_half
from compiler.ir.nodes import Buffer, Call, CheckError, Load, Loop, Parameter, Program, Store
from compiler.ir.operations import ASSERTIONS, Operation
from compiler.pipeline import emit_kernel
from compiler.scheduling.recipe import parse_recipe
from compiler.target import ARCHITECTURES, Gpu, Target
from tests.helpers.compilation import HOST_TARGET, make_step, run_module

VALUES = np.array([[1, 0, 3, 1, 2], [1, 2, 2, 3, 1]])
UFUNCS = {
    operation: ufunc
    for operation in Operation
    if isinstance(ufunc := getattr(np, operation, None), np.ufunc)
}


def build_table_program(operations, dtype):
    """Return a program with one loop, named as the operation, for each of `operations`."""
    source = Buffer("source", dtype, VALUES.shape, "argument")
    buffers, regions = [source], []
    for operation in operations:
        index = Affine.from_value(name := str(operation))
        operands = [Load(source, (Affine(row % 2), index)) for row in range(operation.arity)]
        result_dtype = operation.get_result_dtype(dtype)
        if operation in (Operation.WHERE, Operation.LAZY_SELECT):
            operands[0] = Call(Operation.EQUAL, tuple(map(widen_half, operands[:2])), "bool")
        elif operation == Operation.CAST:
            result_dtype = get_compute_dtype(dtype)
        elif operation == Operation.MAKE_COMPLEX:
            result_dtype = np.result_type(dtype, 1j).name
        failure = CheckError("ValueError", "invalid") if operation in ASSERTIONS else None
        buffers.append(Buffer(f"{name}_result", result_dtype, VALUES.shape[1:], "argument"))
        call = Call(operation, tuple(operands), result_dtype, failure)
        store = Store(Load(buffers[-1], (index,)), call)
        regions.append((Loop(name, Affine(), Affine(VALUES.shape[1]), (store,)),))
    parameters = tuple(Parameter(buffer.name, buffer.dtype, buffer) for buffer in buffers)
    return Program(parameters, tuple(regions), None)


def build_vector_recipe(operations):
    return parse_recipe([make_step("vectorize", str(name), length=4) for name in operations])


def test_rows_list_known_dtypes():
    assert {dtype for operation in Operation for dtype in operation.dtypes} == set(DTYPES)


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_printer_supports_each_dtype_of_each_operation(dtype):
    operations = [operation for operation in Operation if dtype in operation.dtypes]
    program = build_table_program(operations, dtype)
    assert emit_kernel(program, [], HOST_TARGET).source
    assert emit_kernel(program, [], Target.from_gpu(90, Gpu())).source
    for architecture in ("avx2", "sve"):
        target = Target(ARCHITECTURES[architecture])
        assert emit_kernel(program, build_vector_recipe(operations), target).source


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float32", "complex128"])
@pytest.mark.subprocess
def test_ufunc_rows_match_numpy(dtype):
    operations = [operation for operation in UFUNCS if dtype in operation.dtypes]
    program, source = build_table_program(operations, dtype), VALUES.astype(dtype)
    outputs = [np.zeros(entry.buffer.shape, entry.buffer.dtype) for entry in program.parameters[1:]]
    _, (_, *results) = run_module(emit_kernel(program, [], HOST_TARGET), [source, *outputs])
    for operation, actual in zip(operations, results, strict=True):
        with np.errstate(all="ignore"):
            expected = UFUNCS[operation](*source[: operation.arity])
        np.testing.assert_allclose(actual, expected, 1e-6, err_msg=operation, strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_reduction_identity_leaves_values_unchanged(dtype):
    values = np.array([-0.0, 1, 100]).astype(load_dtype(dtype))
    ufuncs = UFUNCS | {Operation.PYTHON_MAX: np.maximum, Operation.PYTHON_MIN: np.minimum}
    for operation in Operation:
        if operation.identity is not None and dtype in operation.dtypes:
            identity = np.array(operation.get_identity(dtype), dtype)
            assert ufuncs[operation](identity, values).tobytes() == values.tobytes(), operation
