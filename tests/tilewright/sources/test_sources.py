"""Source bundles of functions and files. The service's front end runs in this process."""

import functools
import importlib
import linecache
import math
import textwrap
from math import sqrt
from typing import TYPE_CHECKING

import numpy as np
import numpy.linalg as la
import pytest
from numpy.typing import NDArray

import tilewright
from compiler.errors import KernelError
from tests.helpers.compilation import (
    assert_results_match,
)
from tests.helpers.source_requests import (
    VALUES,
    assert_bundle_matches,
    bundle_source,
    compile_and_run,
)
from tilewright.sources.definitions import MAX_MODULES
from tilewright.sources.files import read_file_source
from tuner import requests

if TYPE_CHECKING:
    from numbers import Real

    from numpy.typing import NDArray

OFFSET = np.float32(0.1)
WEIGHTS = np.arange(8, dtype=">i2").reshape(2, 4, order="F")

PROJECT_FILES = {
    "tw_config.py": "N = 3\nSCALE = 0.5\n",
    "tw_tools/__init__.py": "",
    "tw_tools/filters.py": """
        import numpy as xp
        from tw_config import N
        SCALE = 10

        def head(a):
            return xp.abs(a[:N]) * SCALE
    """,
    "tw_kernel.py": """
        import os
        import tw_config as config
        import tw_tools.filters
        from tw_tools.filters import head as first
        SCALE = 2

        def kernel(a, mode="same", z=1j):
            return tw_tools.filters.head(a) * config.SCALE + first(a) * SCALE + config.N
    """,
}


def create_fake_decorator(module, name, attribute):
    """Return a decorator class that imitates one from a library that is not installed."""

    def wrap(self, function):
        functools.update_wrapper(self, function)
        setattr(self, attribute, function)

    return type(name, (), {"__module__": module, "__init__": wrap})


def test_constants_are_captured_from_globals_and_closure():
    shape, limit, dtype, inner = [2, 4], float("-inf"), np.dtype("float32"), slice(1, None)
    z, mode, functions = complex(0, -1), "edge", (np.tanh, math.cos, abs)

    def kernel(a: NDArray[np.float64]):
        out = np.zeros(shape, dtype)
        out += np.maximum(a, limit) * sqrt(2) + OFFSET + WEIGHTS + la.norm(a)
        return out[:, inner], a * z, np.pad(functions[0](a), 1, mode), functions[2](a)

    assert_results_match(
        compile_and_run(bundle_source(kernel), VALUES, captured_arrays=[WEIGHTS]), kernel(VALUES)
    )


def test_helpers_keep_separate_namespaces_and_defaults():
    def scaler(factor):
        return lambda a: a * factor

    double, triple, step = scaler(2), scaler(3), 1.5
    square, cube = (lambda a: a * a), (lambda a: a * a * a)

    # fmt: off
    def shift(a, by=(
            step + 1), *, times=2):
        return a + by * times * step
    # fmt: on

    def power(a, n):
        return a if n == 1 else a * power(a, n - 1)

    def kernel(a):
        return double(a), triple(a), square(a), cube(a), shift(a), power(a, 3)

    step = 100.0
    assert_bundle_matches(kernel)


@pytest.mark.slow
def test_relative_imports_are_followed(tmp_path, monkeypatch):
    files = {
        "__init__.py": "SCALE = 3.0",
        "common.py": "from . import SCALE\ndef scale(a):\n    return SCALE * a",
        "solvers/__init__.py": "",
        "solvers/math.py": "from ..common import scale\ndef sqrt(a):\n    return scale(a) + 1",
        "solvers/main.py": "from .. import common\ndef kernel(a):\n"
        "    from .math import sqrt\n    return sqrt(common.scale(a))",
    }
    (package := tmp_path / "tw_relative").joinpath("solvers").mkdir(parents=True)
    for name, text in files.items():
        (package / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    kernel = importlib.import_module("tw_relative.solvers.main").kernel
    for source in (kernel, package / "solvers/main.py"):
        assert_results_match(tilewright.best(source, VALUES)(VALUES), kernel(VALUES))


def test_user_modules_are_bundled(tmp_path, monkeypatch):
    for name, text in PROJECT_FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(text))
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("tw_kernel")
    modules = read_file_source(tmp_path / "tw_kernel.py", None)["modules"]
    assert set(modules) == {"tw_config", "tw_tools", "tw_tools.filters"}
    assert_results_match(
        tilewright.best(tmp_path / "tw_kernel.py", VALUES)(VALUES), module.kernel(VALUES)
    )
    module.config.SCALE = 7
    assert_results_match(tilewright.best(module.kernel, VALUES)(VALUES), module.kernel(VALUES))
    assert MAX_MODULES == requests.MAX_MODULES


def test_notebook_cells_are_bundled(monkeypatch):
    namespace = {"__name__": "__main__"}
    cells = [
        "import numpy\ndef f(a):\n    return numpy.exp(a)",
        "g = lambda a, f=f: f(a)",
        "def f(a): return g(a) + 1",
    ]
    for index, cell in enumerate(cells):
        filename = f"<ipython-input-{index}-0123456789ab>"
        monkeypatch.setitem(
            linecache.cache, filename, (len(cell), None, cell.splitlines(True), filename)
        )
        exec(compile(cell, filename, "exec"), namespace)
    assert_bundle_matches(namespace["f"])


@pytest.mark.parametrize(
    "decorator",
    [
        tilewright.jit,
        create_fake_decorator("numba.core.registry", "CPUDispatcher", "py_func"),
        create_fake_decorator("dace.frontend.python.parser", "DaceProgram", "f"),
    ],
)
def test_compiler_decorators_are_unwrapped(decorator):
    @decorator
    def helper(a):
        return a + 1

    @decorator
    def kernel(a):
        return helper(a) * 2

    assert_bundle_matches(kernel, lambda a: (a + 1) * 2)


@pytest.mark.parametrize(
    "wrap",
    [
        functools.lru_cache,
        lambda f: functools.wraps(f)(lambda a: -f(a)),
        lambda f: tilewright.jit(functools.cache(f)),
    ],
)
def test_other_wrappers_are_rejected(wrap):
    @wrap
    def helper(a):
        return a + 1

    def kernel(a):
        return helper(a)

    with pytest.raises(tilewright.KernelError, match="is a wrapper"):
        tilewright.best(helper, VALUES)
    with pytest.raises(tilewright.KernelError, match="`helper` is a wrapper") as raised:
        tilewright.best(kernel, VALUES)
    assert raised.value.line == kernel.__code__.co_firstlineno + 1


def test_error_in_helper_reports_its_line():
    @tilewright.jit
    def ping(a):
        return pong(a)

    def pong(a):
        input(a)
        return ping(a)

    with pytest.raises(KernelError) as raised:
        compile_and_run(bundle_source(ping), VALUES)
    position = raised.value.position
    assert (position.filename, position.line) == (__file__, pong.__code__.co_firstlineno + 1)


def test_unserializable_value_is_ignored_in_dead_code():
    verbose, log = False, functools.partial(print, "kernel:")

    def kernel(a):
        if verbose:
            log(a)
        return a + 1

    assert_bundle_matches(kernel)


@pytest.mark.parametrize("kernel", [lambda a: a, np.sqrt, 3])
def test_kernel_without_def_source_is_rejected(kernel):
    with pytest.raises(tilewright.KernelError):
        tilewright.best(kernel, VALUES)


def test_annotations_may_use_type_checking_imports():
    def scale(a: NDArray[np.float64], by: Real = 2) -> NDArray[np.float64]:
        return a * by

    assert tilewright.jit(scale)(np.ones(3)).tolist() == [2, 2, 2]
