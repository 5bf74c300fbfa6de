"""Recipes: their JSON form, and applying them to a program."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Annotated, Any, get_args

from pydantic import Field, TypeAdapter, ValidationError

from compiler.errors import RecipeError
from compiler.ir.affine import multiply_sizes
from compiler.ir.nodes import Block, Loop, Network, Program, SizeLimit
from compiler.ir.routine_calls import get_routine_calls
from compiler.ir.schedule_tree import Schedule
from compiler.ir.traversal import (
    IdentityKey,
    filter_stores,
    get_buffers,
    get_loop_names,
    split_regions,
    walk_nodes,
)
from compiler.scheduling.array_contraction import contract_temporaries
from compiler.scheduling.steps.base import Phase, ProgramStep, ScheduleStep, Step
from compiler.scheduling.steps.loop.annotate import Parallel, Unroll, Vectorize, check_code_size
from compiler.scheduling.steps.loop.bind import Bind
from compiler.scheduling.steps.loop.double_buffer import DoubleBuffer
from compiler.scheduling.steps.loop.library import Library
from compiler.scheduling.steps.loop.pack import Pack
from compiler.scheduling.steps.loop.reorder import Collapse, Permute, Skew, Tile
from compiler.scheduling.steps.loop.stage import Accumulate, Prefetch, Stage
from compiler.scheduling.steps.program.alternate import Alternate
from compiler.scheduling.steps.program.block_updates import BlockUpdates
from compiler.scheduling.steps.program.by_columns import ByColumns
from compiler.scheduling.steps.program.case import SelectCase
from compiler.scheduling.steps.program.cut import Cut
from compiler.scheduling.steps.program.fuse import Fuse
from compiler.scheduling.steps.program.inline import Inline
from compiler.scheduling.steps.program.layer import SelectLayer
from compiler.scheduling.steps.program.mirror import Mirror
from compiler.scheduling.steps.program.overlap_time import OverlapTime
from compiler.scheduling.steps.program.rotate import Rotate
from compiler.scheduling.steps.program.split_complex import SplitComplex
from compiler.scheduling.steps.program.split_panel import SplitPanel
from compiler.scheduling.steps.program.split_reduction import SplitReduction
from compiler.scheduling.steps.program.tile_time import TileTime
from compiler.target import Target

FORMAT_VERSION = 1
MAX_STEPS = 20_000

type AnyStep = Annotated[
    Fuse
    | Inline
    | Alternate
    | Rotate
    | Mirror
    | SplitComplex
    | Cut
    | ByColumns
    | BlockUpdates
    | SplitPanel
    | Skew
    | Prefetch
    | TileTime
    | OverlapTime
    | SplitReduction
    | Tile
    | Permute
    | Collapse
    | Stage
    | Accumulate
    | Vectorize
    | Unroll
    | Parallel
    | Bind
    | Pack
    | Library
    | SelectLayer
    | SelectCase
    | DoubleBuffer,
    Field(discriminator="step"),
]
type Recipe = Sequence[Step]
type RecipeJson = list[dict[str, Any]]

STEPS: dict[str, type[Step]] = {
    step_class.model_fields["step"].default: step_class
    for step_class in get_args(get_args(AnyStep.__value__)[0])
}
_WRONG_DEVICE_HINTS = {
    "cpu": "Use `parallel` and `vectorize`, or the target `cuda`.",
    "cuda": "Use `bind`. The adjacent accesses of an unrolled loop become vectors by themselves.",
}
_STEP_ADAPTER: TypeAdapter[Step] = TypeAdapter(AnyStep)


@dataclass(frozen=True)
class RecipeCase:
    """The `steps` for the calls that meet `condition`, and that of no earlier case."""

    number: int
    condition: SizeLimit | None
    steps: list[Step] = field(default_factory=list)


def parse_recipe(data: object) -> Recipe:
    """Parse a list of steps, or a document `{"version": 1, "steps": [...]}`."""
    if isinstance(data, dict):
        if unknown := [f"`{name}`" for name in data if name not in ("version", "steps")]:
            raise RecipeError(
                f"unknown fields in the recipe: {', '.join(unknown)}",
                hint="A recipe document has `version` and `steps`.",
            )
        if data.get("version") != FORMAT_VERSION:
            raise RecipeError(
                f"the recipe's version is {data.get('version')!r}, not {FORMAT_VERSION}"
            )
        data = data.get("steps")
    if not isinstance(data, list) or len(data) > MAX_STEPS:
        raise RecipeError(f"a recipe is a list of at most {MAX_STEPS} steps")
    steps = []
    for number, item in enumerate(data, 1):
        try:
            steps.append(_STEP_ADAPTER.validate_python(item))
        except ValidationError as error:
            # A misspelled field is also reported as missing; the misspelling is more useful.
            first_error = min(
                error.errors(), key=lambda detail: detail["type"] != "extra_forbidden"
            )
            location = "".join(f"`{part}`: " for part in first_error["loc"][1:2])
            raise RecipeError(f"step {number}: {location}{first_error['msg']}") from error
    return steps


def serialize_recipe(recipe: Recipe) -> RecipeJson:
    """Return the JSON form of `recipe`, without the fields that have default values."""
    return [
        {"step": step.model_dump()["step"]} | step.model_dump(exclude_defaults=True)
        for step in recipe
    ]


def get_required_libraries(recipe: Recipe) -> set[str]:
    return {step.name for step in recipe if isinstance(step, Library)}


def has_cases(recipe: Recipe) -> bool:
    return any(isinstance(step, SelectCase) for step in recipe)


def split_cases(program: Program, recipe: Recipe) -> list[RecipeCase]:
    """Return the cases of `recipe` that can run. Only the last has no condition.

    A condition on constant sizes is decided here. If no case matches, the last has no steps.
    """
    if not has_cases(recipe):
        return [RecipeCase(1, None, list(recipe))]
    cases: list[RecipeCase] = []
    for number, step in enumerate(recipe, 1):
        with _prefix_errors_with_step(number, step):
            if isinstance(step, SelectCase):
                if cases and not cases[-1].condition:
                    raise RecipeError("the previous case matches every call")
                cases.append(RecipeCase(len(cases) + 1, step.build_limit(program)))
            elif cases:
                cases[-1].steps.append(step)
            else:
                raise RecipeError("a recipe with cases must start with a `case` step")
    reachable = []
    for case in cases:
        product = multiply_sizes(case.condition.factors) if case.condition else 0
        if not isinstance(product, int):
            reachable.append(case)
        elif not case.condition or product < case.condition.limit:
            return [*reachable, replace(case, condition=None)]
    return [*reachable, RecipeCase(len(cases) + 1, None)]


def map_cases[T](
    program: Program, recipe: Recipe, apply_steps: Callable[[Program, Recipe], T]
) -> list[T]:
    """Return the result of `apply_steps` for the steps of each case of `recipe`."""
    if not has_cases(recipe):
        return [apply_steps(program, recipe)]
    results = []
    for case in split_cases(program, recipe):
        with _prefix_errors(f"case {case.number}, "):
            results.append(apply_steps(program, case.steps))
    return results


def restructure_program(program: Program, recipe: Recipe) -> Program:
    """Return `program` after the restructuring steps of `recipe`."""
    numbered = enumerate(recipe, 1)
    steps = [
        (number, _serialize_step(step))
        for number, step in numbered
        if isinstance(step, ProgramStep)
    ]
    return _restructure_cached(IdentityKey(program), tuple(steps)) if steps else program


# Most trials of a job share a structure. Reusing the regions also reuses their cached analyses.
@lru_cache(maxsize=256)
def _restructure_cached(
    program: IdentityKey[Program], steps: tuple[tuple[int, str], ...]
) -> Program:
    body = program.value.body
    for number, text in steps:
        step = _STEP_ADAPTER.validate_json(text)
        assert isinstance(step, ProgramStep)
        with _prefix_errors_with_step(number, step):
            body = apply_restructuring(body, step)
    return replace(program.value, regions=split_regions(body))


def apply_restructuring(body: Block, step: ProgramStep) -> Block:
    """Apply `step` to `body`, remove empty loops, and check that all names remain unique."""
    _require_loops(step, get_loop_names(body))
    old_body, calls, body = body, get_routine_calls(body), step.rewrite_body(body)
    if calls and not isinstance(step, Fuse | Inline) and get_routine_calls(body) != calls:
        raise RecipeError("the step cannot transform the call of a library routine")
    if not step.supports_heap_buffers:
        _require_unchanged_heap_accesses(old_body, body)
    if any(isinstance(node, Loop) and not node.body for node in walk_nodes(body)):
        body = filter_stores(body, lambda store: True)
    if duplicates := [name for name, count in Counter(get_loop_names(body)).items() if count > 1]:
        raise RecipeError(f"there already is a loop `{duplicates[0]}`")
    if duplicates := [
        name
        for name, count in Counter(buffer.name for buffer in get_buffers(body)).items()
        if count > 1
    ]:
        raise RecipeError(f"there already is an array `{duplicates[0]}`")
    return body


def _require_unchanged_heap_accesses(old_body: Block, body: Block) -> None:
    kept_ids = set(map(id, body))
    for node in (node for node in old_body if id(node) not in kept_ids):
        buffers = (buffer for buffer in get_buffers([node]) if buffer.role == "heap")
        if (buffer := next(buffers, None)) and node not in body:
            raise RecipeError(f"the size of `{buffer.name}` depends on data")


def apply_recipe(program: Program, recipe: Recipe, target: Target) -> list[list[Schedule]]:
    """Return, for each layer of a model or each case of a kernel, one schedule per region."""
    if has_cases(recipe) and program.network:
        raise RecipeError("only a Python kernel has cases")
    if not program.network:
        return map_cases(program, recipe, partial(_schedule_program, target=target))

    def schedule_layer(layer: Program, steps: Recipe) -> list[Schedule]:
        return _schedule_layer(IdentityKey(layer), tuple(map(_serialize_step, steps)), target)

    return map_layers(program.network, recipe, schedule_layer)


def map_layers[T](
    network: Network, recipe: Recipe, apply_steps: Callable[[Program, Recipe], T]
) -> list[T]:
    """Return the result of `apply_steps` for each layer's program and its steps in `recipe`."""
    layers = {layer.name: list[Step]() for layer in network.layers}
    steps = None
    for number, step in enumerate(recipe, 1):
        if (steps := layers.get(step.name) if isinstance(step, SelectLayer) else steps) is None:
            with _prefix_errors_with_step(number, step):
                hint = f"Layers: {', '.join(layers)}"
                raise RecipeError("a `layer` step must first name a layer of the model", hint=hint)
        steps += [] if isinstance(step, SelectLayer) else [step]
    results = []
    for layer in network.layers:
        with _prefix_errors(f"layer `{layer.name}`, "):
            results.append(apply_steps(layer.program, layers[layer.name]))
    return results


def _serialize_step(step: Step) -> str:
    return step.model_dump_json()


# A trial leaves most layers unchanged.
@lru_cache(maxsize=1024)
def _schedule_layer(
    program: IdentityKey[Program], steps: tuple[str, ...], target: Target
) -> list[Schedule]:
    return _schedule_program(program.value, list(map(_STEP_ADAPTER.validate_json, steps)), target)


def _schedule_program(program: Program, recipe: Recipe, target: Target) -> list[Schedule]:
    """Apply `recipe` phase by phase. Loop names are unique, so they identify a step's region."""
    for number, step in enumerate(recipe, 1):
        if isinstance(step, SelectLayer):
            with _prefix_errors_with_step(number, step):
                raise RecipeError("only a model has layers")
        if step.device not in (None, target.device):
            with _prefix_errors_with_step(number, step):
                raise RecipeError(
                    f"the step does not support `{target.device}`",
                    hint=_WRONG_DEVICE_HINTS[target.device],
                )
    sources = map(Schedule.from_region, restructure_program(program, recipe).regions)
    schedules = [replace(schedule, threads=target.threads, gpu=target.gpu) for schedule in sources]
    region_by_loop = {
        name: index for index, schedule in enumerate(schedules) for name in schedule.loop_names
    }
    for phase in Phase:
        if phase is Phase.STORE:
            for schedule in schedules:
                check_code_size(schedule)
            schedules = contract_temporaries(schedules)
        for number, step in enumerate(recipe, 1):
            if step.phase is phase and isinstance(step, ScheduleStep):
                with _prefix_errors_with_step(number, step):
                    _apply_step(step, schedules, region_by_loop)
    return schedules


@contextmanager
def _prefix_errors(prefix: str) -> Iterator[None]:
    try:
        yield
    except RecipeError as error:
        raise RecipeError(prefix + error.reason, error.position, error.hint) from error


@contextmanager
def _prefix_errors_with_step(number: int, step: Step) -> Iterator[None]:
    """Prefix the message of a `RecipeError` with the number and the name of `step`."""
    try:
        yield
    except RecipeError as error:
        reason = f"step {number} ({serialize_recipe([step])[0]['step']}): {error.reason}"
        raise RecipeError(reason, error.position, error.hint) from error


def _require_loops(step: Step, defined_loops: Collection[str]) -> None:
    if unknown := [name for name in step.loop_names if name not in defined_loops]:
        raise RecipeError(
            f"there is no loop `{unknown[0]}`", hint=f"Loops: {', '.join(defined_loops) or 'none'}"
        )


def _apply_step(
    step: ScheduleStep, schedules: list[Schedule], region_by_loop: dict[str, int]
) -> None:
    """Apply `step` in place. `region_by_loop` omits copy loops, which recipes cannot name."""
    _require_loops(step, region_by_loop)
    if isinstance(step, Tile) and step.outer_name in region_by_loop:
        raise RecipeError(
            f"there already is a loop `{step.outer_name}`", hint="Give `outer` another name."
        )
    region, *others = {region_by_loop[name] for name in step.loop_names}
    if others:
        raise RecipeError(f"the loops {step.loop_names} are in separate nests")
    schedules[region] = step.apply(
        replace(schedules[region], external_loop_names=region_by_loop.keys())
    )
    if step.phase is Phase.REORDER:
        region_by_loop |= dict.fromkeys(schedules[region].loop_names, region)
