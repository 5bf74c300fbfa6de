"""Relates a request to the stored jobs on the same function at other sizes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from compiler.errors import UserError
from compiler.ir.signature import ArrayType
from compiler.target import Target
from storage.store import Store
from tuner.analysis.analyzed_kernel import AnalyzedKernel
from tuner.analysis.cache import AnalysisCache
from tuner.analysis.subprocess_runner import AnalysisLimitError
from tuner.recipes.repository import Incumbent, RecipeRepository
from tuner.requests import SpaceRequest, TypedScalar
from tuner.responses import TunedSignature

type Sizes = dict[str, int | list[int]]


def list_tuned_signatures(
    store: Store, analyzed_kernel: AnalyzedKernel, request: SpaceRequest, target: Target
) -> list[TunedSignature]:
    """Return the signatures with stored recipes that differ from the request's only in sizes.

    Functions are compared by name, so a signature may belong to another kernel.
    """
    own_types = _erase_sizes(_dump_specs(analyzed_kernel))
    rows = store.list_tuned_arguments(analyzed_kernel.function, target.name)
    signatures = (
        TunedSignature(sizes=_parse_sizes(specs), runtime_sizes=runtime_sizes or {})
        for specs, runtime_sizes in rows
        if _erase_sizes(specs) == own_types
    )
    return list({signature.model_dump_json(): signature for signature in signatures}.values())


def find_related_incumbent(
    store: Store,
    analysis_cache: AnalysisCache,
    repository: RecipeRepository,
    analyzed_kernel: AnalyzedKernel,
    request: SpaceRequest,
    target: Target,
) -> tuple[Incumbent, bool] | None:
    """Return an applicable recipe of the same kernel with other run-time sizes, if there is one.

    Its job either accepts the request's sizes, which the bool says, or had the request's hints as
    fixed sizes.
    """
    signatures = list_tuned_signatures(store, analyzed_kernel, request, target)
    for related_request in _create_related_requests(analyzed_kernel, request, signatures):
        with suppress(UserError, AnalysisLimitError):
            related_kernel = analysis_cache.analyze_kernel(related_request)
            libraries = request.allowed_libraries
            if incumbent := repository.find_incumbent(related_kernel, target, libraries=libraries):
                steps = incumbent.row.document
                recipe = analysis_cache.try_apply_recipe(analyzed_kernel, steps, target)
                if recipe is not None:
                    return replace(incumbent, recipe=recipe), bool(related_request.runtime_sizes)
    return None


def _create_related_requests(
    analyzed_kernel: AnalyzedKernel, request: SpaceRequest, signatures: Sequence[TunedSignature]
) -> Iterator[SpaceRequest]:
    specs, sizes = analyzed_kernel.argument_specs, _parse_sizes(_dump_specs(analyzed_kernel))
    request = request.model_copy(
        update={"arguments": specs, "examples": [], "sizes": analyzed_kernel.sizes, "data": None}
    )
    for signature in signatures:
        if (hints := signature.runtime_sizes) and all(
            _apply_hints(sizes, hints)[name] == shape
            for name, shape in _apply_hints(signature.sizes, hints).items()
            if isinstance(shape, list)
        ):
            yield request.model_copy(update={"runtime_sizes": hints})
    hinted_sizes = _apply_hints(sizes, request.runtime_sizes)
    if request.runtime_sizes and any(
        all(signature.sizes[name] == hinted_sizes[name] for name in request.runtime_sizes)
        for signature in signatures
    ):
        for name in request.runtime_sizes:
            match analyzed_kernel.arguments[name], specs[name], hinted_sizes[name]:
                case ArrayType(dtype=dtype), _, list(shape):
                    specs = specs | {name: str(ArrayType(dtype, tuple(shape)))}
                case _, TypedScalar(type=type_name), int(value):
                    specs = specs | {name: TypedScalar(type=type_name, value=value)}
        yield request.model_copy(update={"arguments": specs, "runtime_sizes": {}})


def _apply_hints(sizes: Sizes, runtime_sizes: Mapping[str, Any]) -> Sizes:
    """Return `sizes` with each run-time size replaced by its hint."""
    return {
        name: [hint or size for hint, size in zip(runtime_sizes[name], value, strict=True)]
        if isinstance(value, list) and name in runtime_sizes
        else runtime_sizes.get(name, value)
        for name, value in sizes.items()
    }


def _dump_specs(analyzed_kernel: AnalyzedKernel) -> dict[str, Any]:
    """Return the arguments as a job's stored request has them."""
    return {
        name: spec if isinstance(spec, str) else spec.model_dump()
        for name, spec in analyzed_kernel.argument_specs.items()
    }


def _parse_sizes(specs: Mapping[str, Any]) -> Sizes:
    """Return the shape of each array and the value of each integer."""
    sizes: Sizes = {}
    for name, spec in specs.items():
        if isinstance(spec, str):
            sizes[name] = list(map(int, re.findall(r"\b\d+", spec)))
        elif type(spec["value"]) is int:
            sizes[name] = spec["value"]
    return sizes


def _erase_sizes(specs: Mapping[str, Any]) -> dict[str, object]:
    """Return the dtype and rank of each array, and the type of each scalar."""
    return {
        name: re.sub(r"\b\d+", "_", spec)
        if isinstance(spec, str)
        else isinstance(spec, dict) and spec["type"]
        for name, spec in specs.items()
    }
