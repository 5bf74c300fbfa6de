"""Property tests of affine expressions and their value ranges."""

import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from compiler.ir.affine import Affine, maximum, minimum
from compiler.ir.integer_sets import Domain

small_integers = st.integers(-9, 9)
leaves = st.one_of(
    small_integers.map(lambda n: (Affine(n), lambda x, y: n)),
    st.just((Affine.from_value("x"), lambda x, y: x)),
    st.just((Affine.from_value("y"), lambda x, y: y)),
)


def combine_expressions(operations, first, second):
    symbolic, concrete = operations
    return symbolic(first[0], second[0]), lambda x, y: concrete(first[1](x, y), second[1](x, y))


def scale_expression(operation, value, constant):
    return operation(value[0], constant), lambda x, y: operation(value[1](x, y), constant)


_BINARY_OPERATIONS = [(operator.add,) * 2, (operator.sub,) * 2, (minimum, min), (maximum, max)]
_SCALING_OPERATIONS = [operator.mul, operator.floordiv, operator.mod]
expressions = st.recursive(
    leaves,
    lambda inner: (
        st.builds(combine_expressions, st.sampled_from(_BINARY_OPERATIONS), inner, inner)
        | st.builds(
            scale_expression,
            st.sampled_from(_SCALING_OPERATIONS),
            inner,
            small_integers.filter(bool),
        )
    ),
    max_leaves=5,
)


@settings(max_examples=300)
@given(expressions, small_integers, small_integers)
def test_affine_substitution_and_conjuncts_match_python(expression, x, y):
    symbolic, concrete = expression
    point = {"x": Affine(x), "y": Affine(y)}
    assert symbolic.substitute(point) == Affine(concrete(x, y))
    is_satisfied = all(
        conjunct.substitute(point).constant >= 0 for conjunct in symbolic.split_conjuncts()
    )
    assert is_satisfied == (concrete(x, y) >= 0)


@settings(max_examples=150)
@given(expressions)
def test_domain_value_range_matches_enumeration(expression):
    symbolic, concrete = expression
    domain = (
        Domain()
        .add_loop("x", Affine(-4), Affine(5))
        .add_loop("y", Affine.from_value("x"), Affine(6))
    )
    values = [concrete(x, y) for x in range(-4, 5) for y in range(x, 6)]
    assert domain.get_value_range(symbolic) == range(min(values), max(values) + 1)
