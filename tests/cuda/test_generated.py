"""Generated programs, under generated recipes and at points of their spaces."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compiler.errors import RecipeError
from compiler.ir.schedule_tree import AllocateNode, walk_tree
from compiler.pipeline import emit_kernel
from compiler.scheduling.recipe import apply_recipe, parse_recipe
from search_spaces.space import SearchSpace
from tests.cuda.emulation import SMALL_GPU, run_emulated
from tests.helpers.compilation import build_program, make_step
from tests.helpers.generated_programs import assert_preserves_result, programs

pytestmark = [pytest.mark.slow, pytest.mark.cuda_emulation]


def run_on_emulated_gpu(program, recipe, args):
    return run_emulated(emit_kernel(program, recipe, SMALL_GPU), args, "thread")


def draw_step(draw, schedule, step_index):
    loops = [name for name in schedule.loop_names if "." not in name]
    loop = draw(st.sampled_from(loops))
    path = [axis.name for axis in schedule.get_path(loop) if axis.name in loops]
    local_buffers = [
        buffer.name
        for item in walk_tree(schedule.tree)
        if isinstance(item, AllocateNode)
        for buffer in item.buffers
    ]
    binding = draw(st.sampled_from(["blocks", "warps", "threads", "threads", "threads"]))
    bind = make_step(
        "bind", loops=path[-draw(st.integers(1, 2)) :], to=binding, atomic=draw(st.booleans())
    )
    bind |= {"threads": draw(st.sampled_from([32, 64]))} if binding == "threads" else {}
    array = draw(st.sampled_from(schedule.array_names + local_buffers))
    stage = make_step("stage", loop, array=array, vector=draw(st.sampled_from([1, 2])))
    return draw(
        st.sampled_from(
            [
                *[bind] * 4,
                *[stage] * 2,
                make_step("tile", loop, size=draw(st.integers(2, 8)), outer=f"t{step_index}"),
                make_step("permute", loops=draw(st.permutations(path))),
                make_step("unroll", loop, **draw(st.sampled_from([{}, {"factor": 2}]))),
                make_step("accumulate", loop),
                make_step("double_buffer", loop),
            ]
        )
    )


@given(programs, st.data())
def test_legal_recipes_preserve_result(case, data):
    program, recipe = build_program(*case), []
    (schedules,) = apply_recipe(program, recipe, SMALL_GPU)
    for step_index in range(data.draw(st.integers(4, 20))):
        if schedules_with_loops := [
            schedule
            for schedule in schedules
            if any("." not in name for name in schedule.loop_names)
        ]:
            proposed_step = draw_step(
                data.draw, data.draw(st.sampled_from(schedules_with_loops)), step_index
            )
            with suppress(RecipeError):
                extended_recipe = [*recipe, *parse_recipe([proposed_step])]
                (schedules,), recipe = (
                    apply_recipe(program, extended_recipe, SMALL_GPU),
                    extended_recipe,
                )
    assert_preserves_result(*case, program, recipe, run_on_emulated_gpu)


@given(programs, st.data())
def test_search_space_points_are_legal_and_preserve_result(case, data):
    space = SearchSpace(program := build_program(*case), SMALL_GPU)
    point = {knob.name: data.draw(st.sampled_from(knob.values)) for knob in space.knobs}
    recipe = space.build_recipe(space.initial_points[0] if space.find_violation(point) else point)
    assert_preserves_result(*case, program, recipe, run_on_emulated_gpu)
