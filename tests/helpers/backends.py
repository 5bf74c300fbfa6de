"""Runs a kernel as scalar code, in vectors of each instruction set, and on the emulated GPU."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pytest

from compiler.pipeline import emit_kernel
from compiler.target import ARCHITECTURES, Target
from search_spaces.space import SearchSpace
from tests.cuda.emulation import SMALL_GPU, run_emulated
from tests.helpers.arm_emulation import run_on_arm
from tests.helpers.compilation import HOST_TARGET, SMALL_CACHE_TARGET, build_program, run_module


@dataclass(frozen=True)
class Backend:
    """A target and a function that runs code for it.

    With `is_scheduled`, a kernel is fused, vectorised and parallelised by its default schedule.
    """

    target: Target
    is_scheduled: bool = True
    run: Callable = run_module

    def emit_unit(self, kernel, arguments):
        program, recipe = build_program(kernel, arguments), []
        if self.is_scheduled:
            space = SearchSpace(program, self.target)
            recipe = space.build_recipe(space.initial_points[0])
        return emit_kernel(program, recipe, self.target)

    def compute_result(self, kernel, arguments):
        return self.run(self.emit_unit(kernel, arguments), arguments)[0]


def create_slow_parameter(name, target, run_unit=run_module, is_supported=True, marks=()):
    marks = [*marks, pytest.mark.slow, pytest.mark.skipif(not is_supported, reason=f"needs {name}")]
    return pytest.param(Backend(target, run=run_unit), id=name, marks=marks)


SCALAR, VECTOR = Backend(HOST_TARGET, is_scheduled=False), Backend(SMALL_CACHE_TARGET)
CPU_BACKENDS = [
    pytest.param(SCALAR, id="scalar"),
    pytest.param(VECTOR, id="vector"),
    *(
        create_slow_parameter(
            name,
            Target(ARCHITECTURES[name]),
            is_supported=ARCHITECTURES[name].is_supported_by(
                HOST_TARGET.architecture.machine, HOST_TARGET.architecture.features
            ),
        )
        for name in ("avx2", "sse2")
    ),
]
EMULATED_BACKENDS = [
    create_slow_parameter(
        "sve", Target(ARCHITECTURES["sve"]), partial(run_on_arm, bits=256), marks=[pytest.mark.qemu]
    ),
    create_slow_parameter("cuda", SMALL_GPU, run_emulated, marks=[pytest.mark.cuda_emulation]),
]
on_cpu_backends = pytest.mark.parametrize("backend", CPU_BACKENDS)
on_all_backends = pytest.mark.parametrize("backend", CPU_BACKENDS + EMULATED_BACKENDS)
