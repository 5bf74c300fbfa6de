"""Stops the pipeline at a named stage and prints the IR there."""

from collections.abc import Callable, Iterable, Sequence

from compiler.errors import UserError
from compiler.ir.affine import multiply_sizes
from compiler.ir.nodes import Block, Program
from compiler.ir.passes import PassList, run_passes
from compiler.ir.printer import Printable, Setup, format_program
from compiler.ir.schedule_tree import Schedule, ScheduleTree
from compiler.lowering.bounds import derive_bounds
from compiler.lowering.cpu import get_cpu_passes
from compiler.lowering.gpu import get_gpu_passes
from compiler.normalize import NORMALIZATION_PASSES
from compiler.pipeline import SCHEDULE_PASSES
from compiler.scheduling.recipe import (
    Recipe,
    apply_recipe,
    map_cases,
    map_layers,
    restructure_program,
    split_cases,
)
from compiler.target import Target

# The stages that do not depend on a recipe or a target.
PROGRAM_STAGES = ("frontend", *NORMALIZATION_PASSES, "normalized")
_SCHEDULE_STAGES = ("schedule", *SCHEDULE_PASSES)


def get_stage_names(target: Target) -> list[str]:
    """Return the stages of the pipeline for `target`, in order."""
    return [*PROGRAM_STAGES, "restructured", *_SCHEDULE_STAGES, *_get_block_stages(target)]


def check_stage(stage: str, target: Target) -> None:
    """Raise `UserError` unless the pipeline for `target` has `stage`."""
    if stage not in (stage_names := get_stage_names(target)):
        raise UserError(
            f"there is no stage `{stage}` for {target.device}:{target.architecture.name}",
            hint=f"Stages: {', '.join(stage_names)}",
        )


def format_stage(
    stage: str,
    build_program: Callable[[int | None], Program],
    recipe: Recipe,
    target: Target,
    name: str = "kernel",
) -> str:
    """Return the IR after `stage`, as a function called `name`. No later stage runs.

    `build_program(pass_count)` returns the front end's program after `pass_count` normalisation
    passes, or after all for None.
    """
    check_stage(stage, target)
    if stage in PROGRAM_STAGES:
        pass_count = None if stage == "normalized" else PROGRAM_STAGES.index(stage)
        return format_program(build_program(pass_count), name)
    program = build_program(None)
    if stage == "restructured":
        subprograms = (
            map_layers(program.network, recipe, restructure_program)
            if program.network
            else map_cases(program, recipe, restructure_program)
        )
        return _format_bodies(
            program, name, recipe, [subprogram.body for subprogram in subprograms]
        )
    bodies = [
        _lower_to_stage(schedules, target, stage)
        for schedules in apply_recipe(program, recipe, target)
    ]
    return _format_bodies(program, name, recipe, bodies)


def _format_bodies(
    program: Program, name: str, recipe: Recipe, bodies: Sequence[Sequence[Printable]]
) -> str:
    """Return a model with the `bodies` of its layers, or a function for each case of a kernel."""
    if program.network or len(bodies) == 1:
        return format_program(program, name, bodies)
    texts = []
    for case, body in zip(split_cases(program, recipe), bodies, strict=True):
        title = "otherwise"
        if condition := case.condition:
            title = f"if {multiply_sizes(condition.factors)} < {condition.limit}"
        texts.append(f"# {title}\n{format_program(program, name, [body])}")
    return "\n".join(texts)


def _get_block_passes(target: Target) -> PassList[Block]:
    return get_gpu_passes(target.gpu) if target.gpu else get_cpu_passes(target.architecture)


def _get_block_stages(target: Target) -> list[str]:
    return ["derive_bounds", *_get_block_passes(target), "lowered"]


def _lower_to_stage(schedules: list[Schedule], target: Target, stage: str) -> list[Printable]:
    if stage in _SCHEDULE_STAGES:
        return [*run_passes(SCHEDULE_PASSES, schedules, _SCHEDULE_STAGES.index(stage))]
    passes, pass_count = _get_block_passes(target), _get_block_stages(target).index(stage)

    def lower_trees(trees: Iterable[ScheduleTree]) -> list[Printable]:
        blocks = (run_passes(passes, derive_bounds(tree), pass_count) for tree in trees)
        return [node for block in blocks for node in block]

    schedules = run_passes(SCHEDULE_PASSES, schedules)
    setup = lower_trees(schedule.setup for schedule in schedules)
    body = lower_trees(schedule.tree for schedule in schedules)
    return [Setup(setup), *body] if setup else body
