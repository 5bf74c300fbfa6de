"""Checks generated programs and recipes against CPython, with fixed and run-time sizes.

`--hypothesis-profile long` runs many more examples.
"""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compiler.errors import RecipeError
from compiler.ir.loop_nests import get_perfect_nest
from compiler.ir.nodes import Loop
from compiler.ir.schedule_tree import walk_loop_paths
from compiler.ir.traversal import get_buffers, get_loop_names, walk_nodes
from compiler.scheduling.recipe import (
    apply_recipe,
    parse_recipe,
    restructure_program,
)
from search_spaces.space import SearchSpace
from tests.helpers.compilation import (
    HOST_TARGET,
    SMALL_CACHE_TARGET,
    TWO_CORE_TARGET,
    make_step,
)
from tests.helpers.generated_programs import generated_cases


def draw_loop_step(draw, schedule, step_index):
    names = draw(
        st.sampled_from([[axis.name for axis in path] for path in walk_loop_paths(schedule.tree)])
    )
    names = [name for name in names if "." not in name] or ["none"]
    loop = draw(st.sampled_from(names))
    buffer = draw(st.sampled_from(schedule.array_names))
    layouts = [
        {},
        {},
        {"order": [1, 0]},
        {"panel": 4},
        {"order": [1, 0], "panel": 3},
        {"indexed_by": names[-1]},
    ]
    return draw(
        st.sampled_from(
            [
                make_step("split_reduction", loop, parts=draw(st.integers(2, 3))),
                make_step(
                    "tile",
                    loop,
                    size=draw(st.integers(1, 8)),
                    outer=f"t{step_index}",
                    offset=draw(st.sampled_from([0, 0, 3])),
                ),
                make_step("permute", loops=list(draw(st.permutations(names[-3:])))),
                make_step("skew", names[-1], by=loop, factor=draw(st.integers(1, 2))),
                make_step("prefetch", names[-1], array=buffer, ahead=loop),
                make_step("collapse", loops=names[-2:]),
                make_step(
                    "parallel", loop, threads=draw(st.integers(2, 3)), dynamic=draw(st.booleans())
                ),
                make_step(
                    "vectorize",
                    draw(st.sampled_from([loop, names[-1]])),
                    length=draw(st.sampled_from([2, 4, 8])),
                    stream=draw(st.booleans()),
                ),
                make_step("unroll", loop, factor=draw(st.sampled_from([None, 2, 3]))),
                make_step("stage", loop, array=buffer, **draw(st.sampled_from(layouts))),
                make_step("accumulate", loop, prefetch=draw(st.booleans())),
            ]
        )
    )


def draw_program_step(draw, program):
    loops = [node for node in walk_nodes(program.body) if isinstance(node, Loop)]
    parent = draw(st.sampled_from([None, *loops]))
    nests = [node for node in (parent.body if parent else program.body) if isinstance(node, Loop)]
    names = [
        draw(st.sampled_from(get_perfect_nest(nest)[:1] + get_perfect_nest(nest))).name
        for nest in nests
    ]
    size = draw(st.sampled_from([1, 1, 2, 3]))
    arrays = st.sampled_from([buffer.name for buffer in get_buffers(program.body)] or ["none"])
    others = [make_step("inline", array=draw(arrays))]
    if parent:
        inner = draw(st.sampled_from(get_loop_names([parent])))
        others += [
            make_step(
                "alternate", parent.name, arrays=draw(st.lists(arrays, min_size=1, max_size=2))
            ),
            make_step("cut", inner, at=parent.name),
            make_step(
                "block_updates",
                parent.name,
                updates=[inner],
                size=size + 1,
                triangular=draw(st.booleans()),
            ),
            make_step("by_columns", parent.name),
            make_step("split_panel", parent.name, rows=[inner]),
        ]
    if draw(st.booleans()):
        return draw(st.sampled_from(others))
    if parent and draw(st.booleans()):
        return make_step(
            "tile_time",
            parent.name,
            rows=names,
            steps=draw(st.integers(1, 3)),
            size=size,
            parts=draw(st.integers(1, 2)),
        )
    start = draw(st.integers(0, max(0, len(names) - 2)))
    return make_step("fuse", loops=names[start : start + draw(st.integers(2, 4))], size=size)


@given(generated_cases(), st.data())
@pytest.mark.slow
def test_legal_recipe_preserves_result(case, data):
    program, recipe = case.build_program(), []
    for _ in range(data.draw(st.integers(0, 12))):
        proposed = draw_program_step(data.draw, restructure_program(program, recipe))
        with suppress(RecipeError):
            restructure_program(program, extended_recipe := [*recipe, *parse_recipe([proposed])])
            recipe = extended_recipe
    (schedules,) = apply_recipe(program, recipe, TWO_CORE_TARGET)
    for step_index in range(data.draw(st.integers(3, 12))):
        if not (
            schedules_with_loops := [schedule for schedule in schedules if schedule.loop_names]
        ):
            break
        proposed = draw_loop_step(
            data.draw, data.draw(st.sampled_from(schedules_with_loops)), step_index
        )
        try:
            extended_recipe = [*recipe, *parse_recipe([proposed])]
            (schedules,), recipe = (
                apply_recipe(program, extended_recipe, TWO_CORE_TARGET),
                extended_recipe,
            )
        except RecipeError:
            continue
    case.assert_preserves_results(program, recipe)


@pytest.mark.slow
@given(generated_cases(), st.data())
def test_search_space_point_is_legal_and_preserves_result(case, data):
    program = case.build_program()
    space = SearchSpace(program, data.draw(st.sampled_from([HOST_TARGET, SMALL_CACHE_TARGET])))
    point = {knob.name: data.draw(st.sampled_from(knob.values)) for knob in space.knobs}
    case.assert_preserves_results(program, space.build_recipe(point))
