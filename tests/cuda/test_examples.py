"""Every example kernel as CUDA: compiled by NVRTC, and run on the CPU under the sanitizers."""

import re

import pytest

from benchmarks.suite.cases import Case
from compiler.pipeline import emit_kernel
from compiler.target import Gpu, Target
from search_spaces.space import SearchSpace
from tests.compiler.programs.examples import EXAMPLES
from tests.cuda.emulation import SMALL_GPU, run_emulated
from tests.helpers.build_cache import compile_kernels
from tests.helpers.compilation import ROOT, assert_results_match, build_program, get_tolerance
from tests.helpers.search_points import sample_points

pytestmark = [pytest.mark.slow, pytest.mark.cuda_emulation]
# These get both sanitizers at each point. The others get one, and fewer points.
CORE_GROUPS = ("benchmark", "dialect", "pitfalls")


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_default_and_sampled_points_match_numpy(example):
    program, args, expected = example.prepare_case()
    space, is_core = SearchSpace(program, SMALL_GPU), example.name.partition(".")[0] in CORE_GROUPS
    is_tiny = sum(getattr(argument, "size", 1) for argument in args) < 100_000
    points = [
        space.initial_points[0],
        *sample_points(space, 2 * (is_core and is_tiny), example.name),
    ]
    units = list(
        dict.fromkeys(
            emit_kernel(program, space.build_recipe(point), SMALL_GPU) for point in points
        )
    )
    assert compile_kernels(units[0].source, SMALL_GPU.architecture).cubin
    for unit in units:
        for sanitizer in ("thread", "address")[: 1 + is_core]:
            assert_results_match(
                run_emulated(unit, args, sanitizer), expected, get_tolerance(*args)
            )


@pytest.mark.parametrize(
    "path", sorted((ROOT / "benchmarks/kernels").glob("*.py")), ids=lambda path: path.stem
)
def test_default_schedule_at_large_size_fills_blocks_without_spills(path):
    case = Case(path, "large")
    program = build_program(case.load_module().kernel, case.create_inputs())
    for capability in (80, 90):
        space = SearchSpace(program, target := Target.from_gpu(capability, Gpu()))
        source = emit_kernel(program, space.build_recipe(space.initial_points[0]), target).source
        log = compile_kernels(source, target.architecture).log
        assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}
        assert max(map(int, re.findall(r"__launch_bounds__\((\d+)\)", source))) >= 64
