"""Tests of the notation of printed IR. `tests/compiler/golden` prints whole programs."""

from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compiler.ir.affine import Affine, maximum, minimum
from compiler.ir.nodes import Buffer, Call, Const, If, Load, Reduction, Store
from compiler.ir.printer import format_nodes, format_program
from tests.compiler.golden.cases import Function

A, B, C = (Load(Buffer(name, "float64", ())) for name in "abc")
INTEGERS = st.integers(-3, 3)
CONDITIONS = st.recursive(
    st.builds(
        lambda constant, i, j: Affine.from_terms(constant, [("i", i), ("j", j)]), *[INTEGERS] * 3
    ),
    lambda operands: st.one_of(
        st.builds(minimum, operands, operands),
        st.builds(maximum, operands, operands),
        st.builds(lambda value, divisor: value // divisor, operands, st.integers(2, 3)),
        st.builds(lambda value, constant: -value + constant, operands, INTEGERS),
    ),
    max_leaves=3,
)


def build_call(function, *operands):
    return Call(function, operands, "float64")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (build_call("add", build_call("add", A, B), C), "a + b + c"),
        (build_call("add", A, build_call("add", B, C)), "a + (b + c)"),
        (build_call("multiply", build_call("subtract", A, B), C), "(a - b) * c"),
        (build_call("negative", build_call("multiply", A, B)), "-(a * b)"),
        (build_call("equal", build_call("less", A, B), C), "(a < b) == c"),
        (build_call("bitwise_and", build_call("logical_not", A), B), "(not a) & b"),
        (Call("cast", (A,), "int32"), "int32(a)"),
        (Const(0.10000000149011612, "float32"), "float32(0.1)"),
        (Const(float("-inf"), "float64"), "-inf"),
    ],
)
def test_expression_text_preserves_tree_and_dtype(value, expected):
    assert format_nodes([Store(A, value)]) == f"a = {expected}\n"


def test_reduction_shows_operator_and_flags():
    stores = [
        Store(A, B, Reduction("add", 0.0, is_atomic=True)),
        Store(A, B, Reduction("minimum", float("inf"))),
    ]
    assert format_nodes(stores) == "a += b  # atomic\na = minimum(a, b)  # reduction\n"


@given(st.lists(CONDITIONS, max_size=2), st.none() | INTEGERS)
def test_condition_text_is_equivalent_python(conditions, upper_bound):
    if conditions and upper_bound is not None:
        conditions = [*conditions, -conditions[0] + upper_bound]
    header = format_nodes([If(tuple(conditions), ())]).splitlines()[0]
    code = compile(header.removeprefix("if ").removesuffix(":"), "<condition>", "eval")
    for i, j in product(range(-2, 3), repeat=2):
        values = {"i": Affine(i), "j": Affine(j)}
        expected = all(condition.substitute(values).constant >= 0 for condition in conditions)
        assert eval(code, {"i": i, "j": j}) == expected, header


def test_program_shows_parameters_results_and_warnings():
    kernel = Function("return a[1::2], a[0] + a[n]", a="int8[6]", n=2, mode=None)
    assert format_program(kernel.bind_arguments()(), "f").splitlines() == [
        "def f(a: int8[6], n: int64, mode=None):",
        "    result: int8",
        "    result = checked(a[0] + a[checked(index(n, 6), IndexError)], RuntimeWarning)",
        "    return (view(a, shape=(3,), offset=1, strides=(2,)), int8(result))",
    ]
