"""Answers the requests that analyse or build a kernel without a search."""

from base64 import b64encode
from concurrent.futures import Future
from threading import Lock, Thread

from cachetools import TTLCache

from compiler.codegen.artifact import GeneratedModule
from compiler.scheduling.recipe import serialize_recipe
from compiler.stages import PROGRAM_STAGES, check_stage, get_stage_names
from compiler.target import Target
from storage.uploads import UploadStore
from tuner.analysis import ir_text, tasks
from tuner.analysis.analyzed_kernel import AnalyzedKernel
from tuner.analysis.cache import AnalysisCache
from tuner.analysis.subprocess_runner import AnalysisRunner, share_subprocess
from tuner.jobs.manager import JobManager
from tuner.recipes.lookup import RecipeLookup, RecipeMatch
from tuner.recipes.verified_builds import VerifyingBuilder
from tuner.requests import BuildRequest, IrRequest, KernelSource, RecipeRequest, SpaceRequest
from tuner.responses import Best, Build, Code, FixedSize, Function, Ir, Space
from tuner.targets import TargetResolver

# An early build is not served later than this, since a job may have found a better recipe.
_EARLY_BUILD_SECONDS = 10


class KernelService:
    """Resolves a request's target, analyses its kernel, and looks up, emits or builds a recipe."""

    def __init__(
        self,
        targets: TargetResolver,
        uploads: UploadStore,
        analysis_runner: AnalysisRunner,
        analysis_cache: AnalysisCache,
        recipe_lookup: RecipeLookup,
        builder: VerifyingBuilder,
        jobs: JobManager,
    ) -> None:
        self._targets, self._uploads, self._jobs = targets, uploads, jobs
        self._analysis_runner, self._analysis_cache = analysis_runner, analysis_cache
        self._recipe_lookup, self._builder = recipe_lookup, builder
        self._early_builds: TTLCache[str, Future[Build]] = TTLCache(1, _EARLY_BUILD_SECONDS)
        self._early_builds_lock = Lock()

    def describe_function(self, source: KernelSource) -> Function:
        return self._analysis_runner.run_task(tasks.describe_function, source, self._uploads)

    def describe_space(self, request: SpaceRequest) -> Space:
        target = self._targets.resolve_any(request)
        kernel = self._analysis_cache.analyze_request(request)
        return self._analysis_runner.run_task(tasks.describe_space, kernel, request, target)

    def find_best_recipe(self, request: SpaceRequest) -> Best:
        target = self._targets.resolve_any(request)
        kernel = self._analysis_cache.analyze_request(request)
        return _describe_match(self._recipe_lookup.find_best_recipe(kernel, request, target))

    def emit_source(self, request: RecipeRequest) -> Code:
        """Return the code for `request.recipe`, or for the best known recipe if that is None."""
        target = self._targets.resolve_for_source(request)
        kernel = self._analysis_cache.analyze_request(request)
        return _describe_code(kernel, *self._generate_code(kernel, request, target))

    def emit_ir(self, request: IrRequest) -> Ir:
        """Return the IR after `request.stage`, under the recipe that `emit_source` would use."""
        target, steps = self._targets.resolve_for_source(request), request.recipe
        stage = request.stage or ("normalized" if steps is None else "schedule")
        check_stage(stage, target)
        kernel = self._analysis_cache.analyze_request(request)
        if stage in PROGRAM_STAGES:
            steps = []
        elif steps is None:
            match = self._recipe_lookup.find_best_recipe(kernel, request, target)
            steps = serialize_recipe(match.recipe)
        text = self._analysis_runner.run_task(
            ir_text.format_ir, kernel, request.kernel, self._uploads, steps, target, stage
        )
        return Ir(stage=stage, stages=get_stage_names(target), text=text)

    def start_build(self, request: BuildRequest) -> None:
        """Start to build `request` in a thread. `build_kernel` gives the result to an equal one."""
        future: Future[Build] = Future()

        def run_build() -> None:
            try:
                future.set_result(self._run_build(request))
            except Exception as error:
                future.set_exception(error)

        with self._early_builds_lock:
            self._early_builds[request.model_dump_json()] = future
        Thread(target=run_build, name="early build", daemon=True).start()

    def build_kernel(self, request: BuildRequest) -> Build:
        """As `emit_source`, and also compile and verify the code."""
        with self._early_builds_lock:
            early_build = self._early_builds.pop(request.model_dump_json(), None)
        return early_build.result() if early_build else self._run_build(request)

    @share_subprocess()
    def _run_build(self, request: BuildRequest) -> Build:
        try:
            target = self._targets.resolve_hardware(request)
            kernel = self._analysis_cache.analyze_request(request)
            match, module = self._generate_code(kernel, request, target)
            served = self._builder.build_library(kernel, request, target, match, module)
        finally:
            if request.data and request.discard_data:
                self._jobs.discard_upload(request.data)
        return Build(
            **dict(_describe_code(kernel, served.match, served.module)),
            library=b64encode(served.library).decode(),
            target_threads=target.threads,
            verified=served.is_verified,
            needs_examples=served.needs_examples,
            rejection=served.rejection,
            runtime_sizes=kernel.runtime_sizes,
            fixed_sizes=_describe_fixed_sizes(kernel),
            tuned_signatures=self._recipe_lookup.list_tuned_signatures(kernel, request, target),
        )

    def _generate_code(
        self, kernel: AnalyzedKernel, request: RecipeRequest, target: Target
    ) -> tuple[RecipeMatch, GeneratedModule]:
        match, steps = None, request.recipe
        if steps is None:
            match = self._recipe_lookup.find_best_recipe(kernel, request, target)
            steps = serialize_recipe(match.recipe)
        recipe, module = self._analysis_cache.generate_code(kernel, request, target, steps)
        return match or RecipeMatch("exact", recipe), module


def _describe_match(match: RecipeMatch) -> Best:
    return Best(match=match.kind, recipe=serialize_recipe(match.recipe), ms=match.ms, job=match.job)


def _describe_fixed_sizes(kernel: AnalyzedKernel) -> list[FixedSize]:
    return [
        FixedSize(
            name=source.name,
            axis=source.axis,
            location=f"{position.filename}:{position.line}: {position.text.strip()}"
            if position
            else None,
        )
        for source, position in kernel.program.sizes.fixed_sources
    ]


def _describe_code(kernel: AnalyzedKernel, match: RecipeMatch, module: GeneratedModule) -> Code:
    return Code(
        **dict(_describe_match(match)),
        kernel=kernel.fingerprint,
        source=module.source,
        manifest=module.manifest,
        weights=kernel.weights_hash,
    )
