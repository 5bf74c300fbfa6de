"""Compiles and runs kernels in the test process, without a service."""

import ast
import copy
import inspect
import math
import re
import shutil
import subprocess
import tempfile
import textwrap
import warnings
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from compiler.frontend.parsed_kernel import ParsedKernel
from compiler.frontend.syntax.source_module import Source
from compiler.ir.nodes import SizeSource
from compiler.ir.signature import ArrayType
from compiler.pipeline import emit_kernel
from compiler.scheduling.recipe import parse_recipe, serialize_recipe
from search_spaces.space import SearchSpace
from tests.helpers.build_cache import get_or_build, get_toolchain_key
from tilewright.abi.result_structures import create_result_builder
from workers.compilation.builder import Builder
from workers.execution import entry_points
from workers.execution.guarded_array import GuardedArray
from workers.execution.kernel_resources import KernelResources
from workers.hardware.cpu import detect_host_target

ROOT = Path(__file__).parents[2]
HOST_TARGET = detect_host_target()
# With caches this small, fusion and tiling are profitable even for tiny arrays.
SMALL_CACHE_TARGET = replace(HOST_TARGET, l1_bytes=64, l2_bytes=256, l3_bytes=1024, threads=2)
TWO_CORE_TARGET = replace(HOST_TARGET, threads=2)
MATMUL_SOURCE = "def mm(A, B):\n    return A @ B\n"
_LIBRARY_DIRECTORY = tempfile.TemporaryDirectory()
_BUILDER = Builder(Path(_LIBRARY_DIRECTORY.name), HOST_TARGET.architecture)


def matmul_loops(A, B, C):
    for i in range(A.shape[0]):
        for j in range(B.shape[1]):
            for k in range(A.shape[1]):
                C[i, j] += A[i, k] * B[k, j]


def create_normal_arrays(*shapes, dtype=np.float64):
    """Return a seeded array of standard normal values for each of `shapes`."""
    rng = np.random.default_rng(0)
    return tuple(rng.standard_normal(shape).astype(dtype) for shape in shapes)


def create_matmul_request(m=31, k=29, n=37, **fields):
    """Return the request body of a matrix product, with additional or overriding `fields`."""
    return {
        "kernel": {"source": MATMUL_SOURCE},
        "arguments": {"A": "float64[M, K]", "B": "float64[K, N]"},
        "sizes": {"M": m, "K": k, "N": n},
        **fields,
    }


def get_kernel_source(kernel):
    """Return the source of `kernel`.

    `kernel` is a source object, a function, or a module's text whose last function is the kernel.
    """
    if isinstance(kernel, Source):
        return kernel
    if isinstance(kernel, str):
        text = textwrap.dedent(kernel)
        names = re.findall(r"^def (\w+)", text, re.MULTILINE)
        return Source(text, names[-1] if names else None)
    path = Path(inspect.getfile(kernel))
    return Source(_strip_decorators(path), kernel.__name__, path.name)


@cache
def _strip_decorators(path):
    """Return the text of the module at `path`, with its top-level decorators blanked out."""
    lines = (text := path.read_text()).split("\n")
    for node in ast.parse(text).body:
        for decorator in getattr(node, "decorator_list", ()):
            for line in range(decorator.lineno - 1, decorator.end_lineno):
                lines[line] = ""
    return "\n".join(lines)


def get_size_hints(kernel, args, scale=1):
    """Return a hint, `scale` times its value, for each axis and each integer of `args`."""
    hints = {}
    for name, arg in zip(ParsedKernel(get_kernel_source(kernel)).parameters, args, strict=True):
        if isinstance(arg, np.ndarray):
            hints |= {SizeSource(name, axis): size * scale for axis, size in enumerate(arg.shape)}
        elif isinstance(arg, int | np.integer) and not isinstance(arg, bool):
            hints[SizeSource(name)] = int(arg) * scale
    return hints


def build_program(kernel, args, sizes=None, size_hints=None):
    """Return the IR of `kernel`, specialized to `args` except for the sources in `size_hints`."""
    parsed = ParsedKernel(get_kernel_source(kernel))
    argument_types = {
        name: ArrayType(arg.dtype.name, arg.shape) if isinstance(arg, np.ndarray) else arg
        for name, arg in zip(parsed.parameters, args, strict=False)
    }
    arguments, sizes = parsed.bind_arguments(argument_types, {}, sizes or {})
    assert len(arguments) == len(args), "pass every argument, also those with defaults"
    return parsed.build_program(arguments, sizes, size_hints=size_hints)


def make_step(kind, loop=None, **fields):
    """Return the JSON form of a recipe step."""
    return {"step": kind, **({"loop": loop} if loop else {}), **fields}


def emit_module(kernel, args, recipe, target=HOST_TARGET):
    return emit_kernel(build_program(kernel, args), parse_recipe(recipe), target)


@cache
def compile_library(module):
    """Return the path of a library for `module`, whose static data no other module shares."""
    toolchain_key = get_toolchain_key(HOST_TARGET.architecture, module.requirements)
    sources = [part.source for part in module.object_sources] or module.source
    entry = get_or_build((toolchain_key, sources), partial(_BUILDER.build, module))
    return shutil.copy(entry, Path(tempfile.mkdtemp(dir=_LIBRARY_DIRECTORY.name), "kernel.so"))


def _call_in_process(module, arrays, scalars, scratch):
    addresses = [array.address for array in arrays]
    KernelResources(library := compile_library(module), module.manifest, None)
    return entry_points.bind_kernel(library, addresses, scalars, scratch.address)()


def run_in_subprocess(command, arrays, scalars, scratch, environment):
    """Run the kernel in the process `command`, update `arrays`, and return the kernel's status.

    The process gets the array count and all buffer sizes as arguments, and the buffers on standard
    input. It writes the arrays and the status to standard output.
    """
    buffers = [*(array.array for array in arrays), *map(np.asarray, scalars), scratch.array]
    output = subprocess.run(
        [*command, str(len(arrays)), *(str(buffer.nbytes) for buffer in buffers)],
        input=b"".join(buffer.tobytes() for buffer in buffers),
        stdout=subprocess.PIPE,
        env=environment,
        check=True,
        timeout=120,
    ).stdout
    offset = 0
    for array in buffers[: len(arrays)]:
        array[...] = np.frombuffer(output, array.dtype, array.size, offset).reshape(array.shape)
        offset += array.nbytes
    return int.from_bytes(output[offset:], "little", signed=True)


def run_module(module, args, call=_call_in_process):
    """Run `module` in poisoned, guarded memory. Return the result and the final arguments."""
    size_values = module.manifest.read_sizes(args)
    assert size_values is not None, "the module does not accept these sizes"
    manifest = module.manifest.bind_sizes(size_values)
    arrays = [GuardedArray(*entry.passed_layout) for entry in manifest.arrays]
    scratch = GuardedArray((manifest.scratch_bytes,), "uint8", 0)
    for guarded in (*arrays, scratch):
        guarded.poison()
    final_args, scalars = [], []
    for parameter, arg in zip(manifest.parameters, args, strict=True):
        if parameter.array is not None:
            arrays[parameter.array].array[...] = arg
        scalars += [] if parameter.scalar is None else [arg]
        final_args.append(arg if parameter.array is None else arrays[parameter.array].array)
    status = call(module, arrays, scalars + size_values, scratch)
    assert all(guarded.is_intact() for guarded in (*arrays, scratch))
    if status:
        raise manifest.failures[status - 1].create_exception()
    return manifest.decode_result([guarded.array for guarded in arrays], {}), tuple(final_args)


def run_and_rebuild(module, args):
    """Like `run_module`, but rebuild the result's structure and print, as the client does."""
    result, final_args = run_module(module, args)
    structure = module.manifest.result_structure
    return create_result_builder(structure)(result, {}) if structure else result, final_args


def run_in_python(kernel, args):
    """Run `kernel` in CPython on copies of `args`. Return the result and those copies."""
    if isinstance(kernel, str):
        namespace, source = {"np": np, "math": math}, get_kernel_source(kernel)
        exec(source.text, namespace)
        kernel = namespace[source.function]
    final_args = copy.deepcopy(tuple(args))
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return kernel(*final_args), final_args


def get_tolerance(*values):
    dtypes = {value.dtype.name for value in values if hasattr(value, "dtype")}
    return 2e-5 if dtypes & {"float32", "complex64"} else 1e-11


def assert_results_match(actual, expected, tolerance=None, scalar_types=True):
    """Compare integers exactly, and floats relative to the largest expected magnitude."""
    if scalar_types or not (np.isscalar(expected) or getattr(expected, "shape", None) == ()):
        assert type(actual) is type(expected)
    if isinstance(expected, tuple):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_results_match(actual_item, expected_item, tolerance, scalar_types)
    elif expected is not None:
        actual_array, expected_array = np.asarray(actual), np.asarray(expected)
        assert actual_array.shape == expected_array.shape
        assert actual_array.dtype == expected_array.dtype or not (
            scalar_types or expected_array.shape
        )
        # Most large arrays are unmodified arguments, which the comparisons below would copy often.
        if np.array_equal(actual_array, expected_array):
            return
        if expected_array.dtype.kind not in "fc" and actual_array.dtype.kind not in "fc":
            np.testing.assert_array_equal(actual_array, expected_array)
            return
        tolerance = max(tolerance or 0, get_tolerance(actual_array, expected_array))
        scale = float(np.abs(expected_array[np.isfinite(expected_array)]).max(initial=1))
        np.testing.assert_allclose(actual_array, expected_array, rtol=0, atol=tolerance * scale)


def check_kernel(kernel, args, recipe=(), tolerance=None):
    """Assert that the compiled kernel matches CPython, and return its C source."""
    module = emit_module(kernel, args, list(recipe))
    assert_results_match(run_module(module, args), run_in_python(kernel, args), tolerance)
    return module.source


def check_initial_point(kernel, args, target=TWO_CORE_TARGET):
    """Check `kernel` with the recipe of its initial point, and return that recipe."""
    space = SearchSpace(build_program(kernel, args), target)
    recipe = serialize_recipe(space.build_recipe(space.initial_points[0]))
    check_kernel(kernel, args, recipe)
    return recipe
