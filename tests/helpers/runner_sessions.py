"""Opens runner sessions and measures candidates in them."""

from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np

from compiler.codegen.manifest import build_manifest
from compiler.pipeline import emit_kernel
from compiler.scheduling.recipe import parse_recipe
from tests.helpers.compilation import (
    HOST_TARGET,
    build_program,
)
from workers.local_runner import LocalRunner
from workers.runner import ExampleCall, JobSpec


@contextmanager
def open_session(directory, kernel, args, examples=None, runner=None, size_hints=None):
    """Yield a session of a `LocalRunner` for `kernel`, and the kernel's program."""
    path = directory / "examples.npz"
    np.savez(path, **(examples or {}))
    program = build_program(kernel, args, size_hints=size_hints)
    scalars = [
        np.asarray(arg)[()]
        for arg, parameter in zip(args, program.parameters, strict=True)
        if parameter.buffer and parameter.buffer.role == "scalar"
    ]
    calls = [
        ExampleCall(scalars, build_manifest(program, 0, HOST_TARGET.architecture).read_sizes(args))
    ]
    job_spec = JobSpec(program, HOST_TARGET, calls, examples and path, 0, directory / "job")
    with closing(runner or LocalRunner()) as runner:
        session, _ = runner.open(job_spec)
        yield session, program


def measure_with_fault(session, program, before="", after="", transform=str):
    """Measure the untransformed program with C injected `before` or `after` its body.

    `transform` rewrites the source first.
    """
    unit = emit_kernel(program, [], HOST_TARGET)
    head, call, tail = transform(unit.source).partition("void *scratch) {")
    source = head + call + before + tail.replace("return 0;", f"{after} return 0;")
    assert source != unit.source
    return session.measure_candidate(
        session.builder.build_module(replace(unit, source=source, object_sources=())), 1.0
    )


def measure_recipe(session, recipe):
    (build,) = session.build_candidates([parse_recipe(recipe)])
    assert build.candidate, build.error
    return session.measure_candidate(build.candidate, None)
