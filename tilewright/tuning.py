"""The public functions `tune`, `best` and `build`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tilewright.arguments import write_examples
from tilewright.compiled import Compiled
from tilewright.dispatch.dispatcher import preload_extensions
from tilewright.errors import KernelError, TilewrightError
from tilewright.json_files import read_recipe
from tilewright.json_types import Json
from tilewright.kernel_handle import Kernel, KernelLike
from tilewright.local.data_directory import create_large_file
from tilewright.remote.progress import run_job, set_job_expected

type RecipeLike = Sequence[Json] | Json | Path

_PREVALIDATION_THRESHOLD_BYTES = 128 << 20


def tune(
    kernel: KernelLike,
    *args: Any,
    examples: Iterable[tuple[Any, ...]] = (),
    seconds: float | None = 30,
    trials: int | None = None,
    target: str = "cpu",
    function: str | None = None,
    sizes: Mapping[str, int] | None = None,
    space: Mapping[str, Iterable[int | str]] | None = None,
    constraints: Sequence[str] | None = None,
    libraries: Sequence[str] | None = None,
    seed: int | None = None,
    start: RecipeLike | None = None,
    sampler: str = "tilewright",
) -> Compiled:
    """Search until the `seconds` or `trials` budget is exhausted, and return the fastest code.

    `args` are examples that supply the shapes, dtypes and data of the trials. They are not
    modified. `start` is a recipe to try first and to mutate.

    `examples` are more tuples of arguments. Each size that differs among them is read at each call,
    so the result accepts other shapes without a build.
    """
    set_job_expected()
    handle = Kernel.from_source(kernel, function, target, sizes, _normalize_libraries(libraries))
    handle, request_handle = _attach_examples(handle, args, examples)
    arguments = handle.bind_examples(args)
    body = request_handle.create_request(arguments)
    data = request_handle.collect_example_data(arguments)
    search_options = {
        "space": {name: _to_list(values) for name, values in (space or {}).items()},
        "constraints": _to_list(constraints or []),
    }
    with handle.open_client() as client:
        # Validate the request before a large upload, so that invalid input fails fast.
        if (
            sum(getattr(value, "nbytes", 0) for value in data.values())
            > _PREVALIDATION_THRESHOLD_BYTES
        ):
            client.space(body | search_options)
        options = {
            "seed": seed,
            "sampler": sampler,
            "start": _resolve_recipe(start),
            "budget": {"seconds": seconds, "trials": trials},
        }
        with create_large_file() as path:
            write_examples(data, path)
            upload_hash = client.upload(path)
        try:
            job = run_job(client, body | search_options | options | {"data": upload_hash})
        except TilewrightError, KeyboardInterrupt:
            # The service rejects the deletion if it has accepted the job.
            with suppress(TilewrightError):
                client.delete_upload(upload_hash)
            raise
        if job["state"] == "failed" or not job["best"]:
            raise TilewrightError(
                f"job {job['id']} {job['state']}: {job['error'] or 'it has no result'}"
            )
        # This fills the response cache for `best`. The best recipe is usually from this job.
        if (response := request_handle.request_build(arguments))["job"] != job["id"]:
            response = client.build(
                body | {"recipe": job["best"]["recipe"], "target": job["target"]}
            )
    return Compiled(handle, response | {"job": job["id"], "ms": job["best"]["ms"]})


def best(
    kernel: KernelLike,
    *args: Any,
    examples: Iterable[tuple[Any, ...]] = (),
    target: str = "cpu",
    function: str | None = None,
    sizes: Mapping[str, int] | None = None,
    libraries: Sequence[str] | None = None,
) -> Compiled:
    """Compile with the best available recipe, without searching.

    That is the stored recipe for these arguments, one transferred from a similar kernel, or the
    default schedule. `examples` are as for `tune`.
    """
    handle = Kernel.from_source(kernel, function, target, sizes, _normalize_libraries(libraries))
    handle, request_handle = _attach_examples(handle, args, examples)
    with preload_extensions():
        response = request_handle.request_build(handle.bind_examples(args))
    return Compiled(handle, response)


def build(
    kernel: KernelLike,
    *args: Any,
    examples: Iterable[tuple[Any, ...]] = (),
    recipe: RecipeLike | None = None,
    target: str = "cpu",
    function: str | None = None,
    sizes: Mapping[str, int] | None = None,
) -> Compiled:
    """Apply a recipe: a list of steps, a recipe document, or a JSON file that holds either."""
    handle = Kernel.from_source(kernel, function, target, sizes)
    handle, request_handle = _attach_examples(handle, args, examples)
    arguments = handle.bind_examples(args)
    with preload_extensions():
        response = request_handle.request_build(arguments, _resolve_recipe(recipe))
    return Compiled(handle, response)


def _attach_examples(
    handle: Kernel, args: tuple[Any, ...], examples: Iterable[tuple[Any, ...]]
) -> tuple[Kernel, Kernel]:
    """Return the kernel for `args`, and a copy whose requests also describe `examples`."""
    specialized, bound_examples = handle.specialize_example(args), []
    for example in examples:
        if not isinstance(example, tuple | list):
            raise KernelError(
                f"`examples` has a {type(example).__name__}: "
                "each item must be a tuple of arguments, such as `(x,)`"
            )
        example_handle = handle.specialize_example(tuple(example))
        if example_handle.template_key != specialized.template_key:
            raise KernelError(
                "the examples differ in a class, a function, a key or a length: "
                "tune each structure in a separate job"
            )
        bound_examples.append(example_handle.bind_examples(tuple(example)))
    return specialized, replace(specialized, examples=bound_examples)


def _normalize_libraries(libraries: Sequence[str] | None) -> list[str] | None:
    return None if libraries is None else _to_list(libraries)


def _resolve_recipe(recipe: RecipeLike | None) -> Any:
    return read_recipe(Path(recipe)) if isinstance(recipe, str | os.PathLike) else recipe


def _to_list(values: Any) -> list[Any]:
    """Convert an iterable to a list. Wrap a string or any other single value in a list."""
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )
