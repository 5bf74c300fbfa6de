"""The compiler pipeline: from a program to C or CUDA, under a recipe or as the reference."""

from dataclasses import replace
from functools import lru_cache

from compiler.analysis.error_bounds import estimate_reduction_lengths
from compiler.codegen.artifact import GeneratedModule, LoweredProgram
from compiler.codegen.c.translation_unit import print_translation_unit
from compiler.codegen.cuda.translation_unit import print_cuda_unit
from compiler.ir.dtypes import DOUBLE_PRECISION_DTYPES
from compiler.ir.expressions import build_cast
from compiler.ir.heap_arrays import is_resize, reject_heap_buffers
from compiler.ir.nodes import Buffer, Call, Load, Program, Store
from compiler.ir.passes import PassList, run_passes
from compiler.ir.routine_calls import get_routine_buffers, reject_routine_calls
from compiler.ir.schedule_tree import Schedule
from compiler.ir.traversal import IdentityKey, map_reads, map_result, map_stores
from compiler.lowering.cpu import lower_for_cpu
from compiler.lowering.epilogue_fusion import fuse_epilogues
from compiler.lowering.gpu import lower_for_gpu
from compiler.lowering.init_fusion import fuse_initializations
from compiler.lowering.repeated_regions import find_repetitions
from compiler.scheduling.recipe import Recipe, apply_recipe, split_cases
from compiler.target import Target

# The lowering passes that move code between regions. They precede those of each device.
SCHEDULE_PASSES: PassList[list[Schedule]] = {
    "fuse_initializations": fuse_initializations,
    "fuse_epilogues": fuse_epilogues,
}


def emit_kernel(
    program: Program, recipe: Recipe, target: Target, readable: bool = False
) -> GeneratedModule:
    """Apply `recipe` to `program`, lower the result and print it for `target`."""
    if target.gpu:
        reject_heap_buffers(program)
        reject_routine_calls(program)
    subprograms = [
        _lower_schedules(IdentityKey(schedules), target)
        for schedules in apply_recipe(program, recipe, target)
    ]
    if not program.network:
        cases = zip(subprograms, split_cases(program, recipe), strict=True)
        subprograms = [replace(lowered, condition=case.condition) for lowered, case in cases]
    if target.gpu:
        return print_cuda_unit(program, subprograms, target)
    return print_translation_unit(program, subprograms, target.architecture, readable)


# Layers that a trial does not change have identical schedule objects, so they hit this cache.
@lru_cache(maxsize=256)
def _lower_schedules(key: IdentityKey[list[Schedule]], target: Target) -> LoweredProgram:
    schedules = run_passes(SCHEDULE_PASSES, key.value)
    if gpu := target.gpu:
        return LoweredProgram([lower_for_gpu(schedule, gpu) for schedule in schedules])
    setups = (replace(schedule, tree=schedule.setup) for schedule in schedules if schedule.setup)
    repetitions = find_repetitions([schedule.tree for schedule in schedules])
    blocks = {
        index: lower_for_cpu(schedule, target.architecture)
        for index, schedule in enumerate(schedules)
        if index not in repetitions
    }
    blocks |= {index: blocks[repeat.original_index] for index, repeat in repetitions.items()}
    return LoweredProgram(
        [blocks[index] for index in range(len(schedules))],
        tuple(node for schedule in setups for node in lower_for_cpu(schedule, target.architecture)),
        repetitions=repetitions,
    )


def emit_reference(program: Program, target: Target) -> GeneratedModule:
    """Emit the untransformed program, with reduction targets widened to double precision."""
    if network := program.network:
        layers = (
            replace(layer, program=_widen_accumulators(layer.program, may_change_interface=False))
            for layer in network.layers
        )
        return emit_kernel(
            replace(program, network=replace(network, layers=tuple(layers))), [], target
        )
    return emit_kernel(_widen_accumulators(program, may_change_interface=True), [], target)


def _widen_accumulators(program: Program, may_change_interface: bool) -> Program:
    """Return `program` with double-precision reduction targets.

    Without `may_change_interface`, only temporaries are widened.
    """
    routine_buffers = get_routine_buffers(program.body)
    reduced = {
        buffer
        for buffer in estimate_reduction_lengths(program)
        if buffer.dtype in DOUBLE_PRECISION_DTYPES
        and buffer not in routine_buffers
        and (may_change_interface or buffer.role == "temporary")
    }

    def widen_buffer(buffer: Buffer) -> Buffer:
        return (
            replace(buffer, dtype=DOUBLE_PRECISION_DTYPES[buffer.dtype])
            if buffer in reduced
            else buffer
        )

    def widen_store(store: Store) -> Store:
        store = map_reads(
            store, lambda load: build_cast(Load(widen_buffer(load.buffer), load.index), load.dtype)
        )
        target = Load(widen_buffer(store.target.buffer), store.target.index)
        if is_resize(store):
            assert isinstance(store.value, Call)
            return replace(store, target=target, value=replace(store.value, dtype=target.dtype))
        return replace(store, target=target, value=build_cast(store.value, target.dtype))

    return Program(
        tuple(
            replace(parameter, buffer=parameter.buffer and widen_buffer(parameter.buffer))
            for parameter in program.parameters
        ),
        tuple(map_stores(region, widen_store) for region in program.regions),
        map_result(program.result, widen_buffer),
        sizes=program.sizes,
    )
