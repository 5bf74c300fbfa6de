"""Builds shared libraries, and caches the object files that they have in common."""

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from threading import Event, Lock

from compiler.codegen.artifact import GeneratedModule, ObjectSource, Requirement
from compiler.target import Architecture
from workers.compilation.nvrtc import compile_kernels, embed_image
from workers.compilation.toolchain import BUILD_TIMEOUT_SECONDS, build_library, build_object


class Builder:
    """A thread-safe library builder that caches object files in `object_directory`.

    `timeout_seconds` limits each compiler process, and setting `stop_event` kills it.
    """

    def __init__(
        self,
        object_directory: Path,
        architecture: Architecture,
        timeout_seconds: float = BUILD_TIMEOUT_SECONDS,
        stop_event: Event | None = None,
    ) -> None:
        self._object_directory = object_directory
        self._architecture = architecture
        self._timeout_seconds = timeout_seconds
        self._object_futures: dict[str, Future[Path]] = {}
        self._lock, self._stop_event = Lock(), stop_event

    def build(self, module: GeneratedModule, path: Path) -> None:
        """Compile `module` and link it into a shared library at `path`."""
        if self._architecture.is_cuda:
            image = compile_kernels(module.source, self._architecture)
            build_library(
                embed_image(module.source, image.cubin), path, self._architecture, ("-O0",)
            )
            return
        *object_sources, entry = module.object_sources or [ObjectSource("entry", module.source)]
        with ThreadPoolExecutor() as executor:
            for object_source in object_sources:
                with self._lock:
                    if object_source.name not in self._object_futures:
                        self._object_futures[object_source.name] = executor.submit(
                            self._compile_object, object_source, module.requirements
                        )
        objects = [
            self._object_futures[object_source.name].result() for object_source in object_sources
        ]
        build_library(
            entry.source,
            path,
            self._architecture,
            timeout_seconds=self._timeout_seconds,
            objects=objects,
            stop_event=self._stop_event,
            requirements=module.requirements,
        )

    def _compile_object(
        self, object_source: ObjectSource, requirements: frozenset[Requirement]
    ) -> Path:
        path = self._object_directory / f"{object_source.name}.o"
        build_object(
            object_source.source,
            path,
            self._architecture,
            self._timeout_seconds,
            self._stop_event,
            requirements,
        )
        return path
