"""Shared code for the tests of source extraction."""

from compiler.ir.signature import ArrayType
from compiler.pipeline import emit_kernel
from tests.helpers.compilation import (
    HOST_TARGET,
    assert_results_match,
    create_normal_arrays,
    run_module,
)
from tilewright.sources.functions import SourceBundle
from tilewright.sources.wrappers import get_kernel_function
from tuner import requests
from tuner.analysis.analyzed_kernel import parse_kernel

(VALUES,) = create_normal_arrays(4)


def compile_and_run(source, *args, captured_arrays=()):
    kernel = parse_kernel(requests.KernelSource(**source))
    argument_types = {
        name: ArrayType(arg.dtype.name, arg.shape)
        for name, arg in zip(kernel.parameters, args, strict=False)
    }
    generated_module = emit_kernel(
        kernel.build_program(*kernel.bind_arguments(argument_types, {}, {})), [], HOST_TARGET
    )
    return run_module(generated_module, (*args, *captured_arrays))[0]


def bundle_source(kernel):
    return SourceBundle(get_kernel_function(kernel)).source


def assert_bundle_matches(kernel, reference=None):
    assert_results_match(
        compile_and_run(bundle_source(kernel), VALUES), (reference or kernel)(VALUES)
    )
