"""Routes that analyse or build a kernel without a search."""

from base64 import b64encode

from fastapi import APIRouter

from api.dependencies import Tuner, use_slow_route_pool
from api.errors import document_errors
from api.schemas import Best, Build, Code, Function, Knob, Parameter, Space
from compiler.codegen.artifact import GeneratedModule
from compiler.scheduling.recipe import serialize_recipe
from compiler.target import Target
from tuner.analysis import tasks
from tuner.analysis.analyzed_kernel import AnalyzedKernel
from tuner.recipes.lookup import RecipeMatch
from tuner.requests import BuildRequest, KernelSource, RecipeRequest, SpaceRequest

router = APIRouter(tags=["kernels"], responses=document_errors(400, 413))


def _describe_match(match: RecipeMatch) -> Best:
    return Best(match=match.kind, recipe=serialize_recipe(match.recipe), ms=match.ms, job=match.job)


def _generate_code(
    analyzed_kernel: AnalyzedKernel, request: RecipeRequest, target: Target, tuner: Tuner
) -> tuple[RecipeMatch, GeneratedModule]:
    match = (
        tuner.recipe_lookup.find_best_recipe(analyzed_kernel, request, target)
        if request.recipe is None
        else None
    )
    steps = serialize_recipe(match.recipe) if match else request.recipe
    recipe, module = tuner.repository.run_analysis(
        tasks.generate_code, analyzed_kernel, steps, target
    )
    return match or RecipeMatch("exact", recipe), module


def _describe_code(
    analyzed_kernel: AnalyzedKernel, match: RecipeMatch, module: GeneratedModule
) -> Code:
    return Code(
        **dict(_describe_match(match)),
        kernel=analyzed_kernel.fingerprint,
        source=module.source,
        manifest=module.manifest,
        weights=analyzed_kernel.weights_hash,
    )


@router.post("/best", name="best")
@use_slow_route_pool
def get_best_recipe(request: SpaceRequest, tuner: Tuner) -> Best:
    """The stored recipe for this signature and target, a similar kernel's, or the default."""
    target = tuner.targets.resolve_any(request)
    return _describe_match(
        tuner.recipe_lookup.find_best_recipe(tuner.analyze_request(request), request, target)
    )


@router.post("/build", name="build")
@use_slow_route_pool
def build_kernel(request: BuildRequest, tuner: Tuner) -> Build:
    """The source, the library and the manifest, for the given recipe or the best one known.

    New code is verified first, on `data` or on generated data, if the reference takes under 2 s.
    """
    try:
        target, analyzed_kernel = (
            tuner.targets.resolve_hardware(request),
            tuner.analyze_request(request),
        )
        match, module = _generate_code(analyzed_kernel, request, target, tuner)
        served = tuner.builds.build_library(analyzed_kernel, request, target, match, module)
    finally:
        if request.data and request.discard_data:
            tuner.jobs.discard_upload(request.data)
    return Build(
        **dict(_describe_code(analyzed_kernel, served.match, served.module)),
        library=b64encode(served.library).decode(),
        target_threads=target.threads,
        verified=served.is_verified,
        needs_examples=served.needs_examples,
        rejection=served.rejection,
    )


@router.post("/emit")
@use_slow_route_pool
def emit_source(request: RecipeRequest, tuner: Tuner) -> Code:
    """As `build`, but with no library, so the target may be an architecture that no worker has."""
    target, analyzed_kernel = (
        tuner.targets.resolve_for_source(request),
        tuner.analyze_request(request),
    )
    return _describe_code(analyzed_kernel, *_generate_code(analyzed_kernel, request, target, tuner))


@router.post("/spaces", name="space")
@use_slow_route_pool
def get_space(request: SpaceRequest, tuner: Tuner) -> Space:
    """The knobs and constraints that a job would search."""
    target, analyzed_kernel = tuner.targets.resolve_any(request), tuner.analyze_request(request)
    knobs, constraints, size = tuner.repository.run_analysis(
        tasks.describe_space, analyzed_kernel, request, target
    )
    return Space(knobs=list(map(Knob.model_validate, knobs)), constraints=constraints, size=size)


@router.post("/functions")
@use_slow_route_pool
def describe_function(source: KernelSource, tuner: Tuner) -> Function:
    """The parameters of the function in a source, in order, or the inputs of a model."""
    name, parameters = tuner.repository.run_analysis(
        tasks.describe_parameters, source, tuner.uploads
    )
    return Function(name=name, parameters=list(map(Parameter.model_validate, parameters)))
