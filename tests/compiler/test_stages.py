"""Tests of stopping the pipeline at a stage. They need no C compiler and no service."""

import pytest

from compiler import pipeline
from compiler.errors import RecipeError, UserError
from compiler.ir.printer import Setup, format_program
from compiler.ir.traversal import IdentityKey
from compiler.scheduling.recipe import apply_recipe, parse_recipe
from compiler.stages import get_stage_names
from tests.compiler.golden.cases import PASS_CASES, STEP_CASES, create_step

CASES = [
    STEP_CASES["pack"],
    STEP_CASES["double_buffer"],
    PASS_CASES["select_scalable_loops"],
    PASS_CASES["fuse_epilogues"],
]


@pytest.mark.parametrize("case", CASES)
def test_every_stage_prints_and_last_is_input_of_code_generation(case):
    *_, actual = (case.format_ir(stage, case.recipe) for stage in get_stage_names(case.target))
    program = case.kernel.bind_arguments()()
    (schedules,) = apply_recipe(program, parse_recipe(case.recipe), case.target)
    lowered = pipeline._lower_schedules(IdentityKey(schedules), case.target)
    body = [Setup(lowered.setup)] if lowered.setup else []
    body += [node for region in lowered.regions for node in region]
    assert actual == format_program(program, bodies=[body])


@pytest.mark.parametrize("case", [STEP_CASES["inline"], STEP_CASES["layer"]])
def test_restructured_stage_ignores_invalid_loop_step(case):
    recipe = [*case.recipe, create_step("unroll", "absent")]
    assert case.format_ir("restructured", recipe) == case.format_ir("restructured", case.recipe)
    with pytest.raises(RecipeError, match="no loop `absent`"):
        case.format_ir("schedule", recipe)


def test_stage_of_other_device_is_rejected_with_stage_list():
    case = STEP_CASES["tile"]
    with pytest.raises(UserError, match="no stage `insert_barriers` for cpu:avx2") as error:
        case.format_ir("insert_barriers", [])
    assert error.value.hint == f"Stages: {', '.join(get_stage_names(case.target))}"
