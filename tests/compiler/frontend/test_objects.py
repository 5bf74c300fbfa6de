"""Classes, dicts and named tuples that a kernel's own file defines and creates."""

import numpy as np
import pytest

from compiler.errors import KernelError
from tests.helpers.compilation import (
    assert_results_match,
    build_program,
    check_kernel,
    emit_module,
    run_module,
)
from tests.helpers.object_programs import CLASSES, STANDARD_LIBRARY_CALLS

pytestmark = pytest.mark.slow


def test_attributes_assigned_in_loops_and_branches():
    source = """
def kernel(x):
    first, second = Counter.create(70), DoubleCounter.create(3)
    for i in range(len(x)):
        if x[i] > 0:
            first.add(x[i])
        elif x[i] < -1 and second(x[i], offset=1) < -8:
            break
    shrinking, i = Counter(70), 0
    while i < shrinking.limit:
        shrinking.limit -= 1
        i += 1
    grids = SimpleNamespace(old=x.copy(), new=np.zeros_like(x))
    for _ in range(71):
        grids.new[1:-1] = 0.5 * (grids.old[2:] + grids.old[:-2])
        grids.old, grids.new = grids.new, grids.old
    flags = isinstance(second, Counter), hasattr(first, "missing"), first is second
    return first.count, first.total, second.count, second.square, i, grids.old, flags
"""
    check_kernel(CLASSES + source, (np.random.default_rng(0).standard_normal(100),))


def test_objects_replaced_in_loops_and_branches():
    source = """
def advance(state, rate=1.0, **others):
    values = state.values * rate + np.ones(state.size) * others.get("shift", 0.0)
    return replace(state, values=values, time=state.time + rate)

def kernel(x):
    step = partial(advance, rate=OPTIONS["rate"], **{"shift": 2.0})
    state, position, bounds = State(x, len(x), 1.0, 3.0), Vector(0.0), OPTIONS["pair"]
    best = {"index": -1, "value": -np.inf}
    for i in range(len(x)):
        state = step(state)
        position = position + 0.5 * Vector(x[i], 1.0)
        bounds = bounds._replace(low=min(bounds.low, x[i]))
        if x[i] > best["value"]:
            best = dict(index=i, value=x[i])
    chosen = State(x, 1) if x[0] > 0 else State(-x, 2)
    totals = {name: value * 2 for name, value in best.items()}
    totals["other"] = 0.0
    for value in x:
        totals["other"] += value
    return state.values, state.time, *position, bounds[:], chosen.size, tuple(totals.values())
"""
    check_kernel(CLASSES + source, (np.random.default_rng(0).standard_normal(100),))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("OPTIONS['rate'] = x[0]", "a dict from outside the kernel cannot be changed"),
        ("Counter.STEP = 2", "cannot assign to `.STEP` of the class `Counter`"),
        ("Pair(1.0).low = 2", "`low` of a `Pair` is read-only"),
        ("return Counter(1).missing", "an instance of `Counter` has no attribute `missing`"),
        ("return OPTIONS['missing']", "the dict has no key 'missing'"),
        ("return x * Vector(1.0)", "NumPy would convert a `Vector` to an array"),
        (
            "a, b = Counter(1), Counter(2); c = a if x[0] > 0 else b; a.add(1.0); return c.limit",
            "cannot be changed after a loop or a branch has selected it",
        ),
    ],
)
def test_rejected_uses(body, message):
    with pytest.raises(KernelError, match=message):
        build_program(f"{CLASSES}\ndef kernel(x):\n    {body}\n", (np.zeros(2),))


def test_vectorized_functions():
    source = """
import math

@np.vectorize
def clip_negative(x, scale=1.0):
    return 0.0 if x < 0 else math.sqrt(x) * scale

split_sign = np.vectorize(lambda x: (1 if x > 0 else 0.5, x), otypes="fi")

def kernel(x, y):
    return clip_negative(x[:, None], scale=y), clip_negative(4.0), split_sign(3 * x)
"""
    x, y = np.array([-1.5, 0.0, 2.25]), np.array([1, 2])
    check_kernel(source, (x, y))
    with pytest.raises(KernelError, match="takes the type of its result from the first element"):
        build_program(source.replace("0.0 if", "0 if"), (x, y))


def test_numba_ufuncs():
    source = """
import numba

@numba.vectorize(["float32(float32, float32)", "float64(float64, float64)"])
def divide(a, b):
    return a / b

@numba.vectorize
def add_if_positive(a, b):
    return a + b if a > 0 else a - b

def kernel(x, counts):
    return divide(x, 2), divide(counts, x), add_if_positive(counts[:, None], counts), divide(1.0, 0)
"""
    x, counts = np.array([0, 1, 4], np.float32), np.array([1, -2, 3], np.int32)
    wide = counts.astype(np.int64)
    expected = (
        x / 2,
        np.array([np.inf, -2, 0.75]),
        wide[:, None] + np.sign(wide)[:, None] * wide,
        np.float64(np.inf),
    )
    assert_results_match(run_module(emit_module(source, (x, counts), []), (x, counts))[0], expected)


def test_standard_library_functions():
    check_kernel(CLASSES + STANDARD_LIBRARY_CALLS, (np.linspace(-1, 1, 70),))
