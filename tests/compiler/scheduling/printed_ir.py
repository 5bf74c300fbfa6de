"""Prints the IR of a test kernel under a recipe."""

import re

from compiler.scheduling.recipe import parse_recipe
from compiler.stages import format_stage
from tests.helpers.compilation import HOST_TARGET, build_program, check_kernel


def format_lowered_ir(kernel, args, recipe):
    program = build_program(kernel, args)
    return format_stage("lowered", lambda _: program, parse_recipe(list(recipe)), HOST_TARGET)


def check_and_lower(kernel, args, recipe):
    """Assert that the compiled kernel matches CPython, and return its lowered IR as text."""
    check_kernel(kernel, args, recipe)
    return format_lowered_ir(kernel, args, recipe)


def get_loop_headers(ir_text):
    """Return each sequential or parallel loop of `ir_text`, as in `i in range(4)`."""
    return re.findall(r"for (\S+ in range\(.*\)):", ir_text)
