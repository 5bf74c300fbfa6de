"""Compiler tasks for requests. Each runs in an `AnalysisRunner` and does not use the database."""

from collections.abc import Sequence

from compiler.analysis.size_binding import count_bytes
from compiler.codegen.artifact import GeneratedModule
from compiler.errors import RecipeError, UserError
from compiler.ir.traversal import get_abi_arrays, get_external_buffers
from compiler.pipeline import emit_kernel, emit_reference
from compiler.scheduling.recipe import Recipe, apply_recipe, get_required_libraries, parse_recipe
from compiler.target import Target
from storage.uploads import UploadStore
from tuner.analysis.analyzed_kernel import AnalyzedKernel, encode_scalar, load_model, parse_kernel
from tuner.analysis.transfer import SimilarKernel, transfer_points
from tuner.requests import JobRequest, KernelSource, SpaceRequest
from tuner.responses import Function, Knob, Parameter, Space
from workers.cluster import NodeInfo
from workers.runner import compute_data_bytes, describe_memory_shortage


def describe_function(source: KernelSource, uploads: UploadStore) -> Function:
    """Return the name and the parameters of the function or model in `source`."""
    if uploaded := load_model(source, uploads):
        graph = uploaded.model.graph
        inputs = [
            Parameter(
                name=name,
                dtype=input_type.dtype,
                shape=list(map(str, input_type.shape)),
                is_static=name in graph.static_inputs,
            )
            for name, input_type in graph.inputs.items()
        ]
        return Function(name=graph.name, parameters=inputs)
    kernel = parse_kernel(source)
    defaults = {name: encode_scalar(value) for name, value in kernel.get_defaults({}).items()}
    parameters = [
        Parameter(name=name, keyword_only=name in kernel.keyword_only, default=defaults.get(name))
        for name in kernel.parameters
        if name != kernel.keywords_parameter
    ]
    return Function(name=kernel.name, parameters=parameters)


def describe_space(analyzed_kernel: AnalyzedKernel, request: SpaceRequest, target: Target) -> Space:
    """Return the search space's knobs, constraint texts and number of combinations."""
    search_space = analyzed_kernel.create_space(request, target)
    return Space(
        knobs=list(map(Knob.model_validate, search_space.knobs)),
        constraints=[constraint.text for constraint in search_space.constraints],
        size=search_space.size,
    )


def check_job(
    analyzed_kernel: AnalyzedKernel, request: JobRequest, target: Target, node: NodeInfo
) -> None:
    """Raise `UserError` if the node has too little memory, or the space or `start` is invalid."""
    program = analyzed_kernel.program
    # Lowering is slow and can only shrink the temporaries, so check this upper bound first.
    arrays = {*get_abi_arrays(program), *get_external_buffers(program.body)}
    calls = analyzed_kernel.calls
    max_bytes = sum(count_bytes(array, call.size_values) for array in arrays for call in calls)
    if describe_memory_shortage(max_bytes, node.memory_bytes):
        reference = emit_reference(program, node.cpu).manifest
        required_bytes = compute_data_bytes(program, reference, calls)
        if reason := describe_memory_shortage(required_bytes, node.memory_bytes):
            raise UserError(reason)
    analyzed_kernel.create_space(request, target)
    if request.start is not None:
        apply_recipe(analyzed_kernel.program, start := parse_recipe(request.start), target)
        if disallowed := get_required_libraries(start) - request.allowed_libraries:
            raise RecipeError(f"`start` uses {min(disallowed)}, which `libraries` excludes")


def suggest_recipes(
    analyzed_kernel: AnalyzedKernel,
    request: SpaceRequest,
    target: Target,
    similar_kernels: Sequence[SimilarKernel],
) -> tuple[Recipe, list[tuple[Recipe, SimilarKernel]]]:
    """Return the default recipe, and the recipes transferred from `similar_kernels`."""
    search_space = analyzed_kernel.create_space(request, target)
    transferred = [
        (search_space.build_recipe(point), similar)
        for point, similar in transfer_points(
            analyzed_kernel.structural_key, search_space, similar_kernels
        )
    ]
    return search_space.build_recipe(search_space.initial_points[0]), transferred


def generate_code(
    analyzed_kernel: AnalyzedKernel, steps: object, target: Target, readable: bool = False
) -> tuple[Recipe, GeneratedModule]:
    """Parse `steps`, and return the recipe and the code generated with it."""
    recipe = parse_recipe(steps)
    return recipe, emit_kernel(analyzed_kernel.program, recipe, target, readable)


def try_apply_recipe(
    analyzed_kernel: AnalyzedKernel, steps: object, target: Target
) -> Recipe | None:
    """Return the parsed `steps`, or None if they no longer apply to the kernel."""
    try:
        apply_recipe(analyzed_kernel.program, recipe := parse_recipe(steps), target)
    except RecipeError:
        return None
    return recipe
