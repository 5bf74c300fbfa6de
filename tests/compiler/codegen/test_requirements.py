"""Tests what a generated module records about its code."""

import ctypes
import re

import pytest

from compiler.codegen.artifact import Requirement
from compiler.codegen.cuda.device_library import DEFINITIONS, DEPENDENCIES
from compiler.codegen.cuda.dialect import create_device_context
from compiler.pipeline import emit_kernel
from compiler.target import ARCHITECTURES, Target
from tests.helpers.compilation import (
    HOST_TARGET,
    TWO_CORE_TARGET,
    build_program,
    compile_library,
    create_normal_arrays,
    emit_module,
    make_step,
)

NEGATE_SOURCE = "def f(a):\n    a *= -1"


@pytest.mark.parametrize(
    ("recipe", "target", "expected"),
    [
        ([], TWO_CORE_TARGET, set()),
        ([make_step("parallel", "i")], TWO_CORE_TARGET, {Requirement.OPENMP}),
        ([make_step("vectorize", "i", length=4)], Target(ARCHITECTURES["sve"]), {Requirement.SVE}),
    ],
)
def test_module_records_requirements(recipe, target, expected):
    module = emit_module(NEGATE_SOURCE, create_normal_arrays(999), recipe, target)
    assert module.requirements == expected


def test_source_names_add_no_requirements():
    source = "def f(svwhilelt, tw_warning):\n    svwhilelt += tw_warning"
    program = build_program(source, create_normal_arrays(9, 9))
    module = emit_kernel(program, [], HOST_TARGET, readable=True)
    assert not hasattr(ctypes.CDLL(compile_library(module)), "tw_warning")


def test_library_defines_public_symbols():
    source = "def f(a):\n    return a.sum(0), a.max(1)"
    module = emit_module(source, create_normal_arrays((9, 7)), [])
    library = ctypes.CDLL(compile_library(module))
    assert "tw_region_ends" in module.public_symbols
    assert all(hasattr(library, symbol) for symbol in module.public_symbols)


@pytest.mark.parametrize("symbol", DEPENDENCIES)
def test_device_definition_follows_its_dependencies(symbol):
    support = create_device_context().support
    support.require_symbol(symbol)
    *dependencies, definition = support.get_required_definitions()
    assert definition == DEFINITIONS[symbol]
    for name in {*re.findall(r"tw_\w+", definition)} & {*DEFINITIONS} - {symbol}:
        assert DEFINITIONS[name] in dependencies
