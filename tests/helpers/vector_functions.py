"""Compares vectorized math functions with their references."""

import math
import re
from functools import cache

import numpy as np
import pytest
from mpmath import mp

from compiler.codegen.c.simd.elementary import CONSTANT_POWERS
from compiler.ir.schedule_tree import Schedule
from tests.helpers.compilation import (
    HOST_TARGET,
    build_program,
    emit_module,
    make_step,
    run_module,
)

SEGMENT_LENGTH = 250
INEXACT_EXPRESSIONS = [
    *(f"np.{name}(a)" for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p")),
    *("np.tanh(a)", "math.erf(a)", "np.sin(a)", "np.cos(a)", "a ** b"),
    *("np.arctan(a)", "np.arcsin(a)", "np.arccos(a)", "np.arctan2(a, b)", "np.hypot(a, b)"),
    *(f"a ** {exponent}" for exponent in (*CONSTANT_POWERS, 6, -7, 1.4)),
]
EXACT_EXPRESSIONS = [
    *(f"np.{name}(a)" for name in ("sqrt", "floor", "ceil", "trunc", "rint", "abs", "sign")),
    *(f"np.{name}(a)" for name in ("isnan", "isinf", "isfinite", "signbit")),
    *("np.copysign(a, b)", "np.maximum(a, b) + 0", "np.minimum(a, b) + 0", "max(a, b)"),
    *("min(a, b)", "np.where((a < b) & (a != 1), a, -b)"),
]
INTEGER_EXPRESSIONS = [
    *("-a", "~a", "abs(a)", "np.square(a)", "np.sign(a)", "a << b", "a >> b", "a >> 3"),
    *("np.maximum(a, b)", "np.minimum(a, b)", "np.where(a <= b, a, ~b)"),
]
SPECIAL_VALUES = [0.0, 1.0, 0.5, 1.5, 2.0, 2.5, 3.0, np.inf, np.nan]


def build_expression_kernel(expressions, lanes, x, y, target=HOST_TARGET):
    """Return a vectorised kernel with a row per expression of `a` and `b`, and its arguments."""
    rows = "".join(
        f"        out[{row}, i] = " + re.sub(r"\b([ab])\b", r"\1[i]", expression) + "\n"
        for row, expression in enumerate(expressions)
    )
    source = (
        f"import math\nimport numpy as np\ndef f(a, b, out):\n    for i in range(len(a)):\n{rows}"
    )
    args = x, y, np.zeros((len(expressions), len(x)), x.dtype)
    return emit_vectorized(source, args, lanes, target), args


def emit_vectorized(source, args, lanes, target=HOST_TARGET):
    regions = build_program(source, args).regions
    loops = [loop for region in regions for loop in Schedule.from_region(region).loop_names]
    return emit_module(
        source, args, [make_step("vectorize", loop, length=lanes) for loop in loops], target
    )


@cache
def make_float_inputs(dtype):
    """Return two operand arrays, in segments of similar values.

    A slow-path lane then does not keep unrelated lanes from testing the fast path.
    """
    random, info = np.random.default_rng(0), np.finfo(dtype)
    lowest, highest = math.log(info.smallest_subnormal), math.log(info.max)
    special = np.array(
        [*SPECIAL_VALUES, info.max, info.tiny, info.smallest_subnormal, 1 / info.eps]
    )
    special = np.concatenate([special, -special])

    def draw_uniform(low, high):
        return random.uniform(low, high, SEGMENT_LENGTH)

    bases = np.exp(draw_uniform(lowest, highest))
    near_one = 1 + draw_uniform(-0.3, 0.6)
    half_pi_multiples = np.rint(np.exp(draw_uniform(0, 8.9 if dtype == "float32" else 16))) * (
        np.pi / 2
    )
    segments = [
        (bases, draw_uniform(lowest - 2, highest + 2) / np.log(bases)),
        (near_one, draw_uniform(-50, 50)),
        (1 + draw_uniform(-1e-3, 1e-3), draw_uniform(-1e4, 1e4)),
        (-np.exp(draw_uniform(lowest, highest)), np.rint(draw_uniform(-3, 3))),
        (half_pi_multiples, draw_uniform(-3, 3)),
        *((draw_uniform(-end, end), draw_uniform(-9, 9)) for end in (0.2, 1, 7, 25, 1.5 * highest)),
        (draw_uniform(lowest - 1, math.log(info.tiny)), draw_uniform(-1, 1)),
        (np.exp(draw_uniform(-20, 20)), draw_uniform(-4, 4)),
        (np.repeat(special, len(special)), np.tile(special, len(special))),
        # An odd count leaves the last vector partly filled.
        ([0.25] * 3, [0.75] * 3),
    ]
    return tuple(
        np.concatenate(operand_segments).astype(dtype)
        for operand_segments in zip(*segments, strict=True)
    )


def compute_precise_erf(values):
    with mp.workprec(80):
        return np.array(
            [np.longdouble(str(mp.erf(float(value)))) if value else value for value in values]
        )


@cache
def compute_reference(expression, dtype):
    a, b = (operand.astype(np.longdouble) for operand in make_float_inputs(dtype))
    if expression == "math.erf(a)":
        return compute_precise_erf(a)
    if constant := re.fullmatch(r"a \*\* ([-\d.]+)", expression):
        expression, b = "a ** b", np.full(len(a), float(constant[1]), dtype)
    with np.errstate(all="ignore"):
        return eval(expression, {"np": np, "a": a, "b": b})


def compute_ulp_errors(actual, precise):
    """Return each element's error in ulp, or infinity where NaN-ness or the sign differs.

    Infinity counts as the float after the largest finite one.
    """
    info = np.finfo(actual.dtype)
    overflow_threshold = np.ldexp(np.longdouble(1), info.maxexp)
    clipped_actual, clipped_expected = (
        np.clip(array.astype(np.longdouble), -overflow_threshold, overflow_threshold)
        for array in (actual, precise)
    )
    _, exponent = np.frexp(np.clip(np.abs(clipped_expected), info.tiny, info.max))
    errors = np.abs(clipped_actual - clipped_expected) / np.ldexp(
        np.longdouble(info.eps), exponent - 1
    )
    is_limit = (precise == 0) | np.isinf(precise)
    errors[np.isnan(errors) | (np.signbit(actual) != np.signbit(precise))] = np.inf
    errors[is_limit & (actual != precise)] = np.inf
    return np.where(np.isnan(actual) & np.isnan(precise), 0, errors)


def run_on_host(unit, args):
    return run_module(unit, args)[1][-1]


def check_inexact(dtype, lanes, target=HOST_TARGET, run_kernel=run_on_host):
    x, y = make_float_inputs(dtype)
    unit, args = build_expression_kernel(INEXACT_EXPRESSIONS, lanes, x, y, target)
    type_suffix = "svfloat64" if target.architecture.is_scalable else f"float64x{lanes}"
    assert f"tw_erf_{type_suffix}(" in unit.source
    for expression, actual in zip(INEXACT_EXPRESSIONS, run_kernel(unit, args), strict=True):
        errors = compute_ulp_errors(actual, compute_reference(expression, dtype))
        worst = errors.argmax()
        assert errors[worst] <= 4, (expression, x[worst], y[worst], actual[worst])


def check_exact(expressions, x, y, lanes, target=HOST_TARGET, run_kernel=run_on_host):
    rows = run_kernel(*build_expression_kernel(expressions, lanes, x, y, target))
    namespace = {"np": np, "a": x, "b": y}
    namespace |= {
        "max": lambda a, b: np.where(b > a, b, a),
        "min": lambda a, b: np.where(b < a, b, a),
    }
    for expression, actual in zip(expressions, rows, strict=True):
        with np.errstate(all="ignore"):
            expected = eval(expression, namespace).astype(x.dtype)
        np.testing.assert_array_equal(actual, expected, expression)
        assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all(), expression


def make_integer_inputs(dtype):
    info, random = np.iinfo(dtype), np.random.default_rng(0)
    x = random.integers(info.min, info.max, 203, dtype, endpoint=True)
    x[:3] = info.min, info.max, 0
    return x, random.integers(-5, info.bits + 5, len(x)).astype(dtype)


needs_long_double = pytest.mark.skipif(
    np.finfo(np.longdouble).nmant < 63, reason="the reference needs a long double"
)
