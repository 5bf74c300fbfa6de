"""Tests SVE code generation: the code's structure, and one binary's results at every length."""

import random
import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from compiler.codegen.c.simd.function_library import get_formulas
from compiler.codegen.c.support_code import create_c_context
from compiler.codegen.c.sve.functions import ScalableFunctions
from compiler.ir.dtypes import FLOATS, INTEGERS
from compiler.ir.nodes import Call, Loop, LoopAnnotations
from compiler.ir.operations import Operation
from compiler.ir.traversal import map_stores
from compiler.lowering.cpu.scalable_vectors import select_scalable_loops
from compiler.pipeline import emit_kernel
from compiler.target import ARCHITECTURES, Target
from search_spaces.space import SearchSpace
from tests.compiler.programs.examples import EXAMPLES
from tests.helpers import vector_functions as functions
from tests.helpers.arm_emulation import UNSUPPORTED_CPU_EXIT_CODE, build_arm_library, run_on_arm
from tests.helpers.compilation import (
    MATMUL_SOURCE,
    assert_results_match,
    build_program,
    create_normal_arrays,
    emit_module,
    get_tolerance,
    make_step,
    run_in_python,
)
from tests.helpers.standalone_programs import emit_default_schedule
from tilewright.machine import cpu_info
from workers.hardware import cpu

SVE = Target(ARCHITECTURES["sve"], threads=2)
VECTOR_BITS = (128, 256, 512)
ALL_VECTOR_BITS = (*VECTOR_BITS, 384, 2048)
N = 131


def make_kernel_source(parameters, *lines):
    return f"import numpy as np\ndef f({parameters}):\n" + "".join(
        f"    {line}\n" for line in lines
    )


def make_random_integers(low, high, size=N, dtype="int64"):
    return np.random.default_rng(size + high).integers(low, high, size).astype(dtype)


def make_array_with_nan(index, dtype):
    (values,) = create_normal_arrays(N, dtype=dtype)
    values[index] = np.nan
    return values


FLOAT32_ARRAYS, FLOAT64_ARRAYS = (
    create_normal_arrays(N, N, dtype="float32"),
    create_normal_arrays(N, N),
)
# Each kernel, its arguments, and what its code must contain.
KERNELS = {
    "map": (make_kernel_source("a, b", "return a * b + 1"), FLOAT32_ARRAYS, "svmla_x"),
    "stencil": (
        make_kernel_source("a", "return a[1:-1, 2:] + a[1:-1, :-2] - 0.5 * a[2:, 1:-1]"),
        create_normal_arrays((7, 45)),
        "svwhilelt_b64",
    ),
    "select": (
        make_kernel_source("a, b", "return np.where((a > b) | (b < -1), a, -b)"),
        FLOAT32_ARRAYS,
        "svsel",
    ),
    "mixed": (
        make_kernel_source(
            "a, b, c, d", "return (a * b + c).astype(np.float32), d & (c > 0), c * c"
        ),
        (
            FLOAT32_ARRAYS[0],
            FLOAT64_ARRAYS[1],
            make_random_integers(-128, 128, dtype="int8"),
            make_random_integers(0, 2, dtype="bool"),
        ),
        "svld1ub_u64",
    ),
    "strided": (
        make_kernel_source("a, b, c, d", "d[::3] = a[::-1] + b[::2] * c[::-3]"),
        create_normal_arrays(N, 2 * N - 1, 3 * N - 2, 3 * N - 2, dtype="float32"),
        "svld1_gather_index",
    ),
    "narrow_strided": (
        make_kernel_source("a, b, c", "c[::-1] = a[::-1] + b[::2]", "return b[::3] + b[1::3]"),
        tuple(make_random_integers(0, 256, size, "uint8") for size in (N, 2 * N - 1, N)),
        "svld1ub_gather_offset_u32",
    ),
    "gathered": (
        make_kernel_source("a, at", "return a[at]"),
        (FLOAT32_ARRAYS[0], make_random_integers(-N, N, dtype="int32")),
        "gather_index",
    ),
    "sum": (make_kernel_source("a, b", "return (a * b).sum()"), FLOAT64_ARRAYS, "svmla_m"),
    "long_sum": (
        make_kernel_source("a", "return np.exp(a).sum()"),
        create_normal_arrays(5003, dtype="float32"),
        "_b32",
    ),
    "product": (
        make_kernel_source("a", "return (1 + a / 9).prod()"),
        FLOAT64_ARRAYS[:1],
        "svmul_m",
    ),
    "extremes": (
        make_kernel_source(
            "a, b", "return (-abs(a) - 1).max(), (abs(a) + 1).min(), b.max(), b.min()"
        ),
        (FLOAT32_ARRAYS[0], make_array_with_nan(N - 1, "float32")),
        "svmaxv",
    ),
    "python_max": (
        make_kernel_source(
            "a", "m = -9.0", "for i in range(len(a)):", "    m = max(m, a[i])", "return m"
        ),
        (make_array_with_nan(5, "float64"),),
        "svmaxv",
    ),
    "truths": (
        make_kernel_source("a", "return (a > 9).any(), (a < 9).all()"),
        FLOAT32_ARRAYS[:1],
        "svorv",
    ),
    "guarded": (
        make_kernel_source(
            "a, at, out",
            "for i in range(len(at)):",
            "    if 0 <= at[i] < len(a) and a[at[i]] > 0:",
            "        out[i] = a[at[i]]",
            "    elif at[i] > 999:",
            "        out[i] = a[at[0] + 9999]",
        ),
        (FLOAT64_ARRAYS[0], make_random_integers(-300, 300), FLOAT64_ARRAYS[1]),
        "gather_index",
    ),
    "functions": (
        make_kernel_source("a", "return np.tanh(a) + np.log(a * a)"),
        FLOAT32_ARRAYS[:1],
        "tw_log_sv",
    ),
    "matmul": (MATMUL_SOURCE, create_normal_arrays((19, 23), (23, N), dtype="float32"), "svmla_x"),
    "wide_matmul": (MATMUL_SOURCE, create_normal_arrays((13, 9), (9, 43)), "svmla_x"),
}
for_each_kernel = pytest.mark.parametrize("name", KERNELS)


def assert_same_at_lengths(lengths, unit, args, expected, **options):
    for bits in lengths:
        assert_results_match(
            run_on_arm(unit, args, bits, **options), expected, get_tolerance(*args)
        )


@for_each_kernel
def test_sve_loop_is_predicated_and_steps_by_vector_length(name):
    kernel, args, expected_fragment = KERNELS[name]
    source = emit_default_schedule(kernel, args, SVE).source
    assert expected_fragment in source
    assert "vector_size" not in source
    assert re.search(r"\+= .*svcnt[bhwd]\(\)\) {\n *svbool_t p0 = svwhilelt", source)


@pytest.mark.parametrize("name", ["map", "select", "strided", "gathered", "sum", "extremes"])
def test_sve_loop_has_no_scalar_remainder(name):
    assert "++" not in emit_default_schedule(*KERNELS[name][:2], SVE).source


def test_complex_arithmetic_falls_back_to_neon():
    source = emit_default_schedule(
        make_kernel_source("a", "return a * a + a"), create_normal_arrays(N, dtype="complex64"), SVE
    ).source
    assert "svwhilelt" not in source
    assert set(re.findall(r"vector_size\((\d+)\)", source)) == {"16"}


def test_non_elementwise_operation_falls_back_to_fixed_width():
    ((loop,),) = build_program(*KERNELS["map"][:2]).regions
    body = map_stores(
        loop.body,
        lambda store: replace(store, value=Call(Operation.WARP_REDUCE, (store.value,), "float32")),
    )
    (marked,) = select_scalable_loops(
        (Loop(loop.name, loop.start, loop.stop, body, LoopAnnotations(lanes=16)),), 16
    )
    assert marked.annotations == LoopAnnotations(lanes=4)


@pytest.mark.parametrize("dtype", [*FLOATS, "int8", "uint64"])
def test_every_formula_translates_to_sve(dtype):
    scalable = ScalableFunctions(context := create_c_context(), dtype)
    for name, formula in get_formulas(SVE.architecture, dtype, 2).items():
        if scalable.has_vector_form(name) or "power" in name:
            scalable.print_call(name, "p", *formula.parameters)
    assert context.helper_functions
    assert "$" not in "".join(context.helper_functions.values())


@pytest.mark.parametrize(
    ("features", "length", "expected"),
    [
        ("fp asimd", None, ("neon", 16)),
        ("fp asimd sve", 32, ("sve", 32)),
        ("fp asimd sve sve2", 48, ("sve", 32)),
        ("fp asimd sve", 256, ("sve", 64)),
        ("fp asimd sve", None, ("sve", 64)),
    ],
)
def test_arm_host_detection_selects_best_vector_extension(
    features, length, expected, tmp_path, monkeypatch
):
    (tmp_path / "cpuinfo").write_text(f"Features\t: {features}\nCPU part\t: 0xd40\n")
    if length:
        (tmp_path / "length").write_text(f"{length}\n")
    monkeypatch.setattr(cpu_info, "_CPU_INFO_PATH", tmp_path / "cpuinfo")
    monkeypatch.setattr(cpu, "_SVE_LENGTH_PATH", tmp_path / "length")
    monkeypatch.setattr(cpu.platform, "machine", lambda: "aarch64")
    architecture = cpu.detect_host_target().architecture
    assert (architecture.name, architecture.vector_bytes) == expected


@pytest.mark.qemu
@for_each_kernel
def test_sve_library_is_correct_at_every_vector_length(name):
    kernel, args, _ = KERNELS[name]
    expected = run_in_python(kernel, args)
    assert_same_at_lengths(
        ALL_VECTOR_BITS, emit_default_schedule(kernel, args, SVE), args, expected
    )
    assert_same_at_lengths(
        [0], emit_default_schedule(kernel, args, Target(ARCHITECTURES["neon"])), args, expected
    )


@pytest.mark.qemu
@pytest.mark.parametrize("name", ["mixed", "guarded", "functions", "long_sum", "matmul"])
@pytest.mark.clang
def test_clang_sve_build_matches_python(name):
    kernel, args, _ = KERNELS[name]
    unit, clang = emit_default_schedule(kernel, args, SVE), "clang --target=aarch64-linux-gnu"
    assert_same_at_lengths([256], unit, args, run_in_python(kernel, args), compiler=clang)


@pytest.mark.qemu
def test_prepare_rejects_cpu_without_sve():
    kernel, args, _ = KERNELS["map"]
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run_on_arm(emit_default_schedule(kernel, args, SVE), args, 0)
    assert failure.value.returncode == UNSUPPORTED_CPU_EXIT_CODE


@pytest.mark.qemu
def test_register_tile_has_no_spills():
    args = create_normal_arrays((120, 64), (64, 320), dtype="float32")
    library = build_arm_library(emit_default_schedule(MATMUL_SOURCE, args, SVE), "sve")
    command = ["aarch64-linux-gnu-objdump", "-d", "--no-show-raw-insn", library]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    loop = max(re.split(r"\tb\.\w+\t", listing), key=lambda part: part.count("fmla"))
    loop = loop[loop.index("fmla") : loop.rindex("fmla") + 20]
    assert len(set(re.findall(r"fmla\t(z\d+)", loop))) >= 20
    assert not re.search(r"\t(str|ldr)\tz|\tst1w\t", loop)


@pytest.mark.qemu
@pytest.mark.parametrize(
    ("statement", "error", "valid_value", "invalid_value"),
    [
        ("out[i] = a[at[i]]", IndexError, -N, N),
        ("out[i] = a[at[i]]", IndexError, N - 1, -N - 1),
        ("out[i] = 7 // int(at[i])", ZeroDivisionError, -2, 0),
        ("out[i] = int(at[i]) * 4", OverflowError, -(1 << 61), 1 << 61),
        ("out[i] = int(at[i]) + 4", OverflowError, (1 << 63) - 5, (1 << 63) - 4),
    ],
)
def test_only_active_lanes_fail_a_check(statement, error, valid_value, invalid_value):
    kernel = make_kernel_source("a, at, out", "for i in range(len(at)):", f"    {statement}")
    args = FLOAT64_ARRAYS[0], np.append(make_random_integers(1, N, N - 1), valid_value), np.zeros(N)
    unit = emit_module(
        kernel,
        args,
        [make_step("vectorize", "i", length=4), make_step("unroll", "i", factor=2)],
        SVE,
    )
    assert "svwhilelt" in unit.source
    assert_same_at_lengths(VECTOR_BITS, unit, args, run_in_python(kernel, args))
    args[1][-1] = invalid_value
    for bits in VECTOR_BITS:
        with pytest.raises(error):
            run_on_arm(unit, args, bits)


@pytest.mark.qemu
def test_divergent_while_loop_matches_python():
    kernel = make_kernel_source(
        "a, out",
        "for i in range(len(a)):",
        "    x, steps = a[i], 0",
        "    while abs(x) < 50:",
        "        x, steps = x * 1.5, steps + 1",
        "    out[i] = x + steps",
    )
    args = FLOAT64_ARRAYS[0], np.zeros(N)
    recipe = [make_step("vectorize", "i", length=4), make_step("unroll", "i", factor=2)]
    unit = emit_module(kernel, args, recipe, SVE)
    assert re.search(r"for .*svptest_any", unit.source)
    assert_same_at_lengths(ALL_VECTOR_BITS, unit, args, run_in_python(kernel, args))


def run_at_each_length(unit, args):
    first, *others = (run_on_arm(unit, args, bits)[1][-1] for bits in VECTOR_BITS)
    for other in others:
        np.testing.assert_array_equal(other, first)
    return first


@functions.needs_long_double
@pytest.mark.qemu
@pytest.mark.parametrize("dtype", FLOATS)
def test_sve_float_functions_match_reference(dtype):
    # One slow-path lane sends its whole vector to libm, so the last bits depend on the length.
    for bits in VECTOR_BITS:
        functions.check_inexact(
            dtype, 4, SVE, lambda unit, args, bits=bits: run_on_arm(unit, args, bits)[1][-1]
        )
    functions.check_exact(
        functions.EXACT_EXPRESSIONS, *functions.make_float_inputs(dtype), 4, SVE, run_at_each_length
    )


@pytest.mark.qemu
@pytest.mark.parametrize("dtype", INTEGERS)
def test_sve_integer_functions_match_numpy(dtype):
    divisions = ["a // b", "a % b", "a // 8", "a % 8", "a // 7", "a * b - a"]
    x, y = functions.make_integer_inputs(dtype)
    y[0] = np.array(-1).astype(dtype)
    functions.check_exact(
        [*functions.INTEGER_EXPRESSIONS, *divisions], x, y, 4, SVE, run_at_each_length
    )


@pytest.mark.qemu
@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, *FLOATS])
def test_sve_casts_match_numpy(dtype):
    casts = [f"a.astype(np.{target_dtype})" for target_dtype in ("bool_", *INTEGERS, *FLOATS)]
    kernel = make_kernel_source("a", f"return {', '.join(casts)}")
    args = (
        make_random_integers(0, 127, dtype=dtype)
        if dtype in FLOATS
        else make_random_integers(-(1 << 62), 1 << 62, N, dtype),
    )
    args[0][::5] = 0
    assert_same_at_lengths(
        [384], emit_default_schedule(kernel, args, SVE), args, run_in_python(kernel, args)
    )


# The long mean is too slow under the emulator. `long_sum` covers the same code.
EMULATED_EXAMPLES = [
    example
    for example in EXAMPLES
    if example.name.startswith(("benchmark", "pitfalls", "dialect"))
    and "long_float32" not in example.name
]


@pytest.mark.qemu
@pytest.mark.parametrize("example", EMULATED_EXAMPLES, ids=lambda example: example.name)
@pytest.mark.parametrize(("architecture", "lengths"), [("sve", VECTOR_BITS), ("neon", [0])])
def test_default_and_sampled_schedules_match_numpy(example, architecture, lengths):
    program, args, expected = example.prepare_case()
    target = Target(ARCHITECTURES[architecture], threads=2, l1_bytes=64, l2_bytes=256)
    space, choose = SearchSpace(program, target), random.Random(0).choice
    for point in (
        space.initial_points[0],
        {knob.name: choose(knob.values) for knob in space.knobs},
    ):
        assert_same_at_lengths(
            lengths, emit_kernel(program, space.build_recipe(point), target), args, expected
        )
