"""Compares edge cases of Python's control flow between CPython and compiled kernels."""

# ruff: noqa: E501  Each line of a table is one kernel.

import textwrap

import numpy as np
import pytest

from compiler.errors import KernelError
from tests.compiler.programs import pitfalls
from tests.helpers.compilation import (
    assert_results_match,
    build_program,
    check_kernel,
    emit_module,
    run_in_python,
    run_module,
)
from tests.helpers.devices import parametrize_devices

ARGS = (
    np.array([-0.65, 1.66, -0.17, 2.5, 0.66, -1.25, 0.3, 0.2]),
    np.zeros(8),
    np.array([3, 0, 99, 5, -1, 2, 7, -99]),
    np.array([200, 7, 255, 0, 31, 128, 9, 1], np.uint8),
)


def create_source(body, header=""):
    return f"{header}\ndef kernel(a, o, index, u):\n" + textwrap.indent(body, "    ")


KERNEL_BODIES = {
    "last match": "for i in range(8):\n if a[i] > 1: k = i\nreturn k",
    "forward fill": "for i in range(1, 8):\n if a[i] > 0: k = a[i]\n o[i] = k",
    "read before its assignment": "for i in range(8):\n if i: o[i] = last\n last = a[i]",
    "filtered extreme": "return max(x for x in a if x < 0)",
    "tuple after continue": "for i in range(8):\n if a[i] < 1: continue\n p = a[i], i\nreturn p",
    "unsafe read in a branch": "for i in range(8):\n if 0 <= index[i] < 8: x = a[index[i]]\n o[i] = x",
    "loop in a branch not taken": "for i in range(8):\n if abs(index[i]) < 9:\n  for j in range(index[i]): o[j] += 1",
    "while in a branch not taken": "for i in range(8):\n if a[i] > 0:\n  while a[i] < 9: a[i] *= 2",
    "data step": "for i in range(0, 8, index[0]): o[i] = 1\nfor i in range(7, 0, index[4]): o[i] += i",
    "return from nested loops": "for i in range(8):\n for j in range(i):\n  if a[i] < a[j]: return i, j\nreturn -1, -1",
    "else of loops": "i = 0\nwhile i < 8:\n if a[i] > 9: break\n i += 1\nelse: o[0] = 1\nfor x in a:\n if x > 2: break\nelse: o[1] = 1\nreturn i",
    "counting while": "i = 7\nwhile i > 0 and a[i] > 0:\n o[i] = i\n i -= 2\nreturn i",
    "bound behind a closure": "n = 3\ndef end(): return n\ni = 0\nwhile i < end():\n o[i] = 1\n n = 6\n i += 1",
    "swap until converged": "for t in range(9):\n o[:] = a / 2\n a, o = o, a\n if a[3] < 0.4: break\na[0] = 5\nreturn o",
    "rotation of three": "b = a * 0\nfor t in range(index[3]):\n b[:] = a + o\n a, o, b = b, a, o\nreturn a[1]",
    "write before rebinding": "for t in range(4):\n a[0] += 1\n a = a * 2\nreturn a",
    "loop over a rebound array": "v = a.copy()\nfor x in v:\n o[0] += x\n v[1] += 1\n v = v + 1",
    "result copied back": "v = a\nwhile v[3] > 1: v = v / 2\na[:] = v",
    "best so far": "best = a.copy()\nfor i in range(8):\n if a[i] > 0: best = a * i\n best[0] += 1\nreturn best",
    "rebound in nested loops": "x = a.copy()\nfor i in range(3):\n for j in range(2):\n  x[0] += 1\n  x = x * 2\nreturn x",
    "scalar becomes an array": "total = 0\nfor i in range(99): total = total + a * i\nreturn total",
    "growing shapes": "x = a\nwhile len(x) > 1: x = x[::2] + x[1::2]\nreturn x",
    "array chosen by data": "x = a if a[0] > 0 else o\nx[1:] += 2",
    "operand before a side effect": "def bump():\n a[0] += 1\n return a[0]\nreturn a[0] * 2 + bump(), (a * 1).dot(a * bump())",
    "complete list in any": "def mark(i):\n o[i] = 1\n return True\nreturn any([mark(i) for i in range(3)]), any(mark(i) for i in range(5, 8))",
    "generator's own variable": "i = 3\nreturn sum((a[i] for i in range(i)), i)",
    "integer that starts as Python's": "best = -1\nfor x in u[:0]: best = x\nh = 0\nfor x in u:\n o[0] += h - 1\n h = h * 31 + x\nreturn int(best), h",
    "NumPy's bool from or": "t = a[1] > 0 or a[0] > 0\nreturn t + t, ~t",
    "negative powers": "for i in range(4): o[i] = 2**-i",
    "rounding by a large sum": "for i in range(8):\n x = a[i]\n x = x + 2.0**52 * 1.5 + -(2.0**52 * 1.5)\n o[i] = x\nreturn x",
    "slices from data": "return a[index[1] : index[0]] @ a[index[5] : index[3]], a[index[7] : index[2]].sum()",
    "full pivot": "for i in range(2): o[i] = np.argmax(abs(a.reshape(2, 4)[i:, i:]))",
}


@parametrize_devices
@pytest.mark.parametrize("body", KERNEL_BODIES.values(), ids=KERNEL_BODIES)
def test_result_matches_python(body, device):
    for use_initial_point in (False, True):
        outcome = device.run_kernel(kernel := create_source(body), ARGS, use_initial_point)
        assert_results_match(outcome, run_in_python(kernel, ARGS))


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(8): o[index[i]] = 1",
        "return a[index]",
        "o[index] += 1",
        "for i in range(index[2]): o[i] = 1",
        "for i in range(8):\n if a[i] > 0: o[i + 1] = 1",
        "i = 0\nwhile a[i] < 9: i += 1\nreturn i",
        "o[:3] = a[: index[3]]",
        "return a[index[0] : index[1]].max()",
        "return 5 // int(index[1])",
        "if a[0] > 0: x = 1\nreturn x",
        "assert a[0] > 0, 'negative'",
        "for x in a:\n if x > 2: raise FloatingPointError('large')",
        "return u + int(index[7])",
        "u[0] = float(a[3]) * 200",
    ],
)
@parametrize_devices
def test_exception_matches_python(body, device):
    with pytest.raises(Exception) as expected:
        run_in_python(kernel := create_source(body), ARGS)
    with pytest.raises(expected.type, match="<kernel>:"):
        device.run_kernel(kernel, ARGS, use_initial_point=bool(device.target.gpu))


@parametrize_devices
def test_python_integer_overflow_raises(device):
    with pytest.raises(OverflowError):
        device.run_kernel(create_source("x = 1\nfor i in range(70): x *= 3\nreturn x"), ARGS)


@pytest.mark.parametrize("kernel", pitfalls.RAISES, ids=lambda kernel: kernel.__name__)
def test_invalid_pitfall_kernels_raise(kernel):
    args = pitfalls.RAISES[kernel](np.random.default_rng(0))
    with pytest.raises((KernelError, IndexError)):
        run_module(emit_module(kernel, args, []), args)


@pytest.mark.parametrize(
    "loop",
    [
        "while True:\n v[0] += 1\n if v[0] > 9: return v[:2]",
        "for i in range(100):\n v[0] += 1\n if v[0] > 9:\n  w = v[:2]\n  break",
        "while v[0] < 9:\n v[0] += 1\n w = v[:2]",
    ],
)
def test_view_of_a_changing_array_is_current_after_a_loop(loop):
    body = f"v, w = a + 1, np.zeros(2)\n{loop}\nreturn w".replace("\n", "\n    ")
    check_kernel(f"def kernel(a):\n    {body}", (np.arange(8.0),))


MAYBE_REBOUND = "for i in range(8):\n if a[i] > 9: v = v * 2\n"


@pytest.mark.parametrize(
    ("body", "header", "reason"),
    [
        (f"v = a\n{MAYBE_REBOUND}v[0] = 1", "", "may share memory"),
        (
            f"v = a\n{MAYBE_REBOUND}for i in range(4):\n o[i] = v[0]\n a[0] += 1",
            "",
            "may share memory",
        ),
        (
            f"v = a + 1\ndef get(w=v): return w\n{MAYBE_REBOUND}v[0] = 1\nreturn get()",
            "",
            "may share memory",
        ),
        *(
            (
                f"v, w = a + 1, {initial}\nfor i in range(100):\n v[0] += 1\n"
                f" if a[i % 8] > 9: w = {alias}\no[0] = w[0]",
                "",
                "may share memory",
            )
            for initial, alias in [("a + 2", "v[:]"), ("None", "v")]
        ),
        (
            "v, w = a + 1, a[:2] + 1\nwhile advance(v):\n w = v[:2]\no[0] = w[0]",
            "def advance(v):\n v[0] += 1\n return v[0] < 9",
            "may share memory",
        ),
        ("g = (x for x in a)\nreturn sum(g) + sum(g)", "", "is not supported"),
        ("z = zip(a, a)", "", "iterator"),
        ("t = True\nif a[0] > 0: t = a[1] > 0\nreturn t + t", "", "Python's bool on some paths"),
        ("with np.errstate(divide='raise'): a /= o", "", "can only be ignored"),
        ("np.broadcast_to(a, (2, 8))[0] = 1", "", "read-only"),
        ("return f(a[0])", "def f(x): return f(x - 1) if x > 0 else x", "nested more than"),
        ("W[0] = 1", "W = np.ones(8)", "cannot be changed"),
        ("return f(a)", "def f(x, w=np.ones(8)):\n w += x\n return w", "cannot be changed"),
        ("return a * W", "W = np.ones(8)\nV = W\nV[0] = 2", "may change it"),
        ("return a * W", "W = np.ones(8)\n_ = np.copyto(W, 2)", "may change it"),
        ("return a * W", "W = np.ones(8)\n_ = np.multiply(W, 2, W)", "may change it"),
        ("return a * W", "W = np.ones(8)\ndef f(): W[0] = 2\n_ = f()", "may change it"),
        ("return h(a)", "def g(x): return x\nh = g\ndef g(x): return 2 * x", "cannot use `g`"),
        ("return np.square(a)", "import numpy as np\nnp.square = abs", "cannot use `np`"),
        (
            "return f(a)",
            "import functools\n@functools.cache\ndef f(x): return x",
            "has a decorator",
        ),
    ],
)
def test_unsafe_constructs_are_rejected(body, header, reason):
    with pytest.raises(KernelError, match=reason) as error_info:
        build_program(create_source(body, header), ARGS)
    assert error_info.value.position
