"""Calls each function that docs/language.md lists, and compares it with CPython and NumPy."""

# ruff: noqa: E501  Each line of the table is one kernel.

import cmath
import inspect
import math
import re

import numpy as np
import pytest

from compiler.errors import KernelError
from compiler.frontend.library import registry
from compiler.frontend.library.random_distributions import DISTRIBUTIONS
from compiler.frontend.library.sources import SOURCE_MODULES, get_source_functions
from compiler.ir.dtypes import DTYPE_TABLE, DTYPES, HALVES, load_dtype
from compiler.ir.host_arrays import widen_array
from tests.compiler.programs import container_kernels
from tests.helpers.compilation import (
    ROOT,
    assert_results_match,
    build_program,
    emit_module,
    run_in_python,
    run_module,
)
from tests.helpers.devices import parametrize_devices
from tests.helpers.linear_algebra_calls import CALLS as MATRIX_CALLS
from tests.helpers.numeric_calls import COMMON_CALLS, CPU_CALLS, RARE_CALLS
from tests.helpers.object_programs import CLASSES, STANDARD_LIBRARY_CALLS
from tests.helpers.sorting_calls import NETWORK_CALLS, RARE_SORTING_CALLS, ROUTINE_CALLS

LANGUAGE_DOCS = (ROOT / "docs/language.md").read_text()
DOCUMENTED_NAMES = {
    f"{owner}.{name}"
    for owner, names in re.findall(
        r"^\| [\w ]+ \| `([\w.]+)` \| (.+) \|$", LANGUAGE_DOCS, re.MULTILINE
    )
    for name in names.split()
}
UFUNCS = sorted(
    name[6:]
    for name in DOCUMENTED_NAMES
    if registry.find_ufunc(name) and name not in ("numpy.divmod", "numpy.matmul")
)

_random = np.random.default_rng(0)
ARGUMENTS = {
    "x": _random.standard_normal(6),
    "y": _random.uniform(0.1, 0.9, 6),
    "f": _random.standard_normal(6).astype(np.float32),
    "z": _random.standard_normal(6) + 1j * _random.standard_normal(6),
    "odd": np.array([np.nan, 1.5, -np.inf, -0.0, np.inf, 2.5]),
    "I": np.array([3, 0, 3, 5, 1, 2]),
    "u": np.array([0, 7, 200, 255, 31, 128], np.uint8),
    "m": np.array([True, False, True, True, False, False]),
    "A": _random.standard_normal((4, 5)),
    "S": _random.standard_normal((4, 4)),
    "T": _random.standard_normal((2, 3, 4)),
    "zero_d": np.array(1),
    "n": 3,
    "big": 300,
    "s": 1.5,
}
# Each line is a kernel over `ARGUMENTS`: optional statements, then an expression to return.
CALLS = """
np.divmod(x, y), np.sinc(x * m), np.polyval(y[:3], A), np.round(x, 2), np.around(I * 7, -1)
np.clip(u, -n, big), np.clip(x, None, 0.5), np.astype(x * 9, np.int16), np.nan_to_num(odd, nan=2)
np.real(z), np.imag(z), np.imag(x), np.angle(z), z.conj(), z.conjugate(), s.conjugate() * f
np.isclose(odd, odd + 1e-9), np.allclose(x, y), np.array_equal(x, x), np.array_equal(x, A)
np.where(m, f, 2), np.where(s > 1, 1, u[0]), np.select([m, x > 0], [x, y], 7), I[0] == (3, 4)
np.nonzero(m)[0].sum(), m.nonzero()[0].max(), np.flatnonzero(A > 0).sum(), x[np.where(m)].sum()
np.argwhere(A > 0).sum(axis=0)
np.searchsorted(np.cumsum(y), x), np.searchsorted(I * 0, 0, "right"), np.searchsorted(y[:1], odd)
np.sum(T, (0, 2)), np.prod(u), np.max(odd), np.min(A, 0, keepdims=True), np.amax(I), np.amin(m)
np.any(A > 1, 1), np.all(m), np.argmax(odd), np.argmin(T, 1), np.count_nonzero(I), np.ptp(A, 1)
np.mean(u), np.var(z, ddof=1), np.std(f), np.average(A, 1, y[:5]), np.average(I, weights=u), np.cov(A)
np.nansum(odd[:2]), np.nanmean(odd[:2]), np.nanmax(odd[:4]), np.nanmin(odd[:1]), np.nanmax(I)
np.cumsum(m), np.cumprod(A, 1), np.diff(A, 2), np.trace(A, 1), np.trapezoid(A, y[:5])
np.linalg.norm(A), np.linalg.norm(x, n), np.linalg.norm(A, np.inf), np.linalg.norm(A, 1, 0)
np.sum(x, where=m), x[m].mean(), x[m].std(), np.max(x, where=m, initial=-9), np.zeros(np.prod(A.shape))
o = np.zeros(6); np.cumsum(f, out=o); np.add(o, 1, out=o, where=m); o
np.matmul(T, S), np.dot(T, T.mT), np.vdot(z, z), np.vecdot(A, A), np.inner(A, A), np.outer(x, u)
np.tensordot(T, S, (2, 0)), np.einsum("ij,jk,kl", S, S, A), np.einsum("...ii->...i", S), m @ m
np.cross(x[:3], A[:, :3]), np.kron(A, x), np.convolve(x, y[:3]), np.convolve(x, y[:4], "same")
np.zeros(n, bool), np.ones((n, 2), "f4"), np.full(2, u[1]), np.empty(0), np.ndarray(0)
np.zeros_like(I), np.ones_like(z, float), np.full_like(f, s), np.empty_like(A[:0]), np.copy(s) * f
np.array([[s, 1], [x[0], n]]), np.asarray(u, int), np.ascontiguousarray(A.T), np.array(range(n))
np.frombuffer(b"ab", "uint8") + 1, np.arange(2**60, 2**60 + 3), np.arange(1, 0, -0.3), np.arange(n)
np.linspace(0, s, 7), np.linspace(0, 1, n, endpoint=False), np.eye(n, 4, 1), np.identity(2, int)
np.tri(n), np.tril(T), np.triu(A, -1), np.diag(x, 1), np.diag(A), np.mgrid[:n, 0:1:3j]
np.meshgrid(x, u)[1], np.indices((2, n)), np.fromfunction(lambda i, j: i * s + j, (2, 3))
np.concatenate((A, S), 1), np.concat([x, u]), np.append(A, s), np.stack((x, f), -1), np.vstack((x, y))
np.hstack((s, x)), np.column_stack((x, y)), np.split(x, n)[1], np.array_split(A, 2, -1)[0]
np.roll(A, (1, -7), (0, 1)), np.roll(A, n), np.roll(np.arange(300), u[1]), np.repeat(A, 2, 0), np.tile(x, (2, 2))
np.pad(A, ((1, 0), (2, 3)), constant_values=s), np.pad(x, 8, "reflect"), np.pad(A, 5, "symmetric")
np.pad(T, 1, "edge"), np.pad(x, (7, 2), "wrap"), np.split(x, [1, 4])[1]
np.reshape(T, (-1, 6)), np.ravel(A, "F"), np.transpose(T, (1, 0, 2)), np.permute_dims(A, (1, 0))
np.swapaxes(T, 0, 2), np.moveaxis(T, 0, -1), np.expand_dims(x, (0, 2)), np.squeeze(A[:1])
np.atleast_1d(s), np.atleast_2d(x), np.broadcast_to(x, (2, 6)), np.flip(T, 1), np.flipud(A), np.fliplr(A)
np.diagonal(T, 1, 1, 2), np.lib.stride_tricks.sliding_window_view(A, (2, 3)).sum((2, 3))
np.take(A, I[:2], 1), np.take(x, m), np.take_along_axis(A, A.argmax(1)[:, None], 1)
np.unravel_index(T.argmax(), T.shape), A[np.ix_(I[:2], I[4:])], A[np.s_[1:, ::2]], x[range(2)]
sum(A[at] * at[1] for at in np.ndindex(A.shape)), sum(v * at[0] for at, v in np.ndenumerate(A))
np.copyto(x, y, where=m); np.fill_diagonal(A, s); S.fill(2)
np.shape(A), np.ndim(s), np.size(A, 1), np.dtype("f4").itemsize, np.finfo(f.dtype).eps, np.iinfo(u.dtype).max
np.isscalar(s), np.ones(1, np.result_type(f, s)), np.ones(1, np.promote_types(u.dtype, "i1"))
np.subtract.outer(x, u), np.maximum.reduce(A), np.minimum.accumulate(x), np.bitwise_xor.reduce(u)
np.add.at(I, [0, 0], I[0] + 1); np.maximum.at(x, m * 1, y)
A.sum(), u.prod(), A.max(1), A.min(), m.any(), m.all(), A.argmin(0), A.var(0), A.cumsum(), y.cumprod()
S.trace(), S.dot(A), x.clip(0, 1), x.round(1), x.astype(bool), zero_d.copy(), f[0].item()
A.reshape(2, -1), A.T.ravel(), A.flatten(), T.transpose(2, 0, 1), T.swapaxes(0, 1), A[:1].squeeze()
S.diagonal(), x.take(I), x.repeat(2), A.ndim, A.size, f.itemsize, z.real, z.imag
t = A[zero_d]; t[0] = 9; t = x.conj(); t[0] = 9; t = z.real.ravel()[1:].copy(); t[0] = 9; z.imag = y
t = A.T.copy(); q = t.reshape(-1); q[1] = 7; q = A.T.reshape(-1); q[1] = 7; S.ravel()[5] = 7; t
I[:2] = [2**60 + 1, 0.5]; u[0] = s * 100; u[1] = x[0] * 0 + 3.9
tuple(reversed(x[:2])), tuple(list(enumerate(zip(x, u), 1))[n]), len(A), abs(z[0]), abs(-n)
min(x), max(s, 0.5), min(n, big, 2), sum(u[:2]), any(m), all(v > -9 for v in x), x[slice(1, None, 2)]
round(s), round(x[0], 1), pow(n, 2), 2**-n, divmod(-big, 7), isinstance(x, np.ndarray), n in range(10**6)
int(x[0] * 9), float(u[2]), bool(x[0]), complex(s, n), np.float32(s), np.int8(u[2]), np.float64(u)
math.floor(-s), math.ceil(x[0]), math.trunc(-s), math.gcd(big, I[3]), math.prod(A.shape), math.log(s, 3)
cmath.phase(z[0]), operator.add(x, y), operator.sub(s, n), operator.mul(u, u)
scipy.special.erf(x), scipy.special.erfc(f), scipy.special.erf(odd)
sum(A[i, j] * i for i, j in itertools.product(range(n), repeat=2))
""".strip().splitlines()
for _module, _operand in ((math, "y[0]"), (cmath, "z[0]")):
    _names = [
        name.split(".")[1]
        for name in sorted(DOCUMENTED_NAMES)
        if name.startswith(f"{_module.__name__}.")
        and name.split(".")[1] not in get_source_functions(_module.__name__)
    ]
    _special = {"acosh": "(s)", "prod": "((s,))", "gcd": "(n, big)"} | dict.fromkeys(
        ("atan2", "pow", "hypot", "copysign", "fmod"), "(s, x[0])"
    )
    CALLS.append(
        ", ".join(
            f"{_module.__name__}.{name}{_special.get(name, f'({_operand})')}" for name in _names
        )
    )


def build_kernel_source(line):
    *statements, last = line.split("; ")
    is_expression = not re.match(r"[\w.\[\]():]+ = ", last)
    body = "".join(
        f"    {statement}\n"
        for statement in [*statements, f"return {last}" if is_expression else last]
    )
    imports = "import cmath, itertools, math, operator, scipy.special"
    return f"{imports}\ndef kernel({', '.join(ARGUMENTS)}):\n{body}"


def test_docs_list_exactly_the_supported_names():
    supported = {
        # Only the client's generated source calls those of `tilewright`.
        *(name for name in registry.FUNCTIONS if not name.startswith("tilewright.")),
        *registry.SUBSCRIPT_HANDLERS,
        "builtins.sum",
        "builtins.any",
        "builtins.all",
    }
    supported |= {
        f"{namespace}.{name}"
        for namespace in SOURCE_MODULES
        for name in get_source_functions(namespace)
    }
    supported |= {f"numpy.random.Generator.{name}" for name in DISTRIBUTIONS}
    supported |= {f"ndarray.{name}" for name in (*registry.METHODS, *registry.ATTRIBUTES)}
    assert supported | {f"ufunc.{name}" for name in registry.UFUNC_METHODS} == DOCUMENTED_NAMES


def test_docs_list_no_supported_name_as_remaining():
    section = LANGUAGE_DOCS.partition("### What remains")[2].partition("\n## ")[0]
    names = " ".join(re.findall(r"^\| ([a-z][\w ]+) \|", section, re.MULTILINE)).split()
    assert names and set(names) <= set(np.__all__)
    assert not {f"numpy.{name}" for name in names} & DOCUMENTED_NAMES


def test_calls_cover_every_documented_name():
    text = "\n".join(CALLS)
    text += "\n".join(COMMON_CALLS + RARE_CALLS + CPU_CALLS)
    text += "\n".join(NETWORK_CALLS + ROUTINE_CALLS + RARE_SORTING_CALLS)
    text += "\n".join(MATRIX_CALLS)
    text += CLASSES + STANDARD_LIBRARY_CALLS + inspect.getsource(container_kernels)
    prefix_patterns = {
        "collections": r"(collections\.|\b)",
        "numpy": r"np\.",
        "numpy.lib.stride_tricks": "",
        "numpy.fft": r"np\.fft\.",
        "numpy.linalg": r"np\.linalg\.",
        "scipy.ndimage": r"ndimage\.",
        "scipy.special": r"special\.",
        "scipy.stats.norm": r"norm\.",
        "builtins": r"(?<![\w.])",
        "builtins.object": r"object\.",
        "ndarray": r"(?<!np)\.",
        "ufunc": r"np\.\w+\.",
    }
    # The dialect and `prange` cannot run in CPython here, and have separate test programs.
    # So do random numbers and 16-bit floats.
    for name in DOCUMENTED_NAMES - {f"numpy.{name}" for name in UFUNCS}:
        owner, _, attribute = name.rpartition(".")
        if owner not in ("dace", "numba", "ml_dtypes") and not owner.startswith("numpy.random"):
            assert re.search(rf"{prefix_patterns.get(owner, owner + '.')}{attribute}\b", text), name


@parametrize_devices
@pytest.mark.parametrize("line", CALLS, ids=lambda line: line[:40])
def test_library_call_matches_cpython(line, device):
    kernel, args = build_kernel_source(line), tuple(ARGUMENTS.values())
    assert_results_match(device.run_kernel(kernel, args), run_in_python(kernel, args))


def _create_edge_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        return np.array(
            [0, 1, 2, 7, 64, limits.max, limits.min, *([-1, -7] if limits.min else [])], dtype
        )
    if np.dtype(dtype).kind == "c":
        return np.array([1, 0.5j, -2.5 + 1j, 0.3 - 0.4j], dtype)
    return np.array([0, -0.0, 1, -1, 0.5, 2.5, -7.5, np.inf, -np.inf, np.nan], dtype)


@parametrize_devices
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.slow
def test_ufuncs_match_numpy_on_edge_value_pairs(dtype, device):
    values = _create_edge_values(load_dtype(dtype))
    args, calls = (values[:, None].copy(), values), []
    for name in UFUNCS:
        call = f"np.{name}({', '.join('ab'[: getattr(np, name).nin])})"
        try:
            run_in_python(f"def kernel(a, b):\n return {call}", args)
            build_program(f"def kernel(a, b):\n return {call}", args)
        except TypeError, ValueError:
            continue
        except KernelError as error:
            assert "complex" in dtype or name == "reciprocal", error
            continue
        calls.append(call)
    kernel = f"def kernel(a, b):\n return {', '.join(calls)}"
    comparisons = zip(
        calls, device.run_kernel(kernel, args)[0], run_in_python(kernel, args)[0], strict=True
    )
    for call, actual, expected in comparisons:
        assert actual.dtype == expected.dtype, call
        if epsilon := DTYPE_TABLE[expected.dtype.name].epsilon:
            tolerance = epsilon * (1 if expected.dtype.name in HALVES else 16)
            actual, expected = widen_array(actual), widen_array(expected)
            np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=call)
        else:
            np.testing.assert_array_equal(actual, expected, call)


DOCS_ARGUMENTS = (ARGUMENTS["S"] + 4 * np.eye(4), ARGUMENTS["x"][:4])


def test_docs_examples_compute_expected_results():
    numpy_source, dace_source = re.findall(r"```python\n(.*?)```", LANGUAGE_DOCS, re.DOTALL)
    A, b = args = DOCS_ARGUMENTS
    assert_results_match(
        run_module(emit_module(numpy_source, args, []), args), run_in_python(numpy_source, args)
    )
    expected = A.max(1, initial=0), (A, b + np.exp(-A * A).sum(1))
    assert_results_match(run_module(emit_module(dace_source, args, []), args), expected)


@pytest.mark.parametrize(
    ("code", "hint"),
    re.findall(
        r"^\| `(.+)` \| (.+) \|$",
        LANGUAGE_DOCS[LANGUAGE_DOCS.index("## What is rejected") :],
        re.MULTILINE,
    ),
)
def test_documented_unsupported_code_raises_documented_hint(code, hint):
    with pytest.raises(KernelError) as caught:
        build_program(f"def kernel(A, b):\n    {code}", DOCS_ARGUMENTS)
    assert caught.value.position.line == 2
    assert hint in caught.value.hint
