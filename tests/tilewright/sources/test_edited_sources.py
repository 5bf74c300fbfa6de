"""A function is compiled from the source that Python imported, even if its file has changed."""

import ast
import linecache
from pathlib import Path

import numpy as np
import pytest

import tilewright
from compiler.errors import KernelError
from tests.helpers.compilation import assert_results_match
from tests.helpers.source_requests import (
    VALUES,
    assert_bundle_matches,
    bundle_source,
    compile_and_run,
)

PROGRAM = """
    def unrelated(values):
        return values + 100

    square, cube = (lambda values: values * values), (lambda values: values ** 3)

    def shift(values, offset=1.5, *, repeats=2):
        return np.abs(values) + offset * repeats

    def kernel(values):
        '''Docstring.'''
        def halve(value):
            return value / 2
        total = 0.0
        for value in values:
            if value > 0:
                total += value
            total *= 3
        return halve(shift(values)) + square(values) + total
"""


def edit_file(module, old_text, new_text):
    text = (path := Path(module.__file__)).read_text()
    assert old_text in text
    path.write_text(text.replace(old_text, new_text))


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [
        ("+ total", "- total"),
        ("total = 0.0", "total = 0"),
        ("total = 0.0", "total = -0.0"),
        ("value / 2", "value / 4"),
        ("        total *= 3", "            total *= 3"),
        ("kernel(values)", "kernel(values, /)"),
        ("def kernel", "def renamed"),
        ("return halve", "return return"),
    ],
)
def test_edited_kernel_is_rejected(import_source, old_text, new_text):
    edit_file(module := import_source(PROGRAM), old_text, new_text)
    with pytest.raises(tilewright.KernelError, match=r"`kernel` in .* has changed since"):
        bundle_source(module.kernel)


@pytest.mark.parametrize(
    ("old_text", "new_text", "name"),
    [("np.abs", "np.exp", "shift"), ("values * values", "values + values", "square")],
)
def test_edited_helper_is_rejected(import_source, old_text, new_text, name):
    edit_file(module := import_source(PROGRAM), old_text, new_text)
    with pytest.raises(tilewright.KernelError, match=f"`{name}` cannot be read: .* has changed"):
        tilewright.best(module.kernel, VALUES)


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [
        ("import tilewright\n", "import tilewright\n\n\n# A comment.\n"),
        ("def unrelated(values):\n    return values + 100\n", ""),
        ("values ** 3", "values ** 4"),
        ("import numpy as np", "np = __import__('numpy')"),
        ("Docstring.", "Another\n    docstring."),
        ("halve(shift(values)) + square(values)", "halve(\n shift(values)) + square(\nvalues)"),
        ("offset=1.5, *, repeats=2", "offset=7.0, *, repeats=3"),
        ("offset=1.5, *, repeats=2", "offset, *, repeats"),
        ("shift(values, offset", "shift(values=None, offset"),
    ],
)
def test_unrelated_edits_do_not_change_result(import_source, old_text, new_text):
    edit_file(module := import_source(PROGRAM), old_text, new_text)
    assert_bundle_matches(module.kernel)


def test_jit_saves_source_at_decoration_time(import_source):
    module = import_source(PROGRAM.replace("def kernel", "@tilewright.jit\n    def kernel"))
    edit_file(module, "values", "edited")
    linecache.clearcache()
    assert_bundle_matches(module.kernel, module.kernel.py_func)


def test_reloaded_module_uses_new_source(import_source):
    module = import_source("def kernel(values):\n    return values + 1\n")
    assert_bundle_matches(original := module.kernel)
    edit_file(module, "+ 1", "* 100")
    exec(compile(Path(module.__file__).read_text(), module.__file__, "exec"), vars(module))
    assert_results_match(compile_and_run(bundle_source(module.kernel), VALUES), VALUES * 100)
    assert_results_match(compile_and_run(bundle_source(original), VALUES), VALUES + 1)


def test_separately_compiled_notebook_statement_matches_source(monkeypatch):
    cell = "import numpy as np\nawait other()\ndef kernel(values):\n    return np.abs(values)\n"
    filename, namespace = "<cell 1>", {"np": np}
    monkeypatch.setitem(linecache.cache, filename, (0, None, cell.splitlines(True), filename))
    exec(compile(ast.Module(ast.parse(cell).body[2:], []), filename, "exec"), namespace)
    assert_bundle_matches(namespace["kernel"])


def test_edit_is_detected_in_pytest_rewritten_assertion(import_source):
    from _pytest.assertion.rewrite import rewrite_asserts

    template = "def {}(values):\n    assert len(values) == 4\n    return values + 1\n"
    module = import_source(template.format("unchanged") + template.format("edited") + "# End")
    rewrite_asserts(tree := ast.parse(text := Path(module.__file__).read_text()), text.encode())
    exec(compile(tree, module.__file__, "exec"), vars(module))
    edit_file(module, "4\n    return values + 1\n# End", "5\n    return values + 1\n")
    assert_bundle_matches(module.unchanged)
    with pytest.raises(tilewright.KernelError, match="has changed since"):
        bundle_source(module.edited)


def test_removed_default_is_not_read_from_source():
    def shift(values, offset=1.0):
        return values + offset

    def kernel(values):
        return shift(values)

    shift.__defaults__ = None
    with pytest.raises(KernelError, match="missing a required argument: 'offset'"):
        compile_and_run(bundle_source(kernel), VALUES)


def test_dace_scalar_annotation_is_read_from_function_object(import_source):
    module = import_source("""
        typeclass = type("typeclass", (), {"__module__": "dace.dtypes", "type": np.float32})
        single = typeclass()

        def kernel(factor: single):
            return factor
    """)
    edit_file(module, "factor: single", "factor: double")
    assert "factor: _tw_dace.float32" in bundle_source(module.kernel)["source"]
